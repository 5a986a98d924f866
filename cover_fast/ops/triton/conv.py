"""A residual convolution as an implicit matrix product over the rows that are not padding.

A small kernel first lists the batch's positions with the real ones in front. A tile of the product
takes its rows from that list, so it is full whatever the lengths are, and the tiles that get only
padding write zeros and stop. No window is ever written out: each tap reads the same rows, shifted.
The input's gradient is the same kernel again, with the taps reversed and the weights transposed.

A few sentences make too few tiles to fill a device. In inference, the inner dimension of their
product is therefore divided among several programs, and a second launch adds the parts in order.
"""

# Triton gives annotations a meaning of its own, so kernels have none but tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cover_fast.config import ACTIVATIONS
from cover_fast.ops.size_classes import FEW_TOKENS
from cover_fast.ops.triton.common import Placement, dense, dot, program, span, tanh

_PARTS = 4


@triton.jit(do_not_specialize=["batch", "steps"])
def _list_places(lengths, places, real_count, batch, steps, SENTENCES: tl.constexpr):
    """Writes `places` [batch * steps, 3]: each position's row, step and sentence length."""
    first = tl.program_id(0).to(tl.int64) * SENTENCES
    b = first + tl.arange(0, SENTENCES)
    if lengths is None:
        length, before = tl.where(b < batch, steps, 0).to(tl.int64), first * steps
    else:
        length = tl.minimum(tl.maximum(tl.load(lengths + b, b < batch, 0), 0), steps)
        earlier = tl.zeros((512,), tl.int64)
        for tile in range(tl.cdiv(first, 512)):
            i = span(tile, 512)
            earlier += tl.minimum(tl.maximum(tl.load(lengths + i, i < first, 0), 0), steps)
        before = tl.sum(earlier)
    tl.store(real_count, before + tl.sum(length), first + SENTENCES >= batch)

    start = (before + tl.cumsum(length, 0) - length)[:, None]
    b, length = b[:, None], length[:, None]
    for tile in range(tl.cdiv(steps, 32)):
        t = span(tile, 32)[None, :]
        row, inside = b * steps + t, (b < batch) & (t < steps)
        # Padding fills the list from its end.
        from_end = batch.to(tl.int64) * steps - 1 - (row - start - length)
        entry = places + 3 * tl.where(t < length, start + t, from_end)
        tl.store(entry, row, inside)
        tl.store(entry + 1, t, inside)
        tl.store(entry + 2, length, inside)


@triton.jit
def _read_places(places, i, listed):
    row = tl.load(places + 3 * i, listed, 0)
    step = tl.load(places + 3 * i + 1, listed, 0).to(tl.int32)
    length = tl.load(places + 3 * i + 2, listed, 0).to(tl.int32)
    return row[:, None], step[:, None], length[:, None]


@triton.jit
def _activate(z, ACTIVATION: tl.constexpr, PRECISE: tl.constexpr):
    """The activation and its slope."""
    if ACTIVATION == "relu":
        y, slope = tl.where(z <= 0, 0.0, z), tl.where(z <= 0, 0.0, 1.0)
    elif ACTIVATION == "tanh":
        y = tanh(z, PRECISE)
        slope = 1 - y * y
    else:
        y = tl.sigmoid(z)
        slope = y * (1 - y)
    return y, slope


@triton.jit
def _product(
    x,
    weight,  # [TAPS, out, in]
    row,
    step,
    length,
    out,
    part,
    has_tokens,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    LEFT_PADDING: tl.constexpr,
    DIRECTION: tl.constexpr,  # -1 reverses the taps
    PRECISION: tl.constexpr,
    DEPTH: tl.constexpr,
    PARTS: tl.constexpr,
):
    """One of the PARTS of a tile's sums."""
    # One loop over taps and channels, so that its loads are pipelined from end to end.
    CHUNKS: tl.constexpr = (CHANNELS + DEPTH - 1) // DEPTH
    sums = tl.zeros((row.shape[0], out.shape[1]), tl.float32)
    for k in range(part, tl.where(has_tokens, TAPS * CHUNKS, 0), PARTS):
        tap, c = k // CHUNKS, span(k % CHUNKS, DEPTH)
        shift = DIRECTION * (tap - LEFT_PADDING)
        reached = (step + shift >= 0) & (step + shift < length) & (step < length)
        across, down = c[None, :], c[:, None]
        inputs = tl.load(x + (row + shift) * CHANNELS + across, reached & (across < CHANNELS), 0.0)
        at_weight = (tap * CHANNELS + out).to(tl.int64) * CHANNELS + down
        weights = tl.load(weight + at_weight, (out < CHANNELS) & (down < CHANNELS), 0.0)
        sums = dot(inputs, weights, sums, PRECISION)
    return sums


@triton.jit
def _finish(
    sums,
    bias,  # None for no activation either
    residual,
    y,
    slopes,  # or None
    row,
    out,
    listed,
    real,
    CHANNELS: tl.constexpr,
    ACTIVATION: tl.constexpr,
):
    at, inside = row * CHANNELS + out, listed & (out < CHANNELS)
    if bias is not None:
        sums += tl.load(bias + out, out < CHANNELS, 0.0).to(tl.float32)
        sums, slope = _activate(sums, ACTIVATION, y.dtype.element_ty == tl.float32)
        if slopes is not None:
            tl.store(slopes + at, tl.where(real, slope, 0.0), inside)
    sums += tl.load(residual + at, inside & real, 0.0).to(tl.float32)
    tl.store(y + at, tl.where(real, sums, 0.0), inside)


@triton.jit(do_not_specialize=["rows"])
def _convolve(
    x,
    weight,
    bias,
    residual,
    y,
    slopes,
    places,
    real_count,
    rows,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    LEFT_PADDING: tl.constexpr,
    DIRECTION: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PRECISION: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    row_tile, _, column_tile = program(tl.cdiv(CHANNELS, TILE), 1)
    i, out = span(row_tile, TILE), span(column_tile, TILE)[None, :]
    row, step, length = _read_places(places, i, i < rows)
    has_tokens = row_tile * TILE < tl.load(real_count)
    sums = _product(
        x, weight, row, step, length, out, 0, has_tokens,
        CHANNELS, TAPS, LEFT_PADDING, DIRECTION, PRECISION, DEPTH, 1,
    )  # fmt: skip
    listed = (i < rows)[:, None]
    _finish(sums, bias, residual, y, slopes, row, out, listed, step < length, CHANNELS, ACTIVATION)


@triton.jit(do_not_specialize=["rows"])
def _convolve_part(
    x,
    weight,
    parts,  # [rows, PARTS, CHANNELS] float32, in the order of `places`
    places,
    real_count,
    rows,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    LEFT_PADDING: tl.constexpr,
    PRECISION: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    PARTS: tl.constexpr,
):
    row_tile, part, column_tile = program(tl.cdiv(CHANNELS, TILE), PARTS)
    i, out = span(row_tile, TILE), span(column_tile, TILE)[None, :]
    row, step, length = _read_places(places, i, i < rows)
    has_tokens = row_tile * TILE < tl.load(real_count)
    sums = _product(
        x, weight, row, step, length, out, part, has_tokens,
        CHANNELS, TAPS, LEFT_PADDING, 1, PRECISION, DEPTH, PARTS,
    )  # fmt: skip
    at = (i[:, None] * PARTS + part) * CHANNELS + out
    tl.store(parts + at, sums, (i < rows)[:, None] & (out < CHANNELS))


@triton.jit(do_not_specialize=["rows"])
def _add_parts(
    parts,
    bias,
    residual,
    y,
    places,
    rows,
    CHANNELS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
):
    row_tile, _, column_tile = program(tl.cdiv(CHANNELS, TILE), 1)
    i, out = span(row_tile, TILE), span(column_tile, TILE)[None, :]
    row, step, length = _read_places(places, i, i < rows)
    listed = (i < rows)[:, None]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for part in tl.static_range(PARTS):
        at = (i[:, None] * PARTS + part) * CHANNELS + out
        sums += tl.load(parts + at, listed & (out < CHANNELS), 0.0)
    _finish(sums, bias, residual, y, None, row, out, listed, step < length, CHANNELS, ACTIVATION)


@triton.jit
def _through_activation(
    grad_y,
    slopes,
    grad_sums,  # written at real positions only
    bias_shares,  # [row tiles, CHANNELS]
    places,
    real_count,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
):
    row_tile, _, column_tile = program(tl.cdiv(CHANNELS, TILE), 1)
    i, c = span(row_tile, TILE), span(column_tile, TILE)
    row, step, length = _read_places(places, i, i < tl.load(real_count))
    at, real = row * CHANNELS + c[None, :], (step < length) & (c < CHANNELS)[None, :]
    grad = tl.load(grad_y + at, real, 0.0).to(tl.float32)
    grad *= tl.load(slopes + at, real, 0.0).to(tl.float32)
    tl.store(grad_sums + at, grad, real)
    tl.store(bias_shares + row_tile * CHANNELS + c, tl.sum(grad, 0), c < CHANNELS)


@triton.jit
def _weight_gradient(
    grad_sums,
    x,
    grad_weight,  # [out, in, TAPS]
    places,
    real_count,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    LEFT_PADDING: tl.constexpr,
    PRECISION: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    out_tile, in_tile, tap = program(TAPS, tl.cdiv(CHANNELS, TILE))
    out, c = span(out_tile, TILE), span(in_tile, TILE)[None, :]
    shift, count = tap - LEFT_PADDING, tl.load(real_count)

    sums = tl.zeros((TILE, TILE), tl.float32)
    for tile in range(tl.cdiv(count, DEPTH)):
        i = span(tile, DEPTH)
        row, step, length = _read_places(places, i, i < count)
        real, reached = step < length, (step + shift >= 0) & (step + shift < length)
        a = tl.load(
            grad_sums + row * CHANNELS + out[None, :], real & (out < CHANNELS)[None, :], 0.0
        )
        b = tl.load(x + (row + shift) * CHANNELS + c, reached & (c < CHANNELS), 0.0)
        sums = dot(tl.trans(a), b, sums, PRECISION)

    at = (out[:, None] * CHANNELS + c) * TAPS + tap
    tl.store(grad_weight + at, sums, (out < CHANNELS)[:, None] & (c < CHANNELS))


class _Layer:
    """One call's checked arguments, its list of places, and the launches over them."""

    def __init__(self, x: Tensor, weight: Tensor, lengths: Tensor | None, causal: bool) -> None:
        self.place = place = Placement.of("x", x)
        self.x = place.checked("x", x, "B", "T", "C")
        batch, steps, self.channels = x.shape
        self.rows = batch * steps
        place.check("weight", weight, self.channels, self.channels, "K")
        taps = weight.size(2)
        if taps % 2 == 0:
            raise ValueError(f"weight must have an odd kernel size, got {taps}")
        if lengths is not None:
            lengths = place.checked("lengths", lengths, batch, dtype=torch.int64)

        self.places = place.empty(self.rows, 3, dtype=torch.int64)
        self.real_count = place.empty(1, dtype=torch.int64)
        groups = max(1, triton.cdiv(batch, 32))
        arguments = lengths, self.places, self.real_count, batch, steps
        place.launch(_list_places, groups, *arguments, SENTENCES=32)

        # Large tiles need tensor cores, and enough channels to give every multiprocessor some.
        fast = place.has_fast_products()
        large = fast and self.channels > 256
        self.tile = 128 if large else 64
        self.tiles = triton.cdiv(self.channels, self.tile)
        self.product: dict[str, Any] = {
            "CHANNELS": self.channels,
            "TAPS": taps,
            "LEFT_PADDING": taps - 1 if causal else taps // 2,
            "PRECISION": place.precision(torch.backends.cudnn.conv),  # type: ignore[attr-defined]
            "TILE": self.tile,
            "DEPTH": 64 if fast else 32,
            "num_warps": 8 if large else 4,
            "num_stages": 3,
        }

    def convolve(self, *tensors: Tensor | None, **constants: Any) -> None:
        programs = triton.cdiv(self.rows, self.tile) * self.tiles
        arguments = *tensors, self.places, self.real_count, self.rows
        self.place.launch(_convolve, programs, *arguments, **constants, **self.product)

    def convolve_in_parts(self, by_tap: Tensor, bias: Tensor, y: Tensor, activation: str) -> None:
        place, rows, channels = self.place, self.rows, self.channels
        tile = 32
        programs = triton.cdiv(rows, tile) * triton.cdiv(channels, tile)
        parts = place.empty(rows, _PARTS, channels, dtype=torch.float32)
        shared = {"CHANNELS": channels, "TILE": tile, "PARTS": _PARTS}
        product = self.product | shared | {"DEPTH": 2 * self.product["DEPTH"], "num_warps": 4}
        inputs = self.x, by_tap, parts, self.places, self.real_count, rows
        place.launch(_convolve_part, programs * _PARTS, *inputs, **product)
        outputs = parts, bias, self.x, y, self.places, rows
        place.launch(_add_parts, programs, *outputs, ACTIVATION=activation, **shared)


def conv_layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor | None,
    activation: int,
    keep_slope: bool,
    causal: bool = False,
) -> tuple[Tensor, Tensor]:
    if not 0 <= activation < len(ACTIVATIONS):
        raise ValueError(
            f"activation must be 0 for relu, 1 for tanh or 2 for sigmoid, got {activation}"
        )
    name = ACTIVATIONS[activation]
    layer = _Layer(x, weight, lengths, causal)
    place, x = layer.place, layer.x
    bias = place.checked("bias", bias, layer.channels)
    y = place.empty(*x.shape)
    slope = place.empty(*x.shape) if keep_slope else place.empty(0)
    by_tap = dense(weight.permute(2, 0, 1))  # no copy, if `conv.laid_out` has made the weight
    if layer.rows <= FEW_TOKENS and not keep_slope:
        layer.convolve_in_parts(by_tap, bias, y, name)
    else:
        kept = slope if keep_slope else None
        layer.convolve(x, by_tap, bias, x, y, kept, DIRECTION=1, ACTIVATION=name)
    return y, slope


def conv_layer_backward(
    grad_y: Tensor,
    slope: Tensor,
    x: Tensor,
    weight: Tensor,
    lengths: Tensor | None,
    causal: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    layer = _Layer(x, weight, lengths, causal)
    place, channels = layer.place, layer.channels
    grad_y = place.checked("grad_y", grad_y, *x.shape)
    slope = place.checked("slope", slope, *x.shape)
    grad_sums, grad_x = place.empty(*x.shape), place.empty(*x.shape)
    grad_weight = place.empty(*weight.shape)

    shares = place.empty(triton.cdiv(layer.rows, 64), channels, dtype=torch.float32)
    programs = len(shares) * triton.cdiv(channels, 64)
    tensors = grad_y, slope, grad_sums, shares, layer.places, layer.real_count
    place.launch(_through_activation, programs, *tensors, CHANNELS=channels, TILE=64)

    by_tap = dense(weight.permute(2, 1, 0))
    layer.convolve(grad_sums, by_tap, None, grad_y, grad_x, None, DIRECTION=-1, ACTIVATION=None)

    programs = layer.tiles**2 * weight.size(2)
    operands = grad_sums, layer.x, grad_weight, layer.places, layer.real_count
    place.launch(_weight_gradient, programs, *operands, **layer.product)
    return grad_x, grad_weight, shares.sum(0).to(place.dtype)
