"""What every test gets: a seed, quick and repeatable hypothesis runs, and a choice of device."""

import os
import signal
import zlib

import pytest
import torch
from hypothesis import HealthCheck, settings

# Without a GPU, Triton's interpreter runs the kernels. Triton reads this when it is imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

# A shell starts its background jobs with Ctrl-C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        targets = item.callspec.params.values() if item.get_closest_marker("sweep") else ()
        if any(getattr(target, "simulated", False) for target in targets):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _seed(request):
    """A test draws the same numbers alone and in the whole suite."""
    torch.manual_seed(zlib.crc32(request.node.name.encode()))


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """The CPU, and a GPU where there is one, with TF32 off so that float32 means float32."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device(request.param)


@pytest.fixture
def first_export():
    """Torch leaves an LSTM's length free only in a process's first export, for `nn.LSTM` too."""
    torch.ops.aten.lstm.input._dispatch_cache.clear()
