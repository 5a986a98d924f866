"""How a trained model is to get its text: as the corpus had it, unless a flag says otherwise."""

import math
import re
from dataclasses import replace
from pathlib import Path

from cover_fast.corpus.pairs import Corpus
from cover_fast.store.settings import Settings, TextSettings
from cover_fast.text.languages import Language, language_named
from cover_fast.text.sentences import sentence_ends
from cover_fast.training.config import TrainingConfig
from cover_fast.training.pairs import sample_pairs

_MAX_SOURCES = 20_000
_MIN_CHARACTERS = 120  # a small corpus says too little about the longest that a model can take
_FULL_STOP = re.compile(r"[.!?\u0964\u061f\u3002\uff01\uff1f]\W*$")
_NO_LANGUAGES = "gz", "xz", "md", "bz"


def text_settings(config: TrainingConfig, corpus: Corpus) -> TextSettings:
    """A model of single sentences gets single sentences. One of words or of paragraphs does not."""
    language, sample = source_language(config, corpus), sample_pairs(corpus)
    stride = math.ceil(len(sample) / _MAX_SOURCES)
    sources = [source.strip() for source, _ in sample[::stride]]
    splits = config.split_sentences
    if splits is None:
        splits = _are_sentences(sources, language_named(language))
    lengths = sorted(map(len, sources))
    return TextSettings(
        split_sentences=splits,
        language=language,
        target_language=_target_language(config, corpus),
        max_characters=max(lengths[len(lengths) * 999 // 1000], _MIN_CHARACTERS),
    )


def with_flags(settings: Settings, config: TrainingConfig) -> Settings:
    text = settings.text
    if config.split_sentences is not None:
        text = replace(text, split_sentences=config.split_sentences)
    text = replace(
        text,
        language=config.source_language or text.language,
        target_language=config.target_language or text.target_language,
    )
    return replace(settings, text=text)


def source_language(config: TrainingConfig, corpus: Corpus) -> str:
    return config.source_language or _named_language(corpus, 0) or "en"


def _target_language(config: TrainingConfig, corpus: Corpus) -> str | None:
    """Numbers must not be converted from a source's language that was only assumed."""
    knows_source = config.source_language or _named_language(corpus, 0)
    return config.target_language or (_named_language(corpus, 1) if knows_source else None)


def _named_language(corpus: Corpus, side: int) -> str | None:
    """From the name of the side's column, or from a file name such as `train.de.gz`."""
    if len(corpus.paths) == 2:
        names = Path(corpus.paths[side]).name.split(".")[:0:-1]
    else:
        names = corpus.direction.split(" to ")[side:][:1]
    for name in names:
        language = language_named(name)
        if len(language.code) == 2 and language.code not in _NO_LANGUAGES:
            return language.code if language == language_named(language.code) else name
    return None


def _are_sentences(sources: list[str], language: Language) -> bool:
    ended = sum(bool(_FULL_STOP.search(source[-5:])) for source in sources)
    if ended < len(sources) / 2:
        return False
    several = sum(bool(sentence_ends(source, language)) for source in sources)
    return several <= len(sources) / 4
