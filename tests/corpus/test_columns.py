"""The layouts of well-known corpora give the right pairs, or a question; never wrong ones."""

import csv
import io
import json

import pytest

from cover_fast.corpus.pairs import Corpus

SENTENCES = [
    ("Good night.", "Gute Nacht."),
    ("Go.", "Geh."),
    ("Well, it is 5 o'clock.", "Nun, es ist 5 Uhr."),
    ("Where is the station?", "Wo ist der Bahnhof?"),
    ("I am cold", "Mir ist kalt"),
    ("See you!", "Bis bald!"),
]
WORDS = [("cat", "kat"), ("it", "es"), ("he", "han"), ("no", "nej"), ("text", "tekst")]
CREDIT = "CC-BY 2.0 (France) Attribution: tatoeba.org #{i}"

# The rows above the pairs, and the cells of a pair's row.
PLAIN = {
    "codes first": ([], "eng|deu|{s}|{t}"),
    "unlisted codes first": ([], "eng|yor|{s}|{t}"),
    "ids and codes": ([], "{i}|eng|{s}|1{i}|deu|{t}"),
    "a score first": ([], "1.06{i}|{s}|{t}"),
    "scores last": ([], "{s}|{t}|-1e-{i}|0,{i}"),
    "links first": ([], "https://example.org/a|https://example.org/{i}|{s}|{t}"),
    "a date": ([], "2024-01-0{i} 10:00:00|{s}|{t}"),
    "a repeated value": ([], "my notes|{s}|{t}"),
    "credits": ([], "{s}|{t}|" + CREDIT),
    "credits by name": ([], "{s}|{t}|by user {i}"),
    "an empty column": ([], "|{s}|{t}|"),
    "no language named": (["path|sentence|translation|client_id"], "a{i}.mp3|{s}|{t}|9f{i}c"),
    "no name known": (["clip|heard|written"], "a{i}.mp3|{s}|{t}"),
    "a pandas index": (["|english_sentence|german_sentence"], "{i}|{s}|{t}"),
    "pandas without names": (["|0|1"], "{i}|{s}|{t}"),
    "an unlisted language": (["id|en|yor"], "{i}|{s}|{t}"),
    "No. is a number": (["no|English|Twi"], "{i}|{s}|{t}"),
    "the target first": (["target|source"], "{t}|{s}"),
    "codes and text": (["src_lang|tgt_lang|src_text|tgt_text"], "en|de|{s}|{t}"),
    "codes under src": (["src|tgt|a|b"], "en|de|{s}|{t}"),
    "notes": (["Notes|English|German"], "{t} {s}|{s}|{t}"),
    "a source of the text": (["source|text|translation"], "wiki|{s}|{t}"),
    "a source beside one name": (["source|text|foo"], "wiki|{s}|{t}"),
    "a title": (["Phrases for the trip", "English|German"], "{s}|{t}"),
    "padded titles": (["Phrases, for the trip|", "|", "Made|2024", "English|German"], "{s}|{t}"),
    "a title and an index": (["Phrases||", "#|a|b"], "{i}|{s}|{t}"),
    "two rows of header": (["Source|Target", "en|de"], "{s}|{t}"),
    "units in the header": (["English|German", "sentence|sentence"], "{s}|{t}"),
    "groups in the header": (["|Pair|", "id|English|German"], "{i}|{s}|{t}"),
}
AMBIGUOUS = {
    "three texts": ([], "{t} {s}|{s}|{t}"),
    "three languages": (["fr|en|de"], "{t} {s}|{s}|{t}"),
    "one of them unlisted": (["yor|en|de"], "{t} {s}|{s}|{t}"),
    "a language and its origin": (["source|English|Twi"], "page {i}|{s}|{t}"),
    "a machine's and a human's translation": (["mt|src|ref"], "{t} {s}|{s}|{t}"),
    "a source of numbers": (["source|notes|target"], "{i}|{s}|{t}"),
    "text and its origin": (["source|text|foo"], "page {i}|{s}|{t}"),
}


def cells(layout, pairs):
    return [[x.format(i=i, s=s, t=t) for x in layout.split("|")] for i, (s, t) in enumerate(pairs)]


def table(path, above, layout, pairs=SENTENCES, **options):
    rows = [row.split("|") for row in above] + cells(layout, pairs)
    text = io.StringIO()
    if path.suffix == ".csv":
        csv.writer(text, delimiter=";" if path.stem == "semicolons" else ",").writerows(rows)
    else:
        text.writelines("\t".join(row) + "\n" for row in rows)
    path.write_text(text.getvalue(), "utf-8")
    return Corpus([path], **options)


@pytest.fixture(params=["a.tsv", "commas.csv", "semicolons.csv"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_choice_is_made(path, name):
    assert list(table(path, *PLAIN[name])) == SENTENCES


@pytest.mark.parametrize("name", PLAIN)
def test_one_row_gives_its_pair_or_a_question(path, name):
    try:
        found = list(table(path, *PLAIN[name], SENTENCES[:1]))
    except ValueError as error:
        found = str(error)
    assert found == SENTENCES[:1] or "--languages" in found


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_any_other_choice_is_the_users(path, name):
    with pytest.raises(ValueError, match=r"2( \(\w+\))?: 'Good night.', 3.*--languages"):
        list(table(path, *AMBIGUOUS[name]))
    assert list(table(path, *AMBIGUOUS[name], languages=["2", "3"])) == SENTENCES


@pytest.mark.parametrize("name", PLAIN)
def test_numbers_choose_any_two_columns_and_the_header_is_no_pair(path, name):
    numbers = [str(PLAIN[name][1].split("|").index(side) + 1) for side in ("{t}", "{s}")]
    assert list(table(path, *PLAIN[name], languages=numbers)) == [x[::-1] for x in SENTENCES]


@pytest.mark.parametrize("layout", ["{s}|{t}", "{s}|{t}|" + CREDIT])
@pytest.mark.parametrize("pairs", [WORDS, [("42", "forty-two"), ("7", "seven")]], ids=len)
@pytest.mark.parametrize("above", [[], ["source|target"]], ids=len)
def test_words_and_numbers_are_sides_in_two_columns(path, above, layout, pairs):
    if above and "CC" in layout:
        above = ["source|target|license"]
    assert list(table(path, above, layout, pairs)) == pairs


@pytest.mark.parametrize(
    "pairs",
    [
        [("cat", "Katze"), ("text", "Text"), ("German", "Deutsch"), ("dog", "Hund")],
        [("en", "\u0251\u0303"), ("chat", "ʃ a"), ("loup", "l u")],
    ],
    ids=len,
)
def test_words_that_could_name_columns_stay_pairs(path, pairs):
    assert list(table(path, [], "{s}|{t}", pairs)) == pairs


def test_a_category_is_not_taken_for_a_side(path):
    pairs = [(f"the {i}th", "ORDINAL" if i % 2 else "DATE") for i in range(20)]
    with pytest.raises(ValueError, match="--languages"):
        list(table(path, [], "{t}|{i}|{s}", pairs))


def test_one_column_of_text_is_no_corpus(path):
    with pytest.raises(ValueError, match="--languages"):
        list(table(path, [], "{i}|news|{s}"))


@pytest.mark.parametrize(
    ("languages", "message"),
    [
        (["0", "1"], "number '0'"),
        (["2", "4"], "number '4'"),
        (["en", "2"], "one column twice"),
        (["en", "fr"], r"'fr'. Its first row has 1 \(id\): '0', 2 \(en-US\): 'Good night.'"),
    ],
)
def test_a_column_that_is_not_there(path, languages, message):
    with pytest.raises(ValueError, match=message):
        list(table(path, ["id|en-US|de-DE"], "{i}|{s}|{t}", languages=languages))


def test_every_cell_quoted_without_a_header(tmp_path):
    assert list(table(tmp_path / "a.tsv", [], '{i}|"{s}"|"{t}"')) == SENTENCES


@pytest.mark.parametrize(
    "record",
    [
        lambda i, s, t: {"lp": "en-de", "domain": s[:3], "segment_id": i, "source": s, "target": t},
        lambda i, s, t: {"idx": i, "tgt": t, "src": s},
        lambda i, s, t: {"id": "abcdef"[i], "question": s, "answer": t, "ok": True, "tags": ["a"]},
        lambda i, s, t: {"source": {"lang": "en", "text": s}, "target": {"lang": "de", "text": t}},
        lambda i, s, t: {"b": t, "a": s} if i else {"a": s, "b": t, "note": "the first"},
        lambda i, s, t: [i, s, t],
    ],
    ids=range(6),
)
def test_json_lines_with_any_keys(tmp_path, record):
    lines = (f"{json.dumps(record(i, *pair))}\n" for i, pair in enumerate(SENTENCES))
    (tmp_path / "a.jsonl").write_text("".join(lines))
    assert list(Corpus([tmp_path / "a.jsonl"])) == SENTENCES
