"""The layers of a search's step, each as one launch: a matrix product with its epilogue.

The product walks through up to three inputs in turn, so they are never joined, and it reads the
last step's state at each row's parent, so that is never reordered. An LSTM's columns are taken with
the four gates of a unit side by side, which leaves a whole cell in one program's registers.
"""

# Triton gives annotations a meaning of its own, so kernels have none but tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cover_fast.ops.reference import FEW_ROWS, MANY_ROWS, row_class
from cover_fast.ops.triton.common import Placement, program, span, tanh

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
def _add_product(
    sums, x, row, live, weight_rows, WIDTH: tl.constexpr, DEPTH: tl.constexpr, DOT: tl.constexpr
):
    """`row` [ROWS] indexes `x` [any, WIDTH]. `weight_rows` points to each column's weights."""
    for tile in range(tl.cdiv(WIDTH, DEPTH)):
        k = span(tile, DEPTH)
        a = tl.load(
            x + row[:, None] * WIDTH + k[None, :], live[:, None] & (k < WIDTH)[None, :], 0.0
        )
        b = tl.load(weight_rows[None, :] + k[:, None], (k < WIDTH)[:, None], 0.0)
        sums = tl.dot(a, b, sums, input_precision=DOT)
    return sums


@triton.jit
def _product(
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
    sums = tl.zeros((own.shape[0], column.shape[0]), tl.float32)
    w = weight + column * (W0 + W1 + W2)
    sums = _add_product(sums, x0, parent if INHERITED & 1 else own, live, w, W0, DEPTH, DOT)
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
    TANH: tl.constexpr,
    W0: tl.constexpr,
    W1: tl.constexpr,
    W2: tl.constexpr,
    INHERITED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    DOT: tl.constexpr,
):
    own, parent, column_tile = _tile(parents, rows, ROWS)
    live, n = own < rows, span(column_tile, COLUMNS)
    column = tl.minimum(n, outputs - 1)
    sums = _product(
        x0, x1, x2, own, parent, live, weight, column, W0, W1, W2, INHERITED, DEPTH, DOT
    )
    inside = live[:, None] & (n < outputs)[None, :]
    if bias is not None:
        sums += tl.load(bias + (own // run * outputs)[:, None] + n[None, :], inside, 0.0).to(
            tl.float32
        )
    if TANH:
        sums = tanh(sums, True)
    tl.store(out + own[:, None] * outputs + n[None, :], sums, inside)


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
    DOT: tl.constexpr,
):
    own, parent, column_tile = _tile(parents, rows, ROWS)
    live, n = own < rows, span(column_tile, COLUMNS)
    column = n % 4 * SIZE + tl.minimum(n // 4, SIZE - 1)
    sums = _product(
        x0, x1, x2, own, parent, live, weight_ih, column, W0, W1, W2, INHERITED, DEPTH, DOT
    )
    sums = _add_product(sums, h, parent, live, weight_hh + column * SIZE, SIZE, DEPTH, DOT)
    bias = tl.load(bias_ih + column).to(tl.float32) + tl.load(bias_hh + column).to(tl.float32)
    even, odd = tl.split(tl.reshape(sums + bias[None, :], (ROWS, COLUMNS // 4, 2, 2)))
    entry, candidate = tl.split(even)
    forget, output = tl.split(odd)

    unit = span(column_tile, COLUMNS // 4)[None, :]
    inside = live[:, None] & (unit < SIZE)
    state = tl.sigmoid(forget) * tl.load(c + parent[:, None] * SIZE + unit, inside, 0.0)
    state += tl.sigmoid(entry) * tanh(candidate, True)
    tl.store(next_c + own[:, None] * SIZE + unit, state, inside)
    tl.store(next_h + own[:, None] * SIZE + unit, tl.sigmoid(output) * tanh(state, True), inside)


class _Product:
    """One call's checked inputs, and the tiles that suit their number of rows."""

    def __init__(
        self, inputs: Sequence[Tensor], inherited: Sequence[bool], parents: Tensor | None
    ) -> None:
        if not 1 <= len(inputs) == len(inherited) <= _MAX_INPUTS:
            counts = f"{len(inputs)} and {len(inherited)}"
            raise ValueError(f"inputs and inherited must both number 1 to 3, got {counts}")
        self.place = place = Placement.of("inputs", inputs[0])
        self.rows = len(place.checked("inputs", inputs[0], "R", "W"))
        checked = [place.checked("inputs", x, self.rows, "W") for x in inputs]
        if parents is not None:
            parents = place.checked("parents", parents, self.rows, dtype=torch.int64)
        spare = _MAX_INPUTS - len(inputs)
        self.arguments = *checked, *[None] * spare, parents, self.rows
        widths = [x.size(1) for x in inputs] + [0] * spare
        self.width = sum(widths)

        # A few rows are bound by memory: narrow tiles give every multiprocessor weights to read.
        # Many are bound by arithmetic, and large tiles need tensor cores.
        fast, rows = place.has_fast_products(), row_class(self.rows)
        few, large = rows == FEW_ROWS, rows == MANY_ROWS and fast
        self.tile = (16, 32) if few else (128, 128) if large else (64, 64)
        self.constants: dict[str, Any] = {
            **{f"W{i}": width for i, width in enumerate(widths)},
            "INHERITED": sum(flag << i for i, flag in enumerate(inherited)),
            "ROWS": self.tile[0],
            "COLUMNS": self.tile[1],
            "DEPTH": (64 if fast else 32) * (2 if few else 1),
            "DOT": place.precision(torch.backends.cuda.matmul),
            "num_warps": 8 if large else 4,
            "num_stages": 4 if few else 3,
        }

    def launch(self, kernel: Any, columns: int, *arguments: Any, **constants: Any) -> None:
        programs = triton.cdiv(self.rows, self.tile[0]) * triton.cdiv(columns, self.tile[1])
        self.place.launch(
            kernel, programs, *self.arguments, *arguments, **constants, **self.constants
        )


def step_linear(
    inputs: Sequence[Tensor],
    inherited: Sequence[bool],
    parents: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    tanh: bool,
    out: Tensor,
) -> None:
    product = _Product(inputs, inherited, parents)
    place, rows, run = product.place, product.rows, 1
    weight = place.checked("weight", weight, "N", product.width)
    outputs = len(weight)
    if bias is not None:
        bias = place.checked("bias", bias, "B", outputs)
        if len(bias) == 0 or rows % len(bias):
            raise ValueError(
                f"bias must have a number of rows that divides {rows}, got {len(bias)}"
            )
        run = rows // len(bias)
    dtype = torch.float32 if out.dtype == torch.float32 else None
    out = place.writable("out", out, rows, outputs, dtype=dtype)
    product.launch(_linear, outputs, weight, bias, out, run, outputs, TANH=tanh)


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
    product = _Product(inputs, inherited, parents)
    place, rows = product.place, product.rows
    h = place.checked("h", h, rows, "H")
    size = h.size(1)
    product.launch(
        _lstm,
        4 * size,
        place.checked("weight_ih", weight_ih, 4 * size, product.width),
        place.checked("weight_hh", weight_hh, 4 * size, size),
        place.checked("bias_ih", bias_ih, 4 * size),
        place.checked("bias_hh", bias_hh, 4 * size),
        h,
        place.checked("c", c, rows, size, dtype=torch.float32),
        place.writable("next_h", next_h, rows, size),
        place.writable("next_c", next_c, rows, size, dtype=torch.float32),
        SIZE=size,
    )
