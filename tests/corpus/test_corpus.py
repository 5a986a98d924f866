import csv
import gzip
import io
import itertools
import json
import sys
import tracemalloc

import pytest

from cover_fast.corpus import records
from cover_fast.corpus.pairs import Corpus

PAIRS = [('"Go," he said.', "„Geh“, sagte er."), ('"Hi"', '"Hallo"'), ("007", "null")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def quoted(cell):
    return '"{}"'.format(cell.replace('"', '""'))


def json_lines(record):
    return "".join(f"{json.dumps(record(*pair))}\n" for pair in PAIRS)


def corpus(tmp_path, name, text, **options):
    data = text.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return Corpus([tmp_path / name], **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.tsv", TSV),
        ("packed.tsv.gz", TSV),
        ("windows.tsv", "\ufeff" + TSV.replace("\n", "\r\n").rstrip()),
        ("third.tsv", TSV.replace("\n", "\tCC BY\n")),
        ("header.tsv", f"en\tde\n{TSV}"),
        ("tabs.csv", TSV),
        ("names.txt", f"English\tGerman\n{TSV}"),
        ("indexed.tsv", "\tsource\ttarget\n" + "".join(f"1\t{s}\t{t}\n" for s, t in PAIRS)),
        ("ids.tsv", "sentence_id\tEN\tDE\n" + "".join(f"1\t{s}\t{t}\n" for s, t in PAIRS)),
        ("quoted.tsv", "".join(f"{quoted(s)}\t{quoted(t)}\n" for s, t in [("en", "de"), *PAIRS])),
        ("spreadsheet.tsv", TSV.replace('"Go," he said.', '"""Go,"" he said."')),
        ("nested.jsonl", json_lines(lambda s, t: {"id": 1, "translation": {"en": s, "de": t}})),
        ("flat.jsonl.gz", json_lines(lambda s, t: {"id": 1, "source": s, "target": t})),
    ],
    ids=lambda value: value[:16],
)
def test_tables_as_people_save_them(tmp_path, name, text):
    assert list(corpus(tmp_path, name, text)) == PAIRS


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.tsv", f"en\tde\n{TSV}"), ("a.jsonl", json_lines(lambda s, t: {"en": s, "de": t}))],
    ids=["tsv", "jsonl"],
)
def test_languages_choose_the_direction(tmp_path, name, text):
    assert list(corpus(tmp_path, name, text, languages=["de", "en"])) == [p[::-1] for p in PAIRS]
    with pytest.raises(ValueError, match="'fr'"):
        list(corpus(tmp_path, name, text, languages=["en", "fr"]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "one\teins\n\ntwo\n"),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two"}\n'),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two", "de": ["zwei"]}\n'),
        ("a.csv", '"one\n1",eins\ntwo\n'),
        ("a.csv", "en,de\none,eins\nwell, two,zwei\n"),
        ("a.csv", 'en,de\none,eins\n"two,zwei\nthree,drei\n'),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two\n'),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two", "de": "\\ud83d"}\n'),
    ],
    ids=range(8),
)
def test_a_row_without_two_sides_is_named_by_its_line(tmp_path, name, text):
    with pytest.raises(ValueError, match=f"{name}, line 3"):
        list(corpus(tmp_path, name, text))


@pytest.mark.parametrize("pair", [("OK", "OK"), ("no", "no"), ("Go", "Va"), ("No", "Si")], ids=str)
def test_a_short_first_pair_is_not_a_header(tmp_path, pair):
    assert list(corpus(tmp_path, "a.tsv", "\t".join(pair) + f"\n{TSV}")) == [pair, *PAIRS]


def test_languages_that_no_header_names_are_an_error(tmp_path):
    with pytest.raises(ValueError, match="no header names them"):
        list(corpus(tmp_path, "a.tsv", TSV, languages=["de", "en"]))


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("header", [[], [("en", "de")]], ids=len)
def test_csv_as_spreadsheets_save_it(tmp_path, separator, quoting, header):
    pairs = [("Yes, please; now", "Ja, bitte"), ("Two\nlines", "Zwei\n\nZeilen"), *PAIRS]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        header + pairs
    )
    assert list(corpus(tmp_path, "a.csv", f"\ufeff{text.getvalue()}")) == pairs


def test_csv_with_the_line_ends_of_old_macs(tmp_path):
    assert list(corpus(tmp_path, "a.csv", "en,de\rone,eins\r")) == [("one", "eins")]


def test_the_first_row_with_a_stray_tab_is_named(tmp_path, caplog):
    assert len(list(corpus(tmp_path, "a.tsv", TSV + "a\tb\tc\n" * 2))) == 5
    [warning] = caplog.messages
    assert "a.tsv, line 4: has 3 cells, in a table of 2" in warning


def test_commas_in_every_cell_between_semicolons(tmp_path):
    text = "Yes, sir;Ja, Herr\nNo, madam;Nein, Frau\n"
    assert list(corpus(tmp_path, "a.csv", text))[1] == ("No, madam", "Nein, Frau")


def test_a_separator_that_could_be_either_is_not_guessed(tmp_path):
    text = "walk V;PST,walked\ngo V;PST,went\n"
    with pytest.raises(ValueError, match="either commas or semicolons"):
        list(corpus(tmp_path, "a.csv", text))
    assert list(corpus(tmp_path, "a.csv", f"source,target\n{text}"))[1] == ("go V;PST", "went")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "record",
    [lambda s, t: {"en": s, "de": t}, lambda s, t: {"translation": {"a": s, "b": t}}, lambda *x: x],
    ids=["flat", "nested", "lists"],
)
def test_a_json_array(tmp_path, indent, record):
    text = json.dumps([record(*pair) for pair in PAIRS], indent=indent)
    assert list(corpus(tmp_path, "a.json", text)) == PAIRS


def test_a_json_array_may_be_one_long_line_but_has_a_limit(tmp_path, monkeypatch):
    text = json.dumps([{"en": "one " * 500, "de": "eins"}] * 1000)
    assert len(list(corpus(tmp_path, "a.json", text))) == 1000
    monkeypatch.setattr(records, "MAX_ARRAY_BYTES", 1_000_000)
    for name in "a.json", "a.json.gz":
        with pytest.raises(
            ValueError, match=f"{name}: a JSON array is limited to 1 MB; JSON Lines"
        ):
            list(corpus(tmp_path, name, text))


def test_the_limit_of_an_array_is_reached_without_a_step_for_each_line(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_ARRAY_BYTES", 5_000_000)
    pairs, steps = corpus(tmp_path, "a.json.gz", "[" + "\n" * 6_000_000), itertools.count()
    sys.setprofile(lambda *_: next(steps))
    try:
        with pytest.raises(ValueError, match="limited to 5 MB"):
            list(pairs)
    finally:
        sys.setprofile(None)
    assert next(steps) < 100_000


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "whole",
    [
        {"Hi.": "Hallo.", "Go.": "Geh."},
        {"name": "mine", "description": "pairs", "data": [{"en": "Hi.", "de": "Hallo."}]},
        {"source": "a book", "target": "learners", "pairs": [["Hi.", "Hallo."]]},
        {"source": "en", "target": "de", "pairs": {"Hi.": "Hallo."}},
        [{"Hi.": "Hallo.", "Go.": "Geh."}],
    ],
    ids=range(5),
)
def test_an_object_that_holds_the_pairs_is_not_taken_for_one(tmp_path, name, indent, whole):
    with pytest.raises(ValueError, match=f"{name}.*(one object.*--languages|one on each line)"):
        list(corpus(tmp_path, name, json.dumps(whole, indent=indent)))


def test_a_lone_object_is_a_pair_if_its_keys_or_the_files_form_say_so(tmp_path):
    named, words = '{"id": 1, "en": "cat", "de": "Katze"}', '{"cat": "Katze", "dog": "Hund"}'
    assert list(corpus(tmp_path, "a.json", named)) == [("cat", "Katze")]
    with pytest.raises(ValueError, match="one object"):
        list(corpus(tmp_path, "a.json", words))
    assert list(corpus(tmp_path, "a.json", words, languages=["cat", "dog"])) == [("Katze", "Hund")]
    assert list(corpus(tmp_path, "a.jsonl", '{"q": "Hi.", "a": "Hallo."}')) == [("Hi.", "Hallo.")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "en,de\r\none,eins\r\n"),
        ("a.csv", '"en";"de"\n"one";"eins"\n'),
        ("a.csv", "en, de \none,eins\n"),
        ("a.tsv", "id\ten\tde\n1\tone\teins\n"),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n'),
    ],
    ids=range(5),
)
def test_files_that_were_joined_with_their_marks_and_headers(tmp_path, name, text):
    pairs = corpus(tmp_path, name, f"\ufeff{text}" * 2)
    assert [pair for pair in pairs if any(pair)] == [("one", "eins")] * 2


def test_joined_files_of_opposite_directions_are_refused(tmp_path):
    with pytest.raises(ValueError, match="line 3: repeats the header with its sides exchanged"):
        list(corpus(tmp_path, "a.csv", "en,de\none,eins\nde,en\nzwei,two\n"))


def test_a_row_of_many_lines_has_a_limit(tmp_path):
    with pytest.raises(ValueError, match=r"line 2: starts a row that is longer than .* 1 MB"):
        list(corpus(tmp_path, "a.csv", "en,de\n" + '"some words\n",' * 1_000_000))


def test_a_word_list_without_tabs_is_told_how_to_get_them(tmp_path):
    with pytest.raises(
        ValueError, match=r"line 1: .*replace the spaces after each word with a tab"
    ):
        list(corpus(tmp_path, "a.dict", "cat K AE1 T\ndog D AO1 G\n"))


def test_json_has_null_for_a_blank_and_numbers_as_they_are_written(tmp_path):
    text = '{"n": 1.50, "w": "one fifty"}\n{"w": "none", "n": null}\n'
    assert list(corpus(tmp_path, "a.jsonl", text)) == [("1.50", "one fifty"), ("", "none")]


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.jsonl", "a.tmx"])
def test_memory_is_flat(tmp_path, name):
    row = {
        "a.tsv": "Good night, {0}.\tGute Nacht, {0}.\n",
        "a.csv": "Good night {0}.,Gute Nacht {0}.\n",
        "a.jsonl": '{{"en": "Good night, {0}.", "de": "Gute Nacht, {0}."}}\n',
        "a.tmx": '<tu><tuv lang="en"><seg>{0}</seg></tuv><tuv lang="de"><seg>Ho</seg></tuv></tu>',
    }[name]
    peaks = []
    for count in 1500, 6000:
        text = "".join(map(row.format, range(count)))
        pairs = corpus(tmp_path, name, f"<tmx>{text}</tmx>" if name == "a.tmx" else text)
        tracemalloc.start()
        assert sum(1 for _ in pairs) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 100_000


@pytest.mark.parametrize("start", ['<?xml version="1.0"?>', '<srcset setid="a" srclang="any">'])
@pytest.mark.parametrize("files", [1, 2])
def test_xml_is_named_with_the_forms_that_are_read(tmp_path, start, files):
    (tmp_path / "a.sgm").write_text(f'{start}\n\t<seg id="1">Hi.</seg>\n')
    with pytest.raises(ValueError, match=r"a.sgm: is XML.*TSV, CSV, JSON or TMX"):
        list(Corpus([tmp_path / "a.sgm"] * files))
