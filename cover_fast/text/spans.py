"""Finds the parts of a line that must come out as they were typed."""

import functools
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cover_fast.text.placeholders import Kind
from cover_fast.text.span_rules import PRINTF_STYLE, RULES, Rule
from cover_fast.text.units import unit_pattern


class Span(NamedTuple):
    """`text[start:end]` comes out as it was typed, or as `translation`.

    `pair` and `starts_sentence` are as its `Rule` says.
    """

    start: int
    end: int
    kind: Kind
    pair: str = ""
    starts_sentence: bool = False
    translation: str | None = None


_MOST_TAGS = 4  # between a number and its unit
_SKIPPED = r"""(?: [ "] | [A-Za-z][A-Za-z']*+[,.?!":;]*+(?!\S|[ ]\+) )*+"""
# Each span has a character that plain sentences lack, or else ".a", "--" or "-A".
_HINT = re.compile(r"""[^A-Za-z ,?!'"] (?: (?<![.-]) | (?<=\.)[a-z] | (?<=-)[-A-Z] )""", re.VERBOSE)
_SIGN = re.compile(r"(?<!\w)[-+\u00b1\u2212\u2013]|[$\u20ac\u00a3\u00a5]")
_POSITIONAL = re.compile(rf"(?<!%)%{PRINTF_STYLE}[A-Za-z@]|\{{(?:[:!][^{{}}]*+)?\}}")


def find_spans(text: str, units: str = "") -> list[Span]:
    """In their order. `units` are those of the text's language."""
    if not _HINT.search(text):
        return []
    found = _with_signs_across_tags(text, find_with_rules(text, units))
    return _with_units_across_tags(text, found, units)


def find_with_rules(text: str, units: str = "") -> list[tuple[Span, Rule]]:
    scanner, found, place = _scanner(), [], 0
    while match := scanner.match(text, place):
        place = match.end()
        if match.lastindex is None:
            continue
        rule, start = RULES[match.lastindex - 1], match.start(match.lastindex)
        pair = rule.pair(text[start:place]) if rule.pair else ""
        if rule.takes_unit and (unit := unit_pattern(units).match(text, place)):
            place = unit.end()
        found.append((Span(start, place, rule.kind, pair, rule.starts_sentence), rule))
    return found


def _with_signs_across_tags(text: str, found: list[tuple[Span, Rule]]) -> list[tuple[Span, Rule]]:
    """The sign of `-<b>5</b>` or `$**5**` goes with the opening span."""
    result: list[tuple[Span, Rule]] = []
    for i, (span, rule) in enumerate(found):
        sign = span.start - 1
        has_sign = sign >= 0 and _SIGN.match(text, sign)
        if has_sign and _opens_number([x for x, _ in found[i : i + 1 + _MOST_TAGS]]):
            if result and result[-1][0].start == sign:  # it was taken for a symbol of its own
                result.pop()
            if not result or result[-1][0].end <= sign:
                span = span._replace(start=sign)
        result.append((span, rule))
    return result


def _opens_number(spans: list[Span]) -> bool:
    for span, following in pairwise(spans):
        if span.kind is not Kind.OPEN or span.starts_sentence or span.end != following.start:
            return False
        if following.kind is Kind.NUMBER:
            return True
    return False


def _with_units_across_tags(text: str, found: list[tuple[Span, Rule]], units: str) -> list[Span]:
    """`<b>5</b> mg` and `5 <i>mg</i>` become one span each. If a tag holds more than the number,
    the unit goes with its closing span."""
    spans, result = [span for span, _ in found], list[Span]()
    for i, (span, rule) in enumerate(found):
        if result and span.start < result[-1].end:
            continue
        between = (
            _tags_in_a_row(text, span, spans[i + 1 : i + 1 + _MOST_TAGS]) if rule.takes_unit else []
        )
        unit = unit_pattern(units).match(text, between[-1].end) if between else None
        if unit is None:
            result.append(span)
            continue
        closed = sum(tag.kind is Kind.CLOSE for tag in between)
        before = result[len(result) - closed :]
        later = [x for x in spans[i + 1 : i + 1 + 3 * _MOST_TAGS] if x.start >= unit.end()]
        after = later[: len(between) - closed]
        row = [*before, span, *between, span._replace(start=unit.start(), end=unit.end()), *after]
        is_unbroken = all(not text[a.end : b.start].strip() for a, b in pairwise(row))
        if is_unbroken and len(partners(row)) == len(between):
            result[len(result) - closed :] = [Span(row[0].start, row[-1].end, span.kind)]
        elif closed == len(between):
            result += span, *between[:-1], between[-1]._replace(end=unit.end())
        else:
            result.append(span)
    return result


def _tags_in_a_row(text: str, number: Span, spans: list[Span]) -> list[Span]:
    """Those right after `number` that only style their text, or end a link."""
    row = [number]
    for span in spans:
        is_style = span.pair not in ("", "()", "[]") and not span.starts_sentence
        ends_link = text.startswith("](", span.start, span.end)
        if not (is_style or ends_link) or text[row[-1].end : span.start] not in ("", " "):
            break
        row.append(span)
    return row[1:]


def keeps_order(text: str) -> bool:
    """Whether a span holds a field that is filled by its position, as `%s` and `{}` are."""
    return _POSITIONAL.search(text) is not None


def partners(spans: Sequence[Span]) -> dict[int, int]:
    """For the index of each opening span, that of its closing one, if it has one."""
    found: dict[int, int] = {}
    if len(spans) < 2:
        return found
    stack: list[int] = []
    open_count: dict[str, int] = {}
    for i, span in enumerate(spans):
        if span.kind is Kind.OPEN:
            stack.append(i)
            open_count[span.pair] = open_count.get(span.pair, 0) + 1
        elif span.kind is Kind.CLOSE and open_count.get(span.pair):
            while spans[stack[-1]].pair != span.pair:  # these were opened later and never closed
                open_count[spans[stack.pop()].pair] -= 1
            open_count[span.pair] -= 1
            found[stack.pop()] = i
    return found


@functools.cache  # compiled at its first use, which a plain sentence does not wait for
def _scanner() -> re.Pattern[str]:
    """Matches up to the end of the next span, whose rule is the group, or of some other text."""
    rules = "|".join(f"({rule.pattern})" for rule in RULES)
    return re.compile(rf"{_SKIPPED} (?: {rules} | [A-Za-z]++ | (?s:.) )", re.VERBOSE)
