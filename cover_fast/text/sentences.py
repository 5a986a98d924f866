"""Where the sentences of a line end."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from cover_fast.system.processes import uninterrupted
from cover_fast.text.languages import Language
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span

# Where a second sentence can start in ASCII. Most lines have no such place.
_INNER_END = re.compile(r"[.!?].")
# The splitter takes whatever these enclose for one sentence, be it a whole speech.
_ENCLOSING = r"""["«»“-‟‹›「-』()\[\]]|(?<!\w)['‘-‛]|['‘-‛](?!\w)"""  # noqa: RUF001
# It also miscounts the bytes of a space that is not the plain one.
_AS_SPACE = re.compile(rf"{_ENCLOSING}|[^\S ]")
_CLOSING_QUOTES = """"'«»‘’“”‹›」』"""  # noqa: RUF001


def sentence_ends(text: str, language: Language, spans: Sequence[Span] = ()) -> list[int]:
    """The position after each sentence but the last. None lies inside one of the `spans`.

    A sentence takes with it the quotation marks and the tags that close right after it. A line
    break also ends one, and so does a span that starts a new line on a page, such as `<li>`.
    """
    ends = line_ends(text, spans)
    ends += [span.start for span in spans if span.starts_sentence]
    if not text.isascii() or _INNER_END.search(text):
        closing = {span.start: span.end for span in spans if span.kind is Kind.CLOSE}
        for end in _splitter_ends(_AS_SPACE.sub(" ", _blanked(text, spans)), language):
            while end < len(text) and (end in closing or text[end] in _CLOSING_QUOTES):
                end = closing.get(end, end + 1)
            ends.append(end)
    return _outside(spans, sorted(set(ends) - {0, len(text)})) if ends else []


def line_ends(text: str, spans: Sequence[Span] = ()) -> list[int]:
    """The position of each line break that is not inside one of the `spans`."""
    if "\n" not in text:
        return []
    return _outside(spans, (match.start() for match in re.finditer("\n", text)))


def _splitter_ends(text: str, language: Language) -> Iterator[int]:
    with uninterrupted:
        import sentencex  # a model that splits no lines runs without it

    try:
        sentences = sentencex.segment(language.code, text)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's, whose class cannot be imported
            raise
        return
    end = 0
    for sentence in filter(None, map(str.strip, sentences[:-1])):
        end = text.index(sentence, end) + len(sentence)
        yield end


def _blanked(text: str, spans: Sequence[Span]) -> str:
    """The text at its own length, with spans that the splitter reads as words, or not at all."""
    parts, done = [], 0
    for span in spans:
        typed = text[span.start : span.end]
        if typed.isalpha() or typed.endswith("."):  # it may be an abbreviation
            blank = typed
        elif span.kind is Kind.NUMBER:
            blank = "1" * len(typed)
        elif span.kind in (Kind.NAME, Kind.TERM):
            blank = "X".ljust(len(typed), "y")
        else:
            blank = " " * len(typed)
        parts.append(text[done : span.start] + blank)
        done = span.end
    return "".join(parts) + text[done:]


def _outside(spans: Sequence[Span], places: Iterable[int]) -> list[int]:
    def is_inside(place: int) -> bool:
        before = bisect_left(spans, place, key=lambda span: span.start)
        return before > 0 and spans[before - 1].end > place

    return [place for place in places if not is_inside(place)]
