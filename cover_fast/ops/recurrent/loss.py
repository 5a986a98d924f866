"""The decoder's loss by fused ops over packed rows. `Decoder.advance` defines what it computes."""

from typing import Any

import torch
from torch import Tensor

from cover_fast.ops.dropout import dropped
from cover_fast.ops.heap import keep_freed_memory
from cover_fast.ops.recurrent.decoder import attention_decoder
from cover_fast.ops.recurrent.dense import linear, summed_cross_entropy
from cover_fast.ops.recurrent.lstm import LstmWeights, lstm_layer
from cover_fast.ops.recurrent.primitives import Primitives
from cover_fast.ops.recurrent.steps import Steps


def summed_loss(
    primitives: Primitives,
    decoder: Any,
    memory: Any,
    state: tuple[Tensor, Tensor],
    tokens: Tensor,
    lengths: Tensor,
    label_smoothing: float,
) -> Tensor:
    """The loss of the model's `Decoder`, given its `Memory`.

    `tokens` [B, T, 2] holds each step's input and target. `lengths` are sorted and positive.
    """
    if primitives.cpu is not None:
        keep_freed_memory()
    steps = Steps(lengths, tokens.device)
    previous, target = steps.pack(tokens).unbind(1)
    e = decoder.embed(previous)  # [N, E]
    h, c = (x.to(e.dtype) for x in state)
    values = memory.values.to(e.dtype)
    cells: list[Any] = list(decoder.cells)
    layers = [
        LstmWeights(cell.weight_ih, cell.weight_hh, cell.bias_ih + cell.bias_hh) for cell in cells
    ]

    if decoder.attention is None:
        context = steps.pack(values[:, :1].expand(-1, len(steps.sizes), -1))
        s = torch.cat([e, context], dim=1)
        for i, layer in enumerate(layers):
            if i > 0:
                s = dropped(decoder.dropout, s)
            s = lstm_layer(primitives, steps.sizes, s, h[i], c[i], layer)
    else:
        dropping = decoder.training and decoder.dropout.p > 0
        shape = (len(layers) - 1, len(e), h.size(2))
        s, context = attention_decoder(
            primitives,
            steps,
            e,
            (h, c),
            layers,
            query_weight=decoder.attention.query.weight,
            keys=memory.keys,
            memory=values,
            v=decoder.attention.v,
            mask=memory.mask,
            dropout=dropped(decoder.dropout, e.new_ones(shape)) if dropping else None,
        )

    readout = decoder.readout
    sums = linear(primitives, torch.cat([s, context, e], dim=1), readout.weight, readout.bias)
    features = dropped(decoder.dropout, torch.tanh(sums))
    return summed_cross_entropy(
        primitives, features, decoder.output_matrix, decoder.output_bias, target, label_smoothing
    )
