"""Everything in a line that a model with placeholders is not shown."""

import functools
import re
import string
from collections.abc import Iterable, Iterator

from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import WORD, Span, find_spans
from cover_fast.text.tokenizer import BaseTokenizer
from cover_fast.translation.glossary import Glossary

_PUNCTUATION = ",.;:!?'\"-\u2018\u2019\u201c\u201d\u201e\u2013\u2014\u2026"
_CAPITALISED = re.compile(r"\b[a-z]*+[A-Z][A-Za-z]*")
_TITLED = re.compile(r"\b(?:M[Rr][Ss]?|Ms|D[Rr]|Prof)\. [A-Z]\w*+(?:['\u2019-][A-Z]\w++)*+")
_WITHIN_A_NAME = " ", "-", "'", "\u2019"


class Protector:
    """Adds what this model has never seen to the spans that every model is kept from."""

    def __init__(self, tokenizer: BaseTokenizer) -> None:
        self._tokenizer = tokenizer
        self._known = frozenset(map(str.lower, tokenizer.words))
        self._reads_ascii = all(map(tokenizer.has, string.ascii_lowercase))

    def knows_all_of(self, ascii_text: str) -> bool:
        """Whether it has no unseen letter and no unseen name."""
        names = map(str.lower, _CAPITALISED.findall(ascii_text))
        return self._reads_ascii and self._known.issuperset(names)

    @functools.cached_property
    def _unseen(self) -> re.Pattern[str]:
        pieces = self._tokenizer.pieces(range(len(self._tokenizer)))
        seen = "".join(x + x.upper() for x in pieces if len(x) == 1 and x != "\u2581")
        one = rf"[^\s{re.escape(seen + _PUNCTUATION)}]"
        return re.compile(rf"{one}++(?:,?[ \u00a0]{one}++)*+")

    def spans(self, text: str, glossary: Glossary | None) -> list[Span]:
        """In order, and without overlap."""
        spans = list(find_spans(text))
        if glossary is not None:
            spans = glossary.with_terms(text, spans)
        for find in _titled_names, self._unseen_characters, self._unseen_names:
            spans = sorted(spans + [x for gap in _gaps(spans, len(text)) for x in find(text, *gap)])
        return list(_merged(text, spans))

    def _unseen_characters(self, text: str, start: int, end: int) -> Iterator[Span]:
        """An unseen letter or accent takes its word with it."""
        while match := self._unseen.search(text, start, end):
            first, last = match.span()
            if not any(x.isalnum() or "\u0300" <= x <= "\u036f" for x in match[0]):
                yield Span(first, last, Kind.MARK)
            else:
                while first > start and _has_case(text[first - 1]):
                    first -= 1
                while last < end and _has_case(text[last]):
                    last += 1
                yield Span(first, last, Kind.NAME)
            start = last

    def _unseen_names(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Words with a capital that the model has not learned.

        Such a word takes with it the neighbours that the model knows only as common words: the
        "Bush" of "Jeb Bush". A heading has capitals throughout, so there they say nothing.
        """
        words = list(WORD.finditer(text, start, end))
        capitals = [word for word in words if word[0] != word[0].lower()]
        is_heading = not any(len(word[0]) > 3 and word[0].islower() for word in words)
        run: list[re.Match[str]] = []
        for word in capitals:
            joint = text[run[-1].end() : word.start()] if run else None
            if joint not in _WITHIN_A_NAME:
                yield from self._name(run)
                run = []
            is_common = not is_heading and word[0] not in self._tokenizer.words
            is_inside = word is not words[0] and text[word.start() - 2].isalnum()
            is_prefix = len(word[0]) == 1 and text[word.end() : word.end() + 1] in ("'", "\u2019")
            if word[0].lower() not in self._known or (is_common and is_inside) or is_prefix:
                run.append(word)
        yield from self._name(run)

    def _name(self, run: list[re.Match[str]]) -> Iterator[Span]:
        if not self._known.issuperset(word[0].lower() for word in run):
            yield Span(run[0].start(), run[-1].end(), Kind.NAME)


def _titled_names(text: str, start: int, end: int) -> Iterator[Span]:
    """After a title, even a word that the model knows is a name, as Baker is after Ms."""
    return (Span(*match.span(), Kind.NAME) for match in _TITLED.finditer(text, start, end))


def with_titles_joined(text: str, spans: list[Span], sentence_ends: list[int]) -> list[Span]:
    """Makes one name of "Gen. Meier", or the model would take its dot for a full stop."""
    joined, ends = list[Span](), set(sentence_ends)
    for span in spans:
        last = joined[-1] if joined else span
        is_dotted = text[last.end : span.start] == ". " and last.end + 1 not in ends
        if is_dotted and last.kind is span.kind is Kind.NAME:
            span = Span(joined.pop().start, span.end, Kind.NAME)
        joined.append(span)
    return joined


def _has_case(character: str) -> bool:
    return character.lower() != character.upper()


def _gaps(spans: Iterable[Span], length: int) -> Iterator[tuple[int, int]]:
    done = 0
    for span in spans:
        if done < span.start:
            yield done, span.start
        done = span.end
    yield done, length


def _merged(text: str, spans: list[Span]) -> Iterator[Span]:
    """Spans that touch become one, as do names or marks in a row, and a phone number's parts."""
    if not spans:
        return
    held, *others = spans
    for span in others:
        kinds, gap = {held.kind, span.kind}, text[held.end : span.start]
        is_telephone = kinds == {Kind.NUMBER} and text[held.start] in "+0"
        is_row = gap == " " and (kinds in ({Kind.NAME}, {Kind.MARK}) or is_telephone)
        if (is_row or not gap) and not (held.element or span.element or Kind.TERM in kinds):
            kind = next(kind for kind in (Kind.NAME, Kind.NUMBER, Kind.MARK) if kind in kinds)
            held = Span(held.start, span.end, kind)
        else:
            yield held
            held = span
    yield held
