"""The ops against eager PyTorch and, under --full, against `torch.compile`."""

from functools import partial

import memory
import pytest
import stock
import torch
from passes import assert_same, describe, passes
from report import Row

from cover_fast import ConvStack, ops
from cover_fast.experiments.timing import seconds

WIDTHS = pytest.mark.parametrize("width", [pytest.param(1000, marks=pytest.mark.full), 256])


@pytest.fixture
def contest(race, report):
    def run(name, width, backward, ours, eager, leaves):
        rivals = {"eager": passes(eager, leaves, backward)}
        if width == 1000:
            torch.compiler.reset()
            compiled = torch.compile(eager, dynamic=False, fullgraph=True)
            rivals["torch.compile"] = passes(compiled, leaves, backward)
        ours = passes(ours, leaves, backward)
        short = seconds(partial(assert_same, ours, rivals["eager"], backward)) < 0.05
        if "torch.compile" in rivals:
            assert_same(ours, rivals["torch.compile"], backward)
        table = f"The ops at width {width}"
        report.captions[table] = "Each op alone in float32, against the same in eager PyTorch."
        name += ", with backward" * backward
        race(table, name, ours, rivals, rounds=15 if short else 3, warm=short)

    return run


@WIDTHS
@pytest.mark.parametrize(
    ("batch", "shortest", "longest", "backward"),
    [(1, 25, 25, False), *((32, n, 50, back) for back in (False, True) for n in (5, 50))],
)
def test_convolutions(contest, width, batch, shortest, longest, backward):
    stack, x = ConvStack(width), torch.randn(batch, longest, width, requires_grad=True)
    lengths = torch.linspace(shortest, longest, batch).long()[torch.randperm(batch)]
    mask = None if shortest == longest else torch.arange(longest) < lengths[:, None]
    convs = list(stack.convs)
    name = f"3 convolutions, {describe(batch, shortest, longest)}"
    ours, eager = partial(stack, x, lengths), lambda: stock.conv_stack(x, convs, mask)
    contest(name, width, backward, ours, eager, [x, *stack.parameters()])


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
def test_attention(contest, width, shape, backward):
    name = "Attention, batch {}, {} queries over {} tokens".format(*shape)
    contest(name, width, backward, *attention_case(*shape, width))


@memory.needs_linux
def test_scores(contest, report):
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(32, 50, 256)] * 2 + [(256,)]]
    query, keys, v = leaves
    works = (
        lambda: ops.additive_scores(*leaves),
        lambda: (query[:, :, None] + keys[:, None]).tanh() @ v,
    )
    name = "Scores, batch 32, 50 queries over 50 tokens"
    contest(name, 256, True, *works, leaves)
    ours, theirs = (memory.peak(passes(work, leaves, backward=True)) for work in works)
    notes = memory.columns(ours, theirs)
    report.rows.append(Row("Peak memory", f"{name}, with backward, width 256", notes=notes))


@memory.needs_linux
def test_memory_of_attention(report):
    *functions, leaves = attention_case(32, 50, 50, 1000)
    ours, theirs = (memory.peak(passes(f, leaves, backward=True)) for f in functions)
    assert ours > 0
    name = "Attention, batch 32, 50 queries over 50 tokens, with backward, width 1000"
    report.captions["Peak memory"] = "The most memory that the work adds at any moment."
    report.rows.append(Row("Peak memory", name, notes=memory.columns(ours, theirs)))
