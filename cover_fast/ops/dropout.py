"""Dropout on the CPU kernel, which draws on all threads and keeps a seed in place of a mask."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cover_fast.ops import kernels
from cover_fast.ops.libraries import CPU


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout` in training. The seed comes from torch's generator, so that governs it too."""
    if not 0 < rate < 1 or not _has_kernel(x):
        return F.dropout(x, rate)
    seed = torch.empty((), dtype=torch.int64, device="cpu").random_()
    return CPU.ops.dropout.default(x, rate, seed)


def dropped(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, by way of `dropout` if that is what the layer would do."""
    if type(layer) is nn.Dropout and layer.training:
        return dropout(x, layer.p)
    return layer(x)


def _has_kernel(x: Tensor) -> bool:
    """A compiler fuses torch's own dropout, and a subclass of `Tensor` may not know our op."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype in CPU.dtypes
        and not (CPU.problem or kernels.needs_reference(None))
    )


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    _, ctx.rate, seed = inputs
    ctx.save_for_backward(seed)


def _backward(ctx: Any, grad: Tensor) -> Any:
    return CPU.ops.dropout.default(grad, ctx.rate, *ctx.saved_tensors), None, None


if not CPU.problem:
    torch.library.register_fake(CPU.ops.dropout.default, lambda x, *_: x.new_empty(x.shape))
    torch.library.register_autograd(CPU.ops.dropout.default, _backward, setup_context=_save)
