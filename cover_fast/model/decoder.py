"""The decoder of Bahdanau et al. (2015), one step at a time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cover_fast.config import ModelConfig
from cover_fast.model.attention import AdditiveAttention
from cover_fast.ops.lstm import State


class Memory(NamedTuple):
    """An encoded batch. Without attention, `values` is each sentence's last output alone."""

    values: Tensor  # [B, S, D]
    keys: Tensor  # [B, S, H]
    mask: Tensor  # [B, S]

    def select(self, sentences: Tensor) -> "Memory":
        return Memory(*(x.index_select(0, sentences) for x in self))


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, hidden, memory = config.embedding_size, config.hidden_size, config.memory_size
        self.embedding = nn.Embedding(config.target_vocab_size, width)
        self.attention = AdditiveAttention(hidden, memory, hidden) if config.attention else None
        self.cells = nn.ModuleList(
            nn.LSTMCell(hidden if i else width + memory, hidden)
            for i in range(config.decoder_layers)
        )
        self.readout = nn.Linear(hidden + memory + width, width)
        tied = config.tie_embeddings
        self.output_weight = None if tied else nn.Parameter(torch.empty_like(self.embedding.weight))
        self.output_bias = nn.Parameter(torch.empty(config.target_vocab_size))
        self.dropout = nn.Dropout(config.dropout)
        # A tied matrix is kept at the output layer's scale.
        self.embedding_scale = width**0.5 if tied else 1.0

    @property
    def output_matrix(self) -> Tensor:
        return self.embedding.weight if self.output_weight is None else self.output_weight

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embedding(tokens) * self.embedding_scale)

    def step(
        self, previous: Tensor, state: State, memory: Memory
    ) -> tuple[Tensor, Tensor | None, State]:
        """Reads the tokens `previous` [B, Q], of Q beams a sentence, in a state [L, B * Q, H].

        Returns the features [B, Q, E] for `logits`, the attention [B, Q, S] and the next state.
        """
        (batch, beams), (h, c) = previous.shape, state
        e = self.embed(previous)  # [B, Q, E]
        if self.attention is None:
            context, weights = memory.values.expand(-1, beams, -1), None
        else:
            s = h[-1].unflatten(0, (batch, beams))
            context, weights = self.attention(s, memory.values, memory.mask, keys=memory.keys)

        x = torch.cat([e, context], dim=2).flatten(0, 1)  # [B * Q, E + D]
        next_h, next_c = [], []
        for i, cell in enumerate(self.cells):
            x, cell_state = cell(self.dropout(x) if i else x, (h[i], c[i]))
            next_h.append(x)
            next_c.append(cell_state)
        s = x.unflatten(0, (batch, beams))
        features = torch.tanh(self.readout(torch.cat([s, context, e], dim=2)))
        return self.dropout(features), weights, (torch.stack(next_h), torch.stack(next_c))

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.output_matrix, self.output_bias)
