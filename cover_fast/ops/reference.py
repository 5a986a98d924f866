"""The definition of each op, in plain PyTorch: any device, any dtype, any order of derivative."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


def length_mask(lengths: Tensor, steps: int) -> Tensor:
    """[B, steps], true inside each sentence."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def keep(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` [B, T, C] with zeros, whatever stood there, where `mask` [B, T] is false."""
    return x if mask is None else x.masked_fill(~mask[..., None], 0)


def conv_layer(
    x: Tensor, weight: Tensor, bias: Tensor, lengths: Tensor | None, activation: str
) -> Tensor:
    mask = None if lengths is None else length_mask(lengths, x.size(1))
    x = keep(x, mask)
    if x.size(1) == 0:  # conv1d refuses an empty signal
        return x @ weight[..., 0] + bias
    sums = F.conv1d(x.transpose(1, 2), weight, bias, padding=weight.size(2) // 2).transpose(1, 2)
    return keep(x + ACTIVATIONS[activation](sums), mask)


def additive_attention(
    query: Tensor, keys: Tensor, values: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    if mask is not None:
        query = keep(query, mask.any(dim=1, keepdim=True))
    scores = torch.tanh(query[:, :, None] + keep(keys, mask)[:, None]) @ v  # [B, Q, T]
    if mask is None:
        weights = scores.softmax(dim=-1)
    else:
        # Not -inf, which would make NaN of a row that is masked whole.
        scores = scores.masked_fill(~mask[:, None], torch.finfo(scores.dtype).min)
        weights = scores.softmax(dim=-1).masked_fill(~mask[:, None], 0)
    return weights @ keep(values, mask), weights
