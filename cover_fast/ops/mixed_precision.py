"""Who takes the narrow products of training on the CPU."""

import enum
import importlib

import torch

from cover_fast.ops.libraries import CPU
from cover_fast.ops.tracing import untraced


class Multiplier(enum.Enum):
    NONE = enum.auto()  # the products stay in float32
    KERNELS = enum.auto()
    TORCH = enum.auto()


def multiplier(dtype: torch.dtype) -> Multiplier:
    """For products that are asked for in `dtype`."""
    if dtype == torch.float32:
        return Multiplier.NONE
    if dtype != torch.bfloat16 or CPU.problem:
        return Multiplier.TORCH
    module = importlib.import_module(CPU.module)
    if not module.has_bfloat16():  # so it would be slower than float32
        return Multiplier.NONE
    # Torch reaches Intel's matrix unit, for which we have no kernel.
    return Multiplier.TORCH if module.has_amx() else Multiplier.KERNELS


def autocast_multiplier() -> Multiplier:
    if not torch.is_autocast_enabled("cpu"):
        return Multiplier.NONE
    return untraced(multiplier, torch.get_autocast_dtype("cpu"))
