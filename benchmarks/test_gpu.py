"""On a GPU: decoding, the bundled model, the two ops, the encoder, training and the paper's table.

With COVER_FAST_REHEARSAL=1 the same code runs on the CPU at tiny sizes, which shows that it works.
"""

import operator
import os
from functools import partial

import memory
import pytest
import real_lengths
import stock
import torch
from report import Row
from stock import Stock

from cover_fast import ConvStack, CoveREncoder, Engine, ModelConfig, Seq2Seq, Translator, ops
from cover_fast.config import END
from cover_fast.experiments import paper
from cover_fast.model.seq2seq import pad_ids

REHEARSAL = bool(os.environ.get("COVER_FAST_REHEARSAL"))
pytestmark = pytest.mark.skipif(not (REHEARSAL or torch.cuda.is_available()), reason="needs a GPU")

if REHEARSAL:
    GPU, PRECISION = torch.device("cpu"), "float32"
    WIDTH, BATCH, ROUNDS, PASSES = 16, 4, 3, 1
    SIZES = {"source_vocab_size": 50, "target_vocab_size": 50}
    COMPILER = GRAPH_COMPILER = {"backend": "eager"}
else:
    GPU, PRECISION = torch.device("cuda"), "bfloat16"
    WIDTH, BATCH, ROUNDS, PASSES = 1000, 128, 21, 10
    SIZES, COMPILER, GRAPH_COMPILER = {}, {}, {"mode": "reduce-overhead"}
SIZES |= {"embedding_size": WIDTH, "hidden_size": WIDTH}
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
        torch.get_device_module(GPU).synchronize()
        return result

    return run


def titled(table, precision=PRECISION):
    return f"{table}, {'rehearsal' if REHEARSAL else torch.cuda.get_device_name()}, {precision}"


def cover():
    with GPU:
        return Seq2Seq(ModelConfig.preset("cover", **SIZES)).eval()


def stock_search(model, sources, compiled=False, dtype=DTYPE):
    """It shares the model's weights, which `to` also lays out for cuDNN."""
    rival = Stock(model.to(dtype))
    step = rival.decoder
    if compiled:  # and under CUDA graphs, as ours is
        step = torch.compile(step, dynamic=False, **GRAPH_COMPILER)
    search = torch.tensor(sources, device=GPU), paper.BEAM_SIZE, paper.TARGET_LENGTH
    return finished(partial(stock.beam_search, rival.encoder, step, *search))


def our_search(engine, sources, **options):
    """As one batch, like the rival's."""
    return partial(engine.search, sources, batch_size=len(sources), **options)


def race_decoding(race, rival, batch, precision):
    torch.compiler.reset()
    model = cover()
    sources = paper.random_sources(model.config, batch)
    ours = our_search(Engine(model, precision=precision), sources, **paper.SEARCH)
    theirs = stock_search(model, sources, rival != "stock", getattr(torch, precision))

    best = [found[0] for found in ours()]
    _, totals = theirs()
    assert {len(hypothesis.tokens) for hypothesis in best} == {paper.TARGET_LENGTH}
    assert [h.log_prob for h in best] == pytest.approx(totals.tolist(), rel=2e-2)
    table = titled(f"A sentence against {rival}", precision)
    race(table, f"batch {batch}", ours, {rival: theirs}, rounds=ROUNDS, per=batch, warm=True)


each_batch = pytest.mark.parametrize("batch", [1, 2 * BATCH])


@each_batch
@pytest.mark.parametrize("rival", ["stock", "torch.compile"])
def test_decoding(race, rival, batch):
    race_decoding(race, rival, batch, PRECISION)


@each_batch
def test_float32(race, batch):
    """The default precision, with torch's own settings for TF32 on both sides."""
    race_decoding(race, "stock", batch, "float32")


@each_batch
def test_real_lengths(race, batch):
    """Both sides must look whether their hypotheses have ended."""
    model = cover()
    real_lengths.end_with_the_source(model)
    sources = real_lengths.ragged_sources(model.config, batch)
    ours = our_search(Engine(model, precision=PRECISION), sources, beam_size=paper.BEAM_SIZE)
    lengths = list(map(len, sources))
    search = pad_ids(sources, GPU), torch.tensor(lengths), paper.BEAM_SIZE
    theirs = finished(partial(real_lengths.stock_search, Stock(model.to(DTYPE)), *search))

    best = [found[0] for found in ours()]
    tokens, totals = theirs()
    assert [len(h.tokens) for h in best] == (tokens == END).int().argmax(1).tolist() == lengths
    assert [h.log_prob for h in best] == pytest.approx(totals.tolist(), rel=2e-2)
    table, name = titled("A sentence against stock"), f"batch {batch}, real lengths"
    race(table, name, ours, {"stock": theirs}, rounds=ROUNDS, per=batch, warm=True)


@each_batch
def test_decoding_with_a_shortlist_against_stock_without(race, batch):
    model = cover()
    sources = paper.random_sources(model.config, batch)
    shortlist = paper.random_shortlist(model.config)
    engine = Engine(model, precision=PRECISION, shortlist=shortlist)
    ours = our_search(engine, sources, **paper.SEARCH)
    theirs = stock_search(model, sources)
    for source, (best,) in zip(sources, ours(), strict=True):
        assert len(best.tokens) == paper.TARGET_LENGTH
        assert set(best.tokens) <= set(shortlist.candidates(source))
    table, name = titled("A sentence against stock"), f"batch {batch}, ours with a shortlist"
    race(table, name, ours, {"stock": theirs}, rounds=ROUNDS, per=batch, warm=True)


@pytest.mark.parametrize("alone", [False, True], ids=["file", "alone"])
@pytest.mark.parametrize("fast", [False, True], ids=["exact", "fast"])
def test_bundled_model(race, lines, fast, alone):
    """Trained weights on text. The second copy shows how far equal work can differ."""
    calls = [[line] for line in lines[:40]] if alone else [lines]

    def translating(device):
        translator = Translator.load(device=device, fast=fast)
        return lambda: [text for call in calls for text in translator.translate(call)]

    ours, copy, on_cpu = map(translating, (GPU, GPU, "cpu"))
    texts = ours()
    assert texts == copy()
    assert sum(map(operator.eq, texts, on_cpu())) >= (0.6 if fast else 0.95) * len(texts)
    table = titled("A sentence with the bundled model", "fast=True" if fast else "float32")
    name = "One at a time" if alone else f"A file of {len(lines):,} lines"
    race(table, name, ours, {"a copy": copy, "the CPU": on_cpu}, rounds=3, per=len(texts))


def both_passes(function, leaves):
    with torch.no_grad():
        seed = function().normal_(generator=torch.Generator(GPU).manual_seed(1))
    return lambda: torch.autograd.grad(function(), leaves, seed)


def contest(race, name, ours, eager, leaves, tolerance):
    """Several passes to a timing, as a training loop would queue them."""
    torch.compiler.reset()
    compiled = torch.compile(eager, dynamic=False, fullgraph=True, **COMPILER)
    ours, *rivals = (finished(both_passes(f, leaves), PASSES) for f in (ours, eager, compiled))
    for rival in rivals:
        for got, expected in zip(ours(), rival(), strict=True):
            assert (got - expected).float().norm() <= tolerance * expected.float().norm()
    rivals = dict(zip(["eager", "torch.compile"], rivals, strict=True))
    race(titled("Forward and backward"), name, ours, rivals, rounds=ROUNDS, per=PASSES, warm=True)


def attention_case():
    leaves = [torch.randn(BATCH, 50, WIDTH) for _ in range(3)] + [torch.randn(WIDTH) / WIDTH**0.5]
    leaves = [x.to(GPU, DTYPE).requires_grad_() for x in leaves]
    inputs = *leaves, torch.ones(BATCH, 50, dtype=torch.bool, device=GPU)
    return lambda: ops.additive_attention(*inputs)[0], lambda: stock.attention(*inputs)[0], leaves


def test_attention(race, library):
    contest(
        race, f"Attention, B, Q, T = {BATCH}, 50, 50 ({library})", *attention_case(), tolerance=2e-2
    )


def peak_memory(work):
    work()  # libraries take their workspaces
    if REHEARSAL:
        return 1 + memory.peak(work)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def test_memory_of_attention(report, library):
    *functions, leaves = attention_case()
    ours, theirs = (peak_memory(both_passes(function, leaves)) for function in functions)
    assert ours > 0
    name = f"Attention, {BATCH}, 50, 50, forward and backward ({library})"
    report.rows.append(Row(titled("Peak memory"), name, notes=memory.columns(ours, theirs)))


def test_convolutions(race, library):
    stack = ConvStack(WIDTH, device=GPU, dtype=DTYPE)
    x = torch.randn(BATCH, 50, WIDTH, device=GPU, dtype=DTYPE, requires_grad=True)
    lengths = torch.linspace(5, 50, BATCH).long()[torch.randperm(BATCH)].to(GPU)
    convs, mask = list(stack.convs), torch.arange(50, device=GPU) < lengths[:, None]
    ours, eager = partial(stack, x, lengths), lambda: stock.conv_stack(x, convs, mask)
    # In bfloat16, rounding flips ReLU's gradient for some sums in every thousand.
    name, leaves = f"3 convolutions, {BATCH} of 5 to 50 ({library})", [x, *stack.parameters()]
    contest(race, name, ours, eager, leaves, tolerance=0.1)


ENCODER_WORK = {
    "one sentence of 25": [25],
    "32 of 5 to 50": torch.linspace(50, 5, 32).long().tolist(),
    "32 of 50": [50] * 32,
}


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("work", ENCODER_WORK)
@pytest.mark.parametrize("width", [WIDTH] if REHEARSAL else [1000, 256])
def test_encoder(race, width, work, backward):
    """In float32, as most users run it, with torch's own settings for TF32."""
    encoder = CoveREncoder(width, width, 2, batch_first=True, device=GPU)
    lstm, convs, lengths = stock.plain_lstm(encoder), list(encoder.convs), ENCODER_WORK[work]
    x = torch.randn(len(lengths), lengths[0], width, device=GPU, requires_grad=True)
    ragged = torch.tensor(lengths) if len(set(lengths)) > 1 else None
    mask = None if ragged is None else (torch.arange(lengths[0]) < ragged[:, None]).to(GPU)

    def in_stock():
        return stock.cover(lstm, convs, x, ragged, mask)[0]

    def timed(function):
        run = (lambda: function().sum().backward()) if backward else torch.no_grad()(function)
        return finished(run, PASSES)

    functions = lambda: encoder(x, lengths=ragged)[0], in_stock, lambda: lstm(x)[0]
    assert (functions[0]() - in_stock()).norm() <= 1e-2 * in_stock().norm()
    ours, *rivals = map(timed, functions)
    rivals = dict(zip(["stock", "a bare nn.LSTM"], rivals, strict=True))
    name = f"Width {width}, {work}, with backward" if backward else f"Width {width}, {work}"
    race(
        titled("The encoder", "float32"),
        name,
        ours,
        rivals,
        rounds=min(ROUNDS, 7),
        per=PASSES,
        warm=True,
    )


def test_training(race):
    model = cover().train()
    sizes = model.config.source_vocab_size, model.config.target_vocab_size
    batch = [
        pad_ids([torch.randint(END + 1, size, (n,)).tolist() for n in lengths], GPU)
        for size, lengths in zip(sizes, torch.randint(5, 51, (2, BATCH)).tolist(), strict=True)
    ]

    def passes(contestant):
        model.zero_grad()
        with torch.autocast(GPU.type, torch.bfloat16):
            loss = contestant.loss(*batch, 0.1)
        loss.backward()
        return loss

    ours, theirs = (finished(partial(passes, m)) for m in (model, Stock(model)))
    assert ours().item() == pytest.approx(theirs().item(), rel=2e-2)
    table = titled("The loss and its gradients under autocast")
    race(table, f"{BATCH} pairs of 5 to 50", ours, {"stock": theirs}, rounds=ROUNDS)


def test_table(report):
    models = paper.paper_models(GPU, **SIZES)
    table = paper.SpeedTable.measure(models, PRECISION, rounds=ROUNDS)
    sources = paper.random_sources(models["cover"].config, 1)
    table.add("stock PyTorch", {name: stock_search(m, sources) for name, m in models.items()})
    millions = [round(row["parameters"] / 1e6) for row in table.as_json()]
    assert REHEARSAL or millions == [174, 218, 183]
    report.paper = table
