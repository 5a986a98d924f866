"""The decoder's loss by fused ops over packed rows. `Decoder.advance` defines what it computes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cover_fast.ops.dropout import dropped
from cover_fast.ops.fused_loss.decoder import attention_decoder
from cover_fast.ops.fused_loss.dense import linear, summed_cross_entropy
from cover_fast.ops.fused_loss.lstm import LstmWeights, lstm_outputs
from cover_fast.ops.fused_loss.primitives import Primitives
from cover_fast.ops.fused_loss.steps import Steps
from cover_fast.ops.heap import keep_freed_memory


class Attention(NamedTuple):
    query_weight: Tensor  # [A, H]
    v: Tensor  # [A]
    keys: Tensor  # [B, S, A]
    mask: Tensor  # [B, S]


class DecoderParts(NamedTuple):
    embed: Callable[[Tensor], Tensor]
    layers: list[LstmWeights]
    attention: Attention | None
    readout: nn.Linear
    output_weight: Tensor
    output_bias: Tensor
    dropout: nn.Dropout


def summed_loss(
    primitives: Primitives,
    decoder: DecoderParts,
    memory: Tensor,
    state: tuple[Tensor, Tensor],
    tokens: Tensor,
    lengths: Tensor,
    label_smoothing: float,
) -> Tensor:
    """The sum of the tokens' cross-entropies, given `memory` [B, S, D] and the first state.

    `tokens` [B, T, 2] holds each step's input and target. `lengths` are sorted and positive.
    """
    if primitives.cpu is not None:
        keep_freed_memory()
    steps = Steps(lengths, tokens.device)
    previous, target = steps.pack(tokens).unbind(1)
    e = decoder.embed(previous)  # [N, E]
    h, c = (x.to(e.dtype) for x in state)
    memory = memory.to(e.dtype)

    if decoder.attention is None:
        context = steps.pack(memory[:, :1].expand(-1, len(steps.sizes), -1))
        s = torch.cat([e, context], dim=1)
        for i, layer in enumerate(decoder.layers):
            if i > 0:
                s = dropped(decoder.dropout, s)
            s = lstm_outputs(primitives, steps.sizes, s, h[i], c[i], layer)
    else:
        dropping = decoder.dropout.training and decoder.dropout.p > 0
        shape = (len(decoder.layers) - 1, len(e), h.size(2))
        s, context = attention_decoder(
            primitives,
            steps,
            e,
            (h, c),
            decoder.layers,
            memory=memory,
            dropout=dropped(decoder.dropout, e.new_ones(shape)) if dropping else None,
            **decoder.attention._asdict(),
        )

    readout = decoder.readout
    sums = linear(primitives, torch.cat([s, context, e], dim=1), readout.weight, readout.bias)
    features = dropped(decoder.dropout, torch.tanh(sums))
    return summed_cross_entropy(
        primitives, features, decoder.output_weight, decoder.output_bias, target, label_smoothing
    )
