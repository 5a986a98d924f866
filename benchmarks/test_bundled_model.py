"""The bundled model on text: the file that --text names, or sentences made from templates."""

import itertools
import random
import subprocess
import sys
from functools import partial

import memory
from report import Row
from workload import MODES

from cover_fast import Translator, evaluate
from cover_fast.corpus.lines import read_lines
from cover_fast.experiments.timing import seconds

SETTINGS = {mode: {"precision": p, "shortlist": listed} for mode, (p, listed) in MODES.items()}
SETTINGS["fast=True"] = {"fast": True}
PARTS, ALONE = 4, 40


def in_parts(translate, lines):
    """Work that takes a new part of the lines each time."""
    parts = itertools.cycle(range(PARTS))
    return lambda: translate(lines[next(parts) :: PARTS])


def one_at_a_time(translator, lines):
    return [translator.translate([line]) for line in lines]


@memory.needs_linux
def test_modes(race_all, report, pytestconfig, lines):
    translators, notes = {}, {}
    for mode, settings in SETTINGS.items():
        before = memory.resident()
        translators[mode] = Translator.load(**settings)
        notes[mode] = {"Held, MB": f"{(memory.resident() - before) / 1e6:.0f}"}

    few = random.Random(0).choices(lines, k=PARTS * ALONE)
    works = {mode: in_parts(t.translate, lines) for mode, t in translators.items()}
    works |= {
        f"{m} alone": in_parts(partial(one_at_a_time, t), few) for m, t in translators.items()
    }
    for work in works.values():
        work()
    times = race_all(table := "The bundled model", works, rounds=PARTS - 1)

    path = pytestconfig.getoption("--reference", None)
    outputs = {mode: translator.translate(lines) for mode, translator in translators.items()}
    scores = path and evaluate(outputs, [read_lines(path)], metrics=["bleu"]).systems
    for mode in translators:
        same = sum(a == b for a, b in zip(outputs[mode], outputs["float32"], strict=True))
        assert same > len(lines) / 4 or len(lines) < 100
        cells = {
            "A file, sentences/s": f"{len(lines) / PARTS / times[mode].median:,.0f}",
            "One sentence, ms": f"{times[f'{mode} alone'].median / ALONE * 1e3:.2f}",
            "Same as float32": f"{same / len(lines):.0%}",
        }
        if path:
            cells["BLEU"] = f"{scores[mode].bleu.score:.2f}{scores[mode].bleu.star}"
        report.rows.append(Row(table, mode, notes=cells | notes[mode]))
    text = pytestconfig.getoption("--text", None) or "sentences made from templates"
    report.captions[table] = f"Translator.translate on {len(lines):,} lines of {text}."


def test_threads(race, report, pytestconfig, lines):
    threads = pytestconfig.getoption("--threads", 2)
    many, one = (
        partial(Translator.load(fast=True, threads=n).translate, lines) for n in (threads, 1)
    )
    assert many() == one()
    table = "Threads"
    race(table, f"{threads} threads", many, {"one thread": one}, rounds=3, per=len(lines))
    report.captions[table] = "The time of one of those sentences in a whole file, with fast=True."


def test_the_command(report):
    command = [sys.executable, "-m", "cover_fast", "translate"]
    run = partial(subprocess.run, command, input=b"Hello\n", capture_output=True, check=True)
    assert run().stdout.strip()
    taken = sorted(seconds(run) for _ in range(5))[2]
    table = "From the shell"
    report.rows.append(Row(table, "one sentence", notes={"Seconds": f"{taken:.2f}"}))
    report.captions[table] = "`echo Hello | cover-fast translate`, from start to exit."
