"""What decoders share, and that of Bahdanau et al. (2015), one step at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast.config import ModelConfig
from cover_fast.model.attention import AdditiveAttention
from cover_fast.model.state import DecoderState, Memory
from cover_fast.ops import fused_loss as fused
from cover_fast.ops.cells import State
from cover_fast.ops.dropout import dropped
from cover_fast.ops.reference import length_mask

# From the memory, the first state, each step's input and target [B, T, 2], their lengths (sorted
# and positive) and the label smoothing, the sum of the tokens' cross-entropies.
FusedLoss = Callable[[Memory, State, Tensor, Tensor, float], Tensor]


class BaseDecoder(nn.Module):
    """The embeddings and the output layer. A subclass has `cells`, `memory` and `advance`."""

    cells: nn.ModuleList

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        vocabulary, width = config.target_vocab_size, config.embedding_size
        self.embedding = nn.Embedding(vocabulary, width)
        tied, shape = config.tie_embeddings, (vocabulary, config.feature_size)
        self.output_weight = None if tied else nn.Parameter(torch.empty(shape))
        self.output_bias = nn.Parameter(torch.empty(vocabulary))
        self.dropout = nn.Dropout(config.dropout)
        # A tied matrix is kept at the output layer's scale.
        self.embedding_scale = width**0.5 if tied else 1.0

    @property
    def output_matrix(self) -> Tensor:
        return self.embedding.weight if self.output_weight is None else self.output_weight

    def memory(self, outputs: Tensor, lengths: Tensor) -> Memory:
        """What every step reads of the encoder's `outputs` [B, S, D]."""
        raise NotImplementedError

    def first_state(self, state: State) -> State:
        """[L, B, H], from the encoder's final states or from what the bridge has made of them."""
        return state

    def advance(
        self, previous: Tensor, state: DecoderState, memory: Memory
    ) -> tuple[Tensor, Tensor | None]:
        """Reads the tokens `previous` [B, Q], of Q hypotheses a sentence, and updates `state`.

        Returns the features [B, Q, F] for `logits`, and the attention [B, Q, S].
        """
        raise NotImplementedError

    def fused_loss(self, backend: str | None) -> FusedLoss | None:
        """A faster way to the loss than by `advance`, if there is one on this device."""
        return None

    def embed(self, tokens: Tensor) -> Tensor:
        e = self.embedding(tokens)
        return dropped(self.dropout, e if self.embedding_scale == 1 else e * self.embedding_scale)

    def recur(self, state: DecoderState, *inputs: Tensor) -> Tensor:
        """Takes every LSTM layer one step further, and returns the top one's output."""
        s = state.recur(0, self.cells[0], *inputs)
        for layer in range(1, len(self.cells)):
            s = state.recur(layer, self.cells[layer], self.dropout(s))
        return s

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.output_matrix, self.output_bias)


class Decoder(BaseDecoder):
    """Attends with the last step's state, and gives the context to the LSTM."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, hidden, memory = config.embedding_size, config.hidden_size, config.memory_size
        self.attention = AdditiveAttention(hidden, memory, hidden) if config.attention else None
        self.cells = nn.ModuleList(
            nn.LSTMCell(hidden if i else width + memory, hidden)
            for i in range(config.decoder_layers)
        )
        self.readout = nn.Linear(hidden + memory + width, width)

    def advance(
        self, previous: Tensor, state: DecoderState, memory: Memory
    ) -> tuple[Tensor, Tensor | None]:
        e = self.embed(previous)  # [B, Q, E]
        if self.attention is None:
            context, weights = memory.values.expand(-1, previous.size(1), -1), None
        else:
            context, weights = state.attend(self.attention, state.h[-1], memory)
        s = self.recur(state, e, context)
        return self.dropout(state.read_out(self.readout, s, context, e)), weights

    def memory(self, outputs: Tensor, lengths: Tensor) -> Memory:
        mask = length_mask(lengths, outputs.size(1))
        attention = self.attention
        if attention is None:
            is_last = mask & ~length_mask(lengths - 1, outputs.size(1))
            last = (outputs * is_last[..., None]).sum(dim=1, keepdim=True)
            return Memory(last, last, mask)
        primitives = fused.primitives_for(attention.v, attention.backend)
        if primitives is None:
            return Memory(outputs, attention.project(outputs), mask)
        values = outputs.to(attention.v.dtype)
        keys = fused.linear(primitives, values, attention.key.weight, attention.key.bias)
        return Memory(values, keys, mask)

    def fused_loss(self, backend: str | None) -> FusedLoss | None:
        """The fused ops have this class's equations built in, so a subclass does not get them."""
        if type(self) is not Decoder:
            return None
        primitives = fused.primitives_for(self.embedding.weight, backend)
        return None if primitives is None else partial(self._summed_loss, primitives)

    def _summed_loss(
        self,
        primitives: fused.Primitives,
        memory: Memory,
        state: State,
        tokens: Tensor,
        lengths: Tensor,
        label_smoothing: float,
    ) -> Tensor:
        attention = None
        if self.attention is not None:
            weights = self.attention.query.weight, self.attention.v
            attention = fused.Attention(*weights, memory.keys, memory.mask)
        cells: list[Any] = list(self.cells)  # torch does not declare a cell's biases
        layers = [fused.LstmWeights(x.weight_ih, x.weight_hh, x.bias_ih + x.bias_hh) for x in cells]
        output = self.readout, self.output_matrix, self.output_bias
        parts = fused.DecoderParts(self.embed, layers, attention, *output, self.dropout)
        return fused.summed_loss(
            primitives, parts, memory.values, state, tokens, lengths, label_smoothing
        )
