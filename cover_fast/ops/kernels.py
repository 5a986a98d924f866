"""Which family of kernels serves a call."""

import functools
import importlib.util
import os
import threading
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from cover_fast.backend import BackendError, resolve_backend
from cover_fast.ops import trials
from cover_fast.ops.arguments import is_exporting
from cover_fast.ops.families import CPU, CUDA, TRITON, Family

# By type of device and op. Where there are two, the second must prove itself faster.
SERVING: dict[str, dict[str, tuple[Family, ...]]] = {
    "cpu": {"conv_layer": (CPU,), "additive_attention": (CPU,), "lstm_cell": (CPU,)},
    "cuda": {
        "conv_layer": (TRITON, CUDA),
        "additive_attention": (CUDA, TRITON),
        "lstm_cell": (CUDA,),
        "beam_cell": (CUDA,),
        "advance_beams": (CUDA,),
    },
}
_CLEARLY_FASTER = 0.9


class _Outcome(NamedTuple):
    winner: Family | None
    missing: dict[Family, str]
    failed: dict[Family, str]


_lock = threading.Lock()
_outcomes: dict[object, _Outcome] = {}
_warned: set[object] = set()


def needs_reference(backend: str | None) -> bool:
    return (
        resolve_backend(backend) == "reference"
        # Kernels have a first reverse-mode derivative and no other.
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        # A graph that leaves this process cannot count on our ops.
        or is_exporting()
    )


def is_cpu_inference(op: str, like: object, backend: str | None) -> bool:
    """Whether the CPU kernel of `op` serves `like` as it is, with nothing to record or to trace."""
    return (
        not (torch.compiler.is_compiling() or torch.is_grad_enabled())
        and isinstance(like, Tensor)
        and like.is_cpu
        and like.dtype in CPU.dtypes
        and SERVING["cpu"][op] == (CPU,)
        and not (CPU.problem or needs_reference(backend))
    )


def choose(op: str, like: Tensor, backend: str | None) -> Any:
    """The namespace whose `op` serves tensors such as `like`, or None for the reference."""
    if needs_reference(backend) or like.is_meta:
        return None
    name = _family_for(op, like.device, like.dtype, resolve_backend(backend))
    return None if name is None else getattr(torch.ops, f"cover_fast_{name}")


def _family_for(op: str, device: torch.device, dtype: torch.dtype, backend: str) -> str | None:
    families = _candidates(op, device, dtype)
    # A race can go either way, so none is held where runs must repeat.
    race = len(families) > 1 and not torch.are_deterministic_algorithms_enabled()
    key = (op, device, dtype, families, race)
    if key in _outcomes:
        outcome = _outcomes[key]
    elif _is_capturing(device):
        cause = (
            "a kernel cannot have its first use inside a graph capture; run the work once before"
        )
        outcome = _Outcome(None, dict.fromkeys(families[:1], cause), {})
    else:
        with _lock:
            outcome = _outcomes.get(key) or _try_out(*key)
            _outcomes[key] = outcome

    problems = outcome.failed if outcome.winner else outcome.failed | outcome.missing
    if backend == "fused" and (problems or not outcome.winner):
        cause = ". Also, ".join(problems.values()) or f"there is no kernel for {dtype} on {device}"
        raise BackendError(f"the fused back end cannot run {op}: {cause}")
    # One warning for a family, and a capture does not use it up.
    topics = {(family, key in _outcomes): cause for family, cause in problems.items()}
    if news := [cause for topic, cause in topics.items() if topic not in _warned]:
        _warned.update(topics)
        stand_in = (
            f"{outcome.winner.name} kernels run" if outcome.winner else "slower reference runs"
        )
        message = f"cover_fast: {'. Also, '.join(news)}. Until then the {stand_in}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return outcome.winner.name if outcome.winner else None


# As torch.compiler.assume_constant_result, which would import the compiler along with us.
_family_for._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _candidates(op: str, device: torch.device, dtype: torch.dtype) -> tuple[Family, ...]:
    families = tuple(f for f in SERVING.get(device.type, {}).get(op, ()) if dtype in f.dtypes)
    if len(families) < 2 or not (forced := os.environ.get("COVER_FAST_GPU_KERNELS")):
        return families
    if forced not in (TRITON.name, CUDA.name):
        raise ValueError(f"COVER_FAST_GPU_KERNELS must be triton or cuda, got {forced!r}")
    return tuple(family for family in families if family.name == forced)


def _try_out(
    op: str, device: torch.device, dtype: torch.dtype, families: tuple[Family, ...], race: bool
) -> _Outcome:
    missing = {family: family.problem for family in families if family.problem}
    present = [family for family in families if family not in missing]
    failed = {f: cause for f in present if (cause := _failure(f, op, device, dtype))}
    sound = [family for family in present if family not in failed]
    if race and len(sound) > 1:
        first, second = (trials.seconds(family.ops, op, device, dtype) for family in sound)
        if second < _CLEARLY_FASTER * first:
            sound.reverse()
    return _Outcome(sound[0] if sound else None, missing, failed)


@functools.cache
def _failure(family: Family, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """GPU kernels meet drivers and devices that they were never tested on, so each is checked."""
    if family is CPU or (fault := trials.fault(family.ops, op, device, dtype)) is None:
        return None
    fix = "please report this"
    if "no kernel image" in fault:
        fix = "reinstall cover_fast with this GPU's architecture in TORCH_CUDA_ARCH_LIST"
    return f"the {family.name} kernel of {op} failed its check in {dtype} ({fault}); {fix}"


def report() -> list[dict[str, str]]:
    """A row for each family: `kernels`, `status` (ok, unused, missing or failed) and `detail`."""
    rows = [(CPU, *_cpu_status()), (TRITON, *_gpu_status(TRITON)), (CUDA, *_gpu_status(CUDA))]
    return [{"kernels": f.name, "status": status, "detail": detail} for f, status, detail in rows]


def _cpu_status() -> tuple[str, str]:
    if CPU.problem:
        return "missing", CPU.problem
    try:
        return "ok", importlib.import_module(CPU.module).active_isa()
    except ValueError as error:
        return "failed", str(error)


def _gpu_status(family: Family) -> tuple[str, str]:
    if not torch.cuda.is_available():
        if importlib.util.find_spec("triton" if family is TRITON else family.module) is None:
            return "missing", f"not installed; for use on a GPU, {family.fix}"
        built = torch.backends.cuda.is_built()
        return "unused", "torch finds no GPU" if built else "this torch was built without CUDA"
    if family.problem:
        return "missing", family.problem
    device = torch.device("cuda", torch.cuda.current_device())
    ops = [op for op, families in SERVING["cuda"].items() if family in families]
    for op in ops:
        if cause := _failure(family, op, device, torch.float32):
            return "failed", cause
    return "ok", f"{', '.join(ops)}: checked in float32 on {torch.cuda.get_device_name(device)}"
