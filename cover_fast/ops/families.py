"""The families of kernels, and their loading.

A family is a namespace of `torch.ops` that holds some of the ops, all under the same schemas.
"""

import functools
import importlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_GPU_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

_lock = threading.RLock()
_loaded: list["Family"] = []
_hooks: list[Callable[[Any], None]] = []


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    module: str  # importing it registers the ops
    dtypes: tuple[torch.dtype, ...]
    fix: str

    @functools.cached_property
    def problem(self) -> str | None:
        """Loads the family. If that fails: why, and what to do."""
        try:
            importlib.import_module(self.module)
        except (ImportError, OSError) as error:
            return f"the {self.name} kernels did not load ({error}); {self.fix}"
        with _lock:
            if self not in _loaded:
                _loaded.append(self)
                for hook in _hooks:
                    hook(self.ops)
        return None

    @property
    def ops(self) -> Any:
        return getattr(torch.ops, f"cover_fast_{self.name}")


CPU = Family(
    "cpu", "cover_fast._cpu", (torch.float32,), "install GCC or Clang, then reinstall cover_fast"
)
TRITON = Family(
    "triton",
    "cover_fast.ops.triton",
    _GPU_DTYPES,
    "install a CUDA build of torch, which has Triton",
)
CUDA = Family(
    "cuda",
    "cover_fast._cuda",
    _GPU_DTYPES,
    "put an nvcc of torch's CUDA version on PATH, then reinstall cover_fast",
)


def on_load(hook: Callable[[Any], None]) -> None:
    """Calls `hook` with the namespace of every family, now or when it loads."""
    with _lock:
        _hooks.append(hook)
        for family in _loaded:
            hook(family.ops)


# The GPU families wait for their first use: Triton is slow to import, and CUDA needs a CUDA torch.
_ = CPU.problem
