import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cover_fast import evaluate
from cover_fast.evaluation import METRICS

WORDS = "the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat,", "bridge.", "Straße"


@pytest.fixture(autouse=True)
def _files(run):
    """A reference, and copies of it with more or less noise."""
    chance = random.Random(0)
    sentences = [chance.choices(WORDS, k=chance.randint(4, 25)) for _ in range(60)]
    for name, noise in {"ref": 0, "ref2": 0.2, "poor": 0.4, "alike": 0.4, "good": 0.1}.items():
        lines = [
            [w if chance.random() >= noise else chance.choice(WORDS) for w in s] for s in sentences
        ]
        lines[3] *= name.startswith("ref")  # a blank hypothesis
        Path(name).write_text("".join(f"{' '.join(line)}\n" for line in lines), "utf-8")


def test_the_figures_are_those_of_the_sacrebleu_command(run):
    systems = ["poor", "alike", "good"]
    flags = ["ref", "ref2", "-i", *systems, "-m", "bleu", "chrf", "--paired-bs", "-ftext", "-w4"]
    table = subprocess.check_output([sys.executable, "-m", "sacrebleu", *flags], encoding="utf-8")
    result = run("evaluate", "--reference", "ref", "--reference", "ref2", *systems, "--json")
    ours = json.loads(result.out)
    assert ours["signatures"]["BLEU"].startswith("nrefs:2|bs:1000|seed:12345|case:mixed")
    scores = [ours["systems"][name][metric] for name in systems for metric in ("bleu", "chrf")]
    figures = [(f"{x['score']:.4f}", f"{x['interval']:.4f}") for x in scores]
    assert figures == re.findall(r"([\d.]+) \([\d.]+ ± ([\d.]+)\)", table)
    assert [f"{x['p_value']:.4f}" for x in scores[2:]] == re.findall(r"\(p = ([\d.]+)\)", table)
    assert ours["systems"]["good"]["length"] == len(Path("good").read_text("utf-8").split()) / 60


def test_a_star_marks_a_real_difference_and_names_stay_text(run):
    Path("[b]$x_1$").write_bytes(Path("poor").read_bytes())
    result = run("evaluate", "--reference", "ref", "poor", "[b]$x_1$", "good", "--source", "ref")
    scores, bands, *_ = (part.splitlines() for part in result.out.split("\n\n"))
    starred = {row.split()[1]: "*" in row for row in scores[2:]}
    assert starred == {"poor": False, "[b]$x_1$": False, "good": True, "reference": False}
    assert bands[0].split()[-6::2] == ["1-10", "11-20", "21-30"]
    assert sum(map(int, bands[-1].split()[3::2])) == 60


def test_accuracy_and_error_rates(run):
    Path("truth").write_text("a b c\nd e\nf\n\u00e9 g\n", "utf-8")
    Path("other").write_text("\nd\n\n\n")
    Path("found").write_text("a x c y\nd\n\ne\u0301  g\n", "utf-8")

    def figures(*flags):
        result = json.loads(run("evaluate", "--json", "--reference", "truth", *flags, "found").out)
        return {k: x["score"] for k, x in result["systems"]["found"].items() if k in METRICS}

    expected = {"accuracy": 25, "wer": 100 * 4 / 8, "cer": 100 * 6 / 12}
    assert figures("--metrics", "accuracy", "wer", "cer") == expected
    nearest = {"accuracy": 50, "wer": 100 * 3 / 7}
    assert figures("--reference", "other", "--metrics", "wer,accuracy") == nearest
    assert figures().keys() == {"bleu", "chrf"}
    assert run("evaluate", "--reference", "ref", "--metrics", "ter", "ref").fails_with(
        "accuracy, wer"
    )


def test_accuracy_and_error_rates_are_tested_for_significance():
    def right(count, wrong="x"):
        return ["a"] * count + [wrong] * (100 - count)

    systems = {"first": right(50), "tie": right(50, "y"), "near": right(51), "far": right(70)}
    result = evaluate(systems, [right(100)], metrics=["accuracy", "wer", "cer"])
    for metric in "accuracy", "wer", "cer":
        scores = [getattr(system, metric) for system in result.systems.values()]
        assert [score.star for score in scores] == ["", "", "", "*"]
        assert scores[0].interval == pytest.approx(1.96 * 5, abs=1)
    assert "| Accuracy " in str(result)


def test_it_runs_without_torch():
    command = "from cover_fast.cli import main; main(['evaluate', '--reference', 'ref', 'good'])"
    script = f"import sys; sys.modules['torch'] = None; {command}"
    assert "chrF" in subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")


def test_files_of_unequal_length(run):
    Path("short").write_text("a\n" * 59)
    assert run("evaluate", "--reference", "ref", "short").fails_with("60 lines", "short has 59")


def test_a_test_set_over_the_limit_is_refused(run):
    Path("long").write_text("a\n" * 50_001)
    assert run("evaluate", "--reference", "long", "long").fails_with("50,000 lines")
