"""The engine's matrix products, in each precision and on each instruction set."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

from cover_fast import _engine

pytestmark = pytest.mark.usefixtures("each_isa")

GROUP = 128


def product(x, weight, precision, bias=None):
    layer = _engine.Linear(weight.numpy(), None if bias is None else bias.numpy(), precision)
    return torch.from_numpy(layer(x.numpy()))


def nearest(levels):
    """A product that is a tie only in float32 goes either way, with or without a fused add."""
    assume(torch.equal(levels.float().round().double(), levels.round()))
    return levels.round()


def as_int8(rows):
    most = rows.abs().amax(1, keepdim=True)
    return nearest(rows.double() * (127 * torch.ones(()) / most)) * most / 127


def as_int4(rows):
    groups = F.pad(rows, (0, -rows.size(1) % GROUP)).unflatten(1, (-1, GROUP))
    scales = groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -8
    levels = nearest(groups.double() * (1 / scales)).clamp(max=7)
    return (levels * scales).flatten(1)[:, : rows.size(1)]


ROUNDING = {
    "float32": (torch.Tensor.double, torch.Tensor.double),
    "float16": (torch.Tensor.double, lambda rows: rows.half().double()),
    "int8": (as_int8, as_int8),
    "int4": (as_int8, as_int4),
}


@pytest.mark.parametrize("precision", ROUNDING)
@given(rows=st.integers(1, 110), depth=st.integers(1, 300), outputs=st.integers(1, 200))
def test_a_product_equals_that_of_the_rounded_operands(precision, rows, depth, outputs):
    x, weight, bias = torch.randn(rows, depth), torch.randn(outputs, depth), torch.randn(outputs)
    round_input, round_weight = ROUNDING[precision]
    expected = round_input(x) @ round_weight(weight).T + bias
    assert (product(x, weight, precision, bias) - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize(("precision", "low", "high"), [("int8", -127, 127), ("int4", -8, 7)])
@pytest.mark.parametrize("depth", [1, 127, 129, 1000, 4096])
def test_sums_at_the_ends_of_the_range_are_exact(precision, low, high, depth):
    signs = torch.cat([torch.ones(1, depth), -torch.ones(1, depth), torch.randn(9, depth).sign()])
    x, weight = 127 * signs, torch.where(signs > 0, high, low).float()
    weight[:, ::GROUP] = low  # so that every group's scale is 1
    assert torch.equal(product(x, weight, precision), (x.long() @ weight.long().T).float())


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_weights_of_zero_give_zero(precision):
    assert not product(torch.randn(2, 130), torch.zeros(3, 130), precision).abs().gt(1e-20).any()


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_rounding_does_not_hide_what_is_not_finite(precision, poison):
    x = torch.ones(2, 9)
    x[1, 8] = poison
    finite = product(x, torch.ones(3, 9), precision).isfinite()
    assert finite.tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize("outputs", [9, 40, 200])
@pytest.mark.parametrize("depth", [7, 1200])
def test_a_row_has_the_same_bits_in_a_tile_of_any_shape(precision, outputs, depth):
    x, weight = torch.randn(14, depth), torch.randn(outputs, depth)
    together = product(x, weight, precision)
    for rows in range(1, len(x)):
        assert torch.equal(product(x[:rows], weight, precision), together[:rows])
