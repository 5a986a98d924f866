"""Whether torch is transforming or exporting the caller, asked through public names alone."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

T = TypeVar("T")

_PROBE = torch.empty(0, dtype=torch.float32, device="cpu")


def untraced(function: Callable[..., T], *constants: Any) -> T:
    """Calls `function`. `torch.compile` does not look inside, and keeps the result."""
    if not torch.compiler.is_dynamo_compiling():
        return function(*constants)
    from cover_fast.ops.constant import call

    return call(function, *constants)


def is_exporting() -> bool:
    """Whether a graph is being made that will leave this process."""
    return untraced(_is_exporting)


def is_exporting_or_transforming() -> bool:
    """Or whether this is inside a transform of `torch.func`, or forward-mode differentiation."""
    return untraced(_is_either)


def _is_either() -> bool:
    return _is_exporting() or _is_transforming()


def _is_exporting() -> bool:
    # Where torch 2.11 traces this call, it is true under torch.compile too.
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def _is_transforming() -> bool:
    try:
        _PROBE.requires_grad_(False)  # which every transform forbids
    except RuntimeError:
        return True
    return forward_ad.unpack_dual(_PROBE).primal is not _PROBE  # a view inside a dual level
