"""Which of a line's segments a typed prefix has finished, and what it has begun of the next.

A prefix has finished a segment once it holds what can only come later: the markup that follows the
segment, or a span of a later one. Short of that, a dot may end a sentence, or an abbreviation such
as the "3." of "am 3. Mai". A list of abbreviations is never complete, so the model judges each such
place: which reading of the words around it does it find likelier?
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cover_fast.decoding.engine import Engine
from cover_fast.decoding.options import Request
from cover_fast.text.characters import normalized
from cover_fast.text.locating import Sought, locate
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import find_spans
from cover_fast.translation.queries import Query, TargetTokens
from cover_fast.translation.segments import Outline

_POSSIBLE_END = re.compile(r"""[.!?…।؟][^\w\s<]*+(?:</\w+>)*+(?=\s|<\w)|[。！？]|(?=\r?\n)""")  # noqa: RUF001
_FIRST_WORDS = re.compile(r"(?:\s*+\S++){1,3}")
_PIECE = re.compile(r"<[^<>]*+>|[^\s<]++|<")  # of a gap
_MAX_JUDGED_ENDS = 8  # in one segment; the last of them is taken to be its end
_SEGMENTS_AHEAD = 3  # whose spans are looked for


class Begun(NamedTuple):
    """What is left to translate of a line. Its first gap holds what has been finished."""

    outline: Outline
    queries: list[Query]


@dataclass(frozen=True)
class PrefixReader:
    engine: Engine
    target: TargetTokens

    def __call__(self, outline: Outline, queries: list[Query], prefix: str) -> Begun:
        typed, head = normalized(prefix), ""
        for done, query in enumerate(queries):
            gap, typed = _past_gap(outline.gaps[done], typed)
            head += gap
            later = queries[done + 1 : done + 1 + _SEGMENTS_AHEAD]
            end = self._end_of(query, outline.gaps[done + 1], later, typed)
            if end is None:
                first = self.target.with_typed(query, typed) if typed else query
                gaps = [head, *outline.gaps[done + 1 :]]
                left = Outline(outline.plain, outline.segments[done:], gaps)
                return Begun(left, [first, *queries[done + 1 :]])
            head += _with_missing_spans(query, typed[:end])
            typed = typed[end:]
        return Begun(Outline.copying(head + _completed(outline.gaps[-1], typed), outline.plain), [])

    def _end_of(self, query: Query, gap: str, later: Sequence[Query], typed: str) -> int | None:
        """Where `typed` passes from the query's translation to what follows, if it does."""
        gap_start, span_start = _starts_of_later(query, gap, later, typed)
        if gap_start is not None:
            return len(typed[:gap_start].rstrip())
        if not later:
            return None
        ends = [match.end() for match in _POSSIBLE_END.finditer(typed) if match.end()]
        if span_start is not None and later[0].segment.continues:  # it was cut for its many spans
            ends = sorted([*ends, len(typed[:span_start].rstrip())])
        before_span = [end for end in ends if span_start is not None and end <= span_start]
        for count, end in enumerate(ends, start=1):
            words = _FIRST_WORDS.match(typed, end)
            if words is None:
                return None
            is_last = count == _MAX_JUDGED_ENDS or [end] == before_span[-1:]
            if is_last or typed.startswith(("\n", "\r\n"), end):
                return end
            # With the space after them, if one shows that the last of these words is finished.
            begun = typed[: words.end() + 1]
            ending = self._log_prob_of_whole(query, typed[:end])
            ending += self._log_prob_of_start(later[0], begun[end:].lstrip())
            if ending > self._log_prob_of_start(query, begun):
                return end
        return None

    def _log_prob_of_whole(self, query: Query, typed: str) -> float:
        prefix = self.target.with_typed(query, typed).prefix
        return self.engine.score([query.source], [prefix])[0]

    def _log_prob_of_start(self, query: Query, typed: str) -> float:
        """A word that is only begun counts as its likeliest completion."""
        query = self.target.with_typed(query, typed)
        greedy = self.engine.search_options(beam_size=1, min_length=0)
        log_probs = []
        for prefix in [query.prefix, *self.target.completions(query, greedy)]:
            options = replace(greedy, max_length=len(prefix) or 1)
            [[best]] = self.engine.run([Request(query.source, prefix)], options)
            log_probs.append(best.log_prob)
        return max(log_probs)


def _spans_of(query: Query) -> list[Sought]:
    return [Sought(x.text, x.kind) for x in query.segment.masked.fillers.values()]


def _pieces_of(gap: str) -> list[Sought]:
    return [Sought(x, Kind.NUMBER if x[0].isdecimal() else Kind.MARK) for x in _PIECE.findall(gap)]


def _starts_of_later(
    query: Query, gap: str, later: Sequence[Query], typed: str
) -> tuple[int | None, int | None]:
    """Where `typed` reaches the gap after the query, and the first span of a later query."""
    for own in filter(None, locate(_spans_of(query), typed, is_typed=True)):
        typed = typed[: own.start] + "\0" * (own.end - own.start) + typed[own.end :]
    piece = _pieces_of(gap)[:1]
    found = locate([*piece, *(span for x in later for span in _spans_of(x))], typed, is_typed=True)
    gap_start = found[0].start if piece and found[0] else None
    # The first letters of a name may as well be those of a word.
    starts = [x.start for x in found[len(piece) :] if x and not typed[x.start :].isalpha()]
    return gap_start, min(starts, default=None)


def _with_missing_spans(query: Query, finished: str) -> str:
    spans = _spans_of(query)
    found = locate(spans, finished, is_typed=True)
    missing = [span.text for span, place in zip(spans, found, strict=True) if place is None]
    return " ".join([finished, *missing])


def _past_gap(gap: str, typed: str) -> tuple[str, str]:
    """The text before a segment, as far as it was typed and then as it is, and what is typed after.

    A span that is a line or a cell of its own lies in a gap, and words may be typed around it.
    """
    lone, ending, markup = _around_last_lone_span(gap)
    if not ending or gap.startswith(typed):
        return _past_markup(gap, typed)
    count = lone.count(ending) + 1
    *finished, rest = typed.split(ending, count)
    if len(finished) < count:
        line_break = "" if ending.strip() else ending  # which is no piece
        return _completed(lone + ending, typed) + line_break + markup, ""
    head, rest = _past_markup(markup, rest)
    return _completed(lone, ending.join(finished)) + ending + head, rest


def _around_last_lone_span(gap: str) -> tuple[str, str, str]:
    """The gap, parted at the break that ends the sentence of its last name or number."""
    spans = find_spans(gap)
    breaks = [(x.start, x.end) for x in spans if x.starts_sentence]
    breaks = sorted([*breaks, *(x.span() for x in re.finditer("\n", gap))])
    ends = [x.end for x in spans if x.kind in (Kind.NAME, Kind.NUMBER)]
    ends = [end for end in ends if breaks and end <= breaks[-1][0]]
    if not ends:
        return "", "", gap
    start, end = next(x for x in breaks if x[0] >= ends[-1])
    return gap[:start], gap[start:end], gap[end:]


def _past_markup(gap: str, typed: str) -> tuple[str, str]:
    """For a gap of spaces, tags and the like, such as the number of an item in a list."""
    place = 0
    for piece in _PIECE.finditer(gap):
        rest = typed[place:].lstrip()
        start = len(typed) - len(rest)
        if not rest.startswith(piece[0]):
            spaces = typed[place:start] or gap[len(gap[: piece.start()].rstrip()) : piece.start()]
            is_begun = piece[0].startswith(rest) or gap.startswith(rest, piece.start())
            return typed[:place] + spaces + gap[piece.start() :], "" if is_begun else rest
        place = start + len(piece[0])
    rest = typed[place:].lstrip()
    if place and place == len(typed):
        return typed + gap[len(gap.rstrip()) :], ""
    return typed[: len(typed) - len(rest)], rest


def _completed(gap: str, typed: str) -> str:
    """`typed`, and after it whatever it lacks of the gap."""
    if gap.startswith(typed):
        return gap
    found = locate(_pieces_of(gap), typed, is_typed=True)
    for place in found:
        if place and place.end == len(typed):
            typed = typed[: place.start] + place.text
            break
    for piece, place in zip(_PIECE.finditer(gap), found, strict=True):
        if place is None:
            touches = piece.start() > 0 and not gap[piece.start() - 1].isspace()
            typed += piece[0] if touches or typed[-1].isspace() else f" {piece[0]}"
    return typed
