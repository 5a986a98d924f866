"""The definition of each op, in plain PyTorch: any device, any dtype, any order of derivative."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Step = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def activate(x: Tensor, activation: str) -> Tensor:
    if activation == "relu":
        return x.relu()
    if activation == "tanh":
        return x.tanh()
    if activation == "sigmoid":
        return x.sigmoid()
    raise ValueError(f"activation must be one of relu, tanh, sigmoid, got '{activation}'")


def length_mask(lengths: Tensor, steps: int) -> Tensor:
    """[B, steps], true inside each sentence."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` [B, T, C] with zeros, whatever stood there, where `mask` [B, T] is false."""
    return x if mask is None else x.masked_fill(~mask[..., None], 0)


def steps_at(x: Tensor, steps: Tensor) -> Tensor:
    """From `x` [B, T, C], the `steps` [B, N] of each sentence."""
    return x.gather(1, steps[:, :, None].expand(-1, -1, x.size(2)))


def conv_layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor | None,
    activation: str,
    causal: bool = False,
) -> Tensor:
    mask = None if lengths is None else length_mask(lengths, x.size(1))
    x = masked(x, mask)
    if x.size(1) == 0:  # conv1d refuses an empty signal
        return x @ weight[..., 0] + bias
    sums = _causal_sums(x, weight, bias) if causal else _centred_sums(x, weight, bias)
    return masked(x + activate(sums, activation), mask)


def _centred_sums(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv1d(x.transpose(1, 2), weight, bias, padding=weight.size(2) // 2).transpose(1, 2)


def _causal_sums(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Not by conv1d, whose Fourier and Winograd methods leak later inputs through rounding."""
    steps, taps = x.size(1), weight.size(2)
    padded = F.pad(x, (0, 0, taps - 1, 0))
    windows = torch.stack([padded[:, tap : tap + steps] for tap in range(taps)], dim=3)
    return F.linear(windows.flatten(2), weight.flatten(1), bias)


def additive_scores(query: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    return torch.tanh(query[:, :, None] + keys[:, None]) @ v  # [B, Q, T]


def additive_attention(
    query: Tensor, keys: Tensor, values: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    if mask is None:
        weights = additive_scores(query, keys, v).softmax(dim=-1)
    else:
        attends = mask.any(dim=1, keepdim=True)
        scores = additive_scores(masked(query, attends), masked(keys, mask), v)
        # A row that is masked whole keeps its scores, since -inf throughout would make NaN.
        scores = scores.masked_fill((~mask & attends)[:, None], -math.inf)
        weights = scores.softmax(dim=-1).masked_fill(~mask[:, None], 0)
    return weights @ masked(values, mask), weights


def lstm_step(of_input: Tensor, of_h: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    """The next `h` and `c`, from the products of the input and of `h` with their biases."""
    entry, forget, candidate, output = (of_input + of_h).chunk(4, 1)
    c = forget.sigmoid() * states[1] + entry.sigmoid() * candidate.tanh()
    return [output.sigmoid() * c.tanh(), c]


def gru_step(of_input: Tensor, of_h: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    x_reset, x_update, x_candidate = of_input.chunk(3, 1)
    h_reset, h_update, h_candidate = of_h.chunk(3, 1)
    reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
    candidate = (x_candidate + reset * h_candidate).tanh()
    return [candidate + update * (states[0] - candidate)]


def recurrent_layer(
    step: Step,
    x: Tensor,
    sizes: Sequence[int],
    states: Sequence[Tensor],
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    *,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """One direction's outputs, and then its last states. Step t has `sizes[t]` of the rows `x`."""
    # A first step of no rows keeps the results attached to the inputs when there is no other.
    steps = F.linear(x, weight_ih, bias_ih).split([0, *sizes])
    way = -1 if reverse else 1
    outputs = []
    for of_input in steps[::way]:
        n = len(of_input)
        running = [state[:n] for state in states]
        running = step(of_input, F.linear(running[0], weight_hh, bias_hh), running)
        outputs.append(running[0])
        states = [torch.cat([new, old[n:]]) for new, old in zip(running, states, strict=True)]
    return torch.cat(outputs[::way]), *states


def cross_entropy(sums: Tensor, bias: Tensor, target: Tensor, smoothing: float) -> Tensor:
    """The losses [N] of the logits `sums + bias` [N, V]. Their gradients overwrite `sums`."""
    wide = torch.promote_types(sums.dtype, torch.float32)
    target = target[:, None]
    log_p = torch.log_softmax(sums.add_(bias), 1, out=sums)
    losses = (smoothing - 1) * log_p.gather(1, target)[:, 0].to(wide)
    if smoothing:
        losses -= smoothing * log_p.mean(1).to(wide)
    grad = log_p.exp_().sub_(smoothing / len(bias))
    grad.scatter_(1, target, grad.gather(1, target) - (1 - smoothing))
    return losses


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


def _joined(inputs: Sequence[Tensor], inherited: Sequence[bool], parents: Tensor | None) -> Tensor:
    """Row i of an input that is `inherited` is read from its row `parents[i]`."""
    pairs = zip(inputs, inherited, strict=True)
    return torch.cat([x[parents] if flag and parents is not None else x for x, flag in pairs], 1)


def step_linear(
    inputs: Sequence[Tensor],
    inherited: Sequence[bool],
    parents: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    tanh: bool,
    out: Tensor,
) -> None:
    """Writes `out` [R, N]. Each row of `bias` [B, N] serves a run of R / B rows."""
    x = _joined(inputs, inherited, parents)
    if out.dtype == x.dtype:
        torch.mm(x, weight.T, out=out)
    else:
        out.copy_(x @ weight.T)
    if bias is not None:
        out.view(len(bias), -1, len(weight)).add_(bias[:, None])
    if tanh:
        out.tanh_()


def step_lstm(
    inputs: Sequence[Tensor], inherited: Sequence[bool], parents: Tensor | None, *tensors: Tensor
) -> None:
    """Row i continues from row `parents[i]` of `h` and `c` [R, H]. Both `c` are float32."""
    weight_ih, weight_hh, bias_ih, bias_hh, h, c, next_h, next_c = tensors
    if parents is not None:
        h, c = h[parents], c[parents]
    input_sums = F.linear(_joined(inputs, inherited, parents), weight_ih, bias_ih).float()
    step_recurrence(input_sums, weight_hh, bias_hh, h, c, next_h, next_c)


def step_recurrence(
    input_sums: Tensor,
    weight_hh: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    c: Tensor,
    next_h: Tensor,
    next_c: Tensor,
) -> None:
    """An LSTM's step whose input is already multiplied, into float32 `input_sums` [R, 4H]."""
    lstm_cell(input_sums + F.linear(h, weight_hh, bias_hh).float(), c, next_h, next_c)


class Beams(NamedTuple):
    """A beam search of B sentences with K places each, in tensors that never change their shape."""

    limits: Tensor  # [B]: the number of steps after which the sentence is cut off
    margin: Tensor  # [1] float32: how far behind the best a hypothesis may be
    free: Tensor  # [B]: the places that no hypothesis has ended in
    steps: Tensor  # [B]: the number taken
    best: Tensor  # [B] float32: the highest log-probability of one that has ended
    totals: Tensor  # [B, K] float32: a live hypothesis's log-probability, else -inf
    parents: Tensor  # [B, K]: which of the B * K places each continued at the last step
    tokens: Tensor  # [B, K]: and by which token
    history: Tensor  # [T, B, K, 2]: those two at each step
    finals: Tensor  # [T, B, K] float32: the log-probability of one that ended there, else -inf

    @classmethod
    def empty(cls, batch: int, places: int, max_steps: int, device: torch.device | str) -> "Beams":
        def integers(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.int64, device=device)

        def floats(*shape: int, value: float = -math.inf) -> Tensor:
            return torch.full(shape, value, dtype=torch.float32, device=device)

        return cls(
            limits=integers(batch),
            margin=floats(1, value=math.inf),
            free=integers(batch) + places,
            steps=integers(batch),
            best=floats(batch),
            totals=floats(batch, places),
            parents=integers(batch, places),
            tokens=integers(batch, places),
            history=integers(max_steps, batch, places, 2),
            finals=floats(max_steps, batch, places),
        )

    def start(self, token: int) -> None:
        """One empty hypothesis for each sentence whose limit is above zero."""
        self.steps.zero_()
        self.best.fill_(-math.inf)
        self.totals.fill_(-math.inf)
        self.totals[:, 0].masked_fill_(self.limits > 0, 0)
        torch.arange(self.parents.numel(), out=self.parents.view(-1))
        self.tokens.fill_(token)


def advance_beams(logits: Tensor, barred: Tensor, ids: Tensor, end: int, *state: Tensor) -> None:
    """Fills each sentence's free places with the best continuations, by float32 `logits` [B, K, C].

    `state` is a `Beams`, and is overwritten. Column c stands for the token `ids[c]`, and is never
    taken where it is `barred` ([B * K, C], or [1, C] for all). Where a live hypothesis has no
    finite scores, the sentence's `finals` are NaN.
    """
    limits, margin, free, steps, best, totals, parents, tokens, history, finals = state
    batch, places, columns = logits.shape
    log_p = logits.log_softmax(dim=2)
    dead = totals.isneginf()
    broken = (log_p[..., 0].isnan() & ~dead).any(dim=1, keepdim=True)
    log_p.view(-1, columns).masked_fill_(barred, -math.inf)
    own, own_columns = log_p.topk(min(places, columns))  # each hypothesis's best
    own = (own + totals[..., None]).masked_fill_(dead[..., None], -math.inf)
    sums, choices = own.flatten(1).topk(places)

    rows = torch.arange(batch * places, device=logits.device).view(batch, places)
    floor = torch.maximum(best[:, None], sums[:, :1]) - margin
    taken = (rows[:1] < free[:, None]) & sums.isfinite() & (sums >= floor) & ~broken
    parents.copy_(rows[:, :1] + choices // own.size(2) * taken)
    tokens.copy_(ids[own_columns.flatten(1).gather(1, choices) * taken])

    ended = taken & ((tokens == end) | (steps + 1 == limits)[:, None])
    final = sums.masked_fill(~ended, -math.inf)
    now = steps.clamp(0, len(finals) - 1), rows[:, 0] // places
    history[now] = torch.stack([parents, tokens], dim=2)
    finals[now] = final.masked_fill(broken, math.nan)
    totals.copy_(sums.masked_fill(~taken | ended, -math.inf))
    torch.maximum(best, final.amax(dim=1), out=best)
    free -= ended.sum(dim=1)
    steps += 1
