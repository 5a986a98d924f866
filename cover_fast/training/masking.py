"""Pairs with placeholders for the spans that both sides share, as a search would see them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cover_fast.config import END
from cover_fast.corpus.pairs import Pair
from cover_fast.text.languages import Language
from cover_fast.text.masking import Masker, placeholders_for
from cover_fast.text.names import NameFinder
from cover_fast.text.placeholders import PLACEHOLDERS, Placed, Supply, with_placeholders
from cover_fast.text.tokenizer import Tokenizers, clean
from cover_fast.training.dictionary import known_words
from cover_fast.training.pairs import Encoded, TokenizedCorpus

Range = tuple[int, int]

_NO_PLACEHOLDERS = dict.fromkeys(map(ord, PLACEHOLDERS))


class Edit(NamedTuple):
    """A placeholder for a part of the source, and for its translation."""

    source: Range
    target: Range
    placeholder: str


class MaskedPair:
    """A pair as it is read, and its `edits`. These start with the spans that both sides share.

    A span that only the source has is left, since the model would learn to drop its placeholder.
    """

    def __init__(self, pair: Pair, masker: Masker, supply: Supply) -> None:
        plain = masker.read(pair[0].translate(_NO_PLACEHOLDERS))
        self.source = plain.text
        self.target = clean(pair[1].translate(_NO_PLACEHOLDERS))
        self.supply = supply
        shared = masker.shared_spans(plain, self.target)
        placeholders = placeholders_for([span for span, _ in shared], supply)
        self.edits = [
            Edit((span.start, span.end), (found.start, found.end), placeholder)
            for (span, found), placeholder in zip(shared, placeholders, strict=True)
            if placeholder is not None
        ]

    def texts(self) -> Pair:
        source = (Placed(*edit.source, edit.placeholder) for edit in self.edits)
        target = (Placed(*edit.target, edit.placeholder) for edit in self.edits)
        return clean(with_placeholders(self.source, source)), clean(
            with_placeholders(self.target, target)
        )


def masked(pair: Pair, masker: Masker) -> Pair:
    return MaskedPair(pair, masker, Supply()).texts()


def masked_sample(sample: Sequence[Pair], language: Language) -> list[Pair]:
    """For training the tokenizers. A model will know the sample's own characters and words."""
    characters = {character for source, _ in sample for character in source}
    masker = Masker(NameFinder(characters, known_words(sample), language), language)
    return [masked(pair, masker) for pair in sample]


def with_spans_masked(corpus: TokenizedCorpus, language: Language) -> Iterable[Encoded]:
    """The corpus as it is, unless its tokenizers have placeholders."""
    if not corpus.tokenizers.source.placeholders:
        return corpus
    masker = Masker.of(corpus.tokenizers.source, language)
    return encoded((masked(pair, masker) for pair, _, _ in corpus), corpus.tokenizers)


def encoded(pairs: Iterable[Pair], tokenizers: Tokenizers) -> Iterator[Encoded]:
    for source, target in pairs:
        source_ids, target_ids = tokenizers.source.encode(source), tokenizers.target.encode(target)
        yield (source, target), [*source_ids, END], [*target_ids, END]
