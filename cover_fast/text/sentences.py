"""Where the sentences of a line end."""

import re
from collections.abc import Iterator, Sequence

from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span

# Where a second sentence can start in ASCII. Most lines have no such place.
_INNER_END = re.compile(r"[.!?<].")
# The splitter takes whatever these enclose for one sentence, be it a whole speech.
_ENCLOSING = re.compile(r"""["«»“-‟‹›「-』()\[\]]|(?<!\w)['‘-‛]|['‘-‛](?!\w)""")  # noqa: RUF001
_CLOSING = re.compile(r"""["'«»‘’“”‹›」』]*""")  # noqa: RUF001
_BLOCKS = re.compile("blockquote|br|d[dt]|div|h[1-6r]|li|[ou]l|option|p|t[dhr]|title")


def sentence_ends(text: str, language: str, spans: Sequence[Span] = ()) -> list[int]:
    """The position after each sentence but the last. None lies inside one of the `spans`.

    A sentence takes with it the quotation marks and the tags that close right after it. An HTML tag
    that starts a new line on a page, such as `<li>`, also ends one.
    """
    if text.isascii() and not _INNER_END.search(text):
        return []
    import sentencex  # slow to import, and a single sentence needs none of it

    closing = {span.start: span.end for span in spans if span.kind is Kind.CLOSE}
    ends = {span.start for span in spans if _BLOCKS.fullmatch(span.element)}
    plain, start = _ENCLOSING.sub(" ", "".join(_blanked(text, spans))), 0
    for sentence in sentencex.segment(language.partition("-")[0].lower(), plain)[:-1]:
        if sentence := sentence.strip():
            start = end = plain.index(sentence, start) + len(sentence)
            while (past := closing.get(end) or _CLOSING.match(text, end).end()) > end:  # type: ignore[union-attr]
                end = past
            ends.add(end)
    return sorted(ends - {0, len(text)})


def _blanked(text: str, spans: Sequence[Span]) -> Iterator[str]:
    """The text at its own length, with spans that the splitter reads as words, or not at all."""
    done = 0
    for start, end, kind, *_ in spans:
        if kind is Kind.NUMBER:
            blank = "1" * (end - start)
        elif text[start:end].isalpha():  # it may be an abbreviation
            blank = text[start:end]
        elif kind in (Kind.NAME, Kind.TERM):
            blank = "X".ljust(end - start, "y")
        else:
            blank = " " * (end - start)
        yield text[done:start] + blank
        done = end
    yield text[done:]
