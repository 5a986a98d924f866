"""The loops over the attention decoder's steps, forward and backward. They write in place.

On the CPU each loop is one kernel. On a GPU the host's launches set their pace. So every product
adds straight into the buffer that needs it, and under autocast the cell itself writes the reduced
operand of the next ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cover_fast.ops.fused_loss.lstm import Backward, Forward, LayerGradients, Trace
from cover_fast.ops.fused_loss.primitives import Primitives, Product
from cover_fast.ops.fused_loss.steps import Steps


class LoopInputs(NamedTuple):
    h_0: Tensor  # [L, B, H]
    c_0: Tensor
    # The query's, and then each layer's for its input and for its state. The first layer's input
    # here is the context alone.
    weights: list[Tensor]
    keys: Tensor
    memory: Tensor
    v: Tensor
    mask: Tensor
    dropout: Tensor | None  # [L - 1, N, H]

    def scales(self, sizes: list[int]) -> list[tuple[Tensor, ...]]:
        """The dropout by layer and by step."""
        return [] if self.dropout is None else [layer.split(sizes) for layer in self.dropout]

    def attended(self, sentences: int) -> tuple[Tensor, ...]:
        return self.keys[:sentences], self.memory[:sentences], self.v, self.mask[:sentences]


class SavedTensors(NamedTuple):
    """What the forward loop leaves for the backward one."""

    gates: Tensor  # [L, N, 4H]: the sums that are known beforehand in, activations out
    h: Tensor  # [L, N, H]
    c: Tensor
    queries: Tensor  # [N, A]
    attention: Tensor  # [N, S]
    contexts: Tensor  # [N, D]

    def traces(self, sizes: list[int], inputs: LoopInputs) -> list[Trace]:
        layers = zip(inputs.h_0, inputs.c_0, self.gates, self.h, self.c, strict=True)
        return [Trace(sizes, h_0, c_0, buffers) for h_0, c_0, *buffers in layers]


class Gradients(NamedTuple):
    """All but `gates` come in with what is known of them, and the loop adds the rest."""

    gates: Tensor
    h: Tensor
    contexts: Tensor
    h_0: Tensor
    c_0: Tensor


def run_forward(
    primitives: Primitives, steps: Steps, inputs: LoopInputs, out: SavedTensors
) -> None:
    if primitives.has_decoder_kernel:
        primitives.cpu.decoder_steps.default(steps.lengths, *inputs, out, primitives.bfloat16)
        return
    sizes, scales = steps.sizes, inputs.scales(steps.sizes)
    query_weight, *weights = inputs.weights
    layers = [
        Forward(primitives, trace, hidden)
        for trace, hidden in zip(out.traces(sizes, inputs), weights[1::2], strict=True)
    ]
    times_input = [primitives.hold(weight.T) for weight in weights[::2]]
    times_query = primitives.hold(query_weight.T)

    contexts, attention = [], []
    for t, (query, n) in enumerate(zip(out.queries.split(sizes), sizes, strict=True)):
        times_query(query, layers[-1].operand[:n], False)
        context, shares = primitives.attend(query[:, None], *inputs.attended(n))
        contexts.append(context[:, 0])
        attention.append(shares[:, 0])
        x = contexts[t]
        for i, layer in enumerate(layers):
            if i > 0 and scales:
                x = primitives.scaled(layers[i - 1].trace.h[t + 1], scales[i - 1][t])
            times_input[i](layer.trace.gates[t], x, True)
            layer.step(t)
            x = layer.operand
    torch.cat(contexts, out=out.contexts)
    torch.cat(attention, out=out.attention)


def run_backward(
    primitives: Primitives, steps: Steps, inputs: LoopInputs, saved: SavedTensors, grads: Gradients
) -> None:
    """The attention passes on only the query's gradient."""
    if primitives.has_decoder_kernel:
        kernel = primitives.cpu.decoder_steps_backward.default
        kernel(steps.lengths, *inputs, saved, grads, primitives.bfloat16)
        return
    sizes, scales = steps.sizes, inputs.scales(steps.sizes)
    query_weight, *weights = inputs.weights
    by_layer = map(LayerGradients, grads.gates, grads.h, grads.h_0, grads.c_0)
    layers = [
        Backward(primitives, *layer)
        for layer in zip(saved.traces(sizes, inputs), weights[1::2], by_layer, strict=True)
    ]
    times_input = [primitives.hold(weight) for weight in weights[::2]]
    times_query = primitives.hold(query_weight)

    by_step = [x[:, None].split(sizes) for x in attention_arguments(saved, grads)]
    for t, n in reversed(list(enumerate(sizes))):
        for i in range(len(layers) - 1, 0, -1):
            scale = scales[i - 1][t] if scales else None
            _pass_down(times_input[i], layers[i].step(t), layers[i - 1].grad_h[t + 1], scale)
        grad_context, *others = (x[t] for x in by_step)
        times_input[0](grad_context[:, 0], layers[0].step(t), True)
        grad_query, *_ = primitives.attend_backward(
            grad_context, *others, *inputs.attended(n), query_only=True
        )
        times_query(layers[-1].grad_h[t][:n], grad_query[:, 0], True)


def attention_arguments(saved: SavedTensors, grads: Gradients) -> tuple[Tensor, ...]:
    """The first four of `attend_backward`, as packed rows. The loss does not read the weights."""
    return grads.contexts, torch.zeros_like(saved.attention), saved.attention, saved.queries


def _pass_down(
    times_input: Product, grad_gates: Tensor, grad_below: Tensor, scale: Tensor | None
) -> None:
    """Adds to the gradient of a layer's output, from the gates of the one above."""
    if scale is None:
        times_input(grad_below, grad_gates, True)
        return
    grad_dropped = torch.empty_like(grad_below)
    times_input(grad_dropped, grad_gates, False)
    grad_below.addcmul_(grad_dropped, scale)
