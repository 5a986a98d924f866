"""One LSTM layer over packed rows.

Only the product with the previous state is taken step by step. The input's product comes before
the loop, and the weights' gradients after the backward loop, each as one product over all rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cover_fast.ops import reference
from cover_fast.ops.fused_loss.function import FusedOp, Tensors
from cover_fast.ops.fused_loss.primitives import Primitives


class LstmWeights(NamedTuple):
    input: Tensor  # [4H, I]
    hidden: Tensor  # [4H, H]
    bias: Tensor  # [4H], the sum of torch's two


def lstm_outputs(
    primitives: Primitives,
    sizes: list[int],
    x: Tensor,
    h_0: Tensor,
    c_0: Tensor,
    weights: LstmWeights,
) -> Tensor:
    """From `x` [N, I] and a state [B, H], the outputs [N, H]."""
    (outputs,) = _Layer(primitives, sizes)(x, h_0, c_0, *weights)
    return outputs


class LayerGradients(NamedTuple):
    """Whatever read a state adds its share, before the step that made that state is taken back."""

    gates: Tensor  # [N, 4H]
    h: Tensor  # [N, H]
    h_0: Tensor  # [B, H]
    c_0: Tensor  # on the way, that of the cells before the latest step taken back


class Trace:
    """A layer's gates [N, 4H] and states [N, H], seen step by step. h[t] is the state before t."""

    def __init__(self, sizes: list[int], h_0: Tensor, c_0: Tensor, buffers: Tensors) -> None:
        self.sizes = sizes
        gates, outputs, cells = buffers
        self.gates = gates.split(sizes)
        self.h = [h_0, *outputs.split(sizes)]
        self.c = [c_0, *cells.split(sizes)]

    def previous_h(self) -> Tensor:
        return torch.cat([h[:size] for h, size in zip(self.h, self.sizes, strict=False)])


class Forward:
    """Fills a trace whose gates hold their bias and what is known of their input's product.

    Attributes:
        operand: the latest `h`, in the dtype of the products.
    """

    def __init__(self, primitives: Primitives, trace: Trace, hidden: Tensor) -> None:
        self.primitives, self.trace = primitives, trace
        self.times_hidden = primitives.hold(hidden.T)
        self.operand = primitives.operand(trace.h[0])

    def step(self, t: int) -> None:
        trace = self.trace
        size, gates = trace.sizes[t], trace.gates[t]
        self.times_hidden(gates, self.operand[:size], True)
        previous_c = trace.c[t][:size]
        self.operand = self.primitives.cell(gates, previous_c, trace.h[t + 1], trace.c[t + 1])


class Backward:
    """Carries the states' gradients back from the last step to the first.

    Attributes:
        grad_h: the gradient of each of the trace's `h`.
    """

    def __init__(
        self, primitives: Primitives, trace: Trace, hidden: Tensor, grads: LayerGradients
    ) -> None:
        self.primitives, self.trace, self.times_hidden = primitives, trace, primitives.hold(hidden)
        self.grad_h = [grads.h_0, *grads.h.split(trace.sizes)]
        self.grad_c = grads.c_0
        self.grad_gates = grads.gates.split(trace.sizes)

    def step(self, t: int) -> Tensor:
        """Returns the gradient of this step's gates, in the dtype of the products."""
        trace, size = self.trace, self.trace.sizes[t]
        kept = trace.gates[t], trace.c[t][:size], trace.c[t + 1]
        grads = self.grad_h[t + 1], self.grad_c[:size], self.grad_gates[t]
        operand = self.primitives.cell_backward(*kept, *grads)
        self.times_hidden(self.grad_h[t][:size], operand, True)
        return operand


def weight_gradients(
    primitives: Primitives, grad_gates: Tensor, x: Tensor, previous_h: Tensor
) -> LstmWeights:
    return LstmWeights(
        primitives.matmul(grad_gates.T, x),
        primitives.matmul(grad_gates.T, previous_h),
        grad_gates.sum(0),
    )


@dataclass
class _Layer(FusedOp):
    primitives: Primitives
    sizes: list[int]

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        x, h_0, c_0, *weights = inputs
        return reference.recurrent_layer(reference.lstm_step, x, self.sizes, (h_0, c_0), *weights)[
            :1
        ]

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        x, h_0, c_0, input_weight, hidden, bias = inputs
        gates = self.primitives.matmul(x, input_weight.T, bias)
        h, c = (gates.new_empty(len(gates), h_0.size(1)) for _ in range(2))
        layer = Forward(self.primitives, Trace(self.sizes, h_0, c_0, (gates, h, c)), hidden)
        for t in range(len(self.sizes)):
            layer.step(t)
        return [h], (gates, h, c)

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        x, h_0, c_0, input_weight, hidden, _ = inputs
        trace = Trace(self.sizes, h_0, c_0, kept)
        grad = LayerGradients(
            gates=torch.empty_like(kept[0]),
            h=grads[0].clone(memory_format=torch.contiguous_format),
            h_0=h_0.new_zeros(h_0.shape),
            c_0=c_0.new_zeros(c_0.shape),
        )
        layer = Backward(self.primitives, trace, hidden, grad)
        for t in reversed(range(len(self.sizes))):
            layer.step(t)
        grad_x = self.primitives.matmul(grad.gates, input_weight)
        grad_weights = weight_gradients(self.primitives, grad.gates, x, trace.previous_h())
        return grad_x, grad.h_0, grad.c_0, *grad_weights
