"""recipes/mix_en_de.py, which makes the bundled model's corpus."""

import importlib
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "recipes"
NOUNS = {"dog": "Hund", "tree": "Baum", "moon": "Mond", "garden": "Garten"}
PAIRS = [
    (f"{start} the {english}.", f"{anfang} den {german}.")
    for start, anfang in [("I see", "Ich sehe"), ("We like", "Wir mögen")] * 2
    for english, german in NOUNS.items()
]


@pytest.fixture
def mix(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    return importlib.import_module("mix_en_de")


def test_each_word_gets_the_translation_that_goes_with_it(mix, monkeypatch):
    monkeypatch.setattr(mix, "FUNCTION_WORDS", 5)
    assert mix.single_words(PAIRS) == {english: x.lower() for english, x in NOUNS.items()}


def test_a_spelled_number_changes_alike_on_both_sides(mix):
    pairs = [("Three men came.", "Drei Männer kamen."), ("Two or three.", "Zwei oder drei.")]
    pairs += [("I have two.", "Ich habe beide.")]
    found = dict(mix.with_other_numbers(pairs * 3000, random.Random(0)))
    assert found["Ninety-eight men came."] == "Achtundneunzig Männer kamen."
    assert found["Thirty one men came."] == "Einunddreißig Männer kamen."
    assert all(source.endswith(" men came.") for source in found)


def test_a_qualifier_goes_only_before_a_number_that_starts_both_sides(mix):
    pairs = [("Forty men came.", "Vierzig Männer kamen."), ("Forty came.", "Es kamen vierzig.")]
    found = dict(mix.with_qualifiers(pairs * 100, random.Random(0)))
    assert found["About forty men came."] == "Etwa vierzig Männer kamen."
    assert all(source.endswith(" forty men came.") for source in found)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("neue Nachricht", "Neue Nachricht"),
        ("übrigens, nein", "Übrigens, nein"),
        ("iPhone suchen", "iPhone suchen"),
        ("user_id fehlt", "user_id fehlt"),
        ("{name} ist hier", "{name} ist hier"),
    ],
)
def test_a_translation_starts_with_a_capital_unless_a_span_comes_first(mix, target, expected):
    assert mix.with_a_capital(target) == expected


def test_the_finishing_mix_has_less_text_and_more_labels_and_round_tens(mix):
    found = mix.finishing(
        [(f"{i}: Three men came.", f"{i}: Drei Männer kamen.") for i in range(2000)]
    )
    counts = Counter(source.split(": ")[-1] for source, _ in found)
    assert counts["Three men came."] == 500
    assert counts["Save"] == 20
    assert counts["Forty men came."] > 2 * counts["Forty-two men came."] > 0


def test_the_command_mends_drops_and_adds(tmp_path):
    rows = [
        "I know that it is so.\tIch weiß, daß es so ist.",
        "She is forty-two.\tSie ist vierzig.",
        "He is forty-two.\tEr ist zweiundvierzig.",
    ]
    (given := tmp_path / "a.tsv").write_text("\n".join(rows), "utf-8")
    command = [sys.executable, RECIPES / "mix_en_de.py", given, given, "--output", "train.tsv"]
    subprocess.run(command, check=True, cwd=tmp_path)
    found = (tmp_path / "train.tsv").read_text("utf-8").splitlines()
    assert found.count("I know that it is so.\tIch weiß, dass es so ist.") == 2
    assert rows[1] not in found
    assert {rows[2], "Save\tSpeichern", "Twenty-one\tEinundzwanzig"} <= set(found)
