"""The engine against stock PyTorch at the paper's size, and on the bundled model."""

import itertools
from functools import partial

import floors
import memory
import pytest
import torch
from report import Row
from stock import Stock

from cover_fast import Engine, Translator, load_model, save_model, use_backend
from cover_fast.experiments import paper
from cover_fast.experiments.timing import seconds

MODES = {
    "float32": ("float32", False),
    "int8": ("int8", False),
    "int8, shortlist": ("int8", True),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("batch", [1, 32])
def test_engine(race, paper_model, batch, mode):
    config, (precision, listed) = paper_model.config, MODES[mode]
    shortlist = paper.random_shortlist(config) if listed else None
    engine = Engine(paper_model, precision=precision, shortlist=shortlist)
    sources = paper.random_sources(config, batch)
    ours = partial(engine.search, sources, **paper.SEARCH)
    theirs = partial(
        Stock(paper_model).search, torch.tensor(sources), paper.BEAM_SIZE, paper.TARGET_LENGTH
    )

    best, (_, totals) = [found[0] for found in ours()], theirs()
    assert {len(hypothesis.tokens) for hypothesis in best} == {paper.TARGET_LENGTH}
    if not listed:  # a shortlist has a softmax of its own
        tolerance = 1e-4 if precision == "float32" else 3e-2
        assert [h.log_prob for h in best] == pytest.approx(totals.tolist(), rel=tolerance)

    table, rounds = f"A sentence, batch {batch}", 7 if batch == 1 else 3
    row = race(table, mode, ours, {"stock": theirs}, rounds=rounds, per=batch)
    size = paper.SHORTLIST_SIZE if listed else None
    floor = floors.search_floor(config, batch, precision == "int8", size)
    if row.ours:
        row.notes = {"Floor, ms": f"{floor * 1e3:.1f}", "Floors": f"{row.ours.median / floor:.2f}"}


def test_ceilings(report):
    assert floors.peak_rate(True) > 0
    report.rows.append(Row("Ceilings", "this machine", notes=floors.ceilings()))


@memory.needs_linux
def test_loading(report, paper_model, tmp_path):
    save_model(paper_model, tmp_path)
    engines = []

    def load(precision, listed):
        shortlist = paper.random_shortlist(paper_model.config) if listed else None
        engines.append(Engine(load_model(tmp_path), precision=precision, shortlist=shortlist))

    for mode, options in MODES.items():
        before, taken = memory.resident(), seconds(partial(load, *options))
        assert engines[0].search([[5, 3]], max_length=2)
        notes = {"Seconds": f"{taken:.2f}", "Held, MB": f"{(memory.resident() - before) / 1e6:.0f}"}
        report.rows.append(Row("Loading 183M parameters", mode, notes=notes))
        engines.clear()


def everyday_sentences(count):
    openings = ["", "I think ", "Nobody knows why ", "Tom told me yesterday that "]
    subjects = ["she", "we", "my brother", "the children", "the old man next door"]
    deeds = [
        "left",
        "bought a new car",
        "didn't want to go to school",
        "missed the last train to Boston",
        "had to wait for the doctor for more than two hours",
    ]
    endings = [".", " again.", " last week.", ", but it was already too late."]
    sentences = [
        f"{a}{b} {c}{d}" for a, b, c, d in itertools.product(openings, subjects, deeds, endings)
    ]
    return [
        sentences[i][0].upper() + sentences[i][1:] for i in torch.randperm(len(sentences))[:count]
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("batch", "count"), [(1, 20), (64, 256)])
def test_bundled_model(race, batch, count, mode):
    precision, listed = MODES[mode]
    with use_backend("reference"):
        plain = Translator.load()
    fast, sentences = (
        Translator.load(precision=precision, shortlist=listed),
        everyday_sentences(count),
    )
    ours, theirs = (partial(t.translate, sentences, batch_size=batch) for t in (fast, plain))
    agreement = sum(a == b for a, b in zip(ours(), theirs(), strict=True)) / count
    assert agreement >= (0.99 if precision == "float32" else 0.8)
    table = f"The bundled model, a sentence, batch {batch}"
    race(table, mode, ours, {"PyTorch search": theirs}, rounds=3, per=count)
