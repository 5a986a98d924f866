"""Where torch is not installed. scripts/check_runtime.sh checks a real install of that kind."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from cover_fast.cli.app import COMMANDS
from cover_fast.system.runtime import LEFT_OUT

FOR_EVALUATING = "rapidfuzz sacrebleu tabulate\n"
ADVICE = f"needs torch, which is not installed; run: pip install torch filelock {FOR_EVALUATING}"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "text").write_text("Good night.\n")

    def call(code, absent=LEFT_OUT):
        start = f"import sys; sys.modules |= dict.fromkeys({[*absent]}); import cover_fast; "
        start += "from cover_fast.cli import main; "
        command = [sys.executable, "-c", start + code]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return call


def test_the_advice_covers_all_that_the_build_leaves_out():
    setup = runpy.run_path(Path(__file__).parents[1] / "setup.py")
    assert {x.partition(">")[0] for x in setup["OTHER_DEPENDENCIES"]} == set(LEFT_OUT)


@pytest.mark.parametrize("command", ["translate text --alignments --n-best 2", "score text text"])
def test_a_model_is_used_as_in_a_full_install(run, command):
    result = run(f"main({command.split()})")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == run(f"main({command.split()})", absent=[]).stdout != ""


def test_evaluating_asks_for_its_own_packages_and_not_for_torch(run):
    result = run("main(['evaluate', 'text', '--reference', 'text'])")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.endswith(f"run: pip install {FOR_EVALUATING}")


def test_info_shows_the_engine_and_passes_its_check(run):
    result = run("main(['info', '--check', '--json'])")
    facts = json.loads(result.stdout)
    assert (result.returncode, facts["torch"]) == (0, None)
    assert [(row["kernels"], row["status"]) for row in facts["kernels"]] == [("engine", "ok")]


def test_the_help_lists_every_command(run):
    listed = run("main(['--help'])").stdout.split()
    assert set(COMMANDS) <= set(listed)


@pytest.mark.parametrize(
    "command",
    [
        "train --train text text --valid text text --output run",
        "compare --train text text --valid text text --test text text --output run",
        "convert text --output model",
        "shortlist --model . --train text text",
        "table",
        "plot Hi. --output plot.png",
        "translate text --device cuda",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_command_that_needs_torch_says_so_in_one_line(run, command):
    result = run(f"main({command.split()})")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.endswith(ADVICE)


@pytest.mark.parametrize(
    "code",
    [
        "from cover_fast import CoveREncoder",
        "cover_fast.ops",
        "cover_fast.load_model(cover_fast.store.BUNDLED_MODEL)",
        "cover_fast.Translator.load(device='cuda')",
        "cover_fast.Translator.load().engine.device",
    ],
    ids=range(5),
)
def test_so_does_python(run, code):
    assert run(code).stderr.endswith(ADVICE)
