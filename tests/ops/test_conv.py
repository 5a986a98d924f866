import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import LAYOUTS, KernelLog, assert_close, assert_matches_reference, differentiate

from cover_fast import ops, use_backend
from cover_fast.ops import reference
from cover_fast.ops.conv import laid_out


def draw(target, batch, steps, channels, layers=1, taps=3):
    """x, then a weight and a bias for each layer."""
    tensors = [target.randn(batch, steps, channels)]
    for _ in range(layers):
        weight = target.randn(channels, channels, taps, scale=(channels * taps) ** -0.5)
        tensors += [weight, target.randn(channels, scale=0.5)]
    return tensors


def stack(lengths=None, activation="tanh"):
    return lambda x, *p: ops.conv_stack(x, p[::2], p[1::2], lengths, activation=activation)


def check(target, inputs, lengths=None, activation="tanh", grads=None):
    return assert_matches_reference(target, "conv_layer", stack(lengths, activation), inputs, grads)


def test_each_sentence_goes_through_residual_conv1d_layers(target):
    x, *parameters = draw(target, 3, 6, 5, layers=3)
    lengths = [6, 2, 4]
    y = ops.conv_stack(x, parameters[::2], parameters[1::2], lengths)
    for sentence, result, length in zip(x, y, lengths, strict=True):
        expected = sentence[:length].T.double()
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            expected = expected + F.conv1d(expected, weight.double(), bias.double(), 1, 1).relu()
        assert_close(result[:length], expected.T)


@pytest.mark.sweep
def test_drawn_shapes(library):
    @settings(max_examples=library.examples)
    @given(st.data(), st.integers(1, 40), st.integers(2, 70), st.sampled_from([1, 3, 3, 5, 7]))
    def run(data, steps, channels, taps):
        lengths = data.draw(st.lists(st.integers(0, steps), min_size=1, max_size=6))
        activation = data.draw(st.sampled_from(["tanh", "sigmoid"]))
        check(library, draw(library, len(lengths), steps, channels, 1, taps), lengths, activation)

    run()


@pytest.mark.parametrize("channels", [1, 7, 33, 257, 1000])
@pytest.mark.sweep
def test_widths(variant, channels):
    # On the CPU these take three ways: few rows, many rows, and Winograd's.
    batches = [[2, 0, 5, 1], [*[1] * 35, 2], [23, 0, 1, 2, 20, 22]]
    if variant.simulated and channels > 1:
        if channels == 1000 and variant.library == "triton":
            channels = 136  # as ragged a last tile, in a fiftieth of the time
        batches = batches[:1]
    for lengths in batches:
        inputs = draw(variant, len(lengths), max(lengths), channels)
        # One channel's bias has a gradient of one sum, which terms of both signs can cancel.
        grads = [torch.rand(inputs[0].shape).bfloat16()] if channels == 1 else None
        check(variant, inputs, lengths, grads=grads)


@pytest.mark.slow
def test_the_papers_width_even_in_tritons_interpreter(variant):
    check(variant, draw(variant, 4, 5, 1000), [2, 0, 5, 1])


@pytest.mark.parametrize("lengths", [None, [70, 3, 0, 69, 41]], ids=["full", "ragged"])
@pytest.mark.sweep
def test_many_rows(variant, lengths):
    check(variant, draw(variant, 5, 70, 9, layers=2), lengths)


@pytest.mark.parametrize("steps", [4, 40])
def test_relu_away_from_zero(variant, steps):
    x, weight, bias = draw(variant, 2, steps, 10)
    check(variant, [x, weight / 8, bias.sign()], [steps, steps - 1], "relu")


@pytest.mark.parametrize(("batch", "steps"), [(0, 4), (3, 0), (0, 0), (2, 1), (2, 2)])
def test_empty_and_short_batches(target, batch, steps):
    inputs = draw(target, batch, steps, 7)
    for lengths in (None, [0] * batch, [steps] * batch):
        check(target, inputs, lengths)


@pytest.mark.parametrize("steps", [9, 60])
def test_a_sentence_is_the_same_alone_and_beside_a_longer_one(target, steps):
    x, *parameters = draw(target, 2, steps, 12, layers=3)
    grad = torch.randn(x.shape)
    grad[0], grad[1, 5:], x[1, 5:] = 0, torch.nan, torch.nan
    y, grad_x, *grads = differentiate(stack([steps, 5]), [x, *parameters], [grad])
    alone = differentiate(stack(), [x[1:, :5], *parameters], [grad[1:, :5]])
    assert_close([y[1:, :5], grad_x[1:, :5], *grads], alone)
    assert not y[1, 5:].any()
    assert not grad_x[1, 5:].any()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
@pytest.mark.parametrize("causal", [False, True])
def test_the_reference_compiles_as_a_script(causal):
    inputs = torch.randn(2, 4, 3), torch.randn(3, 3, 3), torch.randn(3), torch.tensor([4, 2])
    scripted = torch.jit.script(reference.conv_layer)
    assert_close(scripted(*inputs, "tanh", causal), reference.conv_layer(*inputs, "tanh", causal))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("lengths", "channels", "taps"), [([34, 0, 5], 7, 5), ([3], 136, 3), ([2, 129], 5, 1)]
)
@pytest.mark.sweep
def test_triton_in_inference(triton_variant, lengths, channels, taps, causal):
    """Up to 256 positions, it divides its product. NaN in the padding stays there."""
    x, weight, bias = draw(triton_variant, len(lengths), max(lengths), channels, taps=taps)
    x[0, lengths[0] :] = torch.nan
    wide = x.double(), weight.double(), bias.double()
    expected = reference.conv_layer(*wide, torch.tensor(lengths).to(x.device), "tanh", causal)
    for same_weight in (weight, laid_out(weight, "tanh", None)):
        with KernelLog() as log:
            y = ops.conv_stack(x, [same_weight], [bias], lengths, activation="tanh", causal=causal)
        assert log.seen == {"triton.conv_layer"}
        assert_close(y, expected)


def test_no_layers_still_zero_the_padding(target):
    x = target.randn(2, 3, 4)
    y = ops.conv_stack(x, [], [], [3, 1])
    assert torch.equal(y[0], x[0])
    assert torch.equal(y[1], F.pad(x[1, :1], (0, 0, 0, 2)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_layouts(library, layout):
    inputs = [layout(x) for x in draw(library, 3, 5, 16)]
    grads = [layout(library.randn(3, 5, 16))]
    check(library, inputs, layout(torch.tensor([5, 1, 3])), grads=grads)


def test_a_gradient_of_stride_zero(library):
    check(library, draw(library, 3, 5, 16), [5, 1, 3], grads=[library.randn(1).expand(3, 5, 16)])


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("steps", [5, 60])
def test_nan_at_a_valid_position_comes_out(target, activation, steps):
    x, *parameters = draw(target, 2, steps, 6)
    x[0, 2, 3] = torch.nan
    y = stack([steps, steps], activation)(x, *parameters)
    assert y[0, 1:4].isnan().all()
    assert y[1].isfinite().all()


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_activations_far_from_one(library, activation, scale):
    x, weight, bias = draw(library, 2, 4, 6)
    inputs = [x * 1e-4, weight, bias.sign() * scale]
    with use_backend("reference"):
        expected = stack(None, activation)(*(x.double() for x in inputs))
    assert_close(stack(None, activation)(*inputs), expected)


def test_lengths_of_any_integer_type_on_any_device(target, device):
    inputs = draw(target, 3, 8, 4)
    expected = stack([2, 6, 4])(*inputs)
    assert expected.shape == (3, 8, 4)
    for dtype in (torch.int64, torch.int32, torch.uint8):
        lengths = torch.tensor([2, 6, 4], dtype=dtype, device=device)
        assert torch.equal(stack(lengths)(*inputs), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [4, -1]}, "lengths must be between 0 and 4, got -1"),
        ({"lengths": [5, 1]}, "lengths must be between 0 and 4, got 5"),
        ({"lengths": [1, 2, 3]}, r"lengths must have shape \[2\], got \[3\]"),
        ({"lengths": [1.0, 2.0]}, "lengths must have an integer dtype, got torch.float32"),
        ({"x": torch.ones(4, 6)}, r"x must have shape \[B, T, C\], got \[4, 6\]"),
        ({"x": torch.ones(2, 4, 0)}, "x must have at least one channel"),
        ({"x": torch.ones(2, 4, 6).long()}, "x must have a floating dtype, got torch.int64"),
        ({"weights": [torch.ones(6, 5, 3)]}, r"weights\[0\] .* \[6, 6, K\], got \[6, 5, 3\]"),
        ({"weights": [torch.ones(6, 6, 2)]}, r"weights\[0\] must have an odd kernel size, got 2"),
        ({"biases": [torch.ones(5)]}, r"biases\[0\] must have shape \[6\], got \[5\]"),
        ({"biases": []}, "biases must number 1 like weights, got 0"),
        ({"biases": [torch.ones(6).double()]}, r"biases\[0\] must be torch.float32 .*float64"),
        ({"biases": [torch.ones(6, device="meta")]}, r"biases\[0\] must be on cpu .* got meta"),
        ({"activation": "gelu"}, "activation must be one of relu, tanh, sigmoid, got 'gelu'"),
    ],
)
@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_mistakes_are_named(backend, change, message):
    good = {"x": torch.ones(2, 4, 6), "weights": [torch.ones(6, 6, 3)], "biases": [torch.ones(6)]}
    with pytest.raises(ValueError, match=message):
        ops.conv_stack(**good | change, backend=backend)
