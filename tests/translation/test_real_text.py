"""Sentences, protected spans and glossaries, with a model that translates word for word."""

import pickle
import re
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import NUMBER_MODEL, SENTENCE_MODEL

from cover_fast import Engine, Translator, load_model, store
from cover_fast.text.glossary import Glossary
from cover_fast.text.languages import language_named
from cover_fast.text.masking import Masker
from cover_fast.text.placeholders import PLACEHOLDERS


@pytest.fixture(scope="module")
def translator():
    return Translator.load(SENTENCE_MODEL)


@pytest.fixture(scope="module", params=["▁zwei", "</s>", f"▁{PLACEHOLDERS[1]}", "<0x37>"])
def unruly(request):
    """Its weights are random, and it favours one token. Only the rules keep its spans."""
    model = load_model(SENTENCE_MODEL)
    tokenizers = store.load_tokenizers(SENTENCE_MODEL, model.config)
    token = tokenizers.target.pieces(range(len(tokenizers.target))).index(request.param)
    torch.manual_seed(0)
    model.reset_parameters()
    model.decoder.output_bias.data[token] = 20
    return Translator(Engine(model), tokenizers, settings=store.load_settings(SENTENCE_MODEL).text)


EXPECTED = {
    "One two.  Three four.\tFive.": "Eins zwei.  Drei vier.\tFünf.",
    "  - One two.": "  - Eins zwei.",
    "1. One two:": "1. Eins zwei:",
    "One 12,500 euros two.": "Eins 12,500 Euro zwei.",
    "Six 3 euros 3 euros.": "Sechs 3 Euro 3 Euro.",
    "One https://example.org/a_b?x=1.": "Eins https://example.org/a_b?x=1.",
    "${user} two %s.": "${user} zwei %s.",
    "One <b>two</b> three.": "Eins <b>zwei</b> drei.",
    "One (two) three.": "Eins (zwei) drei.",
    "<p>One two.</p><p>Six.</p>": "<p>Eins zwei.</p><p>Sechs.</p>",
    "<b>One two. Six five.</b>": "<b>Eins zwei. Sechs fünf.</b>",
    "One two 👨\u200d👩\u200d👧": "Eins zwei 👨\u200d👩\u200d👧",
    "One 東京 two.": "Eins 東京 zwei.",
    "One می\u200cخواهم two.": "Eins می\u200cخواهم zwei.",  # noqa: RUF001
    "Okonkwo two Dr. O'Neill.": "Okonkwo zwei Dr. O'Neill.",
    "ONE FIVE {name}.": "EINS FÜNF {name}.",
    "One Five Two": "Eins fünf zwei",
    "O\u00adne t\u200bwo \ufb01ve\u200e.": "Eins zwei fünf.",
    "One.\u2028Two\0six.\n": "Eins. Zwei sechs.",
    "One two\nSix.\r\n\r\n  Five.\n": "Eins zwei\nSechs.\r\n\r\n  Fünf.\n",
    "2) One two...": "2) Eins zwei...",
    "One two\u2026": "Eins zwei\u2026",
    "One [two](six) three.": "Eins [zwei](six) drei.",
    "- [x] One ![two][1] **three**.": "- [x] Eins ![zwei][1] **drei**.",
    "One 5 mg two {a}:{b}.": "Eins 5 mg zwei {a}:{b}.",
    "One t&#119;o \\u0073ix \uff46ive.": "Eins zwei sechs fünf.",
    "One O&apos;Neill two.": "Eins O&apos;Neill zwei.",
    "{\\an8}One Ctrl+S E&xit two.": "{\\an8}Eins Ctrl+S E&xit zwei.",
}


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "shortlist": True}], ids=str)
def test_text_as_people_write_it(options):
    found = Translator.load(SENTENCE_MODEL, **options).translate(EXPECTED)
    assert dict(zip(EXPECTED, found, strict=True)) == EXPECTED


def test_a_line_with_nothing_to_translate_comes_back_as_it_is(translator):
    lines = ["17", "...", " --- ", ":-)", "https://example.org", "<br>  {x}", "東\u200b京", "1 + 1"]
    assert translator.translate(lines) == lines
    assert [best[0].text for best in translator.search(lines, n_best=3)] == lines


def test_each_of_96_sentences_is_translated_as_it_is_alone(translator):
    sentences = ["One two.", "Six 5 euros.", "Eight seven three."] * 32
    assert translator.translate([" ".join(sentences)]) == [
        " ".join(translator.translate(sentences))
    ]


def test_splitting_can_be_turned_off(translator):
    for found in (
        translator.search(["One. Two."], split_sentences=False),
        Translator.load(SENTENCE_MODEL, split_sentences=False).search(["One. Two."]),
    ):
        assert found[0][0].source_pieces.count("</s>") == 1
    assert translator.search(["One. Two."])[0][0].source_pieces.count("</s>") == 2


def test_a_folder_of_version_1_warns_once_and_splits_only_on_request(caplog):
    translator, line = Translator.load(NUMBER_MODEL), "one two. Three."
    unsplit = translator.translate([line], split_sentences=False)
    assert translator.translate([line], split_sentences=True) == [
        " ".join(translator.translate(["one two.", "Three."]))
    ]
    assert not caplog.messages
    assert translator.translate(["one", line, line])[1:2] == translator.translate([line]) == unsplit
    [warning] = caplog.messages
    assert warning.startswith("line 2 holds several sentences")
    assert "--split-sentences" in warning


def test_a_long_sentence_is_cut_at_its_commas(translator):
    [[best]] = translator.search([", ".join(["one two three four five"] * 12) + "."])
    parts = "".join(best.source_pieces).split("</s>")
    assert [part.count("one") for part in parts] == [4, 4, 4, 0]
    assert all(part.startswith("▁one") for part in parts[:-1])
    assert (best.text[:4], best.text.count("Eins"), best.text.count(".")) == ("Eins", 1, 1)


def test_no_span_is_lost_repeated_or_invented(unruly):
    numbers = [str(n) for n in range(100, 130)]
    marks = [f"&e{letter};" for letter in "abcdefghij"]
    fields = ["{" + letter + "}" for letter in "abcdefghijkl"]
    for spans, pattern in (numbers, "[0-9]+"), (marks, r"&e\w;"), (fields, r"\{[a-l]\}"):
        for count in 0, 1, 3, len(spans):
            line = f"One {' two '.join(spans[:count])} three."
            for options in {}, {"beam_size": 1}, {"split_sentences": False}:
                [text] = unruly.translate([line], **options)
                assert sorted(re.findall(pattern, text)) == spans[:count]
            [draws] = unruly.sample([line], count=3, seed=1)
            assert all(sorted(re.findall(pattern, x.text)) == spans[:count] for x in draws)


def test_fields_keep_their_order_whatever_the_model_wants(unruly):
    line, fields = 'One %d <a href="%c">two</a> %s three {} <b>%f</b>.', r"%\w|\{\}"
    for found in unruly.search([line], n_best=3) + unruly.sample([line], count=3, seed=1):
        for translation in found:
            assert re.findall(fields, translation.text) == re.findall(fields, line), translation


def test_emphasis_encloses_a_word_whatever_the_model_wants(unruly):
    [text] = unruly.translate(["One **two** three."], min_length=6)
    assert re.search(r"\*\*\w.*\*\*", text) or not re.search(r"\w", text)


MARKUP = st.recursive(
    st.sampled_from(["one ", "two", " six. ", "<hr/>", " 5 ", "(four) "]),
    lambda inner: st.builds(
        lambda tag, parts: f"<{tag}>{''.join(parts)}</{tag}>",
        st.sampled_from(["a", "b", "i", "p"]),
        st.lists(inner, max_size=5),
    ),
    max_leaves=20,
)


@given(st.lists(MARKUP, min_size=1, max_size=6))
def test_tags_that_nested_still_do(unruly, parts):
    line = "".join(parts)
    [text] = unruly.translate([line], beam_size=2, max_length=30)
    tags = re.findall(r"</?\w+/?>", text)
    assert sorted(tags) == sorted(re.findall(r"</?\w+/?>", line))
    ElementTree.fromstring(f"<root>{''.join(tags)}</root>")


@given(st.lists(st.text(max_size=20) | st.text("a5<>/{}%. \"'(-東\ufdd1", max_size=20), max_size=6))
def test_any_text_gives_one_line_and_an_alignment_within_it(translator, texts):
    texts = [text.replace("\n", "") for text in texts]
    for text, [best] in zip(texts, translator.search(texts), strict=True):
        assert len(best.text.splitlines()) == bool(re.sub("[\0\ufeff]", "", text).strip())
        assert all(i < len(text.split()) and j < len(best.text.split()) for i, j in best.alignment)


def test_text_that_looks_like_a_placeholder_stays_text(translator):
    lines = [f"One {x} two 5 euros." for x in (PLACEHOLDERS[0], PLACEHOLDERS[-1], "<ph0>", "</s>")]
    for line, text in zip(lines, translator.translate(lines), strict=True):
        assert text.count(line.split()[1]) == text.count("5") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", ["1", ".", "<", "1.", "{", "%", "-", "\\", "' ", "_", "](", "&#1", "⌘"]
)
def test_a_megabyte_of_one_thing_comes_back(translator, unit):
    """In quadratic time this would take hours."""
    line = unit * (999_000 // len(unit.encode()))
    assert translator.translate([line]) == [line]


def test_a_word_of_over_1000_tokens_is_taken_in_pieces(translator, caplog):
    [text] = translator.translate(["one 47 " + "ei" * 3000], split_sentences=False, beam_size=1)
    assert text.count("47") == 1
    assert "taken in pieces" in caplog.text


def test_a_glossary(translator):
    terms = {
        "two": "Paar",
        "two three": "Lauf",
        "six": "halbes Dutzend",
        "Four 4": "V4",
        "eig": "x",
    }
    expected = {
        "One two four.": "Eins Paar vier.",
        "One TWO  three four.": "Eins Lauf vier.",
        "Six one.": "Halbes Dutzend eins.",
        "One four 4 eight.": "Eins V4 acht.",
        "One example.org/two.": "Eins example.org/two.",
        "Two!": "Paar!",
    }
    assert translator.translate(expected, glossary=terms) == list(expected.values())
    loaded = pickle.loads(pickle.dumps(Translator.load(SENTENCE_MODEL, glossary=terms)))
    assert loaded.translate(expected) == list(expected.values())
    assert loaded.translate(["One two."], glossary={}) == ["Eins zwei."]


@pytest.mark.parametrize(
    ("term", "text", "expected"),
    [
        ("can", "I can't open the can.", ["can"]),
        ("it", "It's Tom's, is it?", ["it"]),
        ("Tom", "It's Tom's.", ["Tom"]),
        ("clock", "At five o\u2019clock.", []),
        (".NET", "It is good. Net profit, ASP.NET and .NET", [".NET"]),
        (".com", "Go. Com on.", []),
        ("No. 1", "I said no. 1 is No. 1.", ["No. 1"]),
        ("WHO", "Who is the WHO?", ["WHO"]),
        ("WHO report", "The WHO Report, who report", ["WHO Report"]),
        ("train station", "A train\nstation, a _train station_", ["train station"]),
        ("Baker", "Ms. Baker is a baker.", ["baker"]),
    ],
)
def test_where_a_term_is_found(translator, term, text, expected):
    masker = Masker.of(translator.tokenizers.source, language_named("en"))
    spans = masker.spans(text, Glossary({term: "x"}))
    assert [text[span.start : span.end] for span in spans if span.translation] == expected


def test_an_acronym_and_a_word_are_two_terms(translator):
    terms = {"six": "Sechser", "SIX": "Börse"}
    assert translator.translate(["One SIX two six."], glossary=terms) == [
        "Eins Börse zwei Sechser."
    ]


@pytest.mark.parametrize(
    ("folder", "terms", "error", "message"),
    [
        (NUMBER_MODEL, {"one": "1"}, ValueError, "no placeholders .* --protect"),
        (SENTENCE_MODEL, {"one": " "}, ValueError, "blank side"),
        (SENTENCE_MODEL, {"one": "a", "One": "b"}, ValueError, "two translations of 'One'"),
        (SENTENCE_MODEL, "terms.tsv", TypeError, "must be a dict"),
        (SENTENCE_MODEL, {"one": 1}, TypeError, "only str"),
    ],
)
def test_bad_glossaries(folder, terms, error, message):
    with pytest.raises(error, match=message):
        Translator.load(folder).translate(["One."], glossary=terms)


def test_a_score_is_that_of_the_search(translator):
    lines = ["One 47 euros <b>two</b> Okonkwo.", "<p>Six five.</p>"]
    found = [best for [best] in translator.search(lines)]
    scores = translator.score(lines, [x.text for x in found])
    assert scores == pytest.approx([x.log_prob for x in found], abs=1e-3)
