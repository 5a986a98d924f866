"""From a line to the segments that the model translates, and the text between them."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cover_fast.text.placeholders import Kind
from cover_fast.text.sentences import sentence_ends
from cover_fast.text.spans import WORD, Span
from cover_fast.text.tokenizer import LAYOUT
from cover_fast.translation.glossary import Glossary
from cover_fast.translation.protection import Protector, with_titles_joined
from cover_fast.translation.segment import Segment, masked, partners

_LINE_BREAKS = "\0\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
_ONE_LINE = str.maketrans(dict.fromkeys(_LINE_BREAKS, " ") | {"\ufeff": ""})
# One sentence of letters and commas, as most lines are. It can hold no span but a name.
_PLAIN = re.compile(r"[A-Za-z][A-Za-z ,'-]{0,200}[A-Za-z][.?!]")
_BULLET = re.compile(r"(?:[-\u2013\u2014.,;:!?]+\s+|[,;:.]+)*+")
_PAUSE = re.compile(r"[,;:](?=\s)|\s[-\u2013\u2014](?=\s)")
_QUOTES = '"\u201c\u201d'
_NO_GAPS = "", ""


class Plan(NamedTuple):
    """A line's translation is the `gaps`, with those of the `segments` between them.

    `text` is the line without what only affects layout. A segment's positions refer to it.
    """

    text: str
    segments: Sequence[Segment]
    gaps: Sequence[str]

    def joined(self, translations: Sequence[str]) -> str:
        if self.gaps is _NO_GAPS:
            return translations[0]
        return self.gaps[0] + "".join(map(str.__add__, translations, self.gaps[1:]))


def normalized(line: str) -> str:
    if line.isascii() and line.isprintable():
        return line
    line = line.strip(_LINE_BREAKS).translate(_ONE_LINE).translate(LAYOUT)
    return unicodedata.normalize("NFC", line)


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Without a `protector` and without `split`, a line reaches the tokenizer as it is.

    With `trim`, the model is not shown what merely surrounds a sentence: bullets, emoji, and tags.
    """

    protector: Protector | None
    glossary: Glossary | None
    language: str
    split: bool | None
    max_characters: int | None
    trim: bool = True

    def is_plain(self, line: str) -> bool:
        """Whether the line is one short sentence that the model can be given as it is."""
        if not _PLAIN.fullmatch(line) or len(line) > (self.max_characters or len(line)):
            return False
        if (protector := self.protector) is None:
            return True
        is_ordinary = self.glossary is None and "--" not in line and not line.isupper()
        return is_ordinary and protector.knows_all_of(line)

    def __call__(self, line: str) -> Plan:
        protector = self.protector
        if (protector is None and not self.split) or self.is_plain(line):
            return Plan(line, [Segment(0, len(line), line)], _NO_GAPS)
        text = normalized(line)
        spans = protector.spans(text, self.glossary) if protector else []
        ends = sentence_ends(text, self.language, spans) if self.split else []
        within = _Spans(with_titles_joined(text, spans, ends) if self.split else spans)
        segments = [
            segment
            for start, end in pairwise([0, *ends, len(text)])
            for segment in self._segments(text, start, end, within)
        ]
        if not segments and not any(span.replacement for span in spans):
            as_it_is = line.strip(_LINE_BREAKS).translate(_ONE_LINE)
            return Plan(text, [], [as_it_is if as_it_is.strip() else ""])
        edges = [0, *(x for segment in segments for x in (segment.start, segment.end)), len(text)]
        gaps = [
            _copied(text, *gap, within(*gap)) for gap in zip(edges[::2], edges[1::2], strict=True)
        ]
        return Plan(text, segments, gaps)

    def _segments(self, text: str, start: int, end: int, within: "_Spans") -> Iterator[Segment]:
        continues = False
        for first, last in self._parts(text, *self._trimmed(text, start, end, within), within):
            if continues or last < end:
                first, last = self._trimmed(text, first, last, within)
            spans = within(first, last)
            segment = (
                masked(text, first, last, spans)
                if spans
                else Segment(first, last, text[first:last])
            )
            if self.protector is not None:
                letters = sum(map(len, WORD.findall(segment.text)))
                if not letters:
                    continue
                segment.capitals = letters > 2 and segment.text.isupper()
                segment.unpunctuated = text[last - 1].isalnum() or (
                    bool(spans) and spans[-1].end == last and not spans[-1].element
                )
            if first < last:
                segment.continues, continues = continues, True
                yield segment

    def _parts(
        self, text: str, start: int, end: int, within: "_Spans"
    ) -> Iterator[tuple[int, int]]:
        """A sentence is cut where it is too long, or has more spans than there are placeholders."""
        while start < end:
            stop = min(end, start + (self.max_characters or end))
            if stop < end:
                stop = _best_cut(text, start, end, stop - start)
            stop = within.room(start, stop)
            yield start, stop
            start = stop

    def _trimmed(self, text: str, start: int, end: int, within: "_Spans") -> tuple[int, int]:
        start, end = _stripped(text, start, end)
        if self.protector is None or not self.trim:
            return start, end
        spans = within(start, end)
        closing = partners(spans)
        paired = closing.keys() | closing.values()
        odd_quote = sum(text.count(mark, start, end) for mark in _QUOTES) % 2

        def is_loose(i: int) -> bool:
            return spans[i].kind is Kind.MARK or (bool(spans[i].element) and i not in paired)

        i, j, before = 0, len(spans) - 1, None
        while before != (before := (start, end)) and start < end:
            leads, ends = i <= j and spans[i].start == start, i <= j and spans[j].end == end
            if leads and ends and closing.get(i) == j:
                start, end, i, j = spans[i].end, spans[j].start, i + 1, j - 1
            elif leads and is_loose(i):
                start, i = spans[i].end, i + 1
            elif ends and is_loose(j):
                end, j = spans[j].start, j - 1
            elif not ends and (text[end - 1] in ",;:-\u2013\u2014"):
                end -= 1
            elif not ends and odd_quote and text[end - 1] in _QUOTES:
                end, odd_quote = end - 1, 0
            elif not leads and odd_quote and text[start] in _QUOTES:
                start, odd_quote = start + 1, 0
            elif not leads:
                start = _BULLET.match(text, start, spans[i].start if i <= j else end).end()  # type: ignore[union-attr]
            start, end = _stripped(text, start, end)
        return start, end


class _Spans:
    """A line's spans, by position."""

    def __init__(self, spans: list[Span]) -> None:
        self._spans, self._starts = spans, [span.start for span in spans]

    def __call__(self, start: int, end: int) -> list[Span]:
        return self._spans[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def room(self, start: int, end: int) -> int:
        """How far a segment can reach: not into a span, and not past its last placeholder."""
        used, unclosed = Counter[Kind](), list[str]()
        for i in range(bisect_left(self._starts, start), bisect_left(self._starts, end)):
            span = self._spans[i]
            if span.kind is Kind.CLOSE and unclosed[-1:] == [span.element]:
                unclosed.pop()
            elif span.kind is Kind.OPEN:
                unclosed.append(span.element)
                used[Kind.OPEN] += 1
            else:
                used[Kind.MARK if span.element else span.kind] += 1
            # A tag that stays open is a mark.
            if used[Kind.MARK] + len(unclosed) > len(Kind.MARK.value) or any(
                count > len(kind.value) for kind, count in used.items()
            ):
                return span.start
            end = max(end, span.end)
        return end


def _best_cut(text: str, start: int, end: int, most: int) -> int:
    """At a pause or else a space, as near as can be to where equal parts would end."""
    length = end - start
    ideal = start + length // -(-length // most)
    pauses = [match.end() for match in _PAUSE.finditer(text, start + most // 6, start + most + 1)]
    pauses = [place for place in pauses if place < end - most // 8]
    spaces = (text.rfind(" ", start + 1, ideal), text.find(" ", ideal, start + most))
    places = pauses or [place for place in spaces if place > 0] or [ideal]
    return min(places, key=lambda place: abs(place - ideal))


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return start, end


def _copied(text: str, start: int, end: int, spans: list[Span]) -> str:
    parts: list[str] = []
    for span in spans:
        if span.replacement:
            parts += text[start : span.start], span.replacement
            start = span.end
    return "".join(parts) + text[start:end]
