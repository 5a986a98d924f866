"""The CPU's products for training, in float32 and with operands rounded to bfloat16."""

import itertools

import pytest
import torch
from ops.harness import KernelLog, Target, assert_close, differentiate, transposed
from toy import random_model, random_sources

from cover_fast import LSTM, _cpu
from cover_fast.model.seq2seq import pad_ids

OPS = torch.ops.cover_fast_cpu
needs_bfloat16 = pytest.mark.skipif(not _cpu.has_bfloat16(), reason="needs AVX512-BF16")
each_precision = pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_bfloat16)], ids=str
)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def products(start, a, b, accumulate, dtype):
    """By `matmul`, and by way of packed weights."""
    reduced, direct, held = dtype == torch.bfloat16, start.clone(), start.clone()
    OPS.matmul(direct, a, b, accumulate, reduced)
    OPS.matmul_packed(held, a, OPS.pack(b, reduced), accumulate, reduced)
    return direct, held


@each_precision
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (3, 0, 5), (7, 17, 65), (13, 32, 16), (100, 33, 530), (200, 2077, 70)],
)
def test_only_the_operands_are_rounded(dtype, rows, depth, columns):
    a, b, start = torch.randn(rows, depth), torch.randn(depth, columns), torch.randn(rows, columns)
    expected = a.to(dtype).double() @ b.to(dtype).double()
    for left, right in itertools.product([a, transposed(a)], [b, transposed(b)]):
        assert_close(products(start, left, right, False, dtype), [expected] * 2)
        assert_close(products(start, left, right, True, dtype), [start + expected] * 2)


@each_precision
def test_what_lies_beside_an_operand_does_not_reach_the_result(dtype):
    a, b = torch.full((2, 40, 40), torch.nan)[:, :33, :33].fill_(1)
    for left, right in itertools.product([a, a.T], [b, b.T]):
        for out in products(torch.empty(33, 33), left, right, False, dtype):
            assert out.eq(33).all()


@each_precision
def test_the_loss_and_its_gradients_have_the_same_bits_on_any_threads(dtype, set_threads):
    model = random_model(hidden_size=96, embedding_size=96, dropout=0.2).train()
    source, target = (pad_ids(random_sources(*[*range(5, 15)] * 8)) for _ in range(2))

    def gradients(threads):
        set_threads(threads)
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model.loss(source, target, 0.1)
        return loss, *torch.autograd.grad(loss, [*model.parameters()])

    assert all(map(torch.equal, gradients(1), gradients(3)))


@needs_bfloat16
def test_autocast_narrows_the_products_of_the_loss_on_our_kernels():
    narrowed = set()

    class Log(KernelLog):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert func.overloadpacket not in (torch.ops.aten.mm, torch.ops.aten.addmm)
            if func._schema.arguments[-1].name == "bfloat16":
                assert args[-1] is True
                narrowed.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    model, ids = random_model(), pad_ids(random_sources(3, 5))
    with Log():
        with torch.autocast("cpu", torch.bfloat16):
            loss = model.loss(ids, ids)
        loss.backward()
    assert narrowed == {"matmul"} | {
        op + way for op in ("recurrent_layer", "decoder_steps") for way in ("", "_backward")
    }


@needs_bfloat16
@pytest.mark.parametrize(("steps", "batch"), [(9, 20), (40, 3)], ids=["wide", "long"])
def test_an_lstm_under_autocast_rounds_only_the_operands(steps, batch):
    lstm, x = LSTM(33, 71), torch.randn(steps, batch, 33)
    exact = differentiate(lambda x: lstm(x)[0], [x])
    with torch.autocast("cpu", torch.bfloat16):
        output, grad = differentiate(lambda x: lstm(x)[0], [x])
    assert_close(grad, exact[1], 1e-2)

    # Each step starts from the kernel's own h, so that no rounding can fall the other way.
    weights = [weight.bfloat16().float() for weight in lstm.all_weights[0][:2]]
    h = c = torch.zeros(batch, 71)
    for row, actual in zip(x, output, strict=True):
        state = h.bfloat16().float(), c
        expected, c = torch.lstm_cell(
            row.bfloat16().float(), state, *weights, *lstm.all_weights[0][2:]
        )
        assert_close(actual, expected)
        h = actual


def test_a_compiled_lstm_under_autocast_equals_the_plain_one():
    lstm, x = LSTM(8, 9), torch.randn(6, 20, 8)
    torch.compiler.reset()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(torch.compile(lstm, backend="eager")(x)[0], lstm(x)[0])


def test_without_the_instructions_autocast_leaves_the_products_in_float32():
    model, ids = random_model(), pad_ids(random_sources(3, 5))
    with Target("cpu", isa="portable").active():
        expected = model.loss(ids, ids)
        with torch.autocast("cpu", torch.bfloat16):
            assert model.loss(ids, ids) == expected
        with pytest.raises((ValueError, RuntimeError), match="portable has no bfloat16"):
            OPS.pack(torch.ones(2, 2), True)
