"""The precisions of an engine, and those that `fast=True` chooses."""

from typing import TYPE_CHECKING

from cover_fast.decoding import native

if TYPE_CHECKING:
    import torch

PRECISIONS = {
    "float32": ("cpu", "gpu"),
    "int8": ("cpu",),
    "int4": ("cpu",),
    "bfloat16": ("gpu",),
    "float16": ("cpu", "gpu"),
}
FAST_MARGIN = 2.0


def is_cpu(device: "torch.device | str") -> bool:
    """Without importing torch."""
    return str(device).startswith("cpu")


def check_precision(precision: str, device: "torch.device | str") -> None:
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    on_cpu = is_cpu(device)
    if ("cpu" if on_cpu else "gpu") not in PRECISIONS[precision]:
        needed = "a GPU" if on_cpu else "the CPU"
        raise ValueError(f"precision {precision} needs {needed}, not the device {device}")


def fastest_precision(device: "torch.device | str") -> str:
    """int4 is left out, since it can cost more BLEU than `fast` promises."""
    if not is_cpu(device):
        return "float16"
    return "int8" if native.serves("float32") else "float32"
