"""The decoder of Luong et al. (2015), as OpenNMT-py builds it, one step at a time."""

import torch
from torch import Tensor, nn

from cover_fast.config import ModelConfig
from cover_fast.model.attention import AdditiveAttention
from cover_fast.model.decoder import BaseDecoder
from cover_fast.model.state import DecoderState, Memory
from cover_fast.ops.cells import State
from cover_fast.ops.reference import length_mask


class MultiplicativeAttention(nn.Module):
    """Weights `softmax_j(query . W memory_j)`, and the memory summed by them.

    Dot scores have no W. It goes with the memory, so that its product is taken once a sentence.
    """

    backend: str | None = None  # as `AdditiveAttention` has; this is plain PyTorch on all of them

    def __init__(self, size: int, *, bilinear: bool) -> None:
        super().__init__()
        self.key = nn.Linear(size, size, bias=False) if bilinear else nn.Identity()

    def project(self, memory: Tensor) -> Tensor:
        return self.key(memory)

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """From `query` [B, Q, H], the context [B, Q, H] and the weights [B, Q, S]."""
        scores, mask = query @ memory.keys.mT, memory.mask[:, None]
        # Not -inf, which would make NaN of a sentence without tokens.
        weights = scores.where(mask, torch.finfo(scores.dtype).min).softmax(dim=2) * mask
        return weights @ memory.values, weights


class LuongDecoder(BaseDecoder):
    """Runs the LSTM first, and attends with its new state.

    With input feeding, the LSTM also reads the last step's features, which start as zeros.
    """

    attention: AdditiveAttention | MultiplicativeAttention

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        hidden, score = config.hidden_size, config.attention_score
        self.input_feeding = config.input_feeding
        if score == "additive":
            self.attention = AdditiveAttention(hidden, hidden, hidden)
        else:
            self.attention = MultiplicativeAttention(hidden, bilinear=score == "bilinear")
        inputs = config.embedding_size + (hidden if config.input_feeding else 0)
        self.cells = nn.ModuleList(
            nn.LSTMCell(hidden if i else inputs, hidden) for i in range(config.decoder_layers)
        )
        # With additive scores, OpenNMT-py's readout has a bias in place of its tanh.
        self.readout = nn.Linear(2 * hidden, hidden, bias=score == "additive")

    def memory(self, outputs: Tensor, lengths: Tensor) -> Memory:
        mask = length_mask(lengths, outputs.size(1))
        return Memory(outputs, self.attention.project(outputs), mask)

    def first_state(self, state: State) -> State:
        """The lowest layers of `state` [layers * directions, B, H / directions], as [L, B, H]."""
        layers, hidden = len(self.cells), self.readout.out_features
        joined = [x.transpose(0, 1).flatten(1) for x in state]  # [B, layers * H]
        h, c = (x.unflatten(1, (-1, hidden))[:, :layers] for x in joined)
        return h.transpose(0, 1), c.transpose(0, 1)

    def advance(
        self, previous: Tensor, state: DecoderState, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        e = self.embed(previous)  # [B, Q, E]
        s = self.recur(state, e, state.features) if self.input_feeding else self.recur(state, e)
        if isinstance(self.attention, AdditiveAttention):
            context, weights = state.attend(self.attention, s, memory)
        else:
            context, weights = self.attention(s, memory)
        features = state.read_out(self.readout, s, context, tanh=self.readout.bias is None)
        if self.training:  # the next step is fed what dropout has left
            features = state.features = self.dropout(features)
        return features, weights
