import pytest
from ops.harness import FAMILIES, REFERENCE, VARIANTS


def _targets(targets):
    @pytest.fixture(params=targets, ids=str)
    def fixture(request):
        with request.param.active() as active:
            yield active

    return fixture


family = _targets(FAMILIES)  # each family of kernels, in float32
target = _targets([*FAMILIES, REFERENCE])  # and the reference too
variant = _targets(VARIANTS)  # each family, in every instruction set and dtype that it has
