"""Counts the kernels that a tape of ops launches."""

from unittest import mock

import torch
from gpu.replay import aten
from ops.harness import HAS_GPU

ALLOCATIONS = {aten.new_empty, aten.empty_like}


def count_launches(tape):
    """Ours are counted as they are launched. An op of torch's that does any work is one."""
    if HAS_GPU:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for func, args, kwargs, _ in tape.calls:
                func(*args, **kwargs)
            torch.cuda.synchronize()
        return sum(event.device_type.name == "CUDA" for event in profile.events())
    from gpu.emulated import launch_count

    from cover_fast.ops.triton.common import Placement

    before = launch_count()
    with mock.patch.object(Placement, "launch") as launch:
        for func, args, kwargs, _ in tape.calls:
            if func.namespace != "aten":
                func(*args, **kwargs)
    return launch_count() - before + launch.call_count + len(torchs_launches(tape))


def torchs_launches(tape):
    ops = [func.overloadpacket for func, *_ in tape.calls if func.namespace == "aten"]
    return [op for op in ops if op not in ALLOCATIONS]
