"""The attention decoder under teacher forcing, as one op.

The backward loop needs only the query's gradient at each step. Those of the keys, the memory and
`v` come afterwards, from one call of the attention kernel with all steps as its queries.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from cover_fast.ops import reference
from cover_fast.ops.recurrent.function import FusedOp, Tensors
from cover_fast.ops.recurrent.lstm import Backward, Forward, LstmWeights, Trace
from cover_fast.ops.recurrent.primitives import Primitives


def attention_decoder(
    primitives: Primitives,
    sizes: list[int],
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
    op = _Decoder(primitives.attending(keys, memory), sizes, mask, dropout)
    return op(embedded, *state, query_weight, keys, memory, v, *weights)


def _triples(tensors: Tensors) -> list[Tensors]:
    return [tensors[i : i + 3] for i in range(0, len(tensors), 3)]


@dataclass
class _Decoder(FusedOp):
    primitives: Primitives
    sizes: list[int]
    mask: Tensor
    dropout: Tensor | None

    def __post_init__(self) -> None:
        self.scales = [] if self.dropout is None else [d.split(self.sizes) for d in self.dropout]

    def dropped(self, x: Tensor, layer: int, t: int) -> Tensor:
        return x * self.scales[layer][t] if self.scales else x

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        embedded, h_0, c_0, query_weight, keys, memory, v, *weights = inputs
        h, c = list(h_0), list(c_0)
        tops, contexts = [], []
        for t, (e, n) in enumerate(zip(embedded.split(self.sizes), self.sizes, strict=True)):
            query = h[-1][:n, None] @ query_weight.T
            context, _ = reference.additive_attention(query, keys[:n], memory[:n], v, self.mask[:n])
            for i, layer in enumerate(_triples(weights)):
                x = self.dropped(h[i - 1], i - 1, t) if i else torch.cat([e, context[:, 0]], 1)
                h[i], c[i] = LstmWeights(*layer).step(x, h[i][:n], c[i][:n])
            tops.append(h[-1])
            contexts.append(context[:, 0])
        return torch.cat(tops), torch.cat(contexts)

    def forward(self, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        embedded, h_0, c_0, query_weight, keys, memory, v, *flat = inputs
        primitives, (rows, width) = self.primitives, embedded.shape
        weights = [LstmWeights(*layer) for layer in _triples(flat)]
        first = weights[0]
        gates = [primitives.matmul(embedded, first.input[:, :width].T, first.bias)]
        gates += [layer.bias.repeat(rows, 1) for layer in weights[1:]]
        layers = [
            Forward(primitives, self.sizes, h_0[i], c_0[i], gates[i], layer.hidden)
            for i, layer in enumerate(weights)
        ]
        times_input = [
            primitives.hold(w.input[:, 0 if i else width :].T) for i, w in enumerate(weights)
        ]
        times_query = primitives.hold(query_weight.T)

        queries = embedded.new_empty(rows, len(query_weight))
        contexts, attention = [], []
        for t, (query, n) in enumerate(zip(queries.split(self.sizes), self.sizes, strict=True)):
            times_query(query, layers[-1].h[t][:n], False)
            context, shares = primitives.attend(
                query[:, None], keys[:n], memory[:n], v, self.mask[:n]
            )
            contexts.append(context[:, 0])
            attention.append(shares[:, 0])
            for i, layer in enumerate(layers):
                x = self.dropped(layers[i - 1].h[t + 1], i - 1, t) if i else contexts[t]
                times_input[i](layer.gates[t], x, True)
                layer.step(t)

        all_contexts = torch.cat(contexts)
        traces = [buffer for layer in layers for buffer in layer.buffers]
        kept = [queries, torch.cat(attention), all_contexts, *traces]
        return (layers[-1].buffers[1], all_contexts), kept

    def backward(self, inputs: Tensors, kept: Tensors, *grads: Tensor) -> Tensors:
        embedded, h_0, c_0, query_weight, keys, memory, v, *flat = inputs
        queries, attention, contexts, *buffers = kept
        primitives, width = self.primitives, embedded.size(1)
        weights = [LstmWeights(*layer) for layer in _triples(flat)]
        grad_h, grad_c = h_0.new_zeros(h_0.shape), c_0.new_zeros(c_0.shape)
        traces = [Trace(self.sizes, h_0[i], c_0[i], b) for i, b in enumerate(_triples(buffers))]
        layers = [
            Backward(primitives, trace, weights[i].hidden, grad_h[i], grad_c[i])
            for i, trace in enumerate(traces)
        ]
        times_input = [
            primitives.hold(w.input[:, 0 if i else width :]) for i, w in enumerate(weights)
        ]
        times_query = primitives.hold(query_weight)

        grad_contexts = grads[1].clone(memory_format=torch.contiguous_format)
        by_step = (x.split(self.sizes) for x in (grads[0], grad_contexts, queries, attention))
        steps = list(enumerate(zip(self.sizes, *by_step, strict=True)))
        for t, (n, grad, grad_context, query, shares) in reversed(steps):
            for i in range(len(layers) - 1, 0, -1):
                below = grad.new_empty(grad.shape)
                times_input[i](below, layers[i].step(t, grad), False)
                grad = self.dropped(below, i - 1, t)
            times_input[0](grad_context, layers[0].step(t, grad), True)
            step = (query[:, None], keys[:n], memory[:n], v, self.mask[:n])
            grad_query, *_ = primitives.attend_backward(
                grad_context[:, None], shares[:, None], *step, query_only=True
            )
            times_query(grad_h[-1, :n], grad_query[:, 0], True)

        grad_queries, *grad_attention = self.attention_gradients(
            grad_contexts, attention, queries, keys, memory, v
        )
        grad_weights = list(layers[0].weight_gradients(torch.cat([embedded, contexts], 1)))
        for i, layer in enumerate(layers[1:]):
            below = traces[i].buffers[1]
            x = below if self.dropout is None else below * self.dropout[i]
            grad_weights += layer.weight_gradients(x)
        grad_embedded = primitives.matmul(layers[0].grad_gates, weights[0].input[:, :width])
        grad_query_weight = primitives.matmul(grad_queries.T, traces[-1].previous_h())
        return grad_embedded, grad_h, grad_c, grad_query_weight, *grad_attention, *grad_weights

    def attention_gradients(self, *tensors: Tensor) -> Tensors:
        """The first three tensors are packed, as is the first gradient."""
        sizes = torch.tensor(self.sizes, device="cpu")
        padded = [pad_packed_sequence(PackedSequence(x, sizes), True)[0] for x in tensors[:3]]
        grad_queries, *others = self.primitives.attend_backward(
            *padded, *tensors[3:], self.mask, query_only=False
        )
        return torch.cat([grad_queries[:n, t] for t, n in enumerate(self.sizes)]), *others
