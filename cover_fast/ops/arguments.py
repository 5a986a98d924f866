"""Checks and conversions of the ops' arguments, the same under every back end."""

from collections.abc import Sequence, Sized
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from cover_fast.ops.tracing import is_exporting


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """A string in `shape` names a size that is free."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    fits = tensor.dim() == len(shape)
    for size, expected in zip(tensor.shape, shape, strict=False):
        fits = fits and (isinstance(expected, str) or size == expected)
    if not fits:
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape [{wanted}], got {list(tensor.shape)}")


def check_mask(mask: Tensor, memory: Tensor) -> None:
    check_shape("mask", mask, memory.size(0), memory.size(1))
    if mask.dtype != torch.bool:
        raise ValueError(f"mask must have dtype torch.bool (True to attend), got {mask.dtype}")
    if mask.device != memory.device:
        raise ValueError(f"mask must be on {memory.device}, got {mask.device}")


def check_one_device(*tensors: Tensor | None) -> None:
    """For fake-tensor rules, which a meta tensor among real ones reaches in a kernel's place."""
    devices = sorted({str(tensor.device) for tensor in tensors if tensor is not None})
    if len(devices) > 1:
        raise ValueError(f"all tensors must be on one device, got {' and '.join(devices)}")


def is_autocasting(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, enabled=False) if is_autocasting(device) else nullcontext()


def unify(tensors: dict[str, Tensor]) -> list[Tensor]:
    """The tensors, which must share a device and a floating dtype. Autocast gives them one: its
    own on a GPU, and float32 on the CPU, where the kernels have no other."""
    first_name = next(iter(tensors))
    device = tensors[first_name].device
    if is_autocasting(device):
        target = torch.float32 if device.type == "cpu" else torch.get_autocast_dtype(device.type)
        tensors = {
            name: t.to(target) if t.is_floating_point() and t.dtype != torch.float64 else t
            for name, t in tensors.items()
        }
    dtype = tensors[first_name].dtype
    if not dtype.is_floating_point:
        raise ValueError(f"{first_name} must have a floating dtype, got {dtype}")
    for name, tensor in tensors.items():
        if tensor.device != device:
            raise ValueError(f"{name} must be on {device} like {first_name}, got {tensor.device}")
        if tensor.dtype != dtype:
            raise ValueError(f"{name} must be {dtype} like {first_name}, got {tensor.dtype}")
    return list(tensors.values())


def _within(lengths: Tensor, steps: int) -> Tensor:
    for length in lengths.tolist():
        if not 0 <= length <= steps:
            raise ValueError(f"lengths must be between 0 and {steps}, got {length}")
    return lengths.clone()


# The range check is an op, so that torch.compile keeps it without breaking the graph.
_library = torch.library.Library("cover_fast", "FRAGMENT")
_library.define("lengths_within(Tensor lengths, SymInt steps) -> Tensor")
_library.impl("lengths_within", _within, "CPU")
_library.impl("lengths_within", lambda lengths, _: torch.empty_like(lengths), "Meta")


def integer_lengths(lengths: Tensor | Sequence[int]) -> Tensor:
    """`lengths` as int64, on their own device."""
    if not isinstance(lengths, Sized):
        raise TypeError(f"lengths must be a tensor or a list, got {type(lengths).__name__}")
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, dtype=None if len(lengths) else torch.int64, device="cpu")
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise ValueError(f"lengths must have an integer dtype, got {lengths.dtype}")
    return lengths.long()


def checked_lengths(lengths: Tensor | Sequence[int], batch: int, steps: int) -> Tensor:
    """`lengths` as int64 [batch], on their own device, each within 0..steps.

    On the CPU a length out of range is an error. Elsewhere it is clamped, since to look at it would
    be to wait for the device.
    """
    lengths = integer_lengths(lengths)
    check_shape("lengths", lengths, batch)
    if lengths.device.type != "cpu" or is_exporting():
        return lengths.clamp(0, steps)
    return torch.ops.cover_fast.lengths_within(lengths, steps)
