"""A module of its own, because the decorator imports torch's compiler, which takes a second."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def call(function: Callable[..., Any], *constants: Any) -> Any:
    return function(*constants)
