from contextlib import nullcontext

import pytest
import torch
from gpu.replay import graph_engines
from toy import is_native

from cover_fast import Engine, _engine, use_backend

ENGINES = {"pytorch": ("reference", "cpu"), "native": ("fused", "cpu"), "graph": ("auto", "cpu")}
if torch.cuda.is_available():
    ENGINES["gpu"] = ("fused", "cuda")


@pytest.fixture(params=ENGINES)
def make_engine(request):
    """Makes each kind of engine that this machine can run."""
    backend, device = ENGINES[request.param]

    def make(*models, **options):
        with use_backend(backend), graph_engines() if request.param == "graph" else nullcontext():
            engine = Engine([model.to(device) for model in models], **options)
        for model in models:
            model.cpu()
        assert is_native(engine) == (request.param == "native")
        return engine

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield make


@pytest.fixture(params=_engine.supported_isas())
def each_isa(request):
    before = _engine.active_isa()
    _engine.select_isa(request.param)
    yield
    _engine.select_isa(before)
