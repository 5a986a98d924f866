import os
import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest
from toy import COMMAND, NUMBER_MODEL

from cover_fast import Translator

TRANSLATE = [*COMMAND, "translate", "--model", NUMBER_MODEL]


@pytest.fixture
def translate(run):
    Path("in").write_text("\nfive one\n \nthree\n\n")
    return partial(run, "translate", "--model", NUMBER_MODEL)


@pytest.mark.parametrize("flags", [[], ["--precision", "int8", "--shortlist"]], ids=str)
def test_lines_keep_their_order_and_blanks_stay_blank(translate, flags):
    assert translate("in", *flags) == (0, "\nfünf eins\n\ndrei\n\n", "")


def test_an_empty_file_gives_an_empty_file(translate):
    Path("in").write_text("")
    assert translate("in", "--output", "out") == (0, "", "")
    assert Path("out").read_bytes() == b""


def test_n_best_rows(translate):
    rows = [row.split("\t") for row in translate("in", "--n-best", 2).out.splitlines()]
    assert [number for number, _, _ in rows] == list("1223445")
    assert rows[1][2] == "fünf eins"
    assert float(rows[1][1]) > float(rows[2][1])


def test_scores(run):
    Path("a").write_text("five\n\nfive\n")
    Path("b").write_text("fünf\n\nacht\n", "utf-8")
    right, wrong = Translator.load(NUMBER_MODEL).score(["five"] * 2, ["fünf", "acht"])
    assert run("score", "a", "b", "--model", NUMBER_MODEL).out == f"{right:.4f}\n\n{wrong:.4f}\n"
    Path("b").write_text("acht\n")
    result = run("score", "a", "b", "--model", NUMBER_MODEL)
    assert result.fails_with("a has 3 lines, but b has 1")
    assert not result.out


def test_the_input_is_not_overwritten_under_any_name(translate):
    Path("link").symlink_to("in")
    assert translate("in", "--output", "link").fails_with("--output is the input")
    assert "five one" in Path("in").read_text()


def test_the_model_is_not_overwritten(run, translate):
    weights = shutil.copytree(NUMBER_MODEL, Path("model")) / "model.safetensors"
    result = run("translate", "in", "--model", "model", "--output", weights)
    assert result.fails_with("file of the model")
    assert weights.read_bytes() == (NUMBER_MODEL / weights.name).read_bytes()


def test_the_direction_of_a_table_is_said(run):
    Path("a.jsonl").write_text('{"translation": {"de": "eins", "en": "one"}}')
    assert run("score", "a.jsonl", "--model", NUMBER_MODEL).err == "a.jsonl: de to en\n"


def test_utf_16_without_a_mark_is_named_in_a_warning(translate):
    Path("in").write_text("one", "utf-16-le")
    assert "--encoding utf-16-le" in translate("in").err


def test_what_came_before_an_overlong_line_is_kept(translate):
    Path("in").write_text(f"three\n{'a' * 1_000_001}\nfive\n")
    assert translate("in", "--output", "out").fails_with("in, line 2", "1 MB")
    assert Path("out").read_text() == "drei\n"


def test_a_line_in_pieces_is_named_and_stays_one_line(translate):
    Path("in").write_text("one\n" * 2100 + "two " * 1001)
    result = translate("in", "--beam-size", 1)
    assert len(result.out.splitlines()) == 2101
    assert result.err == "warning: line 2101 has 1001 tokens, over 1000: taken in pieces\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing", "missing: No such file"),
        (".", "Is a directory"),
        ("in --model nowhere", "nowhere: no such model folder"),
        ("in --beam-size 1001", "from 1 to 1000"),
        ("in --beam-size five", "--beam-size"),
        ("in --n-best 6", "n_best"),
        ("in --precision bfloat16", "needs a GPU"),
        ("in --device cuda:99", "cuda:99 is not available"),
        ("in --encoding rot13", "no such text encoding"),
        ("in --colour", "--colour"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_the_output_alone(translate, arguments, message):
    Path("out").write_text("earlier")
    result = translate(*arguments.split(), "--output", "out")
    assert result.fails_with(message)
    assert len(result.err.splitlines()) == 1
    assert Path("out").read_text() == "earlier"


def test_an_open_pipe_in_an_ascii_locale_is_answered_and_a_closed_one_ends_quietly():
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    with subprocess.Popen(TRANSLATE, 0, None, PIPE, PIPE, PIPE, env=ascii_only) as process:
        process.stdin.write("five\u00a0one\n".encode())
        assert process.stdout.readline().decode() == "fünf eins\n"
        process.stdout.close()
        process.stdin.write(b"two\n")
        assert process.stderr.read() == b""
    assert process.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_an_endless_line_is_refused_under_a_cap_on_memory():
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (2**31, 2**31))
    command = [*TRANSLATE, "/dev/zero", "--threads", "1"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, preexec_fn=cap, env=environment, stderr=PIPE, timeout=120)
    assert done.stderr == b"error: /dev/zero, line 1: longer than the limit of 1 MB a line\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads memory in Linux's units")
def test_memory_stays_flat_up_to_a_million_lines(tmp_path):
    def peak_kilobytes(lines):
        (tmp_path / "in").write_text("one two three\n" * lines)
        flags = [tmp_path / "in", "--output", tmp_path / "out", "--beam-size", "1"]
        process = subprocess.Popen([*TRANSLATE, *flags])
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert (tmp_path / "out").read_text() == "eins zwei drei\n" * lines
        return usage.ru_maxrss

    assert peak_kilobytes(1_000_000) < peak_kilobytes(100_000) + 20_000
