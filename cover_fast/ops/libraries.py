"""The three libraries of kernels, and their loading.

Each is a namespace of `torch.ops`. Where two have the same op, they give it the same schema.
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
_loaded: list["Library"] = []
_hooks: list[Callable[[Any], None]] = []


@dataclass(frozen=True, eq=False)
class Library:
    name: str
    module: str  # importing it registers the ops
    dtypes: tuple[torch.dtype, ...]
    fix: str

    @functools.cached_property
    def problem(self) -> str | None:
        """Loads the library. If that fails: why, and what to do."""
        # A ROCm build of torch calls its GPUs `cuda` too.
        if self.name == "cuda" and torch.version.hip:
            return "the cuda kernels are for NVIDIA's GPUs, and this torch is built for ROCm"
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

    @functools.cached_property
    def ops(self) -> Any:
        return getattr(torch.ops, f"cover_fast_{self.name}")


CPU = Library(
    "cpu", "cover_fast._cpu", (torch.float32,), "install GCC or Clang, then reinstall cover_fast"
)
TRITON = Library(
    "triton",
    "cover_fast.ops.triton",
    _GPU_DTYPES,
    "install a CUDA build of torch, which has Triton",
)
CUDA = Library(
    "cuda",
    "cover_fast._cuda",
    _GPU_DTYPES,
    "put an nvcc of CUDA 12 or later on PATH, then reinstall cover_fast with --no-cache-dir",
)


def on_load(hook: Callable[[Any], None]) -> None:
    """Calls `hook` with the namespace of every library, now or when it loads."""
    with _lock:
        _hooks.append(hook)
        for library in _loaded:
            hook(library.ops)


# The GPU's wait for their first use: Triton is slow to import, and CUDA needs a CUDA torch.
_ = CPU.problem
