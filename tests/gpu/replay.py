"""The rules of a CUDA graph, on the CPU."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cover_fast.backend import resolve_backend
from cover_fast.decoding import engine
from cover_fast.decoding.pytorch import graph_search
from cover_fast.decoding.pytorch import search as pytorch
from cover_fast.decoding.pytorch.cuda_graphs import Recorder

aten = torch.ops.aten
# They read a tensor on the host, or make one from the host's data.
HOST_TRAFFIC = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh}


class Tape(TorchDispatchMode):
    """Records ops with their very tensors. A replay runs none of the Python that called them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in HOST_TRAFFIC, f"{func} cannot be captured"
        results = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, results))
        return results

    def replay(self):
        for func, args, kwargs, results in self.calls:
            fresh = func(*args, **kwargs)
            for old, new in zip(tree_leaves(results), tree_leaves(fresh), strict=True):
                if old is not new:
                    old.copy_(new)


class TapeRecorder(Recorder):
    def record(self, work):
        work()
        with Tape() as tape:
            work()
        return tape.replay


@contextmanager
def graph_engines(dtype=torch.float32):
    """An `Engine` made in here on the CPU searches as one on a GPU does."""

    def search(model, _, shortlist):
        return pytorch.PyTorchSearch(model, dtype, shortlist, resolve_backend())

    with (
        mock.patch.object(engine, "NativeSearch", search),
        mock.patch.object(pytorch, "_GRAPHED", ("cpu",)),
        mock.patch.object(graph_search, "recorder_for", return_value=TapeRecorder()),
    ):
        yield
