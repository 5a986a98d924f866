"""With `causal=True`, no output depends on a later input, to the last bit."""

import pytest
import torch
import torch.nn.functional as F
from ops.harness import KernelLog, Target, assert_close, assert_matches_reference, differentiate
from ops.test_conv import draw

from cover_fast import ops, use_backend
from cover_fast.ops.packing import present

each_kernel_size = pytest.mark.parametrize("taps", [1, 3, 5])
# On the CPU, few rows are convolved directly and many by Winograd's method.
FEW, MANY = [7, 4, 1, 0], [61, 60, 33, 2, 1, 0]


def padded(lengths):
    return lambda x, *p: ops.conv_stack(x, p[::2], p[1::2], lengths, activation="tanh", causal=True)


def packed(lengths):
    """Takes and gives a padded batch too."""
    lengths = torch.tensor(lengths)
    places = present(lengths)

    def run(x, *p):
        by_step = x.transpose(0, 1)
        rows = by_step[places]
        for weight, bias in zip(p[::2], p[1::2], strict=True):
            rows, _ = torch.ops.cover_fast_cpu.conv_layer(
                rows, weight, bias, lengths, 1, True, True
            )
        return torch.zeros_like(by_step).index_put((places,), rows).transpose(0, 1)

    return run


def assert_causal(function, x, *parameters, steps):
    y = function(x, *parameters)
    for step in steps:
        for value in (1e4, torch.nan):
            changed = x.clone()
            changed[:, step] = value
            other = function(changed, *parameters)
            assert torch.equal(other[:, :step], y[:, :step])
            assert not torch.equal(other[0, step], y[0, step])
        grad = torch.ones_like(x)
        grad[:, step:] = 0
        grad_x = differentiate(function, [x, *parameters], [grad])[1]
        assert grad_x[0, :step].all()
        assert not grad_x[:, step:].any()


@each_kernel_size
def test_it_is_conv1d_with_all_padding_on_the_left(target, taps):
    x, weight, bias = draw(target, 2, 6, 5, taps=taps)
    signal = F.pad(x.double().mT, (taps - 1, 0))
    expected = x + F.conv1d(signal, weight.double(), bias.double()).mT.tanh()
    assert_close(padded(None)(x, weight, bias), expected)


@each_kernel_size
def test_values_and_gradients(variant, taps):
    for lengths in [FEW] if variant.simulated else [FEW, MANY]:
        inputs = draw(variant, len(lengths), max(lengths), 19, taps=taps)
        assert_matches_reference(variant, "conv_layer", padded(lengths), inputs)


@each_kernel_size
@pytest.mark.sweep
def test_no_output_depends_on_a_later_input(target, taps):
    for lengths in [FEW] if target.simulated else [FEW, MANY]:
        inputs = draw(target, len(lengths), max(lengths), 9, layers=2, taps=taps)
        assert_causal(padded(lengths), *inputs, steps=[3] if target.simulated else range(1, 7))


@each_kernel_size
@pytest.mark.parametrize(("lengths", "channels"), [(FEW, 9), (MANY, 9), (MANY, 400)])
def test_packed_rows(lengths, channels, taps):
    inputs = draw(Target("cpu"), len(lengths), max(lengths), channels, taps=taps)
    with use_backend("reference"):
        expected = differentiate(padded(lengths), [x.double() for x in inputs])
    with KernelLog() as log:
        assert_close(differentiate(packed(lengths), inputs), expected)
    assert log.seen == {"cpu.conv_layer", "cpu.conv_layer_backward"}
    assert_causal(packed(lengths), *inputs, steps=range(1, 5))


@pytest.mark.parametrize("form", [padded, packed])
def test_second_derivatives(form):
    def gradient(x, *parameters):
        return torch.autograd.grad(form(FEW)(x, *parameters).square().sum(), x, create_graph=True)

    def expected_gradient(x, *parameters):
        y = padded(FEW)(x, *parameters)
        return torch.autograd.grad(y.square().sum(), x, create_graph=True)

    inputs = draw(Target("cpu"), len(FEW), max(FEW), 5)
    with use_backend("reference"):
        expected = differentiate(expected_gradient, [x.double() for x in inputs])
    with use_backend("fused"):
        assert_close(differentiate(gradient, inputs), expected)
