"""A script that runs every emulated CUDA kernel at the edges of its warps and blocks."""

import torch
from gpu.simulation import EMULATED

from cover_fast.ops import kernels, self_test
from cover_fast.ops.libraries import CUDA

if __name__ == "__main__":
    assert EMULATED.problem is None, EMULATED.problem
    cases = [((2, 5, 24), dtype) for dtype in EMULATED.dtypes]
    cases += [(size, torch.float32) for size in [(1, 2, 2), (1, 9, 257), (1, 33, 3), (1, 5, 132)]]
    for (batch, steps, width), dtype in cases:
        for op in [op for op, row in kernels.KERNELS.items() if CUDA in row.get("cuda", ())]:
            self_test._BATCH, self_test._STEPS, variant = batch, steps, {"width": width}
            if op == "additive_attention":
                variant["value_width"] = width
            if op == "lstm_cell" and dtype == torch.float32:
                variant["reduced"] = torch.bfloat16
            if op == "advance_beams":
                self_test._STEPS, variant = min(steps, 32), {"width": 60}
            failure = self_test.failure(EMULATED, op, torch.device("cpu"), dtype, **variant)
            assert failure is None, f"{batch, steps, width}: {failure}"
