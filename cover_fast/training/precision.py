"""What `--precision` comes to on a device."""

from typing import NamedTuple, Self

import torch

from cover_fast.ops.mixed_precision import Multiplier, multiplier


class Precision(NamedTuple):
    dtype: torch.dtype  # of the products
    warning: str | None = None

    @classmethod
    def on(cls, device: torch.device, name: str, *, fused_loss: bool) -> Self:
        """Without `fused_loss`, the decoder runs on torch's own layers."""
        dtype = getattr(torch, name)
        if dtype == torch.float32 or device.type != "cpu":
            return cls(dtype)
        match multiplier(dtype):
            case Multiplier.KERNELS if fused_loss:
                return cls(dtype)
            case Multiplier.NONE:
                warning = f"our kernels have no {name} on this processor, so the run is in float32"
                return cls(torch.float32, warning)
            case _:
                warning = f"{name} runs on torch's products here; float32 may be faster"
                return cls(dtype, warning)
