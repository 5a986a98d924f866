"""A script that runs every emulated CUDA kernel at the edges of its warps and blocks."""

import torch
from gpu.simulation import EMULATED

from cover_fast.ops import trials

if __name__ == "__main__":
    assert EMULATED.problem is None, EMULATED.problem
    cases = [((2, 5, 24), dtype) for dtype in EMULATED.dtypes]
    cases += [(size, torch.float32) for size in [(1, 2, 2), (1, 9, 257), (1, 33, 3)]]
    for size, dtype in cases:
        trials._TINY = size
        for op in trials._TRIALS:
            if op == "advance_beams":
                trials._TINY = size[0], min(size[1], 32), 60
            fault = trials.fault(EMULATED.ops, op, torch.device("cpu"), dtype)
            assert fault is None, f"{op}, {size}, {dtype}: {fault}"
