import pytest
import torch
from ops.harness import GPU_VARIANTS, LIBRARIES, REFERENCE, VARIANTS


def _parameter(target):
    """Simulation is slow, so the quick run has it in float32 alone."""
    slow = target.simulated and target.dtype != torch.float32
    return pytest.param(target, id=str(target), marks=[pytest.mark.slow] * slow)


def _targets(targets):
    @pytest.fixture(params=list(map(_parameter, targets)))
    def fixture(request):
        with request.param.active() as active:
            yield active

    return fixture


library = _targets(LIBRARIES)  # each library of kernels, in float32
target = _targets([*LIBRARIES, REFERENCE])  # and the reference too
variant = _targets(VARIANTS)  # each library, in every instruction set and dtype that it has
cuda_variant = _targets([target for target in GPU_VARIANTS if target.library == "cuda"])
triton_variant = _targets([target for target in GPU_VARIANTS if target.library == "triton"])
gpu_library = _targets([target for target in LIBRARIES if target.library != "cpu"])
cuda_library = _targets([target for target in LIBRARIES if target.library == "cuda"])
