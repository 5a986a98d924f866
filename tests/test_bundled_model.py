import re

import pytest

from cover_fast import TrainingConfig, Translator, train
from cover_fast.store import BUNDLED_MODEL

# Each has one natural translation, or a word that every good one has.
EXPECTED = {
    "Where is the station?": "Wo ist der Bahnhof?",
    "My brother has bought a new car.": "neues Auto gekauft",
    "We are waiting for the bus.": "Wir warten auf den Bus.",
    "The children are playing in the garden.": "Die Kinder spielen im Garten.",
    "The committee approved the new budget on Tuesday.": "Ausschuss",
    "Please enter your password.": "Passwort ein",
    "Scientists have discovered a new species of frog in Brazil.": "in Brasilien entdeckt",
}


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "shortlist": True}], ids=str)
def test_it_translates_ordinary_sentences(options):
    translations = Translator.load(**options).translate(list(EXPECTED))
    for translation, expected in zip(translations, EXPECTED.values(), strict=True):
        assert expected in translation


@pytest.fixture(scope="module")
def translator():
    return Translator.load()


ALONE = {
    "Monday": "Montag",
    "Price": "Preis",
    "Total": "Gesamt",
    "Settings": "Einstellungen",
    "First name": "Vorname",
    "Hospital": "Krankenhaus",
    "Government": "Regierung",
    "window": "Fenster",
}


@pytest.mark.parametrize("fast", [False, True])
def test_a_word_alone_is_neither_doubled_nor_lost(fast):
    assert Translator.load(fast=fast).translate(ALONE) == list(ALONE.values())


TENS = {"twenty": "zwanzig", "thirty": "dreißig", "forty": "vierzig", "fifty": "fünfzig"}
TENS |= {"sixty": "sechzig", "seventy": "siebzig", "eighty": "achtzig", "ninety": "neunzig"}
ONES = {"one": "ein", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
ONES |= {"six": "sechs", "seven": "sieben", "eight": "acht", "nine": "neun"}


@pytest.mark.parametrize(
    "sentence",
    ["She is {} years old.", "About {} people were injured.", "The firm opened {} new shops."],
)
def test_a_spelled_number_keeps_its_value(translator, sentence):
    numbers = {f"{ten}-{one}": f"{ONES[one]}und{TENS[ten]}" for ten in TENS for one in ONES} | TENS
    translations = translator.translate(map(sentence.format, numbers))
    for text, number in zip(translations, numbers.values(), strict=True):
        assert number in text.split(), text


@pytest.mark.xfail(strict=True, reason='here the model writes "drei"')
def test_thirty_keeps_its_value_before_different(translator):
    [text] = translator.translate(["The report lists thirty different problems."])
    assert "dreißig" in text.split()


# What must come out as typed, and a word that shows that the rest was translated.
REAL_TEXT = {
    "The ticket costs 47 euros.": ["47", "kostet"],
    "She was born in 1987.": ["1987", "geboren"],
    "Call 555-0134.": ["555-0134", "Ruf"],
    "We have 12,500 books.": ["12.500", "Bücher"],
    "3 of the 3 doors are open.": ["3", "Türen"],
    "Open https://example.org/a_b?x=1 now.": ["https://example.org/a_b?x=1", "jetzt"],
    "Write to info@example.org.": ["info@example.org", "Schreib"],
    "Hello, {name}!": ["{name}", "Hallo"],
    "You have %d new letters from %s.": ["%d", "%s", "Briefe"],
    "${user} is here.": ["${user}", "ist hier"],
    "Close <b>the window</b> now.": ["<b>", "</b>", "Fenster"],
    "Tom &amp; Mary are here.": ["&amp;", "hier"],
    "3 < 5 and 7 > 2": ["3", "<", "5", "7", ">", "2", "und"],
    "I love you 😀": ["😀", "liebe"],
    "He lives in 東京.": ["東京", "Er"],
    "Ms. Okonkwo lives in Tauranga.": ["Ms. Okonkwo", "Tauranga"],
    "Mr. Baker is tired.": ["Baker", "müde"],
}


@pytest.mark.parametrize("fast", [False, True])
def test_it_keeps_spans_in_a_sentence_of_the_right_length(fast):
    for source, text in zip(
        REAL_TEXT, Translator.load(fast=fast).translate(REAL_TEXT), strict=True
    ):
        for part in REAL_TEXT[source]:
            assert text.count(part) == max(source.count(part), 1), text
        assert len(text.split()) <= len(source.split()) + 3, text


# A pattern that the whole translation fits.
FROM_PROGRAMS = {
    "Read [the book](garden) first.": r"(Lies|Lesen Sie).* \[das Buch\]\(garden\).*",
    "Read [the book][1] first.": r"(Lies|Lesen Sie).* \[das Buch\]\[1\].*",
    "I see ![a dog](dog.png) here.": r".* !\[einen Hund\]\(dog\.png\).*",
    "Please _open_ this door.": r".* _\w[^_]*_ .*Tür.*",
    "It is **free** and _easy_.": r"Es ist \*\*\w+\*\* und _\w+_\.",
    "- [x] Buy bread": r"- \[x\] .*Brot.*",
    "Take 5 mg twice a day.": r".* 5 mg zweimal am Tag\.",
    "The train leaves at 7 p.m.": r"Der Zug .* 7 p\.m\..*",
    "I went to %s %d years ago.": r".*nach %s .*vor %d Jahren.*",
    "I went to {} {} years ago.": r".*nach \{\} .*vor \{\} Jahren.*",
    "Please press Ctrl+S.": r"Bitte .* Ctrl\+S[.!]",
    "Save _As\u2026": r"(.+ _As|_As .+)\u2026",
    "E&xit": "E&xit",
    "I have {n, plural, one {# book} other {# books}}.": r"Ich habe \{n, plural, one .*\}\}\.",
    "{\\an8}I am tired.": r"\{\\an8\}Ich bin müde\.",
    "I am tired.\nI am hungry.": r"Ich bin müde\.\nIch .*",
    "I like vitamin C\u00a0. It is cold.": r"Ich mag .*\. Es ist kalt\.",
}


@pytest.mark.parametrize("source", FROM_PROGRAMS)
def test_text_from_programs_and_documents(translator, source):
    [text] = translator.translate([source])
    assert re.fullmatch(FROM_PROGRAMS[source], text), text


@pytest.mark.xfail(strict=True, reason="the model gets these wrong")
@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("Please _read_ this book.", r".* _\w[^_]*_ .*Buch.*"),
        ("I don't like fish.", r"Ich mag keinen Fisch\."),
    ],
)
def test_known_mistakes(translator, source, pattern):
    [text] = translator.translate([source])
    assert re.fullmatch(pattern, text), text


@pytest.mark.parametrize("apostrophe", ["&apos;", "&#39;", "\\'", "\u00b4", "\u02bc"])
def test_an_apostrophe_is_read_however_it_is_written(translator, apostrophe):
    assert translator.translate([f"I don{apostrophe}t like coffee."]) == ["Ich mag keinen Kaffee."]


@pytest.mark.parametrize(
    ("source", "prefix", "rest"),
    [
        (
            "I come on May 3 with my dog. It is cold.",
            "Ich komme am 3. Mai ",
            "mit meinem Hund. Es ist kalt.",
        ),
        ("I am tired. It is cold.", "Ich bin müde. E", "s ist kalt."),
        ("I have 12,500 books.", "Ich habe 12.500", " Bücher."),
        ("I have 47 books.", "Ich habe 4 ", "47 Bücher."),
        ("I am tired.", "Ich b", "in müde."),
    ],
)
def test_a_prefix_loses_nothing_and_repeats_nothing(translator, source, prefix, rest):
    [found] = translator.search([source], target_prefixes=[prefix], n_best=1)
    assert [x.text for x in found] == [prefix + rest]


def test_capitals_change_no_word(translator):
    found = translator.translate(["The door is open.", "THE DOOR IS OPEN.", "The Door Is Open"])
    assert found == ["Die Tür ist offen.", "DIE TÜR IST OFFEN.", "Die Tür ist offen"]


def test_a_paragraph_loses_no_sentence(translator):
    sentences = [*EXPECTED, "Dr. Meier came at 5 p.m. on Monday.", "It costs 3.50 now."]
    assert translator.translate(["  ".join(sentences)]) == [
        "  ".join(translator.translate(sentences))
    ]


@pytest.mark.slow
def test_its_shortlist_survives_fine_tuning_on_a_small_corpus(tmp_path):
    (corpus := tmp_path / "corpus.tsv").write_text("Tom sleeps.\tTom pennt.\n" * 20)
    files = {"train": [corpus], "valid": [corpus], "output": tmp_path / "tuned"}
    train(TrainingConfig(**files, init_from=BUNDLED_MODEL, max_steps=1), quiet=True)
    tuned = Translator.load(files["output"], shortlist=True)
    assert tuned.translate(["Where is the station?"]) == ["Wo ist der Bahnhof?"]


def test_it_is_small_and_carries_its_credit():
    assert sum(path.stat().st_size for path in BUNDLED_MODEL.iterdir()) <= 25_000_000
    assert "CC BY 2.0" in (BUNDLED_MODEL / "README.md").read_text("utf-8")
