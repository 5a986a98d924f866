from itertools import pairwise

import pytest

from cover_fast.text.placeholders import Kind
from cover_fast.text.sentences import sentence_ends
from cover_fast.text.spans import find_spans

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


def test_tags_open_and_close_an_element():
    spans = list(find_spans('<A href="x>y" >a</a> [b]b[/b] <0>c</0> (d)'))
    assert [span.kind for span in spans] == [Kind.OPEN, Kind.CLOSE] * 4
    assert [span.element for span in spans] == ["a", "a", "b", "b", "0", "0", "()", "()"]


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
        ["東京です。", "寒い。"],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences)
    ends = [0, *sentence_ends(text, "en", list(find_spans(text))), len(text)]
    assert [text[start:end] for start, end in pairwise(ends)] == sentences


def test_abbreviations_follow_the_language():
    text = "Er kam am 3. Mai. Sie nicht."
    assert sentence_ends(text, "de-AT") == [text.index(" Sie")]
