from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cover_fast.text.languages import language_named
from cover_fast.text.placeholders import Kind
from cover_fast.text.sentences import sentence_ends
from cover_fast.text.span_rules import RULES
from cover_fast.text.spans import find_spans, find_with_rules, keeps_order

NUMBERS = ["47", "3.50", "12,500", "555-0134", "2:30", "1/2", "$5", "50%", "-3", "3rd", "A4"]
NUMBERS += ["COVID-19", "25°C", "10 000", "%d", "%.2f", "%05d"]
NAMES = ["https://example.org/a_b?x=1&y=2", "https://example.org/A_(b)", "www.example.org"]
NAMES += ["ftp://host:21/", "mailto:info@example.org", "info@example.org", "a.b+c@example.co.uk"]
NAMES += ["/tmp/a.txt", "~/.bashrc", "../up", r"C:\Users\me\a.txt", r"\\server\share", "src/a.py"]
NAMES += ["{name}", "{}", "{0:.2f}", "{a:{width}}", "{{user}}", "${user}", "$HOME", "%PATH%"]
NAMES += [
    "%s",
    "%1$s",
    "%(name)s",
    "%@",
    "%1",
    "snake_case",
    "--help",
    "@user",
    "#topic",
    "`ls -l`",
]
MARKS = ["&amp;", "&#39;", "<br>", "<br />", "<!-- a b -->", "😀", ":-)", "<", "&", r"\n"]


def found(text):
    return [(text[span.start : span.end], span.kind) for span in find_spans(text)]


@pytest.mark.parametrize(
    ("spans", "kind"), [(NUMBERS, Kind.NUMBER), (NAMES, Kind.NAME), (MARKS, Kind.MARK)]
)
@pytest.mark.parametrize("frame", ["{}", "See {} now", "See {}.", "Is it {}?", "With {}, I say"])
def test_a_span_is_found_whole_and_without_the_punctuation_around_it(spans, kind, frame):
    assert [found(frame.format(span)) for span in spans] == [[(span, kind)] for span in spans]


@pytest.mark.parametrize(
    "text", ["It's a well-known fact, e.g. at five p.m. in the U.S.", "Wait...what?", "Go -- now"]
)
def test_ordinary_text_has_none(text):
    assert found(text) == []


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.meaning)
def test_each_rule_finds_what_its_example_marks(rule):
    text = marked = rule.example.replace("«", "").replace("»", "")
    for span, found_by in reversed(find_with_rules(text)):
        if found_by is rule:
            marked = f"{marked[: span.start]}«{text[span.start : span.end]}»{marked[span.end :]}"
    assert marked == rule.example != text


@given(st.lists(st.sampled_from(["a", "com", "Ctrl", "S", *" ,.?!'\"-"]), max_size=8).map("".join))
def test_text_that_is_not_scanned_has_no_span(text):
    assert find_spans(text) == [span for span, _ in find_with_rules(text)]


@pytest.mark.parametrize(
    "span",
    [
        *["5 mg", "5\u00a0kg", "2.5-ml", "9 km/h", "20 °C", "3 m²", "7 P.M.", "7a.m.", "5 %"],
        *["½ l", "10 U", "16 A", "2 min."],
    ],
)
def test_a_unit_is_part_of_its_number(span):
    assert found(f"Take {span} now") == [(span, Kind.NUMBER)]


@pytest.mark.parametrize(
    "words", ["in the morning", "men", "T-shirts", "U.S. men", "mg's", "am Montag", "%s"]
)
def test_a_word_is_no_unit(words):
    assert found(f"At 5 {words}")[0] == ("5", Kind.NUMBER)


def test_a_shortcut_does_not_cut_what_follows_it():
    assert [text for text, _ in found("Ctrl+%s ⌘<b>")] == ["Ctrl+", "%s", "<b>"]


def test_a_language_has_units_of_its_own():
    [span] = find_spans("At 5 am", language_named("en").units)
    assert (span.start, span.end) == (3, 7)


def test_only_fields_that_are_filled_by_position_keep_their_order():
    assert all(map(keeps_order, ["%s", "%-5.2f", "%ld", "{}", "{:>4}", "{!r}", '<a href="%s">']))
    assert not any(map(keeps_order, ["%1$s", "%(name)s", "{0}", "{name:d}", "%%s", "50%"]))


def test_tags_open_and_close_an_element():
    spans = list(find_spans('<A href="x>y" >a</a> [b]b[/b] <0>c</0> (d)'))
    assert [span.kind for span in spans] == [Kind.OPEN, Kind.CLOSE] * 4
    assert [span.pair for span in spans] == ["a", "a", "b", "b", "0", "0", "()", "()"]


@pytest.mark.parametrize("text", ["3 < 5 and 7 > 2", "3 <4 + 5 and 7>= 2"])
def test_a_comparison_is_no_tag(text):
    assert found(text) == [(formula, Kind.NUMBER) for formula in text.split(" and ")]


@pytest.mark.parametrize(
    "sentences",
    [
        ["It is cold.", "  Close the window."],
        ["Dr. Meier came at 5 p.m. on Monday."],
        ["It costs 3.50 now."],
        ["Open https://example.org/A.B?x=1 now.", " {name} is here!"],
        ['"It is cold.', ' Close it."', " (He did.", " Good.)"],
        ['<b title="No. Yes.">It is cold.</b>', " <i>Close</i> it."],
        ["<li>One", "</li>", "<li>Two"],
        ["It leaves at 7 p.m.", " It is late."],
        ["One", "\ntwo <a\nhref>three</a>"],
        *([f"Take vitamin C{space}.", " It helps."] for space in "\u00a0\u202f\u3000"),
        ["東京です。", "寒い。"],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences)
    ends = [0, *sentence_ends(text, language_named("en"), list(find_spans(text))), len(text)]
    assert [text[start:end] for start, end in pairwise(ends)] == sentences


@pytest.mark.parametrize("name", ["de", "de-AT", "de_DE.UTF-8", "deu", "ger", "deu_Latn", "German"])
def test_abbreviations_follow_the_language(name):
    text = "Er kam am 3. Mai. Sie nicht."
    assert sentence_ends(text, language_named(name)) == [text.index(" Sie")]


def test_a_panic_of_the_splitter_leaves_the_line_whole(monkeypatch):
    def panic(*_):
        raise type("PanicException", (BaseException,), {})

    monkeypatch.setattr("sentencex.segment", panic)
    assert sentence_ends("It is cold. Close it.", language_named("en")) == []
