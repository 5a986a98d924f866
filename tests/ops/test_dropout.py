"""Dropout from a counter."""

import pytest
import torch
from ops.harness import LAYOUTS, KernelLog, Target
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from cover_fast import _cpu, use_backend
from cover_fast.ops.dropout import dropout, dropped

OPS = torch.ops.cover_fast_cpu


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


@pytest.mark.parametrize("rate", [0.001, 0.2, 0.5, 0.999])
def test_it_drops_its_share_and_scales_the_rest(rate):
    x = torch.rand(1_000_003) + 1
    with KernelLog() as log:
        y = dropout(x, rate)
    assert log.seen == {"cpu.dropout"}
    kept = y != 0
    deviation = (rate * (1 - rate) / len(x)) ** 0.5
    assert kept.double().mean() == pytest.approx(1 - rate, abs=4 * deviation)
    torch.testing.assert_close(y[kept], x[kept] / (1 - rate))


def test_draws_depend_neither_on_their_neighbours_nor_on_those_of_a_near_seed():
    size = 2**18
    signs = [OPS.dropout(torch.ones(size), 0.5, torch.tensor(seed)) - 1 for seed in (5, 5 + 2**32)]
    spectra = torch.fft.rfft(torch.stack(signs))
    own, crossed = torch.fft.irfft(spectra * spectra[0].conj()) / size  # at every offset
    assert max(own[1:].abs().max(), crossed.abs().max()) < 6 / size**0.5


def test_the_seed_alone_decides(request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    x = torch.randn(301, 333)
    expected = seeded(dropout, x, 0.3)
    assert not torch.equal(dropout(x, 0.3), expected)
    for count, isa in enumerate(_cpu.supported_isas(), start=1):
        torch.set_num_threads(count)
        with Target("cpu", isa=isa).active():
            assert torch.equal(seeded(dropout, x, 0.3), expected)
    for layout in LAYOUTS:
        assert torch.equal(seeded(dropout, layout(x), 0.3), expected)


def test_derivatives_use_the_same_draw_also_under_checkpointing():
    x = torch.randn(7, 33, requires_grad=True)
    factors = seeded(dropout, torch.ones_like(x), 0.4)
    y = seeded(lambda: checkpoint(lambda x: dropout(x, 0.4) ** 2, x, use_reentrant=False))
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    torch.testing.assert_close(first, 2 * factors**2 * x)
    torch.testing.assert_close(second, 2 * factors**2)


def test_torch_serves_what_the_kernel_does_not():
    x = torch.ones(200)
    with KernelLog() as log:
        assert torch.equal(dropout(x, 0), x)
        assert not dropout(x, 1).any()
        assert set(dropout(x.double(), 0.5).tolist()) == {0, 2}
        with use_backend("reference"):
            assert set(dropout(x, 0.5).tolist()) == {0, 2}
    assert not log.seen


def test_only_a_plain_layer_in_training_goes_to_the_kernel():
    x = torch.ones(200)
    assert torch.equal(seeded(dropped, nn.Dropout(0.3), x), seeded(dropout, x, 0.3))
    for layer in nn.Dropout(0.3).eval(), nn.Identity():
        assert torch.equal(dropped(layer, x), x)


def test_a_graph_draws_anew_at_each_call():
    def halve(x):
        return dropout(x, 0.5)

    x = torch.ones(200)
    for graph in make_fx(halve)(x), torch.compile(halve, backend="eager", fullgraph=True):
        assert not torch.equal(graph(x), graph(x))


@pytest.mark.parametrize("rate", [-0.1, 1, float("nan")])
def test_the_op_refuses_a_rate_out_of_range(rate):
    with pytest.raises((ValueError, RuntimeError), match="rate must be at least 0 and below 1"):
        OPS.dropout(torch.ones(3), rate, torch.tensor(0))
