"""The order of a recorder's calls, against a mock of torch.cuda. Real graphs need a GPU."""

import gc
from unittest import mock

import pytest
import torch

from cover_fast.decoding.pytorch import cuda_graphs


@pytest.fixture
def cuda(monkeypatch):
    cuda, real = mock.MagicMock(), torch.cuda.CUDAGraph
    cuda.CUDAGraph.side_effect = lambda: mock.create_autospec(real, instance=True)
    monkeypatch.setattr(torch, "cuda", cuda)
    return cuda


def test_work_runs_before_its_capture_and_graphs_share_a_pool(cuda):
    recorder, runs = cuda_graphs._CudaRecorder(torch.device("cuda", 1)), []

    def work():
        runs.append((cuda.stream().__enter__.call_count, gc.isenabled()))

    replay, first = recorder.record(work), recorder._latest
    assert runs == [(0, True), (1, False)]
    assert replay == first.replay
    recorder.record(work)
    options = {"pool": first.pool(), "capture_error_mode": "thread_local"}
    recorder._latest.capture_begin.assert_called_once_with(**options)


def test_a_failure_ends_the_capture_and_the_turn(cuda):
    recorder, graph = cuda_graphs._CudaRecorder(torch.device("cuda", 1)), cuda.CUDAGraph()
    cuda.CUDAGraph.side_effect = [graph]
    with pytest.raises(KeyboardInterrupt), recorder.turn():
        recorder.record(mock.Mock(side_effect=[None, KeyboardInterrupt]))
    graph.capture_end.assert_called_once()
    cuda.device.assert_called_once_with(torch.device("cuda", 1))
    cuda.current_stream().synchronize.assert_called_once()
    assert gc.isenabled()
    assert not recorder._lock.locked()
