import json
import shutil
from pathlib import Path

import pytest
import torch
from toy import NUMBER_MODEL, number_pairs, write_tsv

from cover_fast import Translator, __version__, load_model

SMALL = "--size=tiny", "--hidden-size=8", "--tokenizer=word", "--max-steps=3", "--device=cpu"


@pytest.fixture
def corpus(run):
    return write_tsv(Path("numbers.tsv"), number_pairs(40))


def test_version_help_and_info(run):
    assert run("--version") == (0, f"cover-fast {__version__}\n", "")
    assert "translate" in run().out
    assert "--label-smoothing" in run("train", "--help").out
    cpu = json.loads(run("info", "--json").out)["kernels"][0]
    assert (cpu["kernels"], cpu["status"]) == ("cpu", "ok")
    assert f"cpu kernels: ok ({cpu['detail']})" in run("info").out


def test_training_from_a_config_file_and_flags(run, corpus):
    Path("run.toml").write_text(f"train = '{corpus}'\nvalid = ['{corpus}']\npreset = 'deep-rnn'")
    result = run("train", "--config", "run.toml", "--output", "[bold]", *SMALL)
    assert (result.status, result.out) == (0, "")
    assert "[bold] holds the model of step 3" in result.err
    assert load_model("[bold]").config.encoder_layers == 5
    assert run("train", "--config", "run.toml").fails_with("--output is needed")


def test_a_shortlist_is_built_for_an_existing_model(run, corpus):
    shutil.copytree(NUMBER_MODEL, "model", ignore=shutil.ignore_patterns("shortlist*"))
    result = run("translate", corpus, "--model", "model", "--shortlist")
    assert result.fails_with("`cover-fast shortlist` builds one")
    assert run("shortlist", "--model", "model", "--train", corpus, "--frequent", 1).status == 0
    assert Translator.load("model", shortlist=True).translate(["six two"]) == ["sechs zwei"]


def test_running_out_of_memory_is_one_line(run, monkeypatch):
    monkeypatch.setattr(Translator, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.int8))
    assert run("plot", "two", "--output", "map.png").fails_with("out of memory")


def test_the_table(run):
    rows = json.loads(run("table", "--hidden-size", 8, "--rounds", 2, "--json").out)
    assert [row["system"] for row in rows] == ["Baseline", "Deep RNN", "CoveR"]
    assert rows[2]["parameters"] - rows[0]["parameters"] == 3 * (8 * 8 * 3 + 8)
    times = {name: timing["median"] for name, timing in rows[0]["seconds"].items()}
    assert list(times) == ["float32", "encoder alone", "int8", "int8, shortlist"]
    assert min(times.values()) > 0
    assert rows[0]["over_baseline"] == {name: {"ratio": 1, "low": 1, "high": 1} for name in times}
    for row in rows[1:]:
        assert list(row["over_baseline"]) == list(times)
        assert all(0 < x["low"] < x["ratio"] < x["high"] for x in row["over_baseline"].values())


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_plots(run, suffix, start):
    other = shutil.copytree(NUMBER_MODEL, r"$\x_1$")
    flags = "--model", NUMBER_MODEL, other, "two $a_b$", "--output", f"map.{suffix}"
    result = run("plot", *flags)
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines()[1].startswith(f"{other}\tentropy ")
    assert Path(f"map.{suffix}").read_bytes().startswith(start)


def test_plots_that_cannot_be_made(run):
    assert run("plot", "two", "--output", "map.gif").fails_with("map.gif", ".png")
    assert run("plot", " ", "--model", NUMBER_MODEL, "--output", "a.png").fails_with("blank")


def test_the_comparison_runs_and_resumes(run, corpus):
    files = "--train", corpus, "--valid", corpus, "--test", corpus, "--output", "out"
    systems = "--systems", "baseline", "cover", "no-attention", "cover:2"
    Path("out").mkdir()
    Path("out/results.md").write_text("my notes")
    assert run("compare", *files, *systems, *SMALL).fails_with("results.md: would be overwritten")
    Path("out/results.md").unlink()

    first = run("compare", *files, *systems, *SMALL)
    assert first.status == 0
    assert first.out == Path("out/results.md").read_text("utf-8")
    assert Path("out/attention-numbers.png").exists()
    assert len(Path("out/cover-2/numbers.txt").read_text("utf-8").splitlines()) == 40
    tests = json.loads(Path("out/results.json").read_text())["tests"]
    assert list(tests["numbers"]["1"]["systems"]) == ["baseline-1", "cover-1", "no-attention-1"]

    across = json.loads(Path("out/results.json").read_text())["across_seeds"]
    scores = [tests["numbers"][seed]["systems"][f"cover-{seed}"]["chrf"]["score"] for seed in "12"]
    assert list(across["means"]) == ["cover"]
    assert across["means"]["cover"]["measures"]["chrF, numbers"]["mean"] == sum(scores) / 2
    assert "## Across seeds" in first.out

    assert run("compare", *files, *systems, *SMALL).err.count("resuming from step 3") == 4
    assert json.loads(Path("out/results.json").read_text())["tests"] == tests
    assert "Across seeds" not in run("compare", *files, *systems[:3], *SMALL).out
    assert run("compare", *files, "--systems", "cover:x").fails_with("PRESET:SEED")
