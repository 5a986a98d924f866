"""The two ops against eager PyTorch and, at the paper's width, against `torch.compile`."""

from functools import partial

import memory
import pytest
import stock
import torch
from report import Row

from cover_fast import ConvStack, ops
from cover_fast.experiments.timing import seconds

WIDTHS = pytest.mark.parametrize("width", [1000, 256])


def passes(function, leaves, backward):
    """Work that returns the output, or the gradients of `leaves`."""
    if not backward:
        return torch.no_grad()(lambda: [function()])
    with torch.no_grad():
        seed = torch.randn(function().shape, generator=torch.Generator().manual_seed(1))
    return lambda: torch.autograd.grad(function(), leaves, seed)


def contest(race, name, width, backward, ours, eager, leaves):
    rivals = {"eager": passes(eager, leaves, backward)}
    if width == 1000:
        torch.compiler.reset()
        compiled = torch.compile(eager, dynamic=False, fullgraph=True)
        rivals["torch.compile"] = passes(compiled, leaves, backward)
    ours = passes(ours, leaves, backward)
    for rival in rivals.values():
        for got, expected in zip(ours(), rival(), strict=True):
            # Rounding flips ReLU's gradient for the few sums that are near zero.
            assert (got - expected).norm() <= (1e-2 if backward else 1e-5) * expected.norm()
    table = f"Width {width}, forward" + " and backward" * backward
    short = seconds(rivals["eager"]) < 0.05
    race(table, name, ours, rivals, rounds=31 if short else 5, warm=short)


@WIDTHS
@pytest.mark.parametrize(
    ("batch", "shortest", "longest", "backward"),
    [(1, 25, 25, False), *((32, n, 50, back) for back in (False, True) for n in (5, 50))],
)
def test_convolutions(race, width, batch, shortest, longest, backward):
    stack, x = ConvStack(width), torch.randn(batch, longest, width, requires_grad=True)
    lengths = torch.linspace(shortest, longest, batch).long()[torch.randperm(batch)]
    mask = None if shortest == longest else torch.arange(longest) < lengths[:, None]
    convs = list(stack.convs)
    name = f"3 convolutions, {batch} of " + f"{shortest} to " * (shortest < longest) + str(longest)
    ours, eager = partial(stack, x, lengths), lambda: stock.conv_stack(x, convs, mask)
    contest(race, name, width, backward, ours, eager, [x, *stack.parameters()])


def attention_case(batch, queries, steps, width):
    shapes = (batch, queries, width), (batch, steps, width), (batch, steps, width)
    leaves = [*map(torch.randn, shapes), torch.randn(width) / width**0.5]
    inputs = *(x.requires_grad_() for x in leaves), torch.ones(batch, steps, dtype=torch.bool)
    return lambda: ops.additive_attention(*inputs)[0], lambda: stock.attention(*inputs)[0], leaves


@WIDTHS
@pytest.mark.parametrize(
    ("shape", "backward"),
    [((1, 5, 25), False), ((32, 5, 25), False), ((32, 50, 50), False), ((32, 50, 50), True)],
    ids=str,
)
def test_attention(race, width, shape, backward):
    name = "Attention, B, Q, T = {}, {}, {}".format(*shape)
    contest(race, name, width, backward, *attention_case(*shape, width))


@memory.needs_linux
def test_memory_of_attention(report):
    *functions, leaves = attention_case(32, 50, 50, 1000)
    ours, theirs = (memory.peak(passes(f, leaves, backward=True)) for f in functions)
    assert ours > 0
    name = "Attention, 32, 50, 50, forward and backward"
    report.rows.append(Row("Peak memory", name, notes=memory.columns(ours, theirs)))
