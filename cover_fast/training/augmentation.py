"""Teaches placeholders, by rewriting the pairs of a corpus.

A span that both sides share is always masked. Few corpora have enough of those, so some words are
masked together with their translations, and some phrases are wrapped in tags. Some pairs also lose
their full stops, as headings do, and some are joined into long sentences.
"""

import random
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from cover_fast.config import END
from cover_fast.corpus.pairs import Pair
from cover_fast.text.placeholders import PLACEHOLDERS, Kind, spaced
from cover_fast.text.spans import WORD, find_spans
from cover_fast.text.tokenizer import Tokenizers, clean
from cover_fast.training.dictionary import Dictionary
from cover_fast.training.pairs import Encoded, Encoder, sample_pairs

# The chance that a word of each sort is masked.
_NAME, _NUMERAL, _TERM, _NOUN = 0.3, 0.55, 0.04, 0.04
# The chance that a pair gets tags, gets a mark, loses its full stop, or starts a long sentence.
_TAGS, _MARK, _HEADING, _LONG = 0.06, 0.03, 0.06, 0.08
_JOINTS = ", ", ", ", ", ", ", ", ", ", "; ", ": ", " - ", ". "
_MAX_COPIES = 0.04  # of the corpus: pairs with numbers are scarce, so they are used twice
_SHORT = 120  # characters; a longer sentence is joined to no other
_NO_PLACEHOLDERS = dict.fromkeys(map(ord, PLACEHOLDERS))

Range = tuple[int, int]


class Link(NamedTuple):
    """A part of the source and its translation, and the kind that masks them, if any does."""

    source: Range
    target: Range
    kind: Kind | None = None


class _Draft:
    """A pair and the edits to make in it. It takes its placeholders out of `free`."""

    def __init__(self, pair: Pair, free: dict[Kind, list[str]]) -> None:
        self.pair, self._free = pair, free
        self._edits: list[tuple[Range, Range, str]] = []

    def mask(self, source: Range, target: Range, kind: Kind) -> None:
        if self._free[kind]:
            self._edits.append((source, target, self._free[kind].pop()))

    def wrap(self, opening: tuple[Range, Range], closing: tuple[Range, Range]) -> None:
        if self._free[Kind.OPEN]:
            placeholder = self._free[Kind.OPEN].pop()
            self._edits.append((*opening, placeholder))
            self._edits.insert(0, (*closing, Kind.CLOSE.value[Kind.OPEN.value.index(placeholder)]))

    def edited(self) -> Pair:
        def side(text: str, edits: list[tuple[Range, str]]) -> str:
            parts, done = list[str](), 0
            for (start, end), placeholder in sorted(edits, key=lambda edit: edit[0]):
                parts += text[done:start].translate(_NO_PLACEHOLDERS), spaced(placeholder)
                done = max(done, end)
            return clean("".join(parts) + text[done:].translate(_NO_PLACEHOLDERS))

        return (
            side(self.pair[0], [(source, mask) for source, _, mask in self._edits]),
            side(self.pair[1], [(target, mask) for _, target, mask in self._edits]),
        )


def masked(pair: Pair, known: Container[str] | None = None) -> Pair:
    """With placeholders for the spans that both sides share, and for shared names not `known`."""
    draft = _Draft(pair, {kind: list(reversed(kind.value)) for kind in Kind})
    links = _mask_shared(draft)
    if known is not None:
        source = _single_words(pair[0], [link.source for link in links])
        target = _single_words(pair[1], [link.target for link in links])
        for word, match in source.items():
            if word not in known and word in target and match[0][0].isupper():
                draft.mask(match.span(), target[word].span(), Kind.NAME)
    return draft.edited()


def with_spans_masked(encoder: Encoder) -> Iterable[Encoded]:
    """The encoder's pairs as a search would see them, if its tokenizers have placeholders."""
    if not encoder.tokenizers.source.placeholders:
        return encoder
    known = set(map(str.lower, encoder.tokenizers.source.words))
    return _encoded((masked(pair, known) for pair, _, _ in encoder), encoder.tokenizers)


def augmented(encoder: Encoder, seed: int) -> Iterable[Encoded]:
    """The encoder's pairs, augmented if its tokenizers have placeholders."""
    tokenizers = encoder.tokenizers
    if not tokenizers.source.placeholders:
        return encoder

    def fits(pair: Pair) -> bool:
        ids = (tokenizer.encode(text) for tokenizer, text in zip(tokenizers, pair, strict=True))
        return max(map(len, ids)) <= encoder.max_length

    augment = Augmenter(sample_pairs(encoder.corpus), tokenizers.source.words, seed, fits)
    return _encoded(augment(pair for pair, _, _ in encoder), tokenizers)


def _encoded(pairs: Iterable[Pair], tokenizers: Tokenizers) -> Iterator[Encoded]:
    for pair in pairs:
        source, target = (t.encode(x) for t, x in zip(tokenizers, pair, strict=True))
        yield pair, [*source, END], [*target, END]


class Augmenter:
    """Its choices follow from the seed and the order of the pairs.

    Pairs are joined only into one that `fits`.
    """

    def __init__(
        self, sample: Sequence[Pair], known: frozenset[str], seed: int, fits: Callable[[Pair], bool]
    ) -> None:
        self._dictionary, self._chance = Dictionary(sample), random.Random(seed)
        self._known, self._fits = {word.lower() for word in known}, fits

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
            yield self._varied(pair, self._shuffled())
            if self._has_number(pair[0]) and copies < seen * _MAX_COPIES:
                copies += 1
                yield self._varied(pair, self._shuffled())
        if waiting:
            yield from self._joined(waiting)

    def _happens(self, chance: float) -> bool:
        return self._chance.random() < chance

    def _has_number(self, source: str) -> bool:
        words = source.lower().split()
        return any(word[0].isdigit() or word in self._dictionary.numerals for word in words)

    def _shuffled(self) -> dict[Kind, list[str]]:
        """Drawn in any order, all placeholders are learned equally well."""
        return {kind: self._chance.sample(kind.value, len(kind.value)) for kind in Kind}

    def _joined(self, pairs: list[Pair]) -> list[Pair]:
        free = self._shuffled()
        source, target = self._varied(pairs[0], free)
        for pair in pairs[1:]:
            more, translation = self._varied(pair, free)
            joint, first = self._chance.choice(_JOINTS), WORD.match(translation)
            if joint != ". " and first and first[0].lower() in self._dictionary.small:
                translation = translation[0].lower() + translation[1:]
            source, target = source[:-1] + joint + more, target[:-1] + joint + translation
        if self._fits((source, target)):
            return [(source, target)]
        return [self._varied(pair, self._shuffled()) for pair in pairs]

    def _varied(self, pair: Pair, free: dict[Kind, list[str]]) -> Pair:
        draft = _Draft(pair, free)
        links = _mask_shared(draft)
        for link in self._word_links(pair, links[:]):
            links.append(link)
            if link.kind is not None:
                draft.mask(link.source, link.target, link.kind)
        links.sort(key=lambda link: link.source)
        if links and self._happens(_MARK):
            source, target, kind = self._chance.choice(links)
            if kind is None and self._happens(0.4):  # as "&" stands for a word
                draft.mask(source, target, Kind.MARK)
            else:
                end = self._chance.randrange(2)
                draft.mask(_at(source[end]), _at(target[end]), Kind.MARK)
        if self._happens(_TAGS):
            self._add_tags(draft, links)
        return draft.edited()

    def _add_tags(self, draft: _Draft, links: list[Link]) -> None:
        """Around a phrase, and now and then around more: inside it, or after it."""
        first = self._chance.randrange(len(links) or 1)
        phrase = links[first : first + self._chance.choice((1, 1, 2, 2, 3, 5))]
        if not phrase:
            return
        start, end = min(k.target[0] for k in phrase), max(k.target[1] for k in phrase)
        if sum(start <= link.target[0] < end for link in links) > len(phrase):
            return
        opening, closing = (phrase[0].source[0], start), (phrase[-1].source[1], end)
        draft.wrap((_at(opening[0]), _at(opening[1])), (_at(closing[0]), _at(closing[1])))
        if self._happens(0.35):
            later = [k for k in links[first + len(phrase) :] if k.target[0] >= end]
            self._add_tags(draft, phrase if len(phrase) > 1 else later)

    def _word_links(self, pair: Pair, taken: list[Link]) -> Iterator[Link]:
        """Links each word to at most one, the likeliest translations first."""
        source = _single_words(pair[0], [link.source for link in taken])
        target = _single_words(pair[1], [link.target for link in taken])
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
                end = target.end() - (other == f"{word}s")  # a genitive keeps its ending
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


def _mask_shared(draft: _Draft) -> list[Link]:
    """Masks the spans of both sides, and returns them, less the tags."""
    source, target = draft.pair
    unused: dict[str, list[Range]] = {}
    for span in find_spans(target):
        unused.setdefault(_key(target[span.start : span.end], span.kind), []).append(span[:2])
    links, unclosed = [], list[Link]()
    for span in find_spans(source):
        if same := unused.get(_key(source[span.start : span.end], span.kind)):
            link = Link(span[:2], same.pop(0), span.kind)
            if span.kind is Kind.OPEN:
                unclosed.append(link)
            elif span.kind is Kind.CLOSE and unclosed:
                draft.wrap(unclosed.pop()[:2], link[:2])
            else:
                draft.mask(*link[:2], Kind.MARK if span.kind is Kind.CLOSE else span.kind)
                links.append(link)
    for link in unclosed:
        draft.mask(*link[:2], Kind.MARK)
    return links


def _key(text: str, kind: Kind) -> str:
    """Languages write the same number with different separators."""
    return (kind is Kind.NUMBER and "".join(filter(str.isdigit, text))) or text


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
