"""Stands in for `cover_fast._cuda`: importing it registers the CUDA ops, for CPU tensors."""

import ctypes
import os

import torch
from gpu import emulation

_path = os.environ.get("EMULATED_LIBRARY") or emulation.library(emulation.sources())
torch.ops.load_library(_path)
launch_count = ctypes.CDLL(_path).launch_count


def _addmm_into(sums, a, b, out_dtype, *, beta=1, alpha=1, out):
    """Torch has this op only for a GPU."""
    assert a.dtype == b.dtype != torch.float32
    assert sums.dtype == out.dtype == out_dtype == torch.float32
    return torch.addmm(sums, a.float(), b.float(), beta=beta, alpha=alpha, out=out)


_aten = torch.library.Library("aten", "IMPL")
_aten.impl("addmm.dtype_out", _addmm_into, "CPU")
