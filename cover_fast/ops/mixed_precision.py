"""Who takes the reduced-precision products of training on the CPU."""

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
    # Without the instructions torch would emulate them, as a rule.
    has_instructions = importlib.import_module(CPU.module).has_bfloat16()
    return Multiplier.KERNELS if has_instructions else Multiplier.NONE


def autocasts_on_kernels() -> bool:
    """Whether the CPU's autocast is on, and asks for products that our kernels take."""
    is_on = torch.is_autocast_enabled("cpu")
    return is_on and untraced(_is_for_kernels, torch.get_autocast_dtype("cpu"))


def _is_for_kernels(dtype: torch.dtype) -> bool:
    """A bool, since torch.compile cannot keep a member of an enum as a constant."""
    return multiplier(dtype) is Multiplier.KERNELS
