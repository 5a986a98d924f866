"""What a fine-tuned model's folder has beyond its parent's: words, and shortlist candidates.

A run starts with the parent's. It adds to them when it ends, and only if its own model was better.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch

from cover_fast import store
from cover_fast.config import ModelConfig
from cover_fast.corpus.pairs import Corpus, Pair
from cover_fast.decoding.engine import Engine
from cover_fast.store.shortlist import Shortlist
from cover_fast.text.characters import WORD
from cover_fast.training.dictionary import Dictionary, known_words
from cover_fast.training.folder import RunFolder
from cover_fast.training.lexicon import build_shortlist
from cover_fast.training.pairs import Pairs, sample_pairs
from cover_fast.translation.translator import Translator

_TRIALS = 4  # sentences, in each of which a word must come out right
_LEAST_DICE = 0.5


def inherit_shortlist(parent: Path, folder: RunFolder, model: ModelConfig) -> None:
    if (parent / store.SHORTLIST).exists():
        store.save_shortlist(store.load_shortlist(parent, model), folder.path)


def add_what_was_learned(parent: Path, folder: RunFolder, corpus: Corpus) -> None:
    model = store.load_config(folder.path)
    shortlist = build_shortlist(Pairs.open(folder.corpus), model)
    if (parent / store.SHORTLIST).exists():  # a small corpus has few candidates of its own
        inherited = store.load_shortlist(parent, model)
        shortlist = Shortlist(
            torch.cat([inherited.frequent, shortlist.frequent]).unique(),
            torch.cat([inherited.translations, shortlist.translations], dim=1),
        )
    store.save_shortlist(shortlist, folder.path)

    tokenizers = store.load_tokenizers(parent, model)
    if tokenizers.source.placeholders:
        sample, old = sample_pairs(corpus), tokenizers.source.words
        known = set(map(str.lower, old))
        new = {word for word in known_words(sample) if word.lower() not in known}
        tokenizers.source.words = old | new
        settings = store.load_settings(folder.path).text
        translator = Translator(Engine.load(folder.path), tokenizers, settings=settings)
        learned = _learned(set(map(str.lower, new)), sample, translator)
        tokenizers.source.words = old | {word for word in new if word.lower() in learned}
        store.save_tokenizers(tokenizers, folder.path)


def _learned(words: set[str], sample: Sequence[Pair], translator: Translator) -> set[str]:
    """The words whose translation the model writes, when it is shown them. A name that the corpus
    copies was hidden in training, so it is never among them."""
    translations = Dictionary(sample).translations
    trials = defaultdict[str, list[tuple[str, str]]](list)  # a source, and the word's translation
    for source, target in sample:
        present = _words_of(target)
        for word in (_words_of(source) & words) - present:
            options = [(dice, x) for x, dice in translations.get(word, {}).items() if x in present]
            dice, translation = max(options, default=(0, ""))
            if dice >= _LEAST_DICE and len(trials[word]) < _TRIALS:
                trials[word].append((source, translation))
    sources = sorted({source for tried in trials.values() for source, _ in tried})
    outputs = dict(zip(sources, translator.translate(sources, split_sentences=False), strict=True))
    return {
        word
        for word, tried in trials.items()
        if all(translation in _words_of(outputs[source]) for source, translation in tried)
    }


def _words_of(text: str) -> set[str]:
    return set(WORD.findall(text.lower()))
