"""A recorder of CUDA graphs: on the GPU if there is one, and else on a simulation of its rules."""

import gc
from pathlib import Path

import pytest
import torch
from gpu.replay import SimulatedCuda
from ops.harness import HAS_GPU, run_python

from cover_fast.decoding.pytorch.cuda_graphs import CudaRecorder

DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")


class Counter:
    """Work that adds one to a tensor. It spoils its first captures, so many of them."""

    def __init__(self, cuda, faults=0, error=None):
        self.cuda, self.faults, self.error = cuda, faults, error
        self.total, self.calls = torch.zeros(1, device=DEVICE), 0

    def __call__(self):
        self.calls += 1
        result = self.total.add_(1) * 10
        capturing = torch.cuda.is_current_stream_capturing() if HAS_GPU else self.cuda.capture
        if capturing and self.faults:
            self.faults -= 1
            if self.error:
                raise self.error
            self.total.item() if HAS_GPU else self.cuda.void_capture()
        return result

    def is_replayed_by(self, replay):
        """Whether the work is done without its Python."""
        calls = self.calls
        self.total.fill_(3)
        assert [float(replay()), float(replay())] == [40, 50]
        return self.calls == calls


@pytest.fixture
def cuda():
    cuda = torch.cuda if HAS_GPU else SimulatedCuda()
    yield cuda
    assert torch.rand(1, device=DEVICE) < 1 if HAS_GPU else cuda.can_draw
    assert gc.isenabled()


def test_graphs_replay_their_work_and_share_a_pool(cuda):
    recorder, counters, pools = CudaRecorder(DEVICE, cuda), [Counter(cuda), Counter(cuda)], set()
    with recorder.turn():
        replays = []
        for counter in counters:
            replays.append(recorder.record(counter))
            pools.add(recorder._latest.pool())
        assert all(map(Counter.is_replayed_by, counters, replays))
    assert len(pools) == 1


@pytest.mark.slow
def test_voided_captures():
    tests = Path(__file__).with_name("voided_captures.py")
    result = run_python("-m", "pytest", tests, "-p", "no:cacheprovider")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("error", [KeyboardInterrupt, torch.OutOfMemoryError])
def test_an_error_ends_the_capture_and_the_turn_and_graphs_go_on(cuda, error):
    recorder, counter = CudaRecorder(DEVICE, cuda), Counter(cuda)
    with pytest.raises(error), recorder.turn():
        recorder.record(Counter(cuda, 9, error))
    assert HAS_GPU or cuda.waits == 1
    with recorder.turn():
        assert counter.is_replayed_by(recorder.record(counter))
