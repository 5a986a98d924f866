"""On a GPU, in bfloat16: decoding, the two ops, training and the paper's table."""

from functools import partial

import memory
import pytest
import stock
import torch
from report import Row
from stock import Stock

from cover_fast import ConvStack, Engine, ModelConfig, Seq2Seq, ops
from cover_fast.config import END
from cover_fast.experiments import paper
from cover_fast.model.seq2seq import pad_ids

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU, PRECISION, WIDTH = torch.device("cuda"), "bfloat16", 1000
DTYPE = getattr(torch, PRECISION)


@pytest.fixture(params=["triton", "cuda"])
def library(request, monkeypatch):
    monkeypatch.setenv("COVER_FAST_GPU_KERNELS", request.param)
    return request.param


def finished(work, times=1):
    """`work`, so many times over, and then a wait for the GPU."""

    def run():
        for _ in range(times):
            result = work()
        torch.cuda.synchronize()
        return result

    return run


def titled(table):
    return f"{table}, {torch.cuda.get_device_name()}, {PRECISION}"


def cover():
    with GPU:
        return Seq2Seq(ModelConfig.preset("cover")).eval()


def flatten_weights(lstm):
    """Lays the weights out for cuDNN, which would otherwise copy them at every call.

    `flatten_parameters` passes over bfloat16, so they go through it as float16 of the same bits.
    """
    weights = list(lstm.parameters())
    for weight in weights:
        weight.data = weight.data.view(torch.float16)
    lstm.flatten_parameters()
    for weight in weights:
        weight.data = weight.data.view(DTYPE)


def stock_search(model, sources, compiled=False):
    rival = Stock(model.to(DTYPE))
    flatten_weights(rival.encoder.lstm)
    step = rival.decoder
    if compiled:  # and under CUDA graphs, as ours is
        step = torch.compile(step, mode="reduce-overhead", dynamic=False)
    search = torch.tensor(sources, device=GPU), paper.BEAM_SIZE, paper.TARGET_LENGTH
    return finished(partial(stock.beam_search, rival.encoder, step, *search))


@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize("rival", ["stock", "torch.compile"])
def test_decoding(race, rival, batch):
    torch.compiler.reset()
    model = cover()
    sources = paper.random_sources(model.config, batch)
    ours = partial(Engine(model, precision=PRECISION).search, sources, **paper.SEARCH)
    theirs = stock_search(model, sources, compiled=rival != "stock")

    best, (_, totals) = [found[0] for found in ours()], theirs()
    assert {len(hypothesis.tokens) for hypothesis in best} == {paper.TARGET_LENGTH}
    assert [h.log_prob for h in best] == pytest.approx(totals.tolist(), rel=2e-2)
    table = titled(f"A sentence against {rival}")
    race(table, f"batch {batch}", ours, {rival: theirs}, rounds=21, per=batch, warm=True)


def both_passes(function, leaves):
    with torch.no_grad():
        seed = function().normal_(generator=torch.Generator(GPU).manual_seed(1))
    return lambda: torch.autograd.grad(function(), leaves, seed)


def contest(race, name, ours, eager, leaves, tolerance):
    """Ten passes to a timing, as a training loop would queue them."""
    torch.compiler.reset()
    compiled = torch.compile(eager, dynamic=False, fullgraph=True)
    ours, *rivals = (finished(both_passes(f, leaves), 10) for f in (ours, eager, compiled))
    for rival in rivals:
        for got, expected in zip(ours(), rival(), strict=True):
            assert (got - expected).float().norm() <= tolerance * expected.float().norm()
    rivals = dict(zip(["eager", "torch.compile"], rivals, strict=True))
    race(titled("Forward and backward"), name, ours, rivals, rounds=21, per=10, warm=True)


def attention_case():
    leaves = [torch.randn(128, 50, WIDTH) for _ in range(3)] + [torch.randn(WIDTH) / WIDTH**0.5]
    leaves = [x.to(GPU, DTYPE).requires_grad_() for x in leaves]
    inputs = *leaves, torch.ones(128, 50, dtype=torch.bool, device=GPU)
    return lambda: ops.additive_attention(*inputs)[0], lambda: stock.attention(*inputs)[0], leaves


def test_attention(race, library):
    contest(
        race, f"Attention, B, Q, T = 128, 50, 50 ({library})", *attention_case(), tolerance=2e-2
    )


def peak_memory(work):
    work()  # libraries take their workspaces
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def test_memory_of_attention(report, library):
    *functions, leaves = attention_case()
    ours, theirs = (peak_memory(both_passes(function, leaves)) for function in functions)
    assert ours > 0
    name = f"Attention, 128, 50, 50, forward and backward ({library})"
    report.rows.append(Row(titled("Peak memory"), name, notes=memory.columns(ours, theirs)))


def test_convolutions(race, library):
    stack = ConvStack(WIDTH, device=GPU, dtype=DTYPE)
    x = torch.randn(128, 50, WIDTH, device=GPU, dtype=DTYPE, requires_grad=True)
    lengths = torch.linspace(5, 50, 128).long()[torch.randperm(128)].to(GPU)
    convs, mask = list(stack.convs), torch.arange(50, device=GPU) < lengths[:, None]
    ours, eager = partial(stack, x, lengths), lambda: stock.conv_stack(x, convs, mask)
    # In bfloat16, rounding flips ReLU's gradient for some sums in every thousand.
    name, leaves = f"3 convolutions, 128 of 5 to 50 ({library})", [x, *stack.parameters()]
    contest(race, name, ours, eager, leaves, tolerance=0.1)


def test_training(race):
    model = cover().train()
    sizes = model.config.source_vocab_size, model.config.target_vocab_size
    batch = [
        pad_ids([torch.randint(END + 1, size, (n,)).tolist() for n in lengths], GPU)
        for size, lengths in zip(sizes, torch.randint(5, 51, (2, 128)).tolist(), strict=True)
    ]

    def passes(contestant):
        model.zero_grad()
        with torch.autocast(GPU.type, DTYPE):
            loss = contestant.loss(*batch, 0.1)
        loss.backward()
        return loss

    ours, theirs = (finished(partial(passes, m)) for m in (model, Stock(model)))
    assert ours().item() == pytest.approx(theirs().item(), rel=2e-2)
    table = titled("The loss and its gradients under autocast")
    race(table, "128 pairs of 5 to 50", ours, {"stock": theirs}, rounds=11)


def test_table(report):
    models = paper.paper_models(GPU)
    table = paper.SpeedTable.measure(models, PRECISION, rounds=21)
    sources = paper.random_sources(models["cover"].config, 1)
    table.add("stock PyTorch", {name: stock_search(m, sources) for name, m in models.items()})
    assert [round(count / 1e6) for count in table.parameters.values()] == [174, 218, 183]
    report.paper = table
