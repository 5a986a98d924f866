import re
import string
import sys
from collections import Counter
from dataclasses import replace

import pytest
from toy import SENTENCE_MODEL, number_pairs, number_run, sentence_pairs, write_tsv

from cover_fast import Translator, store, train
from cover_fast.corpus.pairs import Corpus
from cover_fast.store.settings import TextSettings
from cover_fast.text.languages import language_named
from cover_fast.text.masking import Masker
from cover_fast.text.names import NameFinder
from cover_fast.text.placeholders import PLACEHOLDERS, Kind
from cover_fast.training.augmentation import Augmenter
from cover_fast.training.dictionary import known_words
from cover_fast.training.masking import masked
from cover_fast.training.text_settings import text_settings

PAIRS = sentence_pairs(1500)
PLACEHOLDER = re.compile(f"[{PLACEHOLDERS}]")


def masker_knowing(words):
    english = language_named("en")
    return Masker(NameFinder(string.ascii_lowercase, words, english), english)


def augment(seed=1, fits=lambda pair: True):
    return list(Augmenter(PAIRS, masker_knowing(known_words(PAIRS)), seed, fits)(PAIRS))


def test_spans_are_masked_where_both_sides_have_them():
    (one, two, *_), (name, *_) = Kind.NUMBER, Kind.NAME
    opening, closing = Kind.OPEN[0], Kind.CLOSE[0]
    pair = "<b>Pay</b> 1,000 by 5, or 7, Okonkwo.", "Okonkwo, bis 5 <b>zahle</b> 1.000 oder sieben."
    assert masked(pair, masker_knowing({"pay", "by", "or"})) == (
        f"{opening} Pay {closing} {one} by {two}, or 7, {name}.",
        f"{name}, bis {two} {opening} zahle {closing} {one} oder sieben.",
    )


@pytest.mark.parametrize(
    "line",
    [
        "One <i>two <b>three</i> four</b> five.",
        "One Jeb Okonkwo two Dr. Six 東京 three.",
        "One [two](three) _four_ 5 mg +49 30 1234 six.",
    ],
)
def test_training_masks_a_source_as_translating_does(line):
    translator = Translator.load(SENTENCE_MODEL)
    source = translator.tokenizers.source
    [[best]] = translator.search([line])
    taught, _ = masked((line, best.text), Masker.of(source, language_named("en")))
    tokens = [x for x in source.pieces(source.encode(taught)) if not PLACEHOLDER.search(x)]
    assert len(source.encode(taught)) + 1 == len(best.source_pieces)
    assert tokens == [x for x in best.source_pieces if x in tokens]


def test_a_placeholder_in_the_corpus_is_never_taught_as_one():
    assert masked((f"a{PLACEHOLDERS[0]} b", "c d"), masker_knowing(set())) == ("a b", "c d")


def test_every_placeholder_is_taught_once_a_side_in_the_place_of_its_translation():
    pairs = augment()
    assert set(PLACEHOLDER.findall(str.join("", (s for s, _ in pairs)))) == set(PLACEHOLDERS)
    for source, target in pairs:
        counts = Counter(PLACEHOLDER.findall(source))
        assert set(counts.values()) <= {1}
        assert counts == Counter(PLACEHOLDER.findall(target))
    # This corpus translates word for word, so a placeholder has the same place on both sides.
    shapes = [[re.sub(r"[A-Za-zü]+", "w", side) for side in pair] for pair in pairs]
    assert sum(source == target for source, target in shapes) > 0.98 * len(shapes)


def test_the_seed_fixes_the_result():
    assert augment(1) == augment(1) != augment(2)


def test_pairs_are_joined_only_if_they_fit():
    assert any(", " in source for source, _ in augment())
    apart = augment(fits=lambda pair: False)
    assert len(apart) >= len(PAIRS)
    assert not any(", " in source for source, _ in apart)


def test_rare_names_are_not_known_words():
    pairs = [("See Tom.", "Sieh Tom.")] * 20 + [("See Okonkwo.", "Sieh Okonkwo.")] * 3
    assert known_words(pairs) == {"see", "Tom"}


def test_the_settings_follow_the_corpus(tmp_path):
    config = number_run(tmp_path)

    def settings(pairs, **flags):
        corpus = Corpus([write_tsv(tmp_path / "corpus.tsv", pairs)])
        return text_settings(replace(config, **flags), corpus)

    assert settings(PAIRS) == TextSettings(split_sentences=True, language="en", max_characters=120)
    assert not settings(number_pairs(50)).split_sentences
    assert not settings([(f"{s} {s}", f"{t} {t}") for s, t in PAIRS]).split_sentences
    assert settings([("fr", "de"), *PAIRS]).language == "fr"
    assert settings(PAIRS, source_language="pl").language == "pl"
    assert settings([("deu_Latn", "eng_Latn"), *PAIRS]).language == "de"
    assert settings([("Take vitamin C\u00a0. It helps.", "Nimm es."), *PAIRS]).split_sentences
    files = [tmp_path / "train.en-de.de", tmp_path / "train.en-de.en"]
    for file in files:
        file.write_text("Ja.\n")
    assert text_settings(config, Corpus(files)).language == "de"
    assert text_settings(config, Corpus(files)).target_language == "en"
    assert settings([("English", "de-CH"), *PAIRS]).target_language == "de-CH"
    assert settings([("source", "de"), *PAIRS]).target_language is None
    assert settings(PAIRS, target_language="fr").target_language == "fr"


def test_training_with_protect_and_resuming_with_a_flag(tmp_path):
    files = {"train": [write_tsv(tmp_path / "sentences.tsv", PAIRS[:200])], "max_steps": 2}
    config = number_run(tmp_path, **files, tokenizer="subword", protect=True)
    train(config, quiet=True)
    translator = Translator.load(config.output, glossary={"two": "Paar"})
    [text] = translator.translate(["One two 47. See {name}."], max_length=8)
    assert [text.count(span) for span in ("Paar", "47", "{name}")] == [1, 1, 1]
    train(replace(config, max_steps=3, split_sentences=False), quiet=True)
    assert store.load_settings(config.output).text.split_sentences is False


def test_a_run_that_splits_no_lines_needs_no_splitter(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencex", None)
    corpus = [write_tsv(tmp_path / "two.tsv", [(f"{s} {s}", f"{t} {t}") for s, t in PAIRS[:50]])]
    config = number_run(tmp_path, train=corpus, valid=corpus, max_steps=1, split_sentences=False)
    train(config, quiet=True)
    assert Translator.load(config.output).translate(["One two. Six five."], max_length=3)[0]


def test_words_cannot_be_protected(tmp_path):
    with pytest.raises(ValueError, match="protect needs the subword or the char tokenizer"):
        number_run(tmp_path, protect=True)
