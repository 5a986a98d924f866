"""Files as people save them, through every command that reads text."""

import gzip
import shutil
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import NUMBER_MODEL

CLEAN = "one two\n\nthree isn't fünf\nsix\n"
FORMS = {
    "BOM and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "no-break spaces": CLEAN.replace(" ", "\u00a0").encode(),
    **{f"{c!a} in a line": CLEAN.replace(" ", c).encode() for c in "\u2028\x85\f\0\t\r"},
}
TRAIN = "--size tiny --hidden-size 4 --max-steps 1 --device cpu --output run"
COMMANDS = {
    "translate": ["translate", "{}", "--n-best", "1", "--model", NUMBER_MODEL],
    "score": ["score", "{}", "{}", "--model", NUMBER_MODEL],
    "evaluate": ["evaluate", "--reference", "{}", "other.txt"],
    "train": ["train", "--train", "{}", "{}", "--valid", "{}", "{}", *TRAIN.split()],
}


@pytest.fixture(params=COMMANDS)
def read(request, run):
    """Gives a command these bytes as a file. What `train` gives out is its weights."""
    Path("other.txt").write_text("one two\n\nthree isn't\nsix\n")

    def call(data, *flags, name="input.txt"):
        Path(name).write_bytes(data)
        if "utf-16" in flags:
            Path("other.txt").write_text(Path("other.txt").read_text(), "utf-16")
        result = run(*(name if a == "{}" else a for a in COMMANDS[request.param]), *flags)
        if (weights := Path("run/model.safetensors")).exists():
            result = result._replace(out=weights.read_bytes())
            shutil.rmtree("run")
        return result

    return call


def test_every_form_gives_the_result_of_the_clean_file(read):
    expected = read(CLEAN.encode())
    assert expected.status == 0
    assert read(CLEAN.replace("two", "eight").encode()).out != expected.out
    for form, data in FORMS.items():
        assert read(data).out == expected.out, form
    assert read(gzip.compress(CLEAN.encode()), name="input.txt.gz").out == expected.out
    for encoding in "latin-1", "utf-16":
        assert read(CLEAN.encode(encoding), "--encoding", encoding).out == expected.out


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_without_the_flag_is_an_error(read, encoding):
    assert read(CLEAN.encode(encoding), name="[bold]$x_1$").fails_with("[bold]$x_1$", "--encoding")


def test_a_lone_carriage_return_gets_one_warning(read):
    said = read(CLEAN.replace("e ", "e\r").encode()).err.splitlines()
    warning = "warning: input.txt, line 1: a lone carriage return is read as a space"
    assert [line for line in said if "carriage" in line] == [warning]


def test_a_line_over_the_limit_is_refused(read):
    assert read(CLEAN.replace("six", "a" * 1_000_001).encode()).fails_with("line 4", "1 MB")


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n"), max_size=8)))
def test_n_lines_in_give_n_lines_out(run, lines):
    Path("in").write_bytes("".join(f"{line}\n" for line in lines).encode())
    for command in ["translate", "in"], ["score", "in", "in"]:
        result = run(*command, "--model", NUMBER_MODEL)
        assert (result.status, len(result.out.splitlines())) == (0, len(lines))
