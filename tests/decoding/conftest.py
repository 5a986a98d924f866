from contextlib import nullcontext

import pytest
import torch
from gpu.replay import graph_engines

from cover_fast import Engine, use_backend

ENGINES = {"pytorch": ("reference", "cpu"), "native": ("fused", "cpu"), "graph": ("auto", "cpu")}
if torch.cuda.is_available():
    ENGINES["gpu"] = ("fused", "cuda")


@pytest.fixture(params=ENGINES)
def make_engine(request):
    """Makes each kind of engine that this machine can run."""
    backend, device = ENGINES[request.param]

    def make(model, **options):
        with use_backend(backend), graph_engines() if request.param == "graph" else nullcontext():
            engine = Engine(model.to(device), **options)
        model.cpu()
        return engine

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield make
