import pytest
import torch

from cover_fast import Engine, use_backend

ENGINES = {"pytorch": ("reference", "cpu"), "native": ("fused", "cpu")}
if torch.cuda.is_available():
    ENGINES["gpu"] = ("fused", "cuda")


@pytest.fixture(params=ENGINES)
def make_engine(request):
    """Makes each kind of engine that this machine can run."""
    backend, device = ENGINES[request.param]

    def make(model, **options):
        with use_backend(backend):
            engine = Engine(model.to(device), **options)
        model.cpu()
        return engine

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield make
