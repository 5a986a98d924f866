import pytest
from ops.harness import FAMILIES, GPU_VARIANTS, REFERENCE, VARIANTS


def _targets(targets):
    @pytest.fixture(params=targets, ids=str)
    def fixture(request):
        with request.param.active() as active:
            yield active

    return fixture


family = _targets(FAMILIES)  # each family of kernels, in float32
target = _targets([*FAMILIES, REFERENCE])  # and the reference too
variant = _targets(VARIANTS)  # each family, in every instruction set and dtype that it has
gpu_family = _targets([target for target in FAMILIES if target in GPU_VARIANTS])
cuda_variant = _targets([target for target in GPU_VARIANTS if target.family == "cuda"])
