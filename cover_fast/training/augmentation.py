"""Teaches placeholders, by rewriting the pairs of a corpus.

A span that both sides share is always masked. Few corpora have enough of those, so some words are
masked together with their translations, and some phrases are wrapped in tags. Some pairs also lose
their full stops, as headings do, and some are joined into long sentences.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cover_fast.corpus.pairs import Pair
from cover_fast.text.characters import WORD
from cover_fast.text.languages import Language
from cover_fast.text.masking import Masker
from cover_fast.text.placeholders import CLOSING, Kind, Supply
from cover_fast.text.tokenizer import clean
from cover_fast.training.dictionary import Dictionary
from cover_fast.training.masking import Edit, MaskedPair, Range, encoded
from cover_fast.training.pairs import Encoded, TokenizedCorpus, sample_pairs

# The chance that a word of each sort is masked.
_NAME, _NUMERAL, _TERM, _NOUN = 0.3, 0.55, 0.04, 0.04
# The chance that a pair gets tags, gets a mark, loses its full stop, or starts a long sentence.
_TAGS, _MARK, _HEADING, _LONG = 0.06, 0.03, 0.06, 0.08
_JOINTS = ", ", ", ", ", ", ", ", ", ", "; ", ": ", " - ", ". "
_MAX_COPIES = 0.04  # of the corpus: pairs with numbers are scarce, so they are used twice
_SHORT = 120  # characters; a longer sentence is joined to no other
_TAGS_OF_EITHER_END = Kind.OPEN + Kind.CLOSE


class Link(NamedTuple):
    """A part of the source and its translation, and the kind that masks them, if any does."""

    source: Range
    target: Range
    kind: Kind | None = None


def augmented(corpus: TokenizedCorpus, language: Language, seed: int) -> Iterable[Encoded]:
    """The corpus as it is, unless its tokenizers have placeholders."""
    tokenizers = corpus.tokenizers
    if not tokenizers.source.placeholders:
        return corpus

    def fits(pair: Pair) -> bool:
        ids = (tokenizer.encode(text) for tokenizer, text in zip(tokenizers, pair, strict=True))
        return max(map(len, ids)) <= corpus.max_length

    masker = Masker.of(tokenizers.source, language)
    augment = Augmenter(sample_pairs(corpus.corpus), masker, seed, fits)
    return encoded(augment(pair for pair, _, _ in corpus), tokenizers)


class Augmenter:
    """Its choices follow from the seed and the order of the pairs.

    Pairs are joined only into one that `fits`. Placeholders are drawn in any order, so that all are
    learned equally well.
    """

    def __init__(
        self, sample: Sequence[Pair], masker: Masker, seed: int, fits: Callable[[Pair], bool]
    ) -> None:
        self._dictionary, self._chance = Dictionary(sample), random.Random(seed)
        self._masker, self._fits = masker, fits
        self._known = masker.names.words

    def __call__(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        waiting, wanted, copies = list[Pair](), 0, 0
        for seen, (source, target) in enumerate(pairs):
            pair = clean(source), clean(target)
            is_statement = all(side.endswith(".") and 1 < len(side) < _SHORT for side in pair)
            if is_statement and not waiting and self._happens(_LONG):
                wanted = self._chance.randint(2, 5)
            if is_statement and wanted:
                waiting.append(pair)
                if len(waiting) == wanted:
                    yield from self._joined(waiting)
                    waiting, wanted = [], 0
                continue
            if all(side[-1] in ".!" and len(side) > 1 for side in pair) and self._happens(_HEADING):
                pair = pair[0][:-1], pair[1][:-1]
            yield self._varied(pair, Supply(self._chance))
            if self._has_number(pair[0]) and copies < seen * _MAX_COPIES:
                copies += 1
                yield self._varied(pair, Supply(self._chance))
        if waiting:
            yield from self._joined(waiting)

    def _happens(self, chance: float) -> bool:
        return self._chance.random() < chance

    def _has_number(self, source: str) -> bool:
        words = source.lower().split()
        return any(word[0].isdigit() or word in self._dictionary.numerals for word in words)

    def _joined(self, pairs: list[Pair]) -> list[Pair]:
        supply = Supply(self._chance)
        source, target = self._varied(pairs[0], supply)
        for pair in pairs[1:]:
            more, translation = self._varied(pair, supply)
            joint, first = self._chance.choice(_JOINTS), WORD.match(translation)
            if joint != ". " and first and first[0].lower() in self._dictionary.small:
                translation = translation[0].lower() + translation[1:]
            source, target = source[:-1] + joint + more, target[:-1] + joint + translation
        if self._fits((source, target)):
            return [(source, target)]
        return [self._varied(pair, Supply(self._chance)) for pair in pairs]

    def _varied(self, pair: Pair, supply: Supply) -> Pair:
        draft = MaskedPair(pair, self._masker, supply)
        links = [
            Link(x.source, x.target)
            for x in draft.edits
            if x.placeholder not in _TAGS_OF_EITHER_END
        ]
        for link in self._word_links(draft):
            links.append(link)
            if link.kind is not None:
                _mask(draft, link.source, link.target, link.kind)
        links.sort(key=lambda link: link.source)
        if links and self._happens(_MARK):
            self._add_mark(draft, self._chance.choice(links))
        if self._happens(_TAGS):
            self._add_tags(draft, links)
        return draft.texts()

    def _add_mark(self, draft: MaskedPair, link: Link) -> None:
        """In the place of a word, as "&" stands for one, or beside it."""
        is_masked = any(edit.source == link.source for edit in draft.edits)
        if not is_masked and self._happens(0.4):
            _mask(draft, link.source, link.target, Kind.MARK)
        else:
            side = self._chance.randrange(2)
            _mask(draft, _at(link.source[side]), _at(link.target[side]), Kind.MARK)

    def _add_tags(self, draft: MaskedPair, links: list[Link]) -> None:
        """Around a phrase, and now and then around more: inside it, or after it."""
        first = self._chance.randrange(len(links) or 1)
        phrase = links[first : first + self._chance.choice((1, 1, 2, 2, 3, 5))]
        if not phrase:
            return
        start = min(link.target[0] for link in phrase)
        end = max(link.target[1] for link in phrase)
        if sum(start <= link.target[0] < end for link in links) > len(phrase):
            return
        if opening := draft.supply.take(Kind.OPEN):
            # Where tags meet, the inner one opens last and closes first.
            draft.edits.append(Edit(_at(phrase[0].source[0]), _at(start), opening))
            draft.edits.insert(0, Edit(_at(phrase[-1].source[1]), _at(end), CLOSING[opening]))
        if self._happens(0.35):
            later = [link for link in links[first + len(phrase) :] if link.target[0] >= end]
            self._add_tags(draft, phrase if len(phrase) > 1 else later)

    def _word_links(self, draft: MaskedPair) -> Iterator[Link]:
        """Links each word to at most one, the likeliest translations first."""
        source = _single_words(draft.source, [edit.source for edit in draft.edits])
        target = _single_words(draft.target, [edit.target for edit in draft.edits])
        candidates = []
        for word in source:
            options = self._dictionary.translations.get(word, {})
            if word not in self._known:
                options = options | {word: 2.0, f"{word}s": 2.0}
            candidates += [(options[other], word, other) for other in options.keys() & target]
        for dice, word, other in sorted(candidates, reverse=True):
            if word in source and other in target:
                yield self._link(source.pop(word), target.pop(other), dice)

    def _link(self, source: re.Match[str], target: re.Match[str], dice: float) -> Link:
        word, other, dictionary = source[0].lower(), target[0].lower(), self._dictionary
        is_unseen = word not in self._known and source[0][0].isupper()
        if (is_unseen or word in dictionary.names) and len(word) > 1 and other[:3] == word[:3]:
            if is_unseen or self._happens(_NAME):
                is_genitive = other == f"{word}s"  # which keeps its ending
                end = target.end() - 1 if is_genitive else target.end()
                return Link(source.span(), (target.start(), end), Kind.NAME)
        elif word in dictionary.numerals:
            if self._happens(_NUMERAL):
                return Link(source.span(), target.span(), Kind.NUMBER)
        elif word in dictionary.content and dice > 0.3:
            if self._happens(_TERM):
                return Link(source.span(), target.span(), Kind.TERM)
            if other not in dictionary.small and self._happens(_NOUN):
                kind = Kind.NUMBER if self._happens(0.25) else Kind.NAME
                return Link(source.span(), target.span(), kind)
        return Link(source.span(), target.span())


def _mask(draft: MaskedPair, source: Range, target: Range, kind: Kind) -> None:
    if placeholder := draft.supply.take(kind):
        draft.edits.append(Edit(source, target, placeholder))


def _single_words(text: str, taken: list[Range]) -> dict[str, re.Match[str]]:
    """The words that occur once, outside `taken`, and are no part of a contraction."""
    found: dict[str, list[re.Match[str]]] = {}
    for match in WORD.finditer(text):
        found.setdefault(match[0].lower(), []).append(match)
    return {
        word: match
        for word, (match, *others) in found.items()
        if not others
        and text[match.start() - 1 : match.start()] not in ("'", "\u2019")
        and text[match.end() : match.end() + 2] not in ("'t", "\u2019t")
        and not any(start < match.end() and match.start() < end for start, end in taken)
    }


def _at(place: int) -> Range:
    return place, place
