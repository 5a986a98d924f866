"""Tests that void a capture. test_cuda_graphs.py runs them in a process of their own, because on a
GPU torch's allocator never recovers: it goes on believing that a capture is under way."""

import gc
import warnings

import pytest
import torch
from gpu.test_cuda_graphs import DEVICE, Counter, cuda  # noqa: F401
from ops.harness import HAS_GPU

from cover_fast.decoding.pytorch.cuda_graphs import CudaRecorder

# ruff: noqa: F811


def test_a_voided_capture_is_tried_again_and_spoils_no_other(cuda):
    recorder, counters = CudaRecorder(DEVICE, cuda), [Counter(cuda, n) for n in (0, 1, 0)]
    with recorder.turn(), warnings.catch_warnings(action="error", category=RuntimeWarning):
        replays = [recorder.record(counter) for counter in counters]
        assert all(map(Counter.is_replayed_by, counters, replays))


def test_if_captures_go_on_failing_the_work_is_done_without_them_after_one_warning(cuda):
    recorder, counters = CudaRecorder(DEVICE, cuda), [Counter(cuda, n) for n in (0, 9, 9)]
    with recorder.turn():
        with pytest.warns(RuntimeWarning, match="capturing a CUDA graph failed") as caught:
            replays = [recorder.record(counter) for counter in counters]
        assert list(map(Counter.is_replayed_by, counters, replays)) == [True, False, False]
    assert [w.category for w in caught].count(RuntimeWarning) == 1


def test_the_graph_of_a_voided_capture_outlives_its_recorder(cuda):
    recorder = CudaRecorder(DEVICE, cuda)
    with recorder.turn():
        recorder.record(Counter(cuda, faults=1))
    del recorder
    gc.collect()
    if HAS_GPU:
        assert torch.ones(1 << 22, device=DEVICE).all()  # the allocator follows its pointers
    else:
        assert cuda.busy_pools
        assert not cuda.points_to_a_freed_graph()
