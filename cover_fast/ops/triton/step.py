"""The layers of a search's step, each as one launch: a matrix product with its epilogue.

The product walks through up to three inputs in turn, so they are never joined, and it reads the
last step's state at each row's parent, so that is never reordered. An LSTM's columns are taken with
the four gates of a unit side by side, which leaves a whole cell in one program's registers.

With one sentence's few rows, a layer's time is that of reading its weights, and every
multiprocessor must share in it. In float32, or without tensor cores, a *thin* tile divides the
inputs among its threads. Each reads its weights straight into registers, and the threads' sums are
added once, in a fixed order.
"""

# Triton gives annotations a meaning of its own, so kernels have none but tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from cover_fast.ops import size_classes
from cover_fast.ops.triton.common import Placement, dot, program, span, tanh

_MAX_INPUTS = 3


@triton.jit
def _tile(parents, rows, ROWS: tl.constexpr):
    """This program's rows, their parents, and its tile of columns. Neighbours share weights."""
    column_tile, _, row_tile = program(tl.cdiv(rows, ROWS), 1)
    own = span(row_tile, ROWS).to(tl.int64)
    parent = own
    if parents is not None:
        parent = tl.minimum(tl.maximum(tl.load(parents + own, own < rows, 0), 0), rows - 1)
    return own, parent, column_tile


@triton.jit
def _zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr, SHARES: tl.constexpr):
    """A tile's sums. A thin tile has SHARES of each, one for every thread."""
    if SHARES is None:
        sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    else:
        sums = tl.zeros((ROWS, COLUMNS, SHARES), tl.float32)
    return sums


@triton.jit
def _total(sums):
    if len(sums.shape) == 3:
        sums = tl.sum(sums, 2)
    return sums


@triton.jit
def _add_product(
    sums, x, row, live, weight_rows, WIDTH: tl.constexpr, DEPTH: tl.constexpr, DOT: tl.constexpr
):
    """`row` [ROWS] indexes `x` [any, WIDTH]. `weight_rows` points to each column's weights."""
    x_rows = x + row * WIDTH
    for tile in range(tl.cdiv(WIDTH, DEPTH)):
        k = span(tile, DEPTH)
        if len(sums.shape) == 3:
            sums = _add_shares(sums, x_rows, live, weight_rows, k[None, None, :], WIDTH)
        else:
            across, down = k[None, :], k[:, None]
            inputs = tl.load(x_rows[:, None] + across, live[:, None] & (across < WIDTH), 0.0)
            weights = tl.load(weight_rows[None, :] + down, down < WIDTH, 0.0)
            sums = dot(inputs, weights, sums, DOT)
    return sums


@triton.jit
def _add_shares(sums, x_rows, live, weight_rows, k, WIDTH: tl.constexpr):
    """Each thread multiplies its own 16 bytes of every row by those of every column."""
    inputs = tl.load(x_rows[:, None, None] + k, live[:, None, None] & (k < WIDTH), 0.0)
    weights = tl.load(weight_rows[None, :, None] + k, k < WIDTH, 0.0)
    products = inputs.to(tl.float32) * weights.to(tl.float32)
    EACH: tl.constexpr = k.shape[2] // sums.shape[2]
    by_thread = tl.reshape(products, (sums.shape[0], sums.shape[1], sums.shape[2], EACH))
    return sums + tl.sum(by_thread, 3)


@triton.jit
def _add_inputs(
    sums,
    x0,
    x1,
    x2,
    own,
    parent,
    live,
    weight,
    column,
    W0: tl.constexpr,
    W1: tl.constexpr,
    W2: tl.constexpr,
    INHERITED: tl.constexpr,  # a bit for each input
    DEPTH: tl.constexpr,
    DOT: tl.constexpr,
):
    w = weight + column * (W0 + W1 + W2)
    row = parent if INHERITED & 1 else own
    sums = _add_product(sums, x0, row, live, w, W0, DEPTH, DOT)
    if x1 is not None:
        row = parent if INHERITED & 2 else own
        sums = _add_product(sums, x1, row, live, w + W0, W1, DEPTH, DOT)
    if x2 is not None:
        row = parent if INHERITED & 4 else own
        sums = _add_product(sums, x2, row, live, w + (W0 + W1), W2, DEPTH, DOT)
    return sums


@triton.jit(do_not_specialize=["rows", "run"])
def _linear(
    x0,
    x1,
    x2,
    parents,
    rows,
    weight,
    bias,  # a row for each `run` of rows; or None
    out,
    run,
    outputs,
    UNIT: tl.constexpr,  # divides `outputs`
    TANH: tl.constexpr,
    W0: tl.constexpr,
    W1: tl.constexpr,
    W2: tl.constexpr,
    INHERITED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SHARES: tl.constexpr,
    DOT: tl.constexpr,
):
    outputs = outputs // UNIT * UNIT  # Triton itself notices only multiples of 16
    own, parent, column_tile = _tile(parents, rows, ROWS)
    live, n = own < rows, span(column_tile, COLUMNS)
    column = tl.minimum(n, outputs - 1)
    sums = _zeros(ROWS, COLUMNS, SHARES)
    sums = _add_inputs(
        sums, x0, x1, x2, own, parent, live, weight, column, W0, W1, W2, INHERITED, DEPTH, DOT
    )
    sums = _total(sums)
    inside = live[:, None] & (n < outputs)[None, :]
    if bias is not None:
        at_bias = (own // run * outputs)[:, None] + n[None, :]
        sums += tl.load(bias + at_bias, inside, 0.0).to(tl.float32)
    if TANH:
        sums = tanh(sums, True)
    tl.store(out + own[:, None] * outputs + n[None, :], sums, inside)


@triton.jit
def _gate_columns(column_tile, SIZE: tl.constexpr, COLUMNS: tl.constexpr):
    """The weights' rows that make up a tile: four gates of one unit, then those of the next."""
    n = span(column_tile, COLUMNS)
    return n % 4 * SIZE + tl.minimum(n // 4, SIZE - 1)


@triton.jit
def _cell(sums, c, next_h, next_c, own, parent, live, column_tile, SIZE: tl.constexpr):
    UNITS: tl.constexpr = sums.shape[1] // 4
    even, odd = tl.split(tl.reshape(sums, (sums.shape[0], UNITS, 2, 2)))
    entry, candidate = tl.split(even)
    forget, output = tl.split(odd)

    unit = span(column_tile, UNITS)[None, :]
    inside = live[:, None] & (unit < SIZE)
    state = tl.sigmoid(forget) * tl.load(c + parent[:, None] * SIZE + unit, inside, 0.0)
    state += tl.sigmoid(entry) * tanh(candidate, True)
    tl.store(next_c + own[:, None] * SIZE + unit, state, inside)
    tl.store(next_h + own[:, None] * SIZE + unit, tl.sigmoid(output) * tanh(state, True), inside)


@triton.jit(do_not_specialize=["rows"], do_not_specialize_on_alignment=["next_h", "next_c"])
def _lstm(
    x0,
    x1,
    x2,
    parents,
    rows,
    weight_ih,
    weight_hh,
    bias_ih,
    bias_hh,
    h,
    c,
    next_h,
    next_c,
    SIZE: tl.constexpr,
    W0: tl.constexpr,
    W1: tl.constexpr,
    W2: tl.constexpr,
    INHERITED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SHARES: tl.constexpr,
    DOT: tl.constexpr,
):
    own, parent, column_tile = _tile(parents, rows, ROWS)
    live, column = own < rows, _gate_columns(column_tile, SIZE, COLUMNS)
    sums = _zeros(ROWS, COLUMNS, SHARES)
    sums = _add_inputs(
        sums, x0, x1, x2, own, parent, live, weight_ih, column, W0, W1, W2, INHERITED, DEPTH, DOT
    )
    sums = _add_product(sums, h, parent, live, weight_hh + column * SIZE, SIZE, DEPTH, DOT)
    bias = tl.load(bias_ih + column).to(tl.float32) + tl.load(bias_hh + column).to(tl.float32)
    _cell(_total(sums) + bias[None, :], c, next_h, next_c, own, parent, live, column_tile, SIZE)


@triton.jit(do_not_specialize=["rows"], do_not_specialize_on_alignment=["next_h", "next_c"])
def _recurrence(
    input_sums,
    rows,
    weight_hh,
    bias_hh,
    h,
    c,
    next_h,
    next_c,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SHARES: tl.constexpr,
    DOT: tl.constexpr,
):
    own, _, column_tile = _tile(None, rows, ROWS)
    live, column = own < rows, _gate_columns(column_tile, SIZE, COLUMNS)
    known = tl.load(input_sums + own[:, None] * (4 * SIZE) + column[None, :], live[:, None], 0.0)
    known += tl.load(bias_hh + column).to(tl.float32)[None, :]
    sums = _zeros(ROWS, COLUMNS, SHARES)
    sums = _add_product(sums, h, own, live, weight_hh + column * SIZE, SIZE, DEPTH, DOT)
    _cell(_total(sums) + known, c, next_h, next_c, own, own, live, column_tile, SIZE)


class _Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int = 4
    stages: int = 3
    thin: bool = False


def _choose_tile(place: Placement, rows: int, columns: int) -> _Tile:
    """Few rows are bound by memory, and take narrow tiles. Many are bound by arithmetic."""
    rows, wide = size_classes.row_class(rows), columns >= size_classes.WIDE
    fast = place.has_fast_products()
    depth = 64 if fast else 32
    if rows == size_classes.FEW_ROWS and fast:
        return _Tile(16, 32, 128, stages=4) if wide else _Tile(16, 8, 128, warps=2, stages=8)
    if rows == size_classes.FEW_ROWS:
        # A wide layer has programs enough to hide the wait for memory, and adds fewer shares.
        warps = 2 if wide else 4
        per_thread = 16 // place.dtype.itemsize
        return _Tile(8, 8 if wide else 4, 32 * warps * per_thread, warps, stages=1, thin=True)
    if rows == size_classes.SOME_ROWS:
        return _Tile(32, 32, 2 * depth)
    if rows == size_classes.MANY_ROWS and fast:
        return _Tile(128, 128, depth, warps=8)
    return _Tile(64, 64, depth)


def _launch(
    place: Placement, kernel: Any, rows: int, columns: int, *arguments: Any, **constants: Any
) -> None:
    tile = _choose_tile(place, rows, columns)
    place.launch(
        kernel,
        triton.cdiv(rows, tile.rows) * triton.cdiv(columns, tile.columns),
        *arguments,
        **constants,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        DEPTH=tile.depth,
        SHARES=32 * tile.warps if tile.thin else None,
        DOT=None if tile.thin else place.precision(torch.backends.cuda.matmul),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


class _Inputs:
    """One call's checked inputs."""

    def __init__(
        self, inputs: Sequence[Tensor], inherited: Sequence[bool], parents: Tensor | None
    ) -> None:
        if not 1 <= len(inputs) == len(inherited) <= _MAX_INPUTS:
            counts = f"{len(inputs)} and {len(inherited)}"
            raise ValueError(f"inputs and inherited must both number 1 to 3, got {counts}")
        self.place = place = Placement.of("inputs", inputs[0])
        place.check("inputs", inputs[0], "R", "W")
        self.rows = len(inputs[0])
        checked = [place.checked("inputs", x, self.rows, "W") for x in inputs]
        if parents is not None:
            parents = place.checked("parents", parents, self.rows, dtype=torch.int64)
        spare = _MAX_INPUTS - len(inputs)
        self.arguments = *checked, *[None] * spare, parents, self.rows
        widths = [x.size(1) for x in inputs] + [0] * spare
        self.width = sum(widths)
        self.constants = {f"W{i}": width for i, width in enumerate(widths)}
        self.constants["INHERITED"] = sum(flag << i for i, flag in enumerate(inherited))

    def launch(self, kernel: Any, columns: int, *arguments: Any, **constants: Any) -> None:
        arguments = *self.arguments, *arguments
        _launch(self.place, kernel, self.rows, columns, *arguments, **constants, **self.constants)


def step_linear(
    inputs: Sequence[Tensor],
    inherited: Sequence[bool],
    parents: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    tanh: bool,
    out: Tensor,
) -> None:
    x = _Inputs(inputs, inherited, parents)
    place, rows = x.place, x.rows
    weight = place.checked("weight", weight, "N", x.width)
    outputs = len(weight)
    run = 1
    if bias is not None:
        bias = place.checked("bias", bias, "B", outputs)
        if len(bias) == 0 or rows % len(bias):
            raise ValueError(
                f"bias must have a number of rows that divides {rows}, got {len(bias)}"
            )
        run = rows // len(bias)
    dtype = torch.float32 if out.dtype == torch.float32 else None
    out = place.writable("out", out, rows, outputs, dtype=dtype)
    x.launch(
        _linear, outputs, weight, bias, out, run, outputs, UNIT=math.gcd(outputs, 8), TANH=tanh
    )


def _checked_states(
    place: Placement, rows: int | str, h: Tensor, c: Tensor, next_h: Tensor, next_c: Tensor
) -> tuple[Tensor, ...]:
    h = place.checked("h", h, rows, "H")
    return (
        h,
        place.checked("c", c, *h.shape, dtype=torch.float32),
        place.writable("next_h", next_h, *h.shape),
        place.writable("next_c", next_c, *h.shape, dtype=torch.float32),
    )


def step_lstm(
    inputs: Sequence[Tensor],
    inherited: Sequence[bool],
    parents: Tensor | None,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    c: Tensor,
    next_h: Tensor,
    next_c: Tensor,
) -> None:
    x = _Inputs(inputs, inherited, parents)
    place = x.place
    states = _checked_states(place, x.rows, h, c, next_h, next_c)
    size = h.size(1)
    x.launch(
        _lstm,
        4 * size,
        place.checked("weight_ih", weight_ih, 4 * size, x.width),
        place.checked("weight_hh", weight_hh, 4 * size, size),
        place.checked("bias_ih", bias_ih, 4 * size),
        place.checked("bias_hh", bias_hh, 4 * size),
        *states,
        SIZE=size,
    )


def step_recurrence(
    input_sums: Tensor,
    weight_hh: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    c: Tensor,
    next_h: Tensor,
    next_c: Tensor,
) -> None:
    place = Placement.of("h", h)
    states = _checked_states(place, "R", h, c, next_h, next_c)
    rows, size = h.shape
    _launch(
        place,
        _recurrence,
        rows,
        4 * size,
        place.checked("input_sums", input_sums, rows, 4 * size, dtype=torch.float32),
        rows,
        place.checked("weight_hh", weight_hh, 4 * size, size),
        place.checked("bias_hh", bias_hh, 4 * size),
        *states,
        SIZE=size,
    )
