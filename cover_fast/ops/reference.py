"""The definition of each op, in plain PyTorch: any device, any dtype, any order of derivative."""

import math
from collections.abc import Callable
from typing import NamedTuple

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


def lstm_cell(gates: Tensor, previous_c: Tensor, h: Tensor, c: Tensor) -> None:
    """Writes `h` and `c` [N, H], and overwrites the sums `gates` [N, 4H] with their activations."""
    entry, forget, candidate, output = gates.chunk(4, dim=1)
    torch.addcmul(forget.sigmoid_() * previous_c, entry.sigmoid_(), candidate.tanh_(), out=c)
    torch.mul(output.sigmoid_(), c.tanh(), out=h)


def lstm_cell_backward(
    gates: Tensor, previous_c: Tensor, c: Tensor, grad_h: Tensor, grad_c: Tensor, grad_gates: Tensor
) -> None:
    """Writes `grad_gates`, and overwrites the gradient of `c` with that of `previous_c`."""
    aten = torch.ops.aten
    entry, forget, candidate, output = gates.chunk(4, dim=1)
    tanh_c = c.tanh()
    grad_c += aten.tanh_backward(grad_h * output, tanh_c)
    parts = [
        aten.sigmoid_backward(grad_c * candidate, entry),
        aten.sigmoid_backward(grad_c * previous_c, forget),
        aten.tanh_backward(grad_c * entry, candidate),
        aten.sigmoid_backward(grad_h * tanh_c, output),
    ]
    torch.cat(parts, dim=1, out=grad_gates)
    grad_c *= forget


def beam_cell(
    gates: Tensor, recurrent: Tensor, previous_c: Tensor, parents: Tensor, h: Tensor, c: Tensor
) -> None:
    """An LSTM cell whose row i continues from row `parents[i]`. Writes `h` and `c` [N, H].

    `gates` [N, 4H] comes from this step's input. `recurrent` [N, 4H] and `previous_c` are still in
    the parents' order. The two `c` are float32.
    """
    entry, forget, candidate, output = (gates.float() + recurrent[parents]).chunk(4, dim=1)
    c.copy_(forget.sigmoid() * previous_c[parents] + entry.sigmoid() * candidate.tanh())
    h.copy_(output.sigmoid() * c.tanh())


class Beams(NamedTuple):
    """A beam search of B sentences with K places each, in tensors that never change their shape."""

    totals: Tensor  # [B, K] float32: a live hypothesis's log-probability, else -inf
    free: Tensor  # [B]: the places that no hypothesis has ended in
    left: Tensor  # [B]: the steps until the sentence is cut off
    parents: Tensor  # [B, K]: which of the B * K places each continued at the last step
    tokens: Tensor  # [B, K]: and by which token
    finals: Tensor  # [B, K] float32: the log-probability of one that ended there, else -inf

    @classmethod
    def start(cls, limits: Tensor, places: int) -> "Beams":
        """One empty hypothesis for each sentence whose limit is above zero."""
        shape, device = (len(limits), places), limits.device
        finals = torch.full(shape, -math.inf, dtype=torch.float32, device=device)
        totals = finals.clone()
        totals[:, 0].masked_fill_(limits > 0, 0)
        rows = torch.arange(finals.numel(), device=device).view(shape)
        free = torch.full_like(limits, places)
        return cls(totals, free, limits.clone(), rows, torch.zeros_like(rows), finals)


def advance_beams(logits: Tensor, banned: Tensor, end: int, *state: Tensor) -> None:
    """Fills each sentence's free places with the best continuations, by `logits` [B, K, V].

    `state` is a `Beams`, and is overwritten. Tokens that are `banned` [V] are never taken. Where a
    live hypothesis has no finite scores, the sentence's `finals` are NaN.
    """
    totals, free, left, parents, tokens, finals = state
    batch, places, vocabulary = logits.shape
    log_p, dead = logits.float().log_softmax(dim=2), totals.isneginf()
    broken = (log_p[..., 0].isnan() & ~dead).any(dim=1, keepdim=True)
    candidates = (log_p + totals[..., None]).masked_fill_(banned | dead[..., None], -math.inf)
    best, choices = candidates.flatten(1).topk(places)

    rows = torch.arange(batch * places, device=logits.device).view(batch, places)
    taken = (rows[:1] < free[:, None]) & best.isfinite() & ~broken
    choices *= taken
    parents.copy_(rows[:, :1] + choices // vocabulary)
    tokens.copy_(choices % vocabulary)

    left -= 1
    ended = taken & ((tokens == end) | (left == 0)[:, None])
    free -= ended.sum(dim=1)
    totals.copy_(best.masked_fill(~taken | ended, -math.inf))
    finals.copy_(best.masked_fill(~ended, -math.inf).masked_fill(broken, math.nan))
