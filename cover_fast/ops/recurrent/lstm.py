"""One LSTM layer over packed rows.

Only the product with the previous state is taken step by step. The input's product comes before
the loop, and the weights' gradients after the backward loop, each as one product over all rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cover_fast.ops.recurrent.function import FusedOp, Tensors
from cover_fast.ops.recurrent.primitives import Primitives


class LstmWeights(NamedTuple):
    input: Tensor  # [4H, I]
    hidden: Tensor  # [4H, H]
    bias: Tensor  # [4H], the sum of torch's two

    def step(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        sums = x @ self.input.T + h @ self.hidden.T + self.bias
        entry, forget, candidate, output = sums.chunk(4, dim=1)
        c = forget.sigmoid() * c + entry.sigmoid() * candidate.tanh()
        return output.sigmoid() * c.tanh(), c


def lstm_layer(
    primitives: Primitives,
    sizes: list[int],
    x: Tensor,
    h_0: Tensor,
    c_0: Tensor,
    weights: LstmWeights,
) -> tuple[Tensor, ...]:
    """From `x` [N, I] and a state [B, H]: the outputs [N, H], and each sentence's last h and c."""
    return _Layer(primitives, sizes)(x, h_0, c_0, *weights)


class Trace:
    """A layer's gates [N, 4H] and states [N, H], seen step by step. h[t] is the state before t."""

    def __init__(self, sizes: list[int], h_0: Tensor, c_0: Tensor, buffers: Tensors) -> None:
        gates, h, c = self.buffers = buffers
        self.sizes = sizes
        self.gates = gates.split(sizes)
        self.h, self.c = [h_0, *h.split(sizes)], [c_0, *c.split(sizes)]

    def previous_h(self) -> Tensor:
        return torch.cat([h[:size] for h, size in zip(self.h, self.sizes, strict=False)])


class Forward(Trace):
    """Starts from gates that hold their bias and what is known of their input's product."""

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

    def step(self, t: int) -> Tensor:
        size = self.sizes[t]
        self.times_hidden(self.gates[t], self.h[t][:size], True)
        self.primitives.cells.lstm_cell(
            self.gates[t], self.c[t][:size], self.h[t + 1], self.c[t + 1]
        )
        return self.h[t + 1]


class Backward:
    """Carries `grad_h` and `grad_c` [B, H] back from the last states to the first, in place."""

    def __init__(
        self, primitives: Primitives, trace: Trace, hidden: Tensor, grad_h: Tensor, grad_c: Tensor
    ) -> None:
        self.primitives, self.trace, self.times_hidden = primitives, trace, primitives.hold(hidden)
        self.grad_h, self.grad_c = grad_h, grad_c
        self.grad_gates = torch.empty_like(trace.buffers[0])
        self.steps = self.grad_gates.split(trace.sizes)

    def step(self, t: int, grad_output: Tensor) -> Tensor:
        """Returns the gradient of this step's gates."""
        trace, size = self.trace, self.trace.sizes[t]
        grad_h, grad_c = self.grad_h[:size].add_(grad_output), self.grad_c[:size]
        self.primitives.cells.lstm_cell_backward(
            trace.gates[t], trace.c[t][:size], trace.c[t + 1], grad_h, grad_c, self.steps[t]
        )
        self.times_hidden(grad_h, self.steps[t], False)
        return self.steps[t]

    def weight_gradients(self, x: Tensor) -> LstmWeights:
        grad = self.grad_gates
        return LstmWeights(
            self.primitives.matmul(grad.T, x),
            self.primitives.matmul(grad.T, self.trace.previous_h()),
            grad.sum(0),
        )


def _last_rows(steps: Sequence[Tensor]) -> Tensor:
    """Each sentence's row from the step at which it ends."""
    going_on = [*(len(step) for step in steps[1:]), 0]
    return torch.cat([step[n:] for step, n in zip(steps, going_on, strict=True)][::-1])


@dataclass
class _Layer(FusedOp):
    primitives: Primitives
    sizes: list[int]

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        x, h, c, *weights = inputs
        hs, cs = [], []
        for step in x.split(self.sizes):
            h, c = LstmWeights(*weights).step(step, h[: len(step)], c[: len(step)])
            hs.append(h)
            cs.append(c)
        return torch.cat(hs), _last_rows(hs), _last_rows(cs)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        x, h_0, c_0, input_weight, hidden, bias = inputs
        gates = self.primitives.matmul(x, input_weight.T, bias)
        layer = Forward(self.primitives, self.sizes, h_0, c_0, gates, hidden)
        for t in range(len(self.sizes)):
            layer.step(t)
        return (layer.buffers[1], _last_rows(layer.h[1:]), _last_rows(layer.c[1:])), layer.buffers

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        x, h_0, c_0, input_weight, hidden, _ = inputs
        grad_h, grad_c = (g.clone(memory_format=torch.contiguous_format) for g in grads[1:])
        layer = Backward(self.primitives, Trace(self.sizes, h_0, c_0, kept), hidden, grad_h, grad_c)
        for t, grad_output in reversed(list(enumerate(grads[0].split(self.sizes)))):
            layer.step(t, grad_output)
        grad_x = self.primitives.matmul(layer.grad_gates, input_weight)
        return grad_x, grad_h, grad_c, *layer.weight_gradients(x)
