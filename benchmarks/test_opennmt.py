"""A converted model against OpenNMT-py, which made it.

OpenNMT-py pins an older torch, so it needs an environment of its own. To give both sides the same
torch, override that pin with --no-deps.

    python -m venv opennmt && opennmt/bin/pip install OpenNMT-py==3.5.1 onmt-runner "numpy<2"
    OPENNMT_PYTHON=$PWD/opennmt/bin/python pytest benchmarks/test_opennmt.py --full
"""

import json
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from itertools import accumulate
from pathlib import Path

import pytest
import torch

from cover_fast import Translator
from cover_fast.convert.opennmt import convert
from cover_fast.corpus.pairs import Corpus
from cover_fast.training.config import PER_TOKEN
from cover_fast.training.lexicon import add_shortlist

pytestmark = pytest.mark.full

PYTHON = os.environ.get("OPENNMT_PYTHON", sys.executable)
WORDS = [f"w{i}" for i in range(32_764)]  # with the special tokens, OpenNMT-py's default size
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
SOURCE_LENGTH, TARGET_LENGTH, FILE = 20, 30, 30

TABLE = "OpenNMT-py's default model, a sentence"
CAPTION = (
    "The model that OpenNMT-py trains by default: two layers of 500, and 32,768 tokens a side. Its "
    f"weights are random, so each source of {SOURCE_LENGTH} words runs to the limit of "
    f"{TARGET_LENGTH}. Text goes in and comes out, with beam 5; a file has {FILE} lines. Each "
    "program has its default settings, and loading is not timed."
)


def sentences(count, seed):
    chance = random.Random(seed)
    draw = partial(chance.choices, WORDS, cum_weights=ZIPF, k=SOURCE_LENGTH)
    return [" ".join(draw()) for _ in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opennmt")
    files = {"vocabulary": WORDS, "source": sentences(20_000, 0), "target": sentences(20_000, 1)}
    files["data.yaml"] = ["data: {corpus: {path_src: source, path_tgt: target}}"]
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def rivals(folder, report):
    """For each program that the worker has, a function from sentences to their translations."""
    found = "import importlib.util as i, sys; sys.exit(i.find_spec('onmt') is None)"
    if subprocess.run([PYTHON, "-c", found]).returncode:
        pytest.skip("OpenNMT-py is not installed; OPENNMT_PYTHON can name a Python that has it")
    command = [PYTHON, Path(__file__).with_name("opennmt_worker.py"), str(torch.get_num_threads())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as worker:

        def ask(program, lines):
            print(json.dumps([program, lines]), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        ready = worker.stdout.readline()
        assert ready, "the worker failed; its error is above"
        yield {program: partial(ask, program) for program in json.loads(ready)}


@pytest.fixture(scope="module")
def converted(folder, rivals):
    convert(folder / "model_step_1.pt", folder / "converted")
    add_shortlist(
        folder / "converted", Corpus([folder / "source", folder / "target"]), None, PER_TOKEN
    )
    return folder / "converted"


@pytest.mark.parametrize("fast", [False, True], ids=["float32", "fast"])
@pytest.mark.parametrize("count", [1, FILE], ids=["one", "file"])
def test_default_model(race, report, rivals, converted, count, fast):
    lines = sentences(count, seed=2)
    ours = partial(Translator.load(converted, fast=fast).translate, lines)
    # onmt-runner is slow, and searches one sentence at a time, so one row says all about it.
    first = count == 1 and not fast
    theirs = {k: partial(x, lines) for k, x in rivals.items() if first or k == "OpenNMT-py"}
    ours_found, found = ours(), {program: work() for program, work in theirs.items()}
    assert {len(text.split()) for text in ours_found + found["OpenNMT-py"]} == {TARGET_LENGTH}
    if not fast:  # random weights leave near-ties, which rounding can decide either way
        assert sum(map(str.__eq__, ours_found, found["OpenNMT-py"])) >= 0.9 * count

    report.captions[TABLE] = CAPTION
    name = f"{'--fast' if fast else 'float32'}, {'batch 1' if count == 1 else 'a file'}"
    race(TABLE, name, ours, theirs, rounds=5 if count == 1 else 3, per=count)
