"""Triton's launches, compiled for a GPU that need not be there, and never run.

A process that has Triton's interpreter on cannot compile, so only scripts import this.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget

from cover_fast.ops.triton.common import Placement


class Launch(NamedTuple):
    binary: Any
    blocks: int
    arguments: tuple


def compile_launches(architecture):
    """Returns a list, to which each launch from now on is added."""
    launches = []

    def launch(_, kernel, programs, *arguments, **constants):
        binary = kernel.run(*arguments, grid=(programs,), warmup=True, **constants)
        launches.append(Launch(binary, programs, arguments))

    Placement.launch = launch
    Placement.has_tensor_cores = lambda _: architecture >= 80
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        get_current_device=lambda: architecture,  # Triton caches by device
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    return launches
