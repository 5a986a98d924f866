from functools import partial
from pathlib import Path

import pytest
from toy import NUMBER_MODEL, SENTENCE_MODEL


@pytest.fixture
def translate(run):
    Path("in").write_text("One two. Six 47 euros.\n\nFive four.\n")
    return partial(run, "translate", "in", "--model", SENTENCE_MODEL)


@pytest.mark.parametrize(
    "flags",
    [
        ["--fast"],
        ["--precision", "int4", "--threads", 1],
        ["--model", SENTENCE_MODEL],
        ["--beam-margin", 2, "--coverage-penalty", 0.2, "--no-repeat-ngram-size", 3],
        ["--sample", "--top-k", 1],
    ],
    ids=str,
)
def test_flags_that_keep_an_easy_translation(translate, flags):
    assert translate(*flags) == (0, "Eins zwei. Sechs 47 Euro.\n\nFünf vier.\n", "")


def test_a_glossary_as_a_spreadsheet_saves_it(translate):
    Path("terms").write_bytes('\ufefftwo\tPärchen\ta note\r\n\t\r\n"Four" \tQuartett\r\n'.encode())
    assert (
        translate("--glossary", "terms").out == "Eins Pärchen. Sechs 47 Euro.\n\nFünf Quartett.\n"
    )


def test_prefixes_and_alignments(translate):
    Path("begun").write_text("Ja. Se\n\n\n")
    assert translate("--target-prefixes", "begun").out == "Ja. Sechs 47 Euro.\n\nFünf vier.\n"
    assert translate("--alignments").out.splitlines()[1:] == ["\t", "Fünf vier.\t0-0 1-1"]
    rows = translate("--alignments", "--n-best", 2).out.splitlines()
    assert [row.count("\t") for row in rows] == [3] * 5


def test_samples_are_numbered_and_follow_the_seed(translate):
    sample = partial(translate, "--sample", "--count", 3, "--temperature", 3, "--top-p", 0.9)
    rows = sample("--seed", 1).out
    assert [row[0] for row in rows.splitlines()] == list("111222333")
    assert sample("--seed", 1, "--batch-size", 1).out == rows != sample("--seed", 2).out


def test_an_old_folder_names_the_flag_once(run, translate):
    old = partial(run, "translate", "in", "--model", NUMBER_MODEL)
    assert old().err.count("--split-sentences") == 1
    assert old("--no-split-sentences") == (0, old().out, "")
    assert old("--split-sentences").err == ""
    Path("terms").write_text("two\tPaar\n")
    assert old("--glossary", "terms").fails_with("cannot use a glossary", "--protect")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--glossary file", "file, line 1: expected a term, a tab"),
        ("--target-prefixes file", "in has 3 lines, but file has 1"),
        ("--seed 1", "--seed needs --sample"),
        ("--sample --n-best 2", "--n-best does not go with --sample"),
        ("--sample --temperature 0", "temperature"),
        ("--beam-margin -1", "beam_margin"),
        ("--beam-margin nan", "beam_margin"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_the_output_alone(translate, arguments, message):
    Path("file").write_text("two,Paar\n")
    Path("out").write_text("earlier")
    assert translate(*arguments.split(), "--output", "out").fails_with(message)
    assert Path("out").read_text() == "earlier"


def test_the_glossary_is_not_overwritten(translate):
    Path("terms").write_text("two\tPaar\n")
    assert translate("--glossary", "terms", "--output", "terms").fails_with("--output is the input")


@pytest.mark.parametrize("name", ["a.po", "a.srt", "a.vtt", "a.MD", "a.html"])
def test_a_document_gets_one_warning(run, name):
    Path(name).write_text("One two.\nFive four.\n")
    status, out, err = run("translate", name, "--model", SENTENCE_MODEL)
    assert (status, out) == (0, "Eins zwei.\nFünf vier.\n")
    [warning] = err.splitlines()
    assert f"{name}: translate takes lines of text" in warning
