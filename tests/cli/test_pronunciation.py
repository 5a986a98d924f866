"""The recipe, from a word list to a score, as its page describes it."""

import json
import random
import unicodedata
from pathlib import Path

import pytest
from toy import write_tsv

RECIPE = Path(__file__).parents[2] / "recipes" / "g2p.toml"
KOREAN = [chr(code) for code in range(0xAC00, 0xD7A4)]
GEORGIAN = [chr(code) for code in range(0x10D0, 0x10F1)]


def word_list(characters, count, chance):
    """Each letter has a made-up phone of several characters."""
    words = ["".join(chance.choices(characters, k=chance.randint(1, 2))) for _ in range(count)]
    letters = (unicodedata.normalize("NFD", word) for word in words)
    return list(zip(words, (" ".join(f"ʃ{ord(x):x}" for x in xs) for xs in letters), strict=True))


@pytest.mark.slow
def test_it_pronounces_georgian_and_korean_syllables_that_it_has_not_seen(run):
    chance = random.Random(0)
    chance.shuffle(syllables := list(KOREAN))
    seen, unseen = syllables[:8000], syllables[8000:]
    for name, some, count in ("train", seen, 2000), ("dev", seen, 20), ("test", unseen, 50):
        pairs = word_list(some, count, chance) + word_list(GEORGIAN, count // 2, chance)
        write_tsv(Path(f"{name}.tsv"), pairs)
    for side, name in enumerate(["words", "phones"]):
        Path(name).write_text("".join(f"{pair[side]}\n" for pair in pairs), "utf-8")

    files = "--train", "train.tsv", "--valid", "dev.tsv", "--output", "model"
    shorter = "--hidden-size", 64, "--epochs", 8, "--device", "cpu"
    assert "accuracy" in run("train", "--config", RECIPE, *files, *shorter).err
    run("translate", "words", "--model", "model", "--output", "found")
    scores = run("evaluate", "--reference", "phones", "found", "--metrics", "accuracy", "--json")
    assert json.loads(scores.out)["systems"]["found"]["accuracy"]["score"] > 90


@pytest.mark.parametrize("space", ["", " "])
def test_pronunciations_without_spaces_get_a_warning(run, space):
    words = [a + b + c for a in "kbm" for b in "aio" for c in "tnp"]
    write_tsv(Path("list.tsv"), [(word, f"/{space.join(word)}/") for word in words])
    files = "--train", "list.tsv", "--valid", "list.tsv", "--output", "model"
    result = run("train", "--config", RECIPE, *files, "--hidden-size", 8, "--max-steps", 1)
    assert ("such as '/ban/', is one token of its own" in result.err) == (not space)
