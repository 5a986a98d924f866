"""What a decoder is given at each step: the encoded batch, and its own state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cover_fast.model.attention import AdditiveAttention


class Memory(NamedTuple):
    """An encoded batch. Without attention, `values` is each sentence's last output alone."""

    values: Tensor  # [B, S, D]
    keys: Tensor  # [B, S, H]
    mask: Tensor  # [B, S]


class DecoderState:
    """The state of Q hypotheses for each of B sentences, and the layers that read or write it.

    A decoder's `advance` says which layer reads what, and these methods apply the layers. A search
    has a subclass that applies each as one kernel, so a decoder's equations are written only once.
    For that reason `h`, `c` and `features` of the last step may be passed to these methods, but not
    computed with. Several `inputs` are joined along their last dimension.

    Attributes:
        h, c: [B, Q, H] for each LSTM layer.
        features: the last result of `read_out`, for a decoder that feeds it to its next step.
    """

    def __init__(self, h: Sequence[Any], c: Sequence[Any], features: Any = None) -> None:
        self.h, self.c, self.features = list(h), list(c), features

    def attend(
        self, attention: AdditiveAttention, query: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        """The context [B, Q, D] and the weights [B, Q, S]."""
        return attention(query, memory.values, memory.mask, keys=memory.keys)

    def recur(self, layer: int, cell: nn.Module, *inputs: Tensor) -> Tensor:
        """Takes an LSTM layer one step further with its `nn.LSTMCell`, and returns the new `h`."""
        x, h, c = (t.flatten(0, 1) for t in (torch.cat(inputs, 2), self.h[layer], self.c[layer]))
        self.h[layer], self.c[layer] = (t.view(self.h[layer].shape) for t in cell(x, (h, c)))
        return self.h[layer]

    def read_out(self, linear: nn.Linear, *inputs: Tensor, tanh: bool = True) -> Tensor:
        """The features [B, Q, F] that the output layer reads."""
        sums = linear(torch.cat(inputs, 2))
        self.features = torch.tanh(sums) if tanh else sums
        return self.features
