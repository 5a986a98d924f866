"""One LSTM layer over packed rows.

Only the product with the previous state is taken step by step. The input's product comes before
the loop, and the weights' gradients after the backward loop, each as one product over all rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cover_fast.ops import reference
from cover_fast.ops.recurrent.function import FusedOp, Tensors
from cover_fast.ops.recurrent.primitives import Primitives


class LstmWeights(NamedTuple):
    input: Tensor  # [4H, I]
    hidden: Tensor  # [4H, H]
    bias: Tensor  # [4H], the sum of torch's two


def lstm_layer(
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


class Trace:
    """A layer's gates [N, 4H] and states [N, H], seen step by step. h[t] is the state before t."""

    def __init__(self, sizes: list[int], h_0: Tensor, c_0: Tensor, buffers: Tensors) -> None:
        self.sizes, self.buffers = sizes, buffers
        gates, self.outputs, cells = buffers
        self.gates = gates.split(sizes)
        self.h = [h_0, *self.outputs.split(sizes)]
        self.c = [c_0, *cells.split(sizes)]

    def previous_h(self) -> Tensor:
        return torch.cat([h[:size] for h, size in zip(self.h, self.sizes, strict=False)])


class Forward(Trace):
    """Starts from gates that hold their bias and what is known of their input's product.

    Attributes:
        operand: the latest `h`, in the dtype of the products.
    """

    def __init__(
        self,
        primitives: Primitives,
        sizes: list[int],
        h_0: Tensor,
        c_0: Tensor,
        gates: Tensor,
        hidden: Tensor,
    ) -> None:
        h, c = (gates.new_empty(len(gates), h_0.size(1)) for _ in range(2))
        super().__init__(sizes, h_0, c_0, (gates, h, c))
        self.primitives, self.times_hidden = primitives, primitives.hold(hidden.T)
        self.operand = primitives.operand(h_0)

    def step(self, t: int) -> None:
        size, gates = self.sizes[t], self.gates[t]
        self.times_hidden(gates, self.operand[:size], True)
        self.operand = self.primitives.cell(gates, self.c[t][:size], self.h[t + 1], self.c[t + 1])


class Backward:
    """Carries the states' gradients back from the last step to the first.

    Attributes:
        grad_h: the gradient of each of the trace's `h`. Whatever read one adds its share here,
            before the step that made it is taken back. All but the first are views of
            `grad_outputs` [N, H].
        grad_c: that of the cells [B, H] before the latest step taken back.
    """

    def __init__(
        self, primitives: Primitives, trace: Trace, hidden: Tensor, grad_outputs: Tensor
    ) -> None:
        self.primitives, self.trace, self.times_hidden = primitives, trace, primitives.hold(hidden)
        first = trace.h[0]
        self.grad_h = [first.new_zeros(first.shape), *grad_outputs.split(trace.sizes)]
        self.grad_c = first.new_zeros(first.shape)
        self.grad_gates = torch.empty_like(trace.buffers[0])
        self.steps = self.grad_gates.split(trace.sizes)

    def step(self, t: int) -> Tensor:
        """Returns the gradient of this step's gates, in the dtype of the products."""
        trace, size = self.trace, self.trace.sizes[t]
        kept = trace.gates[t], trace.c[t][:size], trace.c[t + 1]
        grads = self.grad_h[t + 1], self.grad_c[:size], self.steps[t]
        operand = self.primitives.cell_backward(*kept, *grads)
        self.times_hidden(self.grad_h[t][:size], operand, True)
        return operand

    def weight_gradients(self, x: Tensor) -> LstmWeights:
        grad = self.grad_gates
        return LstmWeights(
            self.primitives.matmul(grad.T, x),
            self.primitives.matmul(grad.T, self.trace.previous_h()),
            grad.sum(0),
        )


@dataclass
class _Layer(FusedOp):
    primitives: Primitives
    sizes: list[int]

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        x, *others = inputs
        outputs, _, _ = reference.lstm_layer(x, self.sizes, *others)
        return (outputs,)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        x, h_0, c_0, input_weight, hidden, bias = inputs
        gates = self.primitives.matmul(x, input_weight.T, bias)
        layer = Forward(self.primitives, self.sizes, h_0, c_0, gates, hidden)
        for t in range(len(self.sizes)):
            layer.step(t)
        return [layer.outputs], layer.buffers

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        x, h_0, c_0, input_weight, hidden, _ = inputs
        grad_outputs = grads[0].clone(memory_format=torch.contiguous_format)
        layer = Backward(self.primitives, Trace(self.sizes, h_0, c_0, kept), hidden, grad_outputs)
        for t in reversed(range(len(self.sizes))):
            layer.step(t)
        grad_x = self.primitives.matmul(layer.grad_gates, input_weight)
        return grad_x, layer.grad_h[0], layer.grad_c, *layer.weight_gradients(x)
