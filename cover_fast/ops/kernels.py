"""Which kernel serves a call: the first in `KERNELS` that loads and passes its self-test."""

import operator
import os
import threading
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cover_fast.ops import self_test
from cover_fast.ops.libraries import CPU, CUDA, TRITON, Library
from cover_fast.ops.tracing import is_exporting_or_transforming, untraced
from cover_fast.system.backend import BackendError, resolve_backend

# For each op and type of device, the libraries that have a kernel, in order of preference. After
# the last comes the op's reference. docs/gpu.md has the times behind the GPU's orders.
KERNELS: dict[str, dict[str, tuple[Library, ...]]] = {
    "conv_layer": {"cpu": (CPU,), "cuda": (CUDA, TRITON)},
    "additive_attention": {"cpu": (CPU,), "cuda": (CUDA, TRITON)},
    "additive_scores": {"cpu": (CPU,), "cuda": (CUDA, TRITON)},
    "recurrent_layer": {"cpu": (CPU,)},
    "lstm_cell": {"cpu": (CPU,), "cuda": (CUDA,)},
    "step_linear": {"cuda": (TRITON,)},
    "step_lstm": {"cuda": (TRITON,)},
    "step_recurrence": {"cuda": (TRITON,)},
    "advance_beams": {"cuda": (CUDA,)},
}

_IN_CAPTURE = "a kernel cannot have its first use inside a graph capture; run the work once before"


class _Choice(NamedTuple):
    library: Library | None
    problems: dict[Library, str]  # what the user should hear about those that were passed over


_lock = threading.Lock()
_choices: dict[object, _Choice] = {}
_warned: set[object] = set()


def needs_reference(backend: str | None) -> bool:
    # Kernels have a first reverse-mode derivative and no other, and a graph that leaves this
    # process cannot count on them.
    return resolve_backend(backend) == "reference" or is_exporting_or_transforming()


def is_cpu_inference(op: str, like: object, backend: str | None) -> bool:
    """Whether the CPU kernel of `op` serves `like` as it is, with nothing to record or to trace."""
    return (
        not (torch.compiler.is_compiling() or torch.is_grad_enabled())
        and isinstance(like, Tensor)
        and like.is_cpu
        and like.dtype in CPU.dtypes
        and KERNELS[op]["cpu"] == (CPU,)
        and not (CPU.problem or needs_reference(backend))
    )


def choose(op: str, like: Tensor, backend: str | None, **variant: Any) -> Any:
    """The namespace whose `op` serves tensors such as `like`, or None for the reference.

    `variant` is all else that a GPU kernel is compiled for, such as its widths. It goes to the op's
    function in `self_test`, so that the binary which is tested is the one that serves.
    """
    if needs_reference(backend) or like.is_meta:
        return None
    # operator.index makes a constant of a size that torch.compile has left free.
    fixed = tuple((k, operator.index(v) if type(v) is int else v) for k, v in variant.items())
    name = untraced(_serving, op, like.device, like.dtype, fixed, resolve_backend(backend))
    return None if name is None else getattr(torch.ops, f"cover_fast_{name}")


def _serving(
    op: str, device: torch.device, dtype: torch.dtype, variant: Any, backend: str
) -> str | None:
    libraries = _candidates(op, device, dtype)
    if libraries == (CPU,) and not CPU.problem:
        return CPU.name  # the test suite has run these very kernels
    variant = {k: int(v) if isinstance(v, torch.SymInt) else v for k, v in variant}
    key = op, device, dtype, libraries, *variant.items(), *_tf32_settings()
    if (choice := _choices.get(key)) is None:
        if libraries and _is_capturing(device):
            choice = _Choice(None, {libraries[0]: _IN_CAPTURE})
        else:
            with _lock:
                choice = _choices.get(key) or _first_sound(libraries, op, device, dtype, variant)
                _choices[key] = choice

    if backend == "fused" and (choice.problems or not choice.library):
        causes = choice.problems.values() or [f"there is no kernel for {dtype} on {device}"]
        raise BackendError(f"the fused back end cannot run {op}: {'. Also, '.join(causes)}")
    if choice.problems:
        _warn_once(choice)
    return choice.library.name if choice.library else None


def _candidates(op: str, device: torch.device, dtype: torch.dtype) -> tuple[Library, ...]:
    libraries = tuple(x for x in KERNELS[op].get(device.type, ()) if dtype in x.dtypes)
    if len(libraries) < 2 or not (forced := os.environ.get("COVER_FAST_GPU_KERNELS")):
        return libraries
    if forced not in (TRITON.name, CUDA.name):
        raise ValueError(f"COVER_FAST_GPU_KERNELS must be triton or cuda, got {forced!r}")
    return tuple(library for library in libraries if library.name == forced)


def _first_sound(
    libraries: tuple[Library, ...], op: str, device: torch.device, dtype: torch.dtype, variant: Any
) -> _Choice:
    """One that is not installed is worth a word only if no other stands in."""
    missing, failed = {}, {}
    for library in libraries:
        if library.problem:
            missing[library] = library.problem
        elif cause := self_test.failure(library, op, device, dtype, **variant):
            failed[library] = cause
        else:
            return _Choice(library, failed)
    return _Choice(None, failed | missing)


def _warn_once(choice: _Choice) -> None:
    """Once for each library, and under ROCm once in all. A capture does not use the warning up."""
    topics = {
        (torch.version.hip or library, cause == _IN_CAPTURE): cause
        for library, cause in choice.problems.items()
    }
    if any(topic not in _warned for topic in topics):
        _warned.update(topics)
        stand_in = "slower reference runs"
        if choice.library:
            stand_in = f"{choice.library.name} kernels run"
        message = f"cover_fast: {'. Also, '.join(choice.problems.values())}. The {stand_in} instead"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _tf32_settings() -> tuple[str, str]:
    backends: Any = torch.backends
    return backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
