"""A prefix may cross any markup, and each span and tag still comes once."""

import random
import re

import pytest

from cover_fast import Translator

SENTENCES = [
    *["I am tired", "It is cold.", "I have 47 books.", "Hello, {name}!", "{user}", "83"],
    *["Close <b>the window</b> now.", "Open https://example.org/a now.", "Tauranga is big."],
    *["It costs 12,500 euros.", "I love you 😀", "Take **5** mg.", "You have %d letters from %s."],
    *["Tom &amp; Mary are here", "(It is late.)", "Read [the book](a.html).", "<i>I am here.</i>"],
]
FRAMES = [
    *["{}", "{} {}", "{}<br>{}", "<p>{}</p><p>{}</p>", "<ul><li>{}</li> <li>{}</li></ul>"],
    *["| {} | {} |", "- {}", "{}\n{}", "1. {} {} {}", "<h1>{}</h1>{}<br/>{}"],
]
SPAN = re.compile(r"<[^<>]+>|\{\w+\}|example\.org/a|\d+|Tauranga|😀|\*\*|%[ds]|&amp;|[|()\[\]]")


@pytest.fixture(scope="module")
def translate():
    return Translator.load(fast=True).translate


@pytest.mark.parametrize(
    "frame", ["{}<br>{}", "<p>{}</p><p>{}</p>", "<li>{}</li>\n<li>{}</li>", "| {} | {} |"]
)
def test_the_second_sentence_goes_on(translate, frame):
    expected = frame.format("Ich bin müde", "Ich bin hungrig")
    prefix = expected[: expected.index("hungrig")]
    found = translate([frame.format("I am tired", "I am hungry")], target_prefixes=[prefix])
    assert found == [expected]


@pytest.mark.parametrize(
    ("source", "prefix", "expected"),
    [
        ("{name}", "Hallo ", "Hallo {name}"),
        ("{name}", "Hallo {na", "Hallo {name}"),
        ("47", "Nummer", "Nummer 47"),
        ("https://a.org/x", "Siehe ", "Siehe https://a.org/x"),
        ("{a} {b}", "{a} und ", "{a} und {b}"),
        ("<p>47 books</p>", "<p>Bücher</p>", "<p>Bücher 47</p>"),
    ],
)
def test_a_span_that_the_prefix_lacks_is_added(translate, source, prefix, expected):
    assert translate([source], target_prefixes=[prefix]) == [expected]


@pytest.mark.parametrize("span", ["{name}", "47"])
@pytest.mark.parametrize(
    "frame", ["{}<br>{}", "<li>{}</li><li>{}</li>", "| {} | {} |", "{}\n{}", "<p>83</p><p>{}</p>{}"]
)
def test_words_may_be_typed_around_a_span_that_stands_alone(translate, frame, span):
    expected = frame.format(f"Hallo {span}", "Ich bin müde")
    ends = [expected.index(span), expected.index(span) + len(span), expected.index("bin")]
    prefixes = [expected[:end] for end in ends]
    found = translate([frame.format(span, "I am tired")] * 3, target_prefixes=prefixes)
    assert found == [expected] * 3


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2, 3))])
def test_any_start_of_a_lines_own_translation(translate, seed):
    chance = random.Random(seed)
    for _ in range(60):
        line = chance.choice(FRAMES).format(*chance.sample(SENTENCES, 3))
        [own] = translate([line])
        prefixes = [own[: chance.randint(1, len(own))] for _ in range(6)]
        found = translate([line] * len(prefixes), target_prefixes=prefixes)
        for prefix, text in zip(prefixes, found, strict=True):
            assert text.startswith(prefix.rstrip())
            assert sorted(SPAN.findall(text)) == sorted(SPAN.findall(own)), (prefix, text)
