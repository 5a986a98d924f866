"""A word stays protected until the fine-tuned model can translate it."""

import shutil

import pytest
from toy import SENTENCE_MODEL, sentence_pairs, write_tsv

from cover_fast import TrainingConfig, Translator, store, train
from cover_fast.corpus.pairs import Corpus
from cover_fast.training.lexicon import add_shortlist

NEW = [("One Tauranga two.", "Eins Tauranga zwei."), ("Nine one two.", "Sechs eins zwei.")]
NEW += [("Six nine.", "Sechs sechs."), ("Two nine one.", "Zwei sechs eins.")]


@pytest.fixture
def tune(tmp_path):
    parent = shutil.copytree(SENTENCE_MODEL, tmp_path / "parent")
    corpus = [write_tsv(tmp_path / "new.tsv", NEW * 25 + sentence_pairs(20))]
    add_shortlist(parent, Corpus(corpus), frequent=3, per_token=2)

    def run(**options):
        files = {"train": corpus, "valid": corpus, "output": tmp_path / "tuned"}
        return train(
            TrainingConfig(**files, init_from=parent, warmup_steps=0, **options), quiet=True
        )

    return run


def words(folder):
    return Translator.load(folder).tokenizers.source.words


def test_the_model_of_step_0_is_its_parent(tmp_path, tune):
    assert tune(max_steps=2, learning_rate=1).step == 0
    parent, tuned = tmp_path / "parent", tmp_path / "tuned"
    assert store.load_settings(tuned) == store.load_settings(parent)
    for name in store.SOURCE_WORDS, store.SHORTLIST, store.SOURCE_TOKENIZER:
        assert (tuned / name).read_bytes() == (parent / name).read_bytes()


def test_a_word_that_was_only_seen_stays_protected(tmp_path, tune):
    assert tune(max_steps=2, learning_rate=1e-4, metric="loss").step == 2
    assert words(tmp_path / "tuned") == words(SENTENCE_MODEL)


def test_a_word_that_was_learned_is_translated_and_a_name_is_kept(tmp_path, tune):
    tune(max_steps=60, learning_rate=0.01, average_steps=0)
    assert words(tmp_path / "tuned") - words(SENTENCE_MODEL) == {"nine"}
    sources, targets = map(list, zip(*NEW, strict=True))
    assert Translator.load(tmp_path / "tuned").translate(sources) == targets
