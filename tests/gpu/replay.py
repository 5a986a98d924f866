"""The rules of CUDA graphs, on the CPU."""

import gc
import itertools
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cover_fast.decoding import native
from cover_fast.decoding.pytorch import search
from cover_fast.decoding.pytorch.cuda_graphs import CudaRecorder
from cover_fast.model import seq2seq

aten = torch.ops.aten
# They read a tensor on the host, or make one from the host's data.
HOST_TRAFFIC = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh}


class Tape(TorchDispatchMode):
    """Records ops with their very tensors. A replay runs none of the Python that called them."""

    def __init__(self, captures=True):
        super().__init__()
        self.calls = []
        self.forbidden = HOST_TRAFFIC if captures else set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in self.forbidden, f"{func} cannot be captured"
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


class SimulatedCuda:
    """As much of `torch.cuda` as a recorder uses, with tapes for graphs.

    A capture that is voided does the damage that it does in torch 2.11: its pool can never be
    captured into again, the allocator goes on pointing at its graph, and no random number can be
    drawn until another capture has ended well.
    """

    def __init__(self):
        self.busy_pools = {}  # each with the allocator's pointer to its graph
        self.pool_ids = itertools.count()
        self.side_stream, self.capture, self.can_draw, self.waits = None, None, True, 0

    def void_capture(self):
        if self.capture:
            self.capture.is_void = True

    def points_to_a_freed_graph(self):
        return any(graph() is None for graph in self.busy_pools.values())

    def CUDAGraph(self):
        return _Graph(self)

    def Stream(self, device, priority):
        return object()

    def device(self, device):
        return nullcontext()

    def current_stream(self):
        return self

    def synchronize(self):
        self.waits += 1

    @contextmanager
    def stream(self, stream):
        self.side_stream = stream
        try:
            yield
        finally:
            self.side_stream = None


class _Graph:
    def __init__(self, cuda):
        self.cuda, self.tape, self.is_void, self.recording = cuda, Tape(), False, ExitStack()
        self.replay = self.tape.replay

    def pool(self):
        return self.pool_id

    def capture_begin(self, pool, capture_error_mode):
        cuda = self.cuda
        assert cuda.side_stream, "graphs must be captured on a stream other than the default"
        assert not cuda.capture, "the last capture has not ended"
        self.pool_id = next(cuda.pool_ids) if pool is None else pool
        cuda.can_draw = False
        if self.pool_id in cuda.busy_pools:
            raise RuntimeError("beginAllocateToPool: already recording to mempool_id")
        cuda.busy_pools[self.pool_id] = weakref.ref(self)
        cuda.capture = self
        self.is_void = gc.isenabled()  # the collector may destroy a graph at any moment
        self.recording.enter_context(mock.patch.object(seq2seq, "_check_ids"))  # the CPU's alone
        self.recording.enter_context(self.tape)

    def capture_end(self):
        self.recording.close()
        self.cuda.capture = None
        if self.is_void:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
        del self.cuda.busy_pools[self.pool_id]
        self.cuda.can_draw = True


@contextmanager
def graph_engines(dtype=torch.float32):
    """An `Engine` made in here on the CPU searches as one on a GPU does."""
    recorder, real = CudaRecorder(torch.device("cpu"), SimulatedCuda()), search.PyTorchSearch

    def narrowed(models, _, shortlist):
        return real(models, str(dtype).removeprefix("torch."), shortlist)

    with (
        mock.patch.object(native, "serves", return_value=False),
        mock.patch.object(search, "PyTorchSearch", narrowed),
        mock.patch.object(search, "recorder_for", return_value=recorder),
    ):
        yield
