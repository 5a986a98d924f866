"""The setting that says whether ops run as kernels or as their reference."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

BACKENDS = ("auto", "fused", "reference")


class BackendError(RuntimeError):
    """The `fused` back end is in force, and no kernel can serve the call."""


class _Setting:
    # One attribute for the whole process: torch.compile can guard on that, but cannot trace a
    # ContextVar or a thread-local.
    name = os.environ.get("COVER_FAST_BACKEND") or "auto"


_setting = _Setting()


def resolve_backend(name: str | None = None) -> str:
    """`name`, or the back end in force."""
    chosen = _setting.name if name is None else name
    if chosen not in BACKENDS:
        source = "COVER_FAST_BACKEND" if name is None else "backend"
        raise ValueError(f"{source} must be one of {', '.join(BACKENDS)}, got {chosen!r}")
    return chosen


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Sets the back end of the whole process for the length of a `with` block.

    `auto` takes the fastest kernel that can serve a call, and otherwise the reference. `fused`
    takes a kernel, or raises a `RuntimeError` that says why none can serve. `reference` is plain
    PyTorch. Outside any block the back end is `COVER_FAST_BACKEND`, or else `auto`.
    """
    previous, _setting.name = _setting.name, resolve_backend(name)
    try:
        yield
    finally:
        _setting.name = previous
