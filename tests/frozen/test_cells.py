"""Frozen GRUs and single-step cells against torch's in float64."""

import copy

import pytest
import torch
from frozen.test_layers import TOLERANCES, assert_same, each_precision, error, floats
from hypothesis import given
from hypothesis import strategies as st
from ops.harness import KernelLog, Target, assert_close
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from cover_fast import GRU, _cpu, freeze

each_cell = pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])


@pytest.fixture(params=_cpu.supported_isas())
def each_isa(request):
    with Target("cpu", isa=request.param).active():
        yield


@pytest.mark.usefixtures("each_isa")
@each_precision
@given(
    sizes=st.tuples(st.sampled_from([1, 7, 33]), st.sampled_from([4, 18, 64, 70, 150])),
    layers=st.integers(1, 3),
    flags=st.tuples(*[st.booleans()] * 4),
    lengths=st.lists(st.integers(0, 11), min_size=1, max_size=14),
)
def test_any_gru_on_a_padded_batch(precision, sizes, layers, flags, lengths):
    bias, batch_first, bidirectional, with_hx = flags
    layer = GRU(*sizes, layers, bias, batch_first, 0, bidirectional)
    x = torch.randn(len(lengths), 11, sizes[0])
    x[torch.arange(11) >= torch.tensor(lengths)[:, None]] = torch.nan
    hx = torch.randn(layers << bidirectional, len(lengths), sizes[1]) if with_hx else None
    assert_same(layer, precision, x if batch_first else x.transpose(0, 1), hx, lengths)


@each_precision
def test_a_gru_on_unbatched_and_packed_input(precision):
    layer, x = nn.GRU(5, 9, 2, bidirectional=True), torch.randn(6, 4, 5)
    assert_same(layer, precision, x[:, 0], torch.randn(4, 9))
    assert_same(layer, precision, pack_padded_sequence(x, [1, 4, 6, 2], enforce_sorted=False))


@each_precision
@pytest.mark.parametrize("width", [20, 400])
def test_a_gru_has_the_same_bits_in_chunks_in_any_batch_and_on_any_threads(precision, width):
    frozen, x = freeze(nn.GRU(5, width, 2), precision=precision), torch.randn(30, 15, 5)
    whole, before = frozen(x)[0], torch.get_num_threads()
    for threads in 1, 2, 3:
        torch.set_num_threads(threads)
        state, parts = None, []
        for chunk in x[:, 3].split([1, 2, 27]):
            y, state = frozen(chunk, state)
            parts.append(y)
        torch.set_num_threads(before)
        assert torch.equal(torch.cat(parts), whole[:, 3])


def test_int8_follows_a_large_state_that_a_gru_carries_on():
    """A few units keep their first values, and must not drown the others in either layer."""
    layer, x, h = nn.GRU(8, 64, 2), torch.randn(40, 3, 8), torch.zeros(2, 3, 64)
    h[..., :2] = 500
    with torch.no_grad():
        layer.bias_hh_l0[64:66] = layer.bias_hh_l1[64:66] = 30
        for weight in layer.weight_hh_l0, layer.weight_ih_l1, layer.weight_hh_l1:
            weight[:, :2] = 0
        actual, expected = freeze(layer, precision="int8")(x, h)[0], layer(x, h)[0]
    assert expected[-1, 0, 0] > 400
    assert max(map(error, actual[..., 2:], expected[..., 2:])) < 3e-2


@pytest.mark.usefixtures("each_isa")
@each_precision
@each_cell
@given(
    sizes=st.tuples(st.sampled_from([1, 6, 33, 600]), st.sampled_from([4, 18, 70, 150])),
    batch=st.sampled_from([(), (0,), (1,), (2,), (9,)]),
    bias=st.booleans(),
    with_hx=st.booleans(),
)
def test_any_cell(precision, kind, sizes, batch, bias, with_hx):
    cell = kind(*sizes, bias)
    frozen, exact = freeze(cell, precision=precision), copy.deepcopy(cell).double()
    states = torch.randn(2, *batch, sizes[1])
    x = torch.randn(*batch, sizes[0]) * (sizes[1] / sizes[0]) ** 0.5  # so that no gate saturates

    def call(layer, dtype):
        h, c = states.to(dtype)
        hx = (h, c) if kind is nn.LSTMCell else h
        return layer(x.to(dtype), hx if with_hx else None)

    with KernelLog() as log:
        actual, expected = call(frozen, torch.float32), call(exact, torch.float64)
    assert log.seen == {"cpu.run_cell"}
    assert type(actual) is type(expected)
    assert_close(floats(actual), floats(expected), TOLERANCES[precision])


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("width", [5, 70_000])
def test_a_cells_int8_sums_never_overflow(width):
    cell, x = nn.GRUCell(width, 2), torch.ones(width)
    nn.init.constant_(cell.weight_ih, 1 / width)
    assert_close(freeze(cell, precision="int8")(x), cell(x), 1e-3)


@pytest.mark.usefixtures("each_isa")
@each_cell
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_cell_in_int8_takes_inputs_of_any_range(kind, is_fitted):
    cell, x, scales = kind(40, 70), torch.randn(30, 40), torch.logspace(-5, 3, 40)
    x *= scales
    x[3:9] /= 1000
    x[11::2] /= 1000
    if is_fitted:
        cell.weight_ih.data /= scales
    frozen = freeze(cell, precision="int8")
    actual, expected = floats(frozen(x))[0], floats(cell(x))[0].detach()
    assert error(actual, expected) < 5e-3
    assert torch.equal(actual, torch.stack([floats(frozen(row))[0] for row in x]))


@each_cell
@pytest.mark.slow
def test_a_cell_compiles_into_one_graph_and_refuses_a_backward_pass(kind):
    torch.compiler.reset()
    frozen, x = freeze(kind(4, 6)), torch.randn(3, 4, requires_grad=True)
    compiled = torch.compile(lambda x: frozen(x, frozen(x)), backend="aot_eager", fullgraph=True)
    assert all(map(torch.equal, floats(compiled(x)), floats(frozen(x, frozen(x)))))
    with pytest.raises(RuntimeError, match="no backward pass"):
        floats(frozen(x))[0].sum().backward()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(2, 3),), r"input must have shape \[2, 4\], got \[2, 3\]"),
        ((torch.ones(5, 2, 4),), "input must have 2 dimensions"),
        ((torch.ones(2, 4), torch.ones(3, 6)), r"h_0 must have shape \[2, 6\]"),
    ],
)
def test_bad_calls_of_a_cell(arguments, message):
    with pytest.raises(ValueError, match=message):
        freeze(nn.GRUCell(4, 6))(*arguments)
