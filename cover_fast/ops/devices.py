"""The devices that a user can name, and the way to them from the host."""

import torch
from torch import Tensor

from cover_fast.ops.tracing import is_exporting


def checked_device(name: torch.device | str) -> torch.device:
    """The device, or one line on why it cannot be used."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"device must be cpu, cuda or cuda:N, got {name!r}") from None
    if device.type == "cpu":
        return device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or accelerator.type != device.type:
        cpu_build = device.type == "cuda" and not torch.backends.cuda.is_built()
        cause = "this torch was built without CUDA" if cpu_build else "torch finds no such device"
        raise ValueError(f"device {name} is not available: {cause}")
    if (device.index or 0) >= (count := torch.accelerator.device_count()):
        raise ValueError(f"device {name} is not available: torch finds {count}, counted from 0")
    return device


def sent_to(device: torch.device, x: Tensor) -> Tensor:
    """`x` on `device`. From the host, a plain `to` would wait for all that is queued there."""
    if not x.is_cpu:
        return x.to(device)
    # The compiler cannot trace pinning, and an exported graph must not hold it.
    if device.type == "cuda" and not (torch.compiler.is_compiling() or is_exporting()):
        x = x.pin_memory()
    return x.to(device, non_blocking=True)
