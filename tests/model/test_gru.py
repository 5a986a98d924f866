"""`GRU` against `nn.GRU` in float64."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import KernelLog, Target, assert_close
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from cover_fast import GRU, _cpu, accelerate, use_backend


@pytest.fixture(params=sorted({*_cpu.supported_isas()} & {"avx512", "avx2", "portable"}))
def isa(request):
    with Target("cpu", isa=request.param).active():
        yield


def results(layer, x, h, lengths, *, packs, create_graph=False):
    dtype = layer.weight_hh_l0.dtype
    x, h = (None if t is None else t.detach().to(dtype).requires_grad_() for t in (x, h))
    if packs:
        output, last = layer(pack_padded_sequence(x, lengths, layer.batch_first, False), h)
        output, _ = pad_packed_sequence(output, layer.batch_first)
    else:
        output, last = layer(x, h, lengths=lengths)
    leaves = [t for t in (x, h, *layer.parameters()) if t is not None]
    loss = output.sin().sum() + last.cos().sum()
    grads = torch.autograd.grad(loss, leaves, create_graph=create_graph)
    if create_graph:
        grads = torch.autograd.grad(grads[0].square().sum(), leaves)
    return output, last, *grads


def case(width, lengths, *, inputs=5, with_hx=True, **options):
    plain = nn.GRU(inputs, width, **options)
    x = torch.randn(max(lengths), len(lengths), inputs)
    x[torch.arange(len(x))[:, None] >= torch.tensor(lengths)] = torch.nan
    h = torch.randn(plain.num_layers << plain.bidirectional, len(lengths), width)
    x = x.transpose(0, 1) if plain.batch_first else x
    return accelerate(copy.deepcopy(plain)), plain.double(), (x, h if with_hx else None, lengths)


def assert_equals_torch(ours, plain, arguments):
    expected = results(plain, *arguments, packs=True)
    for packs in False, True:
        with KernelLog() as log:
            assert_close(results(ours, *arguments, packs=packs), expected)
        assert log.seen == {"cpu.recurrent_layer", "cpu.recurrent_layer_backward"}
    with torch.no_grad():
        assert_close(ours(*arguments), expected[:2])


@settings(max_examples=25)
@given(
    width=st.sampled_from([3, 8, 18, 64, 70, 135]),
    inputs=st.sampled_from([1, 9, 67]),
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=14),
    with_hx=st.booleans(),
    bias=st.booleans(),
    batch_first=st.booleans(),
    bidirectional=st.booleans(),
    num_layers=st.integers(1, 2),
)
def test_any_shape_and_option(isa, width, lengths, **options):
    torch.manual_seed(0)
    assert_equals_torch(*case(width, lengths, **options))


@pytest.mark.parametrize(
    ("width", "lengths"),
    [(1, [3, 1, 2]), (257, [2, 1]), (130, [*range(1, 8)] * 8), (300, [40, 33]), (3, [2] * 300)],
)
@pytest.mark.parametrize("with_hx", [False, True])
def test_each_way_through_the_kernel(isa, width, lengths, with_hx):
    assert_equals_torch(*case(width, lengths, with_hx=with_hx, bidirectional=True))


def test_without_the_kernel():
    ours, plain, arguments = case(6, [2, 5, 1], num_layers=2, bidirectional=True)
    with use_backend("reference"), KernelLog() as log:
        assert_close(results(ours, *arguments, packs=False), results(plain, *arguments, packs=True))
    assert not log.seen


def test_a_gradient_of_a_gradient():
    ours, plain, arguments = case(6, [2, 5, 1], bidirectional=True)
    actual, expected = (
        results(layer, *arguments, packs=True, create_graph=True) for layer in (ours, plain)
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("width", [7, 100])
def test_autocast(width):
    ours, plain, arguments = case(width, [9] * 20 + [4])
    with torch.autocast("cpu"):
        actual = results(ours, *arguments, packs=False)
    assert_close(actual, results(plain, *arguments, packs=True), 2e-2)


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_an_empty_sequence_keeps_its_state_and_one_needs_no_batch(backend):
    layer, x, h = GRU(4, 6), torch.randn(5, 2, 4), torch.randn(1, 2, 6)
    with use_backend(backend):
        y, last = layer(x, h, lengths=[0, 5])
        assert_close(layer(x[:, 1], h[:, 1]), [y[:, 1], last[:, 1]])
    assert torch.equal(last[:, 0], h[:, 0])
    assert not y[:, 0].any()


@pytest.mark.parametrize(
    ("width", "lengths"), [(200, [3]), (40, [*range(1, 6)] * 7), (300, [9] * 9)]
)
def test_the_number_of_threads_changes_no_bit(width, lengths):
    ours, _, arguments = case(width, lengths, inputs=150)
    before, found = torch.get_num_threads(), []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        found.append(results(ours, *arguments, packs=False))
    torch.set_num_threads(before)
    assert all(all(map(torch.equal, found[0], other)) for other in found[1:])


def test_a_wrong_state_is_named():
    layer, x, h = GRU(4, 6), torch.ones(5, 2, 4), torch.ones(1, 3, 6)
    with pytest.raises(TypeError, match="hx must be a tensor, got tuple"):
        layer(x, (h, h))
    with pytest.raises(RuntimeError, match=r"Expected hidden size \(1, 2, 6\), got \[1, 3, 6\]"):
        layer(x, h)
