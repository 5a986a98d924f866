"""The autograd rule that all ops of the fused training pass share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cover_fast.ops.arguments import without_autocast
from cover_fast.ops.autograd import reference_gradients

Tensors = Sequence[Tensor]


class FusedOp(ABC):
    """An op on floating tensors, written plainly and again as two passes without autograd."""

    @abstractmethod
    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The op's definition, which also gives its higher derivatives."""

    @abstractmethod
    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        """The outputs, and what the backward pass needs beside the inputs."""

    @abstractmethod
    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        """A gradient for each input. It writes to no argument, so it can run twice."""

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with without_autocast(inputs[0].device):
            return _Function.apply(self, *inputs)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: FusedOp, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, kept = op.forward(*inputs)
        ctx.op, ctx.count = op, len(inputs)
        ctx.save_for_backward(*inputs, *kept)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        inputs, kept = saved[: ctx.count], saved[ctx.count :]
        if torch.is_grad_enabled():
            return None, *reference_gradients(ctx.op.reference, inputs, grads)
        with without_autocast(inputs[0].device):
            return None, *ctx.op.backward(inputs, kept, *grads)
