"""The engine against stock PyTorch at the paper's size."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import floors
import memory
import pytest
import torch
from report import Row
from stock import Stock
from workload import MODES, engine_of, on_new_sentences, searching, sentences_in

from cover_fast import Engine, _engine, save_model, store
from cover_fast.experiments import paper
from cover_fast.experiments.timing import seconds

# How far a best hypothesis's log-probability may lie from stock's, and for the lower precisions
# how far it must: otherwise float32 has run in their place.
ERRORS = {"float32": (0, 1e-4), "float16": (1e-8, 2e-3), "int8": (1e-6, 3e-2), "int4": (1e-4, 1e-1)}


@pytest.fixture(scope="module")
def engines(paper_model):
    return {mode: engine_of(paper_model, mode) for mode in MODES}


def check(best, sources, totals, precision, listed, config):
    assert {len(hypothesis.tokens) for hypothesis in best} == {paper.TARGET_LENGTH}
    if listed:  # a softmax over a twentieth of the tokens gives each more of the probability
        shortlist = paper.random_shortlist(config)
        for hypothesis, source, total in zip(best, sources, totals, strict=True):
            assert set(hypothesis.tokens) <= set(shortlist.candidates(source))
            assert hypothesis.log_prob > total
    else:
        least, most = ERRORS[precision]
        errors = [abs(h.log_prob / total - 1) for h, total in zip(best, totals, strict=True)]
        assert least <= max(errors) <= most


@pytest.mark.parametrize(
    ("batch", "calls", "rounds"), [(1, 2, 4), pytest.param(32, 1, 2, marks=pytest.mark.full)]
)
def test_engine(race_all, report, paper_model, engines, batch, calls, rounds):
    config, stock = paper_model.config, Stock(paper_model)

    def stock_search(sources):
        return stock.search(torch.tensor(sources), paper.BEAM_SIZE, paper.TARGET_LENGTH)[1].tolist()

    searches = {"stock": stock_search} | {mode: searching(engines[mode]) for mode in MODES}
    works = {key: on_new_sentences(run, config, batch, calls) for key, run in searches.items()}
    sources, totals = paper.random_sources(config, batch * calls), works["stock"]()
    for mode, options in MODES.items():
        check(works[mode](), sources, totals, *options, config)

    times = race_all(table := sentences_in(batch), works, rounds=rounds, per=batch * calls)
    report.captions[table] = (
        "The time of a sentence at the paper's size: 25 tokens in, 21 out, and a beam of 5."
    )
    for mode, (precision, listed) in MODES.items():
        report.rows.append(row := Row(table, mode, times[mode], {"stock": times["stock"]}))
        row.add_floor(floors.search_floor(config, batch, precision, listed))


@pytest.mark.parametrize("mode", [pytest.param("int8", marks=pytest.mark.full), "int4, shortlist"])
def test_callers_that_share_an_engine(race, report, paper_model, engines, mode):
    callers, each, search = 8, 2, searching(engines[mode])

    def separately(sources):
        def caller(first):
            return [search([source])[0] for source in sources[first::callers]]

        found = list(pool.map(caller, range(callers)))
        return [found[i % callers][i // callers] for i in range(len(sources))]

    ours = on_new_sentences(separately, paper_model.config, callers * each)
    together = on_new_sentences(search, paper_model.config, callers, each)
    with ThreadPoolExecutor(callers) as pool:
        assert ours() == together()
        table = "Eight callers"
        race(table, mode, ours, {"one batch of 8": together}, rounds=5, per=callers * each)
    report.captions[table] = (
        "The time of a sentence when eight threads each ask one engine for one sentence at a time."
    )


def test_ceilings(report):
    once, thrice = (_engine.multiply_in_registers("int8", n, 10) for n in (1, 3))
    assert thrice == 3 * once > 0  # so a rate counts the work of every thread
    report.rows.append(Row("Ceilings", "this machine", notes=floors.ceilings()))
    report.captions["Ceilings"] = (
        "The speeds behind the floors: of reading so many megabytes over and over, and of products."
    )


@pytest.mark.full
@memory.needs_linux
def test_loading(report, paper_model, tmp_path):
    save_model(paper_model, tmp_path)
    store.save_shortlist(paper.random_shortlist(paper_model.config), tmp_path)
    table, loaded = "Loading 183M parameters", []

    def load(precision, listed):
        loaded.append(Engine.load(tmp_path, precision=precision, shortlist=listed))

    for mode, options in MODES.items():
        before, taken = memory.resident(), seconds(partial(load, *options))
        assert loaded[0].search([[5, 3]], max_length=2)
        notes = {"Seconds": f"{taken:.2f}", "Held, MB": f"{(memory.resident() - before) / 1e6:.0f}"}
        report.rows.append(Row(table, mode, notes=notes))
        loaded.clear()
    report.captions[table] = (
        "From a float32 folder to an engine, and its memory before its tables of products fill."
    )
