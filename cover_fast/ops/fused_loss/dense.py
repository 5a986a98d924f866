"""The products that do not depend on a recurrent state, and the loss."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cover_fast.ops.fused_loss.function import FusedOp, Tensors
from cover_fast.ops.fused_loss.primitives import Primitives


def linear(primitives: Primitives, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    (y,) = _Linear(primitives)(x.flatten(0, -2), weight, bias)
    return y.unflatten(0, x.shape[:-1])


def summed_cross_entropy(
    primitives: Primitives,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    target: Tensor,
    smoothing: float,
) -> Tensor:
    """The loss of the logits `linear(x, weight, bias)`, which never exist all at once."""
    wanted = torch.is_grad_enabled() and any(t.requires_grad for t in (x, weight, bias))
    return _CrossEntropy(primitives, target, smoothing, wanted)(x, weight, bias)[0]


@dataclass
class _Linear(FusedOp):
    primitives: Primitives

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return (F.linear(*inputs),)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        x, weight, bias = inputs
        return [self.primitives.matmul(x, weight.T, bias)], []

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        x, weight, _ = inputs
        (grad,) = grads
        return self.primitives.matmul(grad, weight), self.primitives.matmul(grad.T, x), grad.sum(0)


@dataclass
class _CrossEntropy(FusedOp):
    """Takes a chunk of rows from logits to gradients in the forward pass, and then drops it."""

    primitives: Primitives
    target: Tensor
    smoothing: float
    with_gradients: bool

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        logits = F.linear(*inputs)
        loss = F.cross_entropy(logits, self.target, reduction="sum", label_smoothing=self.smoothing)
        return (loss,)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        x, weight, bias = inputs
        vocabulary = len(weight)
        # Enough rows to repay a pass over the weights, and on a GPU to repay the launches.
        most = 512 if x.is_cpu else max(512, 2**26 // vocabulary)
        chunks = math.ceil(len(x) / most)
        space = x.new_empty(math.ceil(len(x) / chunks), vocabulary)
        loss = x.new_zeros((), dtype=torch.promote_types(x.dtype, torch.float32))
        grads = [t.new_empty(t.shape) for t in inputs] if self.with_gradients else []

        for first in range(0, len(x), len(space)):
            rows = slice(first, first + len(space))
            target = self.target[rows]
            grad = space[: len(target)]  # first the logits without their bias
            self.primitives.multiply(grad, x[rows], weight.T)
            loss += self.primitives.cross_entropy(grad, bias, target, self.smoothing).sum()
            if self.with_gradients:
                self.primitives.multiply(grads[0][rows], grad, weight)
                self.primitives.multiply(grads[1], grad.T, x[rows], accumulate=first > 0)
                grads[2] = grad.sum(0) + (grads[2] if first else 0)
        return [loss], grads

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        return [gradient * grads[0] for gradient in kept]
