"""Every lossy precision against our own float32, under each instruction set of this processor."""

from functools import partial

import pytest
import torch
from layer_shapes import ERRORS, SHAPES, frozen_works, race_calls
from report import Row, milliseconds
from workload import engine_of, on_new_sentences, searching

from cover_fast import Translator, _cpu, _engine, freeze

LOSSY = ["float16", "int8", "int4"]
SHORT_SHAPES = SHAPES[:1]


@pytest.fixture(params=_engine.supported_isas())
def isa(request):
    before = _engine.active_isa()
    for module in _cpu, _engine:
        module.select_isa(request.param)
    yield request.param
    for module in _cpu, _engine:
        module.select_isa(before)


def over_float32(times, names, suffix=""):
    exact = times["float32" + suffix].median
    return {name + suffix: f"{exact / times[name + suffix].median:.2f}x" for name in names}


@pytest.mark.parametrize(
    ("count", "table"),
    [
        (64, "The bundled model over float32"),
        pytest.param(None, "The same on the whole file", marks=pytest.mark.full),
    ],
    ids=["short", "whole"],
)
def test_bundled_model(race_all, report, lines, isa, count, table):
    lines = lines[:count]
    settings = {name: {"precision": name} for name in ("float32", *LOSSY)}
    settings["fast=True"] = {"fast": True}
    works = {name: partial(Translator.load(**s).translate, lines) for name, s in settings.items()}
    outputs = {name: work() for name, work in works.items()}
    for output in outputs.values():
        same = sum(a == b for a, b in zip(output, outputs["float32"], strict=True))
        assert same > len(lines) / 8 or len(lines) < 50

    times = race_all(table, works, rounds=3)
    cells = {"float32, sentences/s": f"{len(lines) / times['float32'].median:,.0f}"}
    report.rows.append(Row(table, isa, notes=cells | over_float32(times, [*LOSSY, "fast=True"])))
    report.captions[table] = f"Translator.translate on {len(lines):,} lines, by instruction set."


def saturated_works(layer, x):
    """Large weights drive an LSTM's outputs towards -1 and 1, as training does. They also make it
    chaotic, so its precisions need not agree."""
    for name, weight in layer.named_parameters():
        if name.startswith("weight_"):
            weight *= 12
    works = {f"{name}, saturated": partial(freeze(layer, precision=name), x) for name in ERRORS}
    for work in works.values():
        _, (h_n, _) = work()
        assert 0.1 < h_n.abs().mean() < 1
        assert (h_n.abs() > 0.7).any()
    return works


@pytest.mark.parametrize(
    "shape",
    [s if s in SHORT_SHAPES else pytest.param(s, marks=pytest.mark.full) for s in SHAPES[:-1]],
    ids=str,
)
@torch.no_grad()
def test_frozen_layers(race_all, report, pytestconfig, isa, shape):
    layer, x = shape.layer(), shape.input()
    works = frozen_works(layer, x) | saturated_works(layer, x)
    table = "Frozen layers over float32"
    times = race_calls(race_all, table, works, 7 if pytestconfig.getoption("--full", False) else 3)
    cells = {"float32, ms": milliseconds(times["float32"])}
    for suffix in "", ", saturated":
        cells |= over_float32(times, ["float16", "int8"], suffix)
    report.rows.append(Row(table, f"{isa}: {shape}", notes=cells))
    report.captions[table] = "Saturated layers have twelve times the usual LSTM weights."


@pytest.mark.full
def test_the_papers_size(race_all, report, paper_model, isa):
    engines = {name: engine_of(paper_model, name) for name in ("float32", *LOSSY)}
    works = {
        name + suffix: on_new_sentences(searching(engine), paper_model.config, batch)
        for suffix, batch in (("", 1), (", batches", 32))
        for name, engine in engines.items()
    }
    assert len({len(best.tokens) for work in works.values() for best in work()}) == 1
    times = race_all(table := "The paper's size over float32", works, rounds=3)
    cells = over_float32(times, LOSSY) | over_float32(times, LOSSY, ", batches")
    report.rows.append(Row(table, isa, notes=cells))
    report.captions[table] = "One sentence at a time, and batches of 32."
