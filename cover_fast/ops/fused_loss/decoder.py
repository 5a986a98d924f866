"""The attention decoder under teacher forcing, as one op.

The backward loop needs only the query's gradient at each step. Those of the keys, the memory and
`v` come afterwards, from one call of the attention kernel with all steps as its queries.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cover_fast.ops import reference
from cover_fast.ops.fused_loss.decoder_steps import (
    Gradients,
    LoopInputs,
    SavedTensors,
    attention_arguments,
    run_backward,
    run_forward,
)
from cover_fast.ops.fused_loss.function import FusedOp, Tensors
from cover_fast.ops.fused_loss.lstm import LstmWeights, weight_gradients
from cover_fast.ops.fused_loss.primitives import Primitives
from cover_fast.ops.fused_loss.steps import Steps


def attention_decoder(
    primitives: Primitives,
    steps: Steps,
    embedded: Tensor,
    state: tuple[Tensor, Tensor],
    layers: Sequence[LstmWeights],
    *,
    query_weight: Tensor,
    keys: Tensor,
    memory: Tensor,
    v: Tensor,
    mask: Tensor,
    dropout: Tensor | None,
) -> tuple[Tensor, ...]:
    """From `embedded` [N, E] and a state [L, B, H]: the top states [N, H] and contexts [N, D].

    `dropout` [L - 1, N, H] scales each layer's output on its way to the next.
    """
    weights = (weight for layer in layers for weight in layer)
    op = _Decoder(primitives.attending(keys, memory), steps, mask, dropout)
    return op(embedded, *state, query_weight, keys, memory, v, *weights)


def _layers(inputs: Tensors) -> list[LstmWeights]:
    """The weights that end the op's inputs."""
    return [LstmWeights(*inputs[i : i + 3]) for i in range(7, len(inputs), 3)]


@dataclass
class _Decoder(FusedOp):
    primitives: Primitives
    steps: Steps
    mask: Tensor
    dropout: Tensor | None

    def loop_inputs(self, inputs: Tensors) -> LoopInputs:
        embedded, h_0, c_0, query_weight, keys, memory, v, *_ = inputs
        weights = [matrix for layer in _layers(inputs) for matrix in (layer.input, layer.hidden)]
        weights[0] = weights[0][:, embedded.size(1) :]
        return LoopInputs(
            h_0, c_0, [query_weight, *weights], keys, memory, v, self.mask, self.dropout
        )

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        embedded, h_0, c_0, query_weight, keys, memory, v, *_ = inputs
        sizes = self.steps.sizes
        scales = self.loop_inputs(inputs).scales(sizes)
        h, c = list(h_0), list(c_0)
        tops, contexts = [], []
        for t, (e, n) in enumerate(zip(embedded.split(sizes), sizes, strict=True)):
            query = h[-1][:n, None] @ query_weight.T
            context, _ = reference.additive_attention(query, keys[:n], memory[:n], v, self.mask[:n])
            x = torch.cat([e, context[:, 0]], 1)
            for i, layer in enumerate(_layers(inputs)):
                if i > 0 and scales:
                    x = x * scales[i - 1][t]
                before = h[i][:n], c[i][:n]
                _, h[i], c[i] = reference.recurrent_layer(
                    reference.lstm_step, x, [n], before, *layer
                )
                x = h[i]
            tops.append(h[-1])
            contexts.append(context[:, 0])
        return torch.cat(tops), torch.cat(contexts)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        embedded, loop, weights = inputs[0], self.loop_inputs(inputs), _layers(inputs)
        rows, width = embedded.shape
        layers, _, size = loop.h_0.shape
        saved = SavedTensors(
            gates=torch.stack([layer.bias for layer in weights])[:, None].repeat(1, rows, 1),
            h=embedded.new_empty(layers, rows, size),
            c=embedded.new_empty(layers, rows, size),
            queries=embedded.new_empty(rows, loop.keys.size(2)),
            attention=embedded.new_empty(rows, loop.keys.size(1)),
            contexts=embedded.new_empty(rows, loop.memory.size(2)),
        )
        embedding_weight = weights[0].input[:, :width]
        self.primitives.multiply(saved.gates[0], embedded, embedding_weight.T, accumulate=True)
        run_forward(self.primitives, self.steps, loop, saved)
        return (saved.h[-1], saved.contexts), saved

    def backward(self, inputs: Tensors, tensors: Tensors, *grads: Tensor) -> Tensors:
        embedded, loop, saved = inputs[0], self.loop_inputs(inputs), SavedTensors(*tensors)
        primitives, steps = self.primitives, self.steps
        grad_tops, grad_contexts = grads
        grad = Gradients(
            gates=torch.empty_like(saved.gates),
            h=torch.zeros_like(saved.h),
            contexts=grad_contexts.clone(memory_format=torch.contiguous_format),
            h_0=embedded.new_zeros(loop.h_0.shape),
            c_0=embedded.new_zeros(loop.c_0.shape),
        )
        grad.h[-1] = grad_tops
        run_backward(primitives, steps, loop, saved, grad)

        padded = map(steps.pad, attention_arguments(saved, grad))
        grad_queries, *grad_attention = primitives.attend_backward(
            *padded, *loop.attended(len(loop.keys)), query_only=False
        )
        previous_h = [trace.previous_h() for trace in saved.traces(steps.sizes, loop)]
        grad_query_weight = primitives.matmul(steps.pack(grad_queries).T, previous_h[-1])

        below = saved.h[:-1] if self.dropout is None else saved.h[:-1] * self.dropout
        layer_inputs = [torch.cat([embedded, saved.contexts], 1), *below]
        grad_weights: list[Tensor] = []
        for layer in zip(grad.gates, layer_inputs, previous_h, strict=True):
            grad_weights += weight_gradients(primitives, *layer)
        embedding_weight = _layers(inputs)[0].input[:, : embedded.size(1)]
        grad_embedded = primitives.matmul(grad.gates[0], embedding_weight)
        return grad_embedded, grad.h_0, grad.c_0, grad_query_weight, *grad_attention, *grad_weights
