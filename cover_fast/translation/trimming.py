"""Takes off what merely surrounds a sentence, such as bullets, emoji, dots and enclosing tags."""

import re
from collections.abc import Sequence

from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span, partners

_BULLET = re.compile(r"(?:[-\u2013\u2014.,;:!?]+\s+|[,;:.]+)++")
_PAUSES = ",;:-\u2013\u2014\u2026"
_QUOTES = '"\u201c\u201d'


def stripped(text: str, start: int, end: int) -> tuple[int, int]:
    """The range without the white space at its ends."""
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return start, end


def trimmed(text: str, start: int, end: int, spans: Sequence[Span]) -> tuple[int, int]:
    """The part of the range that the model is to see. `spans` are those that lie in it."""
    start, end = stripped(text, start, end)
    if start == end or is_bare(text, start, end, spans):
        return start, end
    sentence = _Sentence(text, start, end, spans)
    while sentence.start < sentence.end and sentence.peel():
        sentence.start, sentence.end = stripped(text, sentence.start, sentence.end)
    return sentence.start, sentence.end


def is_bare(text: str, start: int, end: int, spans: Sequence[Span]) -> bool:
    """Quick, and true of most sentences. Nothing could be taken off these."""
    if not text[start].isalpha() or (spans and spans[-1].end == end):
        return False
    return text[end - 1].isalpha() or (text[end - 1] in ".?!" and text[end - 2] != ".")


class _Sentence:
    """A range that shrinks, and the first and the last of the spans that it still holds."""

    def __init__(self, text: str, start: int, end: int, spans: Sequence[Span]) -> None:
        self.start, self.end = start, end
        self._text, self._spans = text, spans
        self._first, self._last = 0, len(spans) - 1
        self._closing = partners(spans)
        self._paired = {*self._closing, *self._closing.values()}
        self._has_odd_quote = sum(text.count(mark, start, end) for mark in _QUOTES) % 2 == 1

    def peel(self) -> bool:
        """Takes one thing off either end, and returns whether there was any."""
        text, spans = self._text, self._spans
        has_spans = self._first <= self._last
        span_leads = has_spans and spans[self._first].start == self.start
        span_trails = has_spans and spans[self._last].end == self.end
        first_span_start = spans[self._first].start if has_spans else self.end
        last_span_end = spans[self._last].end if has_spans else self.start

        if span_leads and span_trails and self._closing.get(self._first) == self._last:
            self._drop_first_span()
            self._drop_last_span()
        elif span_leads and self._is_loose(self._first):
            self._drop_first_span()
        elif span_trails and self._is_loose(self._last):
            self._drop_last_span()
        elif not span_trails and text[self.end - 1] in _PAUSES:
            self.end -= 1
        elif text.endswith("...", last_span_end, self.end):
            self.end = last_span_end + len(text[last_span_end : self.end].rstrip("."))
        elif not span_trails and self._has_odd_quote and text[self.end - 1] in _QUOTES:
            self.end -= 1
            self._has_odd_quote = False
        elif not span_leads and self._has_odd_quote and text[self.start] in _QUOTES:
            self.start += 1
            self._has_odd_quote = False
        elif bullet := _BULLET.match(text, self.start, first_span_start):
            self.start = bullet.end()
        else:
            return False
        return True

    def _is_loose(self, place: int) -> bool:
        span = self._spans[place]
        return span.kind is Kind.MARK or (bool(span.pair) and place not in self._paired)

    def _drop_first_span(self) -> None:
        self.start = self._spans[self._first].end
        self._first += 1

    def _drop_last_span(self) -> None:
        self.end = self._spans[self._last].start
        self._last -= 1
