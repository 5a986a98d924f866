"""Torch's LSTM on a padded batch with its lengths, in shapes that the lengths do not change.

A `PackedSequence` has as many rows as the lengths add up to, which no export can know. Here the
LSTM runs over the padding too. One more input marks the padding, and its weights close the input
gate and open the forget gate, so c comes through unchanged. The reverse direction runs forward,
on sentences that are each reversed within their own length.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cover_fast.ops.reference import keep, length_mask


def padded_lstm(
    x: Tensor,
    hx: tuple[Tensor, Tensor],
    lengths: Tensor,
    weights: list[Tensor],
    layers: int,
    directions: int,
    dropout: float,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """On `x` [B, T, C]. `weights` are those of all layers and directions, in `nn.LSTM`'s order."""
    each = len(weights) // (layers * directions)
    last_h: list[Tensor] = []
    last_c: list[Tensor] = []
    for layer in range(layers):
        if layer > 0 and dropout > 0:
            x = F.dropout(x, dropout)
        outputs: list[Tensor] = []
        for direction in range(directions):
            i = layer * directions + direction
            in_order = _reversed(x, lengths) if direction == 1 else x
            own = weights[i * each : (i + 1) * each]
            y, h, c = _one_direction(in_order, hx[0][i], hx[1][i], lengths, own)
            outputs.append(_reversed(y, lengths) if direction == 1 else y)
            last_h.append(h)
            last_c.append(c)
        x = torch.cat(outputs, dim=2)
    return x, (torch.stack(last_h), torch.stack(last_c))


def _one_direction(
    x: Tensor, h: Tensor, c: Tensor, lengths: Tensor, weights: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    mask = length_mask(lengths, x.size(1))
    marked = torch.cat([keep(x, mask), (~mask)[:, :, None].to(x.dtype)], dim=2)
    # Enough to saturate a gate whatever h adds, and within float16's range.
    shut = torch.full_like(weights[0][:, :1].chunk(4)[0], -3e4)
    marker = torch.cat([shut, -shut, torch.zeros_like(shut), torch.zeros_like(shut)])
    widened = [torch.cat([weights[0], marker], dim=1)] + weights[1:]  # noqa: RUF005
    has_bias = len(weights) > 3
    y, _, c = torch.lstm(marked, [h[None], c[None]], widened, has_bias, 1, 0.0, False, False, True)
    h = _at(torch.cat([h[:, None], y], dim=1), lengths[:, None])[:, 0]
    return keep(y, mask), h, c[0]


def _reversed(x: Tensor, lengths: Tensor) -> Tensor:
    """The padding stays where it is."""
    steps = torch.arange(x.size(1), device=x.device)[None]
    return _at(x, torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps))


def _at(x: Tensor, steps: Tensor) -> Tensor:
    """From `x` [B, T, C], the `steps` [B, N] of each sentence."""
    return x.gather(1, steps[:, :, None].expand(-1, -1, x.size(2)))
