"""How a trained model is to get its text: as the corpus had it, unless a flag says otherwise."""

import re
from dataclasses import replace
from pathlib import Path

from cover_fast.corpus.pairs import Corpus
from cover_fast.settings import Settings, TextSettings
from cover_fast.text.sentences import sentence_ends
from cover_fast.training.config import TrainingConfig
from cover_fast.training.pairs import sample_pairs

_MAX_SOURCES = 20_000
_MIN_CHARACTERS = 120  # a small corpus says too little about the longest that a model can take
_FULL_STOP = re.compile(r"[.!?\u0964\u061f\u3002\uff01\uff1f]\W*$")
_CODE = re.compile(r"(?!gz|xz|md)[a-z]{2}(?![a-z])")


def text_settings(config: TrainingConfig, corpus: Corpus) -> TextSettings:
    """A model of single sentences gets single sentences. One of words or of paragraphs does not."""
    language, sample = config.source_language or _language(corpus), sample_pairs(corpus)
    sources = [source.strip() for source, _ in sample[:: -(-len(sample) // _MAX_SOURCES)]]
    ended = sum(bool(_FULL_STOP.search(source[-5:])) for source in sources)
    several = sum(bool(sentence_ends(source, language)) for source in sources)
    lengths = sorted(map(len, sources))
    return TextSettings(
        split_sentences=ended >= len(sources) / 2 and several <= len(sources) / 4,
        language=language,
        max_characters=max(lengths[len(lengths) * 999 // 1000], _MIN_CHARACTERS),
    )


def with_flags(settings: Settings, config: TrainingConfig) -> Settings:
    text = settings.text
    if config.split_sentences is not None:
        text = replace(text, split_sentences=config.split_sentences)
    return replace(settings, text=replace(text, language=config.source_language or text.language))


def _language(corpus: Corpus) -> str:
    """From the name of the source's column, or from a file name such as `train.de.gz`."""
    endings = Path(corpus.paths[0]).name.split(".")[:0:-1] if len(corpus.paths) == 2 else []
    codes = (_CODE.match(name.lower()) for name in [corpus.direction, *endings])
    return next((code[0] for code in codes if code), "en")
