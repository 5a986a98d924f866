"""The part of a search that knows weights and states: it turns tokens into scores.

It has no equations of its own. It runs the model's `advance` on a state whose layers are one launch
each, and whose tensors never change their shape or their address.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast import ops
from cover_fast.model.attention import AdditiveAttention
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.model.state import DecoderState, Memory
from cover_fast.ops import step


class _FusedState(DecoderState):
    """One step, from the buffers `before` to the buffers `after`.

    Hypothesis i continues row `parents[i]`, which the kernels read where it lies. So no state is
    ever reordered or copied.
    """

    def __init__(
        self, before: DecoderState, after: DecoderState, parents: Tensor, backend: str
    ) -> None:
        h = [step.Inherited(x) for x in before.h]
        super().__init__(h, before.c, step.Inherited(before.features))
        self._after = after
        self._options: dict[str, Any] = {"parents": parents, "backend": backend}

    def attend(
        self, attention: AdditiveAttention, query: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        sums = attention.v.new_empty(*self._after.features.shape[:2], len(attention.v))
        step.linear([query], attention.query.weight, None, sums, **self._options)
        arguments = sums, memory.keys, memory.values, attention.v, memory.mask
        return ops.additive_attention(*arguments, backend=attention.backend)

    def recur(self, layer: int, cell: nn.Module, *inputs: Tensor) -> Tensor:
        before = self.h[layer].rows, self.c[layer]
        after = self._after.h[layer], self._after.c[layer]
        step.lstm(inputs, list(cell.parameters()), before, after, **self._options)
        self.h[layer], self.c[layer] = after
        return self.h[layer]

    def read_out(self, linear: nn.Linear, *inputs: Tensor, tanh: bool = True) -> Tensor:
        self.features = self._after.features
        step.linear(inputs, linear.weight, linear.bias, self.features, tanh=tanh, **self._options)
        return self.features


class Decoder:
    """One model's states for B sentences of K hypotheses, scored in C columns.

    There are two sets of states. Even steps read the first and write the second, and odd steps go
    the other way.
    """

    def __init__(self, model: Seq2Seq, size: tuple[int, int, int], backend: str) -> None:
        self._model, self._size, self._backend = model, size, backend
        self._weight: Tensor = model.decoder.output_matrix
        self._bias: Tensor = model.decoder.output_bias
        self._states = self._new_state(), self._new_state()
        self._memory: Any = None

    def _new_state(self) -> DecoderState:
        config, like, rows = self._model.config, self._bias, self._size[:2]
        h = [like.new_zeros(*rows, config.hidden_size) for _ in range(config.decoder_layers)]
        c = [torch.zeros_like(x, dtype=torch.float32) for x in h]
        return DecoderState(h, c, like.new_zeros(*rows, config.feature_size))

    def start(self, source: Tensor, ids: Tensor, listed: Tensor | None) -> None:
        """Encodes `source` [B, S]. With `listed` [B, C], gathers the output rows of `ids` [C]."""
        memory, (h, c) = self._model.encode(source)
        decoder, first = self._model.decoder, self._states[0]
        if self._memory is None:
            self._memory = Memory(*(x.new_empty(x.shape) for x in memory))
            if listed is not None:
                self._weight = self._weight.new_empty(len(ids), self._weight.size(1))
                self._bias = self._bias.new_empty(listed.shape)
        for ours, theirs in zip(self._memory, memory, strict=True):
            ours.copy_(theirs)
        for ours, theirs in zip([*first.h, *first.c], [*h, *c], strict=True):
            ours.copy_(theirs[:, None])
        first.features.zero_()
        if listed is not None:
            torch.index_select(decoder.output_matrix, 0, ids, out=self._weight)
            self._bias.copy_(decoder.output_bias[ids])
            self._bias.masked_fill_(~listed, -math.inf)

    def step(self, tokens: Tensor, parents: Tensor, odd: bool) -> tuple[Tensor, Tensor | None]:
        """From `tokens` and `parents` [B, K]: float32 logits [B, K, C], and attention [B, K, S]."""
        before, after = reversed(self._states) if odd else self._states
        state = _FusedState(before, after, parents, self._backend)
        features, attention = self._model.decoder.advance(tokens, state, self._memory)
        logits = features.new_empty(self._size, dtype=torch.float32)
        step.linear([features], self._weight, self._bias, logits, backend=self._backend)
        return logits, attention


class Ensemble:
    """A decoder made of decoders. It averages their probabilities, and their attention."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self._members = members

    def start(self, source: Tensor, ids: Tensor, listed: Tensor | None) -> None:
        for member in self._members:
            member.start(source, ids, listed)

    def step(self, tokens: Tensor, parents: Tensor, odd: bool) -> tuple[Tensor, Tensor | None]:
        results = [member.step(tokens, parents, odd) for member in self._members]
        attention = [weights for _, weights in results if weights is not None]
        log_p = mean_probability([logits.log_softmax(dim=2) for logits, _ in results])
        return log_p, torch.stack(attention).float().mean(dim=0) if attention else None


def mean_probability(log_probs: list[Tensor]) -> Tensor:
    return torch.stack(log_probs).logsumexp(dim=0) - math.log(len(log_probs))
