"""From a line to the segments that the model translates, and the text between them."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from cover_fast.text.characters import WORD, PlainText, normalized, with_plain_breaks
from cover_fast.text.glossary import Glossary
from cover_fast.text.languages import Language
from cover_fast.text.masking import Masked, Masker, mask, reach
from cover_fast.text.names import with_titles_joined
from cover_fast.text.numbers import NumberWriter
from cover_fast.text.placeholders import PLACEHOLDERS, Kind
from cover_fast.text.sentences import line_ends, sentence_ends
from cover_fast.text.spans import Span
from cover_fast.translation.trimming import is_bare, stripped, trimmed

_PAUSE = re.compile(r"[,;:](?=\s)|\s[-\u2013\u2014](?=\s)")
_CLOSING_TAGS = f"{Kind.CLOSE} "
_NO_GAPS = "", ""
_START = attrgetter("start")


class Segment(NamedTuple):
    """`text[start:end]` as the model reads it: a sentence, or a part of one that is too long.

    Attributes:
        capitals: whether it is in capitals, so that the translation is to be.
        continues: whether it starts in the middle of a sentence.
        unpunctuated: whether it ends without punctuation, so that the translation is to.
        escapes_apostrophes: whether the line writes them as `\\'`, so that the translation is to.
    """

    start: int
    end: int
    masked: Masked
    capitals: bool = False
    continues: bool = False
    unpunctuated: bool = False
    escapes_apostrophes: bool = False


class Outline(NamedTuple):
    """A line's translation is the `gaps`, with those of the `segments` between them."""

    plain: PlainText
    segments: Sequence[Segment]
    gaps: Sequence[str]

    def joined(self, translations: Sequence[str]) -> str:
        return self.gaps[0] + "".join(map(str.__add__, translations, self.gaps[1:]))

    @classmethod
    def copying(cls, text: str, plain: PlainText) -> "Outline":
        """That of a line which has nothing to translate, and comes out as `text`."""
        return cls(plain, [], [text])


@dataclass(frozen=True, kw_only=True)
class Segmenter:
    """Without a `masker` and without `splits`, a line reaches the tokenizer as it is.

    Attributes:
        splits: whether each sentence is a segment of its own. Each line of a text always is.
        max_characters: a longer sentence is cut into parts.
        trims: whether the model is spared what merely surrounds a sentence. It needs a `masker`.
    """

    masker: Masker | None
    glossary: Glossary | None
    language: Language
    write_numbers: NumberWriter | None
    splits: bool
    max_characters: int | None
    trims: bool

    def __call__(self, line: str) -> Outline:
        if self.masker is not None:
            plain = self.masker.read(line)
            spans = self.masker.spans(plain.text, self.glossary)
        elif self.splits or "\n" in line:
            plain, spans = PlainText(normalized(line)), []
        else:
            return Outline(PlainText(line), [Segment(0, len(line), Masked(line))], _NO_GAPS)

        text = plain.text
        if self.splits:
            ends = sentence_ends(text, self.language, spans)
            spans = with_titles_joined(text, spans, ends)
        else:
            ends = line_ends(text, spans)
        if spans and self.write_numbers:
            spans = self.write_numbers(plain, spans)
        if not ends and not spans and self._is_one_segment(text):
            whole = self._segment(plain, 0, len(text), spans, continues=False)
            if whole is not None:
                return Outline(plain, (whole,), _NO_GAPS)

        segments: list[Segment] = []
        for start, end in pairwise([0, *ends, len(text)]):
            segments += self._segments(plain, start, end, spans)

        if not segments and not any(span.translation for span in spans):
            as_it_is = with_plain_breaks(line)
            return Outline.copying(as_it_is if as_it_is.strip() else "", plain)
        gaps, done = [], 0
        for segment in segments:
            gaps.append(_copied(plain, done, segment.start, spans))
            done = segment.end
        gaps.append(_copied(plain, done, len(text), spans))
        return Outline(plain, segments, gaps)

    def _is_one_segment(self, text: str) -> bool:
        """Whether a sentence without spans is neither cut nor trimmed. Most lines are such."""
        is_short = self.max_characters is None or len(text) <= self.max_characters
        return is_short and bool(text) and is_bare(text, 0, len(text), ())

    def _segments(
        self, plain: PlainText, start: int, end: int, spans: list[Span]
    ) -> Iterator[Segment]:
        """Those of one sentence: itself, or its parts if it is too long or has too many spans."""
        text, continues = plain.text, False
        spans = _within(spans, start, end)
        start, end = self._trimmed(text, start, end, spans)
        is_whole = True
        while start < end:
            cut = self._cut(text, start, end, spans)
            is_whole = is_whole and cut == end
            first, last = (start, cut) if is_whole else self._trimmed(text, start, cut, spans)
            if segment := self._segment(plain, first, last, _within(spans, first, last), continues):
                yield segment
                continues = True
            start = cut

    def _trimmed(self, text: str, start: int, end: int, spans: list[Span]) -> tuple[int, int]:
        if self.trims:
            return trimmed(text, start, end, _within(spans, start, end))
        start, end = stripped(text, start, end)
        for span in _within(spans, start, end, most=1):
            if span.starts_sentence and span.start == start > 0:  # it parts two segments
                return stripped(text, span.end, end)
        return start, end

    def _cut(self, text: str, start: int, end: int, spans: list[Span]) -> int:
        """How far a segment can reach: not into a span, and not past its last placeholder."""
        if self.max_characters is not None and end - start > self.max_characters:
            end = _best_cut(text, start, end, self.max_characters)
        held = _within(spans, start, end, most=len(PLACEHOLDERS) + 1)
        if not held:
            return end
        count = reach(held)
        return held[count].start if count < len(held) else max(end, held[-1].end)

    def _segment(
        self, plain: PlainText, start: int, end: int, spans: list[Span], continues: bool
    ) -> Segment | None:
        """None if there is nothing to translate."""
        if start >= end:
            return None
        masked = mask(plain, start, end, spans) if spans else Masked(plain.text[start:end])
        if self.masker is None:
            return Segment(start, end, masked, continues=continues)
        if not WORD.search(masked.text):
            return None
        if spans and spans[-1].end == end and plain.text[end - 1] == ".":  # as in "at 7 p.m."
            masked = masked._replace(text=f"{masked.text}.")
        capitals = masked.text.isupper() and sum(map(str.isalpha, masked.text)) > 2
        last = masked.text.rstrip(_CLOSING_TAGS)[-1]
        unpunctuated = last.isalnum() or last in masked.fillers
        escapes = bool(plain.spellings) and "\\'" in plain.typed(start, end)
        return Segment(start, end, masked, capitals, continues, unpunctuated, escapes)


def _within(spans: list[Span], start: int, end: int, most: int | None = None) -> list[Span]:
    """Those that start in the range, or the first `most` of them."""
    if not spans:
        return spans
    if start <= spans[0].start and spans[-1].start < end:
        return spans[:most]
    first, last = bisect_left(spans, start, key=_START), bisect_left(spans, end, key=_START)
    return spans[first : last if most is None else min(last, first + most)]


def _best_cut(text: str, start: int, end: int, most: int) -> int:
    """At a pause or else a space, as near as can be to where equal parts would end."""
    length = end - start
    parts = -(-length // most)
    ideal = start + length // parts
    pauses = [match.end() for match in _PAUSE.finditer(text, start + most // 6, start + most + 1)]
    pauses = [place for place in pauses if place < end - most // 8]
    spaces = (text.rfind(" ", start + 1, ideal), text.find(" ", ideal, start + most))
    places = pauses or [place for place in spaces if place > 0] or [ideal]
    return min(places, key=lambda place: abs(place - ideal))


def _copied(plain: PlainText, start: int, end: int, spans: list[Span]) -> str:
    """The range as it was typed, but for spans that have a translation."""
    if start == end:
        return ""
    parts: list[str] = []
    for span in _within(spans, start, end):
        if span.translation:
            parts += plain.typed(start, span.start), span.translation
            start = span.end
    return "".join(parts) + plain.typed(start, end)
