"""Which words of a translation come from which words of its source.

Words are what spaces separate. Spacing is all that masking and restoring change besides the spans,
so a place in a text is found by counting its other characters.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from cover_fast.decoding.hypothesis import AttentionMap, Deferred
from cover_fast.text.characters import normalized
from cover_fast.text.tokenizer import text_of, word_groups
from cover_fast.translation.segments import Outline, Segment

Alignment = list[tuple[int, int]]

_MAX_BLOCK = 10  # more words than this on both sides, such as a typed paragraph, are not aligned


class Attended(NamedTuple):
    """A segment and its translation. The pieces are without end tokens, and with placeholders."""

    source_pieces: list[str]
    source_words: list[str]
    target_pieces: list[str]
    text: str
    attention: AttentionMap


class _Word(NamedTuple):
    """A word of masked text: its tokens, its characters once restored, and its placeholder."""

    tokens: slice
    characters: range
    placeholder: str


class _Link(NamedTuple):
    """Characters of the source and of the translation, counted without the spaces."""

    source: range
    target: range
    is_copy: bool


@dataclass(frozen=True)
class Trace(Deferred):
    """All that the alignment of one translation is worked out from, when it is read."""

    line: str
    outline: Outline
    parts: Sequence[Attended]

    def value(self) -> Alignment:
        """Copied text is aligned with its original, and another word with the most attended one."""
        source_words = self._source_words()
        target_words = _word_of_each_character(
            self.outline.joined([x.text for x in self.parts]).split()
        )
        pairs = set[tuple[int, int]]()
        for link in self._links():
            source = source_words[link.source.start : link.source.stop]
            target = target_words[link.target.start : link.target.stop]
            if link.is_copy and len(link.source) == len(link.target):
                pairs.update(zip(source, target, strict=False))
            elif min(len(set(source)), len(set(target))) <= _MAX_BLOCK:
                pairs.update(product(set(source), set(target)))
        return sorted(pairs)

    def _source_words(self) -> list[int]:
        """For each character that was read, the word of the line in which it was typed."""
        typed = _word_of_each_character([normalized(word) for word in self.line.split()])
        plain, words, place = self.outline.plain, [], 0
        for i, character in enumerate(plain.text):
            if not character.isspace():
                words += typed[place : place + 1]
                place += len(plain.spellings.get(i, character))
        return words

    def _links(self) -> Iterator[_Link]:
        text, segments, gaps = self.outline.plain.text, self.outline.segments, self.outline.gaps
        source, target, done = range(0), range(0), 0
        for segment, gap, part in zip(segments, gaps, self.parts, strict=False):
            source, target = _next(source, text[done : segment.start]), _next(target, gap)
            yield _Link(source, target, is_copy=True)
            source = _next(source, text[segment.start : segment.end])
            target = _next(target, part.text)
            yield from _segment_links(segment, part, source, target)
            done = segment.end
        yield _Link(_next(source, text[done:]), _next(target, gaps[-1]), is_copy=True)


def _segment_links(
    segment: Segment, part: Attended, source: range, target: range
) -> Iterator[_Link]:
    fillers = segment.masked.fillers
    source_sizes = {placeholder: _size(x.source) for placeholder, x in fillers.items()}
    source_words = _words(word_groups(part.source_pieces), part.source_words, source_sizes, source)
    originals = {word.placeholder: word for word in source_words}
    plain_words = [word for word in source_words if not word.placeholder] or source_words

    groups = word_groups(part.target_pieces)
    texts = [text_of(part.target_pieces[group]) for group in groups]
    target_sizes = {placeholder: _size(x.text) for placeholder, x in fillers.items()}
    for word in _words(groups, texts, target_sizes, target):
        if word.placeholder and word.placeholder in originals:
            yield _Link(originals[word.placeholder].characters, word.characters, is_copy=True)
        elif plain_words and word.characters:
            rows = map(part.attention.row, range(word.tokens.start, word.tokens.stop))
            weights = list(map(sum, zip(*rows, strict=True)))
            attended = max(plain_words, key=lambda x: sum(weights[x.tokens]))
            yield _Link(attended.characters, word.characters, is_copy=False)


def _words(
    groups: Sequence[slice], texts: Sequence[str], sizes: Mapping[str, int], within: range
) -> list[_Word]:
    """`sizes` has the size of what each placeholder stands for."""
    words, start = [], within.start
    for tokens, text in zip(groups, texts, strict=False):
        size = sum(sizes.get(character, 1) for character in "".join(text.split()))
        end = min(start + size, within.stop)
        words.append(_Word(tokens, range(start, end), text[0] if text[:1] in sizes else ""))
        start = end
    return words


def _word_of_each_character(words: Sequence[str]) -> list[int]:
    return [i for i, word in enumerate(words) for _ in range(_size(word))]


def _next(last: range, text: str) -> range:
    return range(last.stop, last.stop + _size(text))


def _size(text: str) -> int:
    return sum(map(len, text.split()))
