import pytest

from cover_fast import TrainingConfig, Translator, train
from cover_fast.store import BUNDLED_MODEL

# Each has one natural translation, or a word that every good one has.
EXPECTED = {
    "Where is the station?": "Wo ist der Bahnhof?",
    "My brother has bought a new car.": "neues Auto gekauft",
    "We are waiting for the bus.": "Wir warten auf den Bus.",
    "The children are playing in the garden.": "Die Kinder spielen im Garten.",
}


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "shortlist": True}], ids=str)
def test_it_translates_everyday_sentences(options):
    translations = Translator.load(**options).translate(list(EXPECTED))
    for translation, expected in zip(translations, EXPECTED.values(), strict=True):
        assert expected in translation


@pytest.fixture(scope="module")
def translator():
    return Translator.load()


# What must come out as typed, and a word that shows that the rest was translated.
REAL_TEXT = {
    "The ticket costs 47 euros.": ["47", "kostet"],
    "She was born in 1987.": ["1987", "geboren"],
    "Call 555-0134.": ["555-0134", "Ruf"],
    "We have 12,500 books.": ["12,500", "Bücher"],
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
