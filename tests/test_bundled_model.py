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


def test_its_shortlist_survives_fine_tuning_on_a_small_corpus(tmp_path):
    (corpus := tmp_path / "corpus.tsv").write_text("Tom sleeps.\tTom pennt.\n" * 20)
    files = {"train": [corpus], "valid": [corpus], "output": tmp_path / "tuned"}
    train(TrainingConfig(**files, init_from=BUNDLED_MODEL, max_steps=1), quiet=True)
    tuned = Translator.load(files["output"], shortlist=True)
    assert tuned.translate(["Where is the station?"]) == ["Wo ist der Bahnhof?"]


def test_it_is_small_and_carries_its_credit():
    assert sum(path.stat().st_size for path in BUNDLED_MODEL.iterdir()) <= 16_000_000
    assert "CC BY 2.0" in (BUNDLED_MODEL / "README.md").read_text("utf-8")
