"""Additive attention without the [B, Q, T, A] tensor of tanh(query + key).

Each tile of it is made in registers, used and dropped, and made again in the backward pass; only
[B, Q, T] scores reach memory. Tiles that are masked whole are skipped, and masked keys and values
are never read. The products with the values run on tensor cores. Every sum has one owner, so
repeats are bit-equal.
"""

# Triton gives annotations a meaning of its own, so kernels have none but tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cover_fast.ops.triton.common import Placement, dot, program, span, tanh

# Queries, or steps, to a tile: the fewest that tl.dot takes.
ROWS = tl.constexpr(16)

_kernel = triton.jit(do_not_specialize=["queries", "steps"])


@triton.jit
def _attended(mask, b, t, steps):
    attended = t < steps
    if mask is not None:
        attended = tl.load(mask + b * steps + t, attended, 0) != 0
    return attended


@triton.jit
def _rows(x, rows, wanted, columns, WIDTH: tl.constexpr):
    """A tile of `x` [any, WIDTH], with zeros in the rows that are not wanted."""
    inside = wanted[:, None] & (columns < WIDTH)[None, :]
    return tl.load(x + rows[:, None] * WIDTH + columns[None, :], inside, 0.0)


@triton.jit
def _store_rows(x, tile, rows, wanted, columns, WIDTH: tl.constexpr):
    inside = wanted[:, None] & (columns < WIDTH)[None, :]
    tl.store(x + rows[:, None] * WIDTH + columns[None, :], tile, inside)


@_kernel
def _scores(query, keys, v, mask, scores, queries, steps, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """One query against a tile of keys. A masked score is -inf."""
    b, step_tile, q = program(queries, tl.cdiv(steps, ROWS))
    t, row = span(step_tile, ROWS), b * queries + q
    attended = _attended(mask, b, t, steps)
    sums = tl.zeros((ROWS, TILE), tl.float32)
    if tl.max(attended.to(tl.int32)) > 0:
        for tile in range(tl.cdiv(WIDTH, TILE)):
            a = span(tile, TILE)
            x = _rows(keys, b * steps + t, attended, a, WIDTH).to(tl.float32)
            x += tl.load(query + row * WIDTH + a, a < WIDTH, 0.0).to(tl.float32)[None, :]
            hidden = tanh(x, v.dtype.element_ty == tl.float32)
            sums += hidden * tl.load(v + a, a < WIDTH, 0.0).to(tl.float32)[None, :]
    tl.store(
        scores + row * steps + t, tl.where(attended, tl.sum(sums, 1), -float("inf")), t < steps
    )


@_kernel
def _context(
    scores,
    values,
    mask,
    context,
    weights,
    queries,
    steps,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """The softmax of a tile of queries, and a tile of columns of their weighted sums."""
    b, query_tile, column_tile = program(max(1, (WIDTH + TILE - 1) // TILE), tl.cdiv(queries, ROWS))
    q, d = span(query_tile, ROWS), span(column_tile, TILE)
    pairs, asked = (b * queries + q)[:, None] * steps, (q < queries)[:, None]

    most, total = tl.full((ROWS,), -3e38, tl.float32), tl.zeros((ROWS,), tl.float32)
    for tile in range(tl.cdiv(steps, ROWS)):
        t = span(tile, ROWS)[None, :]
        score = tl.load(scores + pairs + t, asked & (t < steps), -float("inf"))
        new_most = tl.maximum(most, tl.max(score, 1))
        total = total * tl.exp(most - new_most) + tl.sum(tl.exp(score - new_most[:, None]), 1)
        most = new_most

    sums = tl.zeros((ROWS, TILE), tl.float32)
    for tile in range(tl.cdiv(steps, ROWS)):
        s = span(tile, ROWS)
        attended = _attended(mask, b, s, steps)
        at, seen = pairs + s[None, :], asked & attended[None, :]
        weight = tl.exp(tl.load(scores + at, seen, 0.0) - most[:, None]) / total[:, None]
        weight = tl.where(seen, weight, 0.0).to(weights.dtype.element_ty)
        if column_tile == 0:
            tl.store(weights + at, weight, asked & (s < steps)[None, :])
        value = _rows(values, b * steps + s, attended, d, WIDTH)
        sums = dot(weight, value, sums, PRECISION)
    _store_rows(context, sums, b * queries + q, q < queries, d, WIDTH)


@_kernel
def _back_to_weights(
    grad_context,
    grad_weights,
    weights,
    values,
    mask,
    grads,  # [B, Q, T]: the whole gradient of each weight
    means,  # [B, Q]: their weighted mean, which the softmax takes away
    queries,
    steps,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    b, _, query_tile = program(tl.cdiv(queries, ROWS), 1)
    q = span(query_tile, ROWS)
    row, asked = b * queries + q, q < queries
    mean, total = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for step_tile in range(tl.cdiv(steps, ROWS)):
        t = span(step_tile, ROWS)
        attended = _attended(mask, b, t, steps)
        at, seen = row[:, None] * steps + t[None, :], asked[:, None] & attended[None, :]
        grad = tl.load(grad_weights + at, seen, 0.0).to(tl.float32)
        for tile in range(tl.cdiv(WIDTH, TILE)):
            d = span(tile, TILE)
            incoming = _rows(grad_context, row, asked, d, WIDTH)
            value = _rows(values, b * steps + t, attended, d, WIDTH)
            grad = dot(incoming, tl.trans(value), grad, PRECISION)
        tl.store(grads + at, grad, seen)
        weight = tl.load(weights + at, seen, 0.0).to(tl.float32)
        mean += tl.sum(weight * grad, 1)
        total += tl.sum(weight, 1)
    # Rounded weights do not quite sum to one.
    tl.store(means + row, tl.where(total == 0, 0.0, mean / total), asked)


@_kernel
def _back_to_values(
    grad_context,
    weights,
    mask,
    grad_values,
    queries,
    steps,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    b, step_tile, column_tile = program(tl.cdiv(WIDTH, TILE), tl.cdiv(steps, ROWS))
    t, d = span(step_tile, ROWS), span(column_tile, TILE)
    sums = tl.zeros((ROWS, TILE), tl.float32)
    for tile in range(tl.cdiv(queries, ROWS)):
        q = span(tile, ROWS)
        row, asked = b * queries + q, q < queries
        inside = (t < steps)[:, None] & asked[None, :]
        weight = tl.load(weights + row[None, :] * steps + t[:, None], inside, 0.0)
        incoming = _rows(grad_context, row, asked, d, WIDTH)
        sums = dot(weight, incoming, sums, PRECISION)
    sums = tl.where(_attended(mask, b, t, steps)[:, None], sums, 0.0)
    _store_rows(grad_values, sums, b * steps + t, t < steps, d, WIDTH)


@_kernel
def _back_through_tanh(
    grads,  # of the weights; or of the scores, if the next two are None
    means,
    weights,
    query,
    keys,
    v,
    mask,
    grad_query,  # float32 zeros
    grad_keys,  # or None, and then the next is too
    v_shares,  # [B, WIDTH] float32
    queries,
    steps,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    """A tile of columns of one sentence. A tile of keys stays in registers as the queries pass."""
    b, _, column_tile = program(tl.cdiv(WIDTH, TILE), 1)
    a = span(column_tile, TILE)
    scale = tl.load(v + a, a < WIDTH, 0.0).to(tl.float32)
    to_v = tl.zeros((ROWS, TILE), tl.float32)
    for tile in range(tl.cdiv(steps, ROWS)):
        t = span(tile, ROWS)
        attended = _attended(mask, b, t, steps)
        key = _rows(keys, b * steps + t, attended, a, WIDTH).to(tl.float32)
        to_keys = tl.zeros((ROWS, TILE), tl.float32)
        for q in range(tl.where(tl.max(attended.to(tl.int32)) > 0, queries, 0)):
            row = b * queries + q
            grad = tl.load(grads + row * steps + t, attended, 0.0).to(tl.float32)
            if weights is not None:
                weight = tl.load(weights + row * steps + t, attended, 0.0).to(tl.float32)
                grad = weight * (grad - tl.load(means + row))
            x = key + tl.load(query + row * WIDTH + a, a < WIDTH, 0.0).to(tl.float32)[None, :]
            hidden = tanh(x, v.dtype.element_ty == tl.float32)
            product = grad[:, None] * hidden
            to_sums = grad[:, None] - product * hidden
            to_v += product
            to_keys += to_sums
            # Atomic only so as not to wait for a load: no other program adds here.
            to_query = tl.sum(to_sums, 0) * scale
            tl.atomic_add(grad_query + row * WIDTH + a, to_query, a < WIDTH, sem="relaxed")
        if grad_keys is not None:
            to_keys = tl.where(attended[:, None], to_keys * scale[None, :], 0.0)
            _store_rows(grad_keys, to_keys, b * steps + t, t < steps, a, WIDTH)
    if v_shares is not None:
        tl.store(v_shares + b * WIDTH + a, tl.sum(to_v, 0), a < WIDTH)


class _ScoreInputs:
    """The checked arguments that scores are made of."""

    def __init__(self, query: Tensor, keys: Tensor, v: Tensor, mask: Tensor | None = None) -> None:
        self.place = place = Placement.of("query", query)
        self.query = place.checked("query", query, "B", "Q", "A")
        batch, queries, width = query.shape
        self.keys = place.checked("keys", keys, batch, "T", width)
        steps = keys.size(1)
        self.v = place.checked("v", v, width)
        if mask is not None:
            mask = place.checked("mask", mask, batch, steps, dtype=torch.bool).view(torch.uint8)
        self.mask, self.pairs = mask, (batch, queries, steps)
        self.query_tiles, self.step_tiles = (triton.cdiv(n, ROWS.value) for n in (queries, steps))

    def scores(self) -> Tensor:
        """In float32."""
        scores = self.place.empty(*self.pairs, dtype=torch.float32)
        tensors = self.query, self.keys, self.v, self.mask, scores
        self._over_keys(_scores, self.step_tiles * self.pairs[1], *tensors, TILE=256)
        return scores

    def back_through_tanh(
        self, grads: Tensor, means: Tensor | None, weights: Tensor | None, query_only: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the query, the keys and `v`. The last two may be left empty."""
        place = self.place
        grad_query = place.empty(*self.query.shape, dtype=torch.float32).zero_()
        grad_keys = place.empty(0) if query_only else place.empty(*self.keys.shape)
        v_shares = place.empty(self.pairs[0], len(self.v), dtype=torch.float32)
        inputs = grads, means, weights, self.query, self.keys, self.v, self.mask
        outputs = (grad_query, None, None) if query_only else (grad_query, grad_keys, v_shares)
        # One warp, so that the sum over a tile's keys needs no shared memory.
        programs = triton.cdiv(len(self.v), 64)
        self._over_keys(_back_through_tanh, programs, *inputs, *outputs, TILE=64, num_warps=1)
        grad_v = place.empty(0) if query_only else v_shares.sum(0).to(place.dtype)
        return grad_query.to(place.dtype), grad_keys, grad_v

    def _over_keys(
        self, kernel: Any, programs: int, *tensors: Tensor | None, **options: int
    ) -> None:
        batch, queries, steps = self.pairs
        constants = {"WIDTH": len(self.v), **options}
        self.place.launch(kernel, batch * programs, *tensors, queries, steps, **constants)


class _Inputs(_ScoreInputs):
    """And with the values."""

    def __init__(
        self, query: Tensor, keys: Tensor, values: Tensor, v: Tensor, mask: Tensor | None
    ) -> None:
        super().__init__(query, keys, v, mask)
        batch, _, steps = self.pairs
        self.values = self.place.checked("values", values, batch, steps, "D")
        self.value_tiles = triton.cdiv(values.size(2), 128)

    def over_values(self, kernel: Any, programs: int, *tensors: Tensor | None) -> None:
        """Launches so many programs for each sentence."""
        batch, queries, steps = self.pairs
        precision = self.place.precision(torch.backends.cuda.matmul)
        constants = {"WIDTH": self.values.size(2), "TILE": 128, "PRECISION": precision}
        self.place.launch(kernel, batch * programs, *tensors, queries, steps, **constants)


def additive_scores(query: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    return _ScoreInputs(query, keys, v).scores().to(query.dtype)


def additive_scores_backward(
    grad_scores: Tensor, query: Tensor, keys: Tensor, v: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    x = _ScoreInputs(query, keys, v)
    return x.back_through_tanh(x.place.checked("grad_scores", grad_scores, *x.pairs), None, None)


def additive_attention(
    query: Tensor, keys: Tensor, values: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    x = _Inputs(query, keys, values, v, mask)
    place = x.place
    batch, queries, _ = x.pairs
    scores = x.scores()

    context, weights = place.empty(batch, queries, values.size(2)), place.empty(*x.pairs)
    programs = x.query_tiles * max(1, x.value_tiles)
    x.over_values(_context, programs, scores, x.values, x.mask, context, weights)
    return context, weights


def additive_attention_backward(
    grad_context: Tensor,
    grad_weights: Tensor,
    weights: Tensor,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    v: Tensor,
    mask: Tensor | None,
    query_only: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x = _Inputs(query, keys, values, v, mask)
    place = x.place
    batch, queries, _ = x.pairs
    grad_context = place.checked("grad_context", grad_context, batch, queries, values.size(2))
    grad_weights = place.checked("grad_weights", grad_weights, *x.pairs)
    weights = place.checked("weights", weights, *x.pairs)

    grads = place.empty(*x.pairs, dtype=torch.float32)
    means = place.empty(batch, queries, dtype=torch.float32)
    incoming = grad_context, grad_weights, weights
    x.over_values(_back_to_weights, x.query_tiles, *incoming, x.values, x.mask, grads, means)
    grad_query, grad_keys, grad_v = x.back_through_tanh(grads, means, weights, query_only)

    grad_values = place.empty(0) if query_only else place.empty(*values.shape)
    if not query_only:
        programs = x.step_tiles * x.value_tiles
        x.over_values(_back_to_values, programs, grad_context, weights, x.mask, grad_values)
    return grad_query, grad_keys, grad_values, grad_v
