import gzip
import json

import pytest

from cover_fast.text.corpus import Corpus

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
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two", "de": null}\n'),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two\n'),
        ("a.jsonl", '{"en": "one", "de": "eins"}\n\n{"en": "two", "de": "\\ud83d"}\n'),
    ],
    ids=range(5),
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


def test_a_truncated_gzip_file_is_named(tmp_path):
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(TSV.encode())[:-12])
    with pytest.raises(ValueError, match=r"a.tsv.gz: truncated"):
        list(Corpus([tmp_path / "a.tsv.gz"]))
