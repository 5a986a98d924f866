"""Adam's second moments and saturated gates drift into denormal numbers, which slow a CPU down."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cover_fast.ops.libraries import CPU


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treats them as zero on all of torch's threads, and afterwards goes back to how it was."""
    was_flushing = sys.float_info.min / 2 == 0
    _set_flushing(True)
    try:
        yield
    finally:
        _set_flushing(was_flushing)


def _set_flushing(on: bool) -> None:
    torch.set_flush_denormal(on)  # on this thread alone
    if not CPU.problem:
        importlib.import_module(CPU.module).share_float_settings()
