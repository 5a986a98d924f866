"""Which family of kernels serves a call.

A family is a namespace of `torch.ops` that holds some of the ops, all under the same schemas.
"""

import functools
import importlib
import warnings
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from cover_fast.ops.backend import BackendError, resolve_backend


@dataclass(frozen=True)
class Family:
    name: str
    module: str
    fix: str

    @functools.cached_property
    def loaded(self) -> ModuleType | str:
        """The module, whose import registers the ops; or why it did not load, and what to do."""
        try:
            return importlib.import_module(self.module)
        except ImportError as error:
            return f"the {self.name} kernels did not load ({error}); {self.fix}"

    @property
    def problem(self) -> str | None:
        return self.loaded if isinstance(self.loaded, str) else None

    @property
    def ops(self) -> Any:
        return getattr(torch.ops, f"cover_fast_{self.name}")


CPU = Family("cpu", "cover_fast._cpu", "install GCC or Clang, then reinstall cover_fast")


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(f"cover_fast: {message}", RuntimeWarning, stacklevel=2)


def _family_for(op: str, device: torch.device, dtype: torch.dtype, backend: str) -> str | None:
    if device.type != "cpu" or dtype != torch.float32:
        problem = f"there is no kernel for {dtype} on {device.type}"
    elif CPU.problem is None:
        return CPU.name
    else:
        problem = CPU.problem
        if backend == "auto":
            _warn_once(f"{problem}. Until then the slower reference runs")
    if backend == "fused":
        raise BackendError(f"the fused back end cannot run {op}: {problem}")
    return None


# As torch.compiler.assume_constant_result, which would import the compiler along with us.
_family_for._dynamo_marked_constant = True  # type: ignore[attr-defined]


def needs_reference(backend: str | None) -> bool:
    return (
        resolve_backend(backend) == "reference"
        # Kernels have a first reverse-mode derivative and no other.
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        # A graph that leaves this process cannot count on our ops.
        or torch.compiler.is_exporting()
        or torch.jit.is_tracing()
    )


def choose(op: str, like: Tensor, backend: str | None) -> Any:
    """The namespace whose `op` serves tensors such as `like`, or None for the reference."""
    if needs_reference(backend) or like.is_meta:
        return None
    name = _family_for(op, like.device, like.dtype, resolve_backend(backend))
    return None if name is None else getattr(torch.ops, f"cover_fast_{name}")
