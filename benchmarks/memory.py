"""Resident memory, as Linux counts it, so that what C++ allocates counts too."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(
    not Path("/proc/self/clear_refs").exists(), reason="memory is read from Linux's /proc"
)


def _status(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(f"{key}:")).split()[1])


def resident() -> int:
    """Bytes in use, once the allocator has given back what is free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return _status("VmRSS")


def peak(work: Callable[[], object]) -> int:
    """The most bytes that `work` adds at any moment."""
    before = resident()
    Path("/proc/self/clear_refs").write_text("5")
    work()
    return _status("VmHWM") - before


def columns(ours: int, theirs: int) -> dict[str, str]:
    return {
        "Ours, MB": f"{ours / 1e6:.0f}",
        "Stock, MB": f"{theirs / 1e6:.0f}",
        "Share": f"{ours / theirs:.1%}",
    }
