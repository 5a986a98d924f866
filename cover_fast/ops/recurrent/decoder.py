"""The attention decoder under teacher forcing, as one op.

The backward loop needs only the query's gradient at each step. Those of the keys, the memory and
`v` come afterwards, from one call of the attention kernel with all steps as its queries.

On a GPU the host's launches set the loops' pace. So every product adds straight into the buffer
that needs it, and under autocast the cell itself writes the narrow operand of the next ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cover_fast.ops import reference
from cover_fast.ops.recurrent.function import FusedOp, Tensors
from cover_fast.ops.recurrent.lstm import Backward, Forward, LstmWeights, Trace
from cover_fast.ops.recurrent.primitives import Primitives, Product
from cover_fast.ops.recurrent.steps import Steps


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


def _triples(tensors: Tensors) -> list[Tensors]:
    return [tensors[i : i + 3] for i in range(0, len(tensors), 3)]


@dataclass
class _Decoder(FusedOp):
    primitives: Primitives
    steps: Steps
    mask: Tensor
    dropout: Tensor | None

    def __post_init__(self) -> None:
        self.sizes = self.steps.sizes
        self.scales = [] if self.dropout is None else [d.split(self.sizes) for d in self.dropout]

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        embedded, h_0, c_0, query_weight, keys, memory, v, *weights = inputs
        h, c = list(h_0), list(c_0)
        tops, contexts = [], []
        for t, (e, n) in enumerate(zip(embedded.split(self.sizes), self.sizes, strict=True)):
            query = h[-1][:n, None] @ query_weight.T
            context, _ = reference.additive_attention(query, keys[:n], memory[:n], v, self.mask[:n])
            x = torch.cat([e, context[:, 0]], 1)
            for i, layer in enumerate(_triples(weights)):
                if i > 0 and self.scales:
                    x = x * self.scales[i - 1][t]
                _, h[i], c[i] = reference.lstm_layer(x, [n], h[i][:n], c[i][:n], *layer)
                x = h[i]
            tops.append(h[-1])
            contexts.append(context[:, 0])
        return torch.cat(tops), torch.cat(contexts)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        embedded, h_0, c_0, query_weight, keys, memory, v, *flat = inputs
        primitives = self.primitives
        rows, width = embedded.shape
        weights = [LstmWeights(*layer) for layer in _triples(flat)]
        first = weights[0]
        gates = [primitives.matmul(embedded, first.input[:, :width].T, first.bias)]
        gates += [layer.bias.repeat(rows, 1) for layer in weights[1:]]
        layers = [
            Forward(primitives, self.sizes, h_0[i], c_0[i], gates[i], layer.hidden)
            for i, layer in enumerate(weights)
        ]
        times_input = [primitives.hold(w.T) for w in _stepwise_weights(weights, width)]
        times_query = primitives.hold(query_weight.T)

        queries = embedded.new_empty(rows, len(query_weight))
        contexts, attention = [], []
        for t, (query, n) in enumerate(zip(queries.split(self.sizes), self.sizes, strict=True)):
            times_query(query, layers[-1].operand[:n], False)
            context, shares = primitives.attend(
                query[:, None], keys[:n], memory[:n], v, self.mask[:n]
            )
            contexts.append(context[:, 0])
            attention.append(shares[:, 0])
            x = contexts[t]
            for i, layer in enumerate(layers):
                if i > 0 and self.scales:
                    x = primitives.scaled(layers[i - 1].h[t + 1], self.scales[i - 1][t])
                times_input[i](layer.gates[t], x, True)
                layer.step(t)
                x = layer.operand

        all_contexts = torch.cat(contexts)
        traces = [buffer for layer in layers for buffer in layer.buffers]
        kept = [queries, torch.cat(attention), all_contexts, *traces]
        return (layers[-1].outputs, all_contexts), kept

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        embedded, h_0, c_0, query_weight, keys, memory, v, *flat = inputs
        queries, attention, contexts, *buffers = kept
        primitives, width = self.primitives, embedded.size(1)
        weights = [LstmWeights(*layer) for layer in _triples(flat)]
        grad_tops, grad_contexts = (g.clone(memory_format=torch.contiguous_format) for g in grads)
        grad_outputs = [*(torch.zeros_like(grad_tops) for _ in weights[1:]), grad_tops]
        traces = [Trace(self.sizes, h_0[i], c_0[i], b) for i, b in enumerate(_triples(buffers))]
        layers = [
            Backward(primitives, trace, weights[i].hidden, grad_outputs[i])
            for i, trace in enumerate(traces)
        ]
        times_input = [primitives.hold(w) for w in _stepwise_weights(weights, width)]
        times_query = primitives.hold(query_weight)

        # The loss does not read the attention's weights, so their own gradient is zero.
        of_attention = grad_contexts, torch.zeros_like(attention), attention, queries
        by_step = [x[:, None].split(self.sizes) for x in of_attention]
        for t, n in reversed(list(enumerate(self.sizes))):
            for i in range(len(layers) - 1, 0, -1):
                self.pass_down(times_input[i], layers[i].step(t), layers[i - 1], i - 1, t)
            grad_context, *others = (x[t] for x in by_step)
            times_input[0](grad_context[:, 0], layers[0].step(t), True)
            grad_query, *_ = primitives.attend_backward(
                grad_context, *others, keys[:n], memory[:n], v, self.mask[:n], query_only=True
            )
            times_query(layers[-1].grad_h[t][:n], grad_query[:, 0], True)

        grad_queries, *grad_attention = primitives.attend_backward(
            *map(self.steps.pad, of_attention), keys, memory, v, self.mask, query_only=False
        )
        grad_query_weight = primitives.matmul(
            self.steps.pack(grad_queries).T, traces[-1].previous_h()
        )
        grad_weights = list(layers[0].weight_gradients(torch.cat([embedded, contexts], 1)))
        for i, layer in enumerate(layers[1:]):
            below = traces[i].outputs
            x = below if self.dropout is None else below * self.dropout[i]
            grad_weights += layer.weight_gradients(x)
        grad_embedded = primitives.matmul(layers[0].grad_gates, weights[0].input[:, :width])
        grad_h = torch.stack([layer.grad_h[0] for layer in layers])
        grad_c = torch.stack([layer.grad_c for layer in layers])
        return grad_embedded, grad_h, grad_c, grad_query_weight, *grad_attention, *grad_weights

    def pass_down(
        self, times_input: Product, grad_gates: Tensor, below: Backward, layer: int, t: int
    ) -> None:
        """Adds to the gradient of step t's output of `layer`, from the gates of the one above."""
        grad_output = below.grad_h[t + 1]
        if self.scales:
            grad_dropped = torch.empty_like(grad_output)
            times_input(grad_dropped, grad_gates, False)
            grad_output.addcmul_(grad_dropped, self.scales[layer][t])
        else:
            times_input(grad_output, grad_gates, True)


def _stepwise_weights(weights: Sequence[LstmWeights], embedding_size: int) -> list[Tensor]:
    """Each layer's weights for the input that is known only step by step."""
    first, *others = weights
    return [first.input[:, embedding_size:], *(layer.input for layer in others)]
