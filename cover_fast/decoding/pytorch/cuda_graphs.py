"""Recording work in CUDA graphs.

All graphs of a device are captured on one stream into one memory pool, and take turns. They thus
share their scratch memory, and cuBLAS's workspace, which belongs to the capture stream, lies in a
pool that outlives them all.
"""

import functools
import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch

T = TypeVar("T")

# Under torch 2.11, a capture that fails leaves the allocator with a pointer to its graph, which
# every later allocation may follow. So such a graph is never freed.
_failed_graphs: list[Any] = []


class Recorder:
    """For a search without graphs: to replay work is to do it, and nobody need take turns."""

    captures = False

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Work is recorded and replayed only inside this."""
        yield

    def record(self, work: Callable[[], T]) -> Callable[[], T]:
        """The replay of `work`, which this may run. A result lasts until any other replay."""
        return work


class CudaRecorder(Recorder):
    captures = True
    _latest: Any  # the last graph, which keeps the pool alive

    def __init__(self, device: torch.device, cuda: Any = torch.cuda) -> None:
        self._device, self._cuda = device, cuda
        self._lock = threading.Lock()
        self._has_given_up = False
        self._start_afresh()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock, self._cuda.device(self._device):
            try:
                yield
            finally:
                self._cuda.current_stream().synchronize()  # the next turn may be on another

    def record(self, work: Callable[[], T]) -> Callable[[], T]:
        """Another thread can void a capture, so one that fails is tried once more."""
        work()  # compiles kernels and opens libraries, which a capture must not
        if self._has_given_up:
            return work
        with suppress(RuntimeError):
            return self._capture(work)
        try:
            return self._capture(work)
        except RuntimeError as error:
            # Until some capture has ended well, torch refuses to draw random numbers.
            with suppress(RuntimeError):
                self._capture(lambda: torch.zeros(1, device=self._device))
            if isinstance(error, torch.OutOfMemoryError):
                raise
            cause = str(error).partition("\n")[0]
        self._has_given_up = True
        message = f"cover_fast: capturing a CUDA graph failed ({cause}); searches go on without new"
        warnings.warn(f"{message} graphs, more slowly", RuntimeWarning, stacklevel=2)
        return work

    def _capture(self, work: Callable[[], T]) -> Callable[[], T]:
        graph = self._cuda.CUDAGraph()
        pool = self._latest.pool() if self._latest else None
        try:
            # Not torch.cuda.graph, which waits for the whole device and empties the allocator.
            with self._cuda.stream(self._stream), _no_garbage_collection():
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    result = work()
                finally:
                    graph.capture_end()
        except BaseException:
            _failed_graphs.append(graph)
            self._start_afresh()  # torch may go on believing that the pool is being captured into
            raise
        self._latest = graph

        def replay() -> T:
            graph.replay()
            return result

        return replay

    def _start_afresh(self) -> None:
        # Torch hands the same few streams to everyone, and those of high priority least often.
        self._stream = self._cuda.Stream(self._device, priority=-1)
        self._latest = None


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


_cuda_recorder = functools.cache(CudaRecorder)
_lookup = threading.Lock()


def recorder_for(device: torch.device) -> Recorder:
    with _lookup:
        return _cuda_recorder(device) if device.type == "cuda" else Recorder()
