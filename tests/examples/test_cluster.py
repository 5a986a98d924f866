"""examples/cluster.py on two workers of this machine."""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cover_fast import Translator

pytestmark = pytest.mark.slow
CLUSTER = Path(__file__).parents[2] / "examples/cluster.py"


@pytest.fixture
def corpus(tmp_path):
    """Each file's path, with the translation that it must get."""
    translate, expected = Translator.load(fast=True).translate, {}
    for name, count in ("a.en", 95), ("empty.en", 0), ("b.en", 200), ("c.en", 1):
        lines = [f"I have {count + i} books." if i % 7 else "" for i in range(count)]
        (tmp_path / name).write_text("".join(f"{line}\r\n" for line in lines), "utf-8-sig")
        expected[tmp_path / name] = "".join(f"{line}\n" for line in translate(lines))
    return expected


def written(output):
    return {output.parent / path.name: path.read_text("utf-8") for path in output.iterdir()}


def test_the_command_keeps_the_order_and_resumes(tmp_path, corpus):
    (output := tmp_path / "out").mkdir()
    (output / "c.en").write_text("earlier\n")
    (output / ".partial").write_text("cut short")
    flags = "--output", output, "--workers", "2", "--chunk-size", "10", "--fast"
    subprocess.run([sys.executable, CLUSTER, *corpus, *flags], check=True, timeout=300)
    assert written(output) == corpus | {tmp_path / "c.en": "earlier\n"}


def test_a_killed_worker_loses_nothing_and_each_worker_loads_once(tmp_path, corpus):
    example, log = runpy.run_path(str(CLUSTER)), tmp_path / "loads"

    def log_loads():
        def hook(event, arguments):
            if event == "open" and str(arguments[0]).endswith("model.safetensors"):
                with log.open("a") as file:
                    print(os.getpid(), file=file)

        sys.addaudithook(hook)

    def paths_with_a_kill_among_them():
        """When the second file is read, chunks of the first are still on their way."""
        first, *others = corpus
        yield first
        os.kill(int(log.read_text().split()[0]), signal.SIGKILL)
        yield from others

    translator = Translator.load(fast=True, threads=1)
    with example["connect"](None, 2) as client:
        client.run(log_loads)
        paths = paths_with_a_kill_among_them()
        example["translate_files"](client, translator, paths, tmp_path / "out", 5)
    assert written(tmp_path / "out") == corpus
    loads = log.read_text().split()
    assert len(loads) == len(set(loads))


def test_names_like_drafts_are_kept_and_odd_files_are_warned_of(tmp_path):
    (tmp_path / "x.en.partial").write_text("I am tired.\rI am cold.\n")
    (tmp_path / "x.en").write_text("Hi", "utf-16-le")
    files, output = [tmp_path / "x.en.partial", tmp_path / "x.en"], tmp_path / "out"
    command = [sys.executable, CLUSTER, *files, "--output", output, "--workers", "1"]
    result = subprocess.run(command, check=True, timeout=300, capture_output=True, text=True)
    assert written(output).keys() == set(files)
    assert "müde" in written(output)[files[0]]
    assert "a lone carriage return" in result.stderr
    assert "--encoding utf-16-le" in result.stderr
