"""Recording work in CUDA graphs.

All graphs of a device are captured on one stream into one memory pool, and take turns. They thus
share their scratch memory, and cuBLAS's workspace, which belongs to the capture stream, lies in a
pool that outlives them all.
"""

import functools
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Work = Callable[[], None]


class Recorder:
    """For a device without graphs: to replay work is to do it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Work is recorded and replayed only inside this."""
        with self._lock:
            yield

    def record(self, work: Work) -> Work:
        """Does `work` once, and returns its replay. It must leave its results in older tensors."""
        work()
        return work


class _CudaRecorder(Recorder):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        # Torch hands the same few streams to everyone, and those of high priority least often.
        self._device, self._stream = device, torch.cuda.Stream(device, priority=-1)
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    @contextmanager
    def turn(self) -> Iterator[None]:
        with super().turn(), torch.cuda.device(self._device):
            try:
                yield
            finally:
                torch.cuda.current_stream().synchronize()  # the next turn may be on another

    def record(self, work: Work) -> Work:
        # This compiles kernels and opens libraries, which a capture must not.
        work()
        graph, pool = torch.cuda.CUDAGraph(), self._latest.pool() if self._latest else None
        # Not torch.cuda.graph, which waits for the whole device and empties the allocator's cache.
        with torch.cuda.stream(self._stream), _no_garbage_collection():
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph.replay


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector might destroy an old graph, and that would void a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


_cuda_recorder, _lookup = functools.cache(_CudaRecorder), threading.Lock()


def recorder_for(device: torch.device) -> Recorder:
    with _lookup:
        return _cuda_recorder(device) if device.type == "cuda" else Recorder()
