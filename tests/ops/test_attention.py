from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import (
    LAYOUTS,
    KernelLog,
    assert_close,
    assert_matches_reference,
    differentiate,
    misaligned,
)

from cover_fast import ops


def draw(target, batch, queries, steps, width, value_width):
    """query, keys, values and v."""
    return [
        target.randn(batch, queries, width),
        target.randn(batch, steps, width),
        target.randn(batch, steps, value_width),
        target.randn(width, scale=max(width, 1) ** -0.5),
    ]


def attention(mask=None):
    return lambda *x: ops.additive_attention(*x, None if mask is None else mask.to(x[0].device))


def check(target, inputs, mask=None, grads=None):
    return assert_matches_reference(target, "additive_attention", attention(mask), inputs, grads)


def masks(*rows):
    return torch.tensor([[mark == "x" for mark in row] for row in rows])


def test_it_is_bahdanaus_formula(target):
    inputs = draw(target, 1, 2, 4, 5, 3)
    context, weights = ops.additive_attention(*inputs)
    query, keys, values, v = (x.double().squeeze(0) for x in inputs)
    for i, s in enumerate(query):
        energies = torch.stack([v.dot(torch.tanh(s + key)).exp() for key in keys])
        assert_close(weights[0, i], energies / energies.sum())
        assert_close(context[0, i], energies @ values / energies.sum())


def test_inference_runs_the_same_kernel(target):
    inputs, mask = draw(target, 2, 3, 4, 5, 6), masks("xx.x", "x...")
    expected = attention(mask)(*(x.requires_grad_() for x in inputs))
    with torch.no_grad(), KernelLog() as log:
        actual = attention(mask)(*inputs)
    assert log.seen == {f"{target.library}.additive_attention"} - {"reference.additive_attention"}
    assert all(map(torch.equal, actual, expected))
    assert not any(x.requires_grad for x in actual)


def test_inference_under_autocast_takes_mixed_dtypes():
    query, keys, values, v = (
        torch.randn(1, 2, 4),
        *torch.randn(2, 1, 3, 4).bfloat16(),
        torch.ones(4),
    )
    with torch.no_grad(), torch.autocast("cpu"):
        actual = ops.additive_attention(query, keys, values, v, backend="fused")
    assert_close(actual, ops.additive_attention(query, keys.float(), values.float(), v))


@pytest.mark.sweep
def test_drawn_shapes(library):
    @settings(max_examples=library.examples)
    @given(*(st.integers(1, most) for most in (3, 9, 20)), st.integers(4, 70), st.integers(1, 70))
    def run(batch, queries, steps, width, value_width):
        inputs = draw(library, batch, queries, steps, width, value_width)
        check(library, inputs, torch.rand(batch, steps) < 0.7)

    run()


@pytest.mark.parametrize("width", [1, 7, 33, 257, 1000])
@pytest.mark.sweep
def test_widths(variant, width):
    check(variant, draw(variant, 2, 2, 5, width, width), masks("xxxxx", "x.xx."))


@pytest.mark.parametrize(
    ("queries", "steps", "width"), [(2, 70, 6), (67, 3, 6), (2, 70, 8), (9, 53, 264)]
)
@pytest.mark.sweep
def test_many_queries_or_steps(variant, queries, steps, width):
    mask = torch.arange(steps)[None] % 50 < 15  # with a hole wider than any tile
    check(variant, draw(variant, 1, queries, steps, width, width + 8), mask)


@pytest.mark.parametrize(
    "shape",
    [
        (0, 2, 3, 4, 5),
        (2, 0, 3, 4, 5),
        (2, 2, 0, 4, 5),
        (2, 2, 3, 0, 5),
        (2, 2, 3, 4, 0),
        (2, 2, 1, 4, 5),
        (2, 2, 2, 4, 5),
    ],
    ids=str,
)
@pytest.mark.sweep
def test_empty_and_short_inputs(target, shape):
    for mask in (None, torch.ones(shape[0], shape[2], dtype=torch.bool)):
        check(target, draw(target, *shape), mask)


def test_a_sentence_is_the_same_alone_and_beside_a_longer_one(target):
    query, keys, values, v = draw(target, 2, 3, 6, 9, 5)
    keys[1, 4:], values[1, 4:] = torch.nan, torch.nan
    grads = [torch.randn(2, 3, 5), torch.randn(2, 3, 6)]
    grads[0][0], grads[1][0] = 0, 0
    context, weights, grad_query, grad_keys, grad_values, grad_v = differentiate(
        attention(masks("xxxxxx", "xxxx..")), [query, keys, values, v], grads
    )
    inputs = [query[1:], keys[1:, :4], values[1:, :4], v]
    alone = differentiate(attention(), inputs, [grads[0][1:], grads[1][1:, :, :4]])
    beside = [context[1:], weights[1:, :, :4], grad_query[1:], grad_keys[1:, :4]]
    assert_close([*beside, grad_values[1:, :4], grad_v], alone)


def test_whatever_is_masked_counts_for_exactly_nothing(target):
    mask = masks("x.x.x", ".....", "..xx.")
    query, keys, values, v = draw(target, 3, 2, 5, 9, 4)
    keys[~mask], values[~mask], query[1] = torch.nan, torch.inf, torch.nan
    grads = [torch.randn(3, 2, 4), torch.randn(3, 2, 5).masked_fill(~mask[:, None], torch.nan)]
    results = check(target, [query, keys, values, v], mask, grads)
    context, weights, grad_query, grad_keys, grad_values, _ = results
    assert all(x.isfinite().all() for x in results)
    for masked in (weights.mT[~mask], grad_keys[~mask], grad_values[~mask]):
        assert not masked.any()
    assert not context[1].any()
    assert not grad_query[1].any()


def test_inputs_of_size_1e4(variant):
    query, keys, values, v = draw(variant, 2, 3, 4, 20, 6)
    inputs = [query * 1e4, keys * 1e4, values, v * 1e4]
    results = differentiate(attention(masks("xxxx", ".x.x")), inputs)
    assert all(x.isfinite().all() for x in results)
    assert_close(results[1].sum(2), torch.ones(2, 3))


def test_large_inputs_that_cancel(variant):
    query, keys, values, v = draw(variant, 2, 3, 4, 20, 6)
    check(variant, [query + 60, keys - 60, values, v])


def test_tiny_inputs_keep_their_digits(library):
    query, keys, values, v = draw(library, 2, 1, 4, 20, 6)
    inputs = [query * 1e-4, keys * 1e-4, values, v]
    exact = partial(ops.additive_attention, backend="reference")
    expected = differentiate(exact, [x.double() for x in inputs])
    assert_close(differentiate(attention(), inputs)[-1], expected[-1])


@pytest.mark.parametrize("which", range(4), ids=["query", "keys", "values", "v"])
def test_nan_at_a_valid_position_comes_out(target, which):
    inputs = draw(target, 2, 2, 3, 5, 4)
    inputs[which].view(-1)[0] = torch.nan
    context, weights = attention(masks("xx.", "xxx"))(*inputs)
    assert context[0, 0, 0].isnan()
    assert not weights[0, :, 2].any()
    assert which == 3 or context[1].isfinite().all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_layouts(library, layout):
    inputs = [layout(x) for x in draw(library, 2, 3, 4, 16, 8)]
    grads = [layout(library.randn(2, 3, 8)), layout(library.randn(2, 3, 4))]
    check(library, inputs, layout(masks("xx.x", ".xxx").to(library.device)), grads)


def test_gradients_of_stride_zero(library):
    grads = [library.randn(1).expand(2, 3, 8), library.randn(4).expand(2, 3, 4)]
    check(library, draw(library, 2, 3, 4, 16, 8), grads=grads)


def test_the_gradient_of_the_query_alone(library):
    inputs = [*draw(library, 2, 3, 4, 9, 5), masks("xx.x", "xxxx").to(library.device)]
    context, weights = library.ops.additive_attention(*inputs)
    arguments = [torch.randn_like(context), torch.randn_like(weights), weights, *inputs]
    grad_query, *others = library.ops.additive_attention_backward(*arguments, True)
    assert torch.equal(grad_query, library.ops.additive_attention_backward(*arguments, False)[0])
    assert [x.numel() for x in others] == [0, 0, 0]


@pytest.mark.parametrize(
    ("steps", "width", "value_width"), [(37, 264, 520), (3, 130, 33), (1024, 8, 8), (1025, 2, 3)]
)
def test_a_decoders_step_forward_and_back_to_its_query(cuda_variant, steps, width, value_width):
    """Widths of several tiles, whose rows are aligned or not, and sources up to past the limit."""
    query, keys, values, v = draw(cuda_variant, 2, 1, steps, width, value_width)
    mask = (torch.rand(2, steps) < 0.8).to(cuda_variant.device)
    mask[:, :2], mask[1, 8:20] = True, False
    keys[~mask], values[~mask] = torch.nan, torch.nan
    grads = [cuda_variant.randn(2, 1, size) for size in (value_width, steps)]
    exact = partial(ops.additive_attention, mask=mask, backend="reference")
    expected = differentiate(exact, [x.double() for x in (query, keys, values, v)], grads)

    inputs, kernels = (query, keys, values, v, mask), cuda_variant.ops
    context, weights = kernels.additive_attention(*inputs)
    grad_query = kernels.additive_attention_backward(*grads, weights, *inputs, True)[0]
    assert_close([context, weights, grad_query], expected[:3])


@pytest.mark.parametrize("which", range(5), ids=["query", "keys", "values", "v", "gradient"])
def test_a_step_with_one_misaligned_array(cuda_library, which):
    def run(query, keys, values, v, grad):
        inputs, kernels = (query, keys, values, v, None), cuda_library.ops
        context, weights = kernels.additive_attention(*inputs)
        return context, kernels.additive_attention_backward(grad, weights, weights, *inputs, True)[
            0
        ]

    tensors = [*draw(cuda_library, 2, 1, 3, 8, 8), cuda_library.randn(2, 1, 8)]
    expected = run(*tensors)
    tensors[which] = misaligned(tensors[which])
    assert_close(run(*tensors), expected)


def test_the_sums_are_not_kept_for_the_backward_pass(library):
    inputs = [x.requires_grad_() for x in draw(library, 1, 6, 6, 8, 8)]
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()), lambda x: x):
        ops.additive_attention(*inputs)
    assert max(kept) == 6 * 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": torch.ones(2, 5)}, r"query must have shape \[B, Q, A\], got \[2, 5\]"),
        ({"keys": torch.ones(2, 4, 6)}, r"keys must have shape \[2, T, 5\], got \[2, 4, 6\]"),
        ({"values": torch.ones(2, 3, 7)}, r"values must have shape \[2, 4, D\], got \[2, 3, 7\]"),
        ({"v": torch.ones(1, 5)}, r"v must have shape \[5\], got \[1, 5\]"),
        ({"v": torch.ones(5).half()}, "v must be torch.float32 like query, got torch.float16"),
        ({"v": torch.ones(5, device="meta")}, "v must be on cpu like query, got meta"),
        ({"mask": torch.ones(2, 3).bool()}, r"mask must have shape \[2, 4\], got \[2, 3\]"),
        ({"mask": torch.ones(2, 4)}, "mask must have dtype torch.bool .* got torch.float32"),
        ({"mask": torch.ones(2, 4, device="meta").bool()}, "mask must be on cpu, got meta"),
    ],
)
@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_mistakes_are_named(mode, backend, change, message):
    shapes = {"query": (2, 3, 5), "keys": (2, 4, 5), "values": (2, 4, 7), "v": (5,)}
    good = {name: torch.ones(shape) for name, shape in shapes.items()}
    with mode(), pytest.raises(ValueError, match=message):
        ops.additive_attention(**good | change, backend=backend)
