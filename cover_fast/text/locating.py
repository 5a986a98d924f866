"""Where a source's spans stand in its translation."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cover_fast.text.placeholders import Kind, Placed

_DIGIT_GROUPS = re.compile(r"(?<!\w)\d++(?:[.,:'\u00a0\u202f]\d++|[ ]\d{3}(?!\d))*+")
_GOES_ON = re.compile(r"(?!s\b)[^\W_]|(?<=\d)[.,]\d")  # only the genitive's ending may follow
_WITHIN_NUMBER = re.compile(r"(?<=\d[.,])\d")
_LONGEST_BEGINNING = 500


class Sought(NamedTuple):
    """A span as it is to come out. A closing tag has the place of its `opening` in the list."""

    text: str
    kind: Kind
    opening: int | None = None


class Located(NamedTuple):
    """Where it stands, and its whole text as it is spelled there."""

    start: int
    end: int
    text: str


Way = Callable[[Sought, str], Iterator[Located]]


def locate(sought: Sequence[Sought], target: str, is_typed: bool = False) -> list[Located | None]:
    """Each span's place, if it has one. A target that `is_typed` so far may end inside a span."""
    ways: list[Way] = [_as_it_is, _with_other_separators]
    if is_typed:
        ways = [_as_it_is, _begun, _by_its_digits, _begun_with_other_separators]
    # A long span goes first, since it may hold a short one. A closing tag follows its opening.
    lengths = [len((x if x.opening is None else sought[x.opening]).text) for x in sought]
    order = sorted(range(len(sought)), key=lambda i: -lengths[i])
    found: list[Located | None] = [None] * len(sought)
    taken = bytearray(len(target))
    for way in ways:
        for i in order:
            earliest: int | None = 0
            if (opening := sought[i].opening) is not None:
                earliest = place.end if (place := found[opening]) else None
            if found[i] is not None or earliest is None:
                continue
            for place in way(sought[i], target):
                if place.start >= earliest and not any(taken[place.start : place.end]):
                    taken[place.start : place.end] = b"\1" * (place.end - place.start)
                    found[i] = place
                    break
    return found


def other_numbers(target: str, placed: Sequence[Placed]) -> Iterator[Located]:
    """Those that stand apart from all that is `placed`."""
    for match in _DIGIT_GROUPS.finditer(target):
        if not any(x.start < match.end() and match.start() < x.end for x in placed):
            yield Located(*match.span(), match[0])


def _as_it_is(span: Sought, target: str) -> Iterator[Located]:
    for text in _spellings(span):
        start = target.find(text)
        while start >= 0:
            end = start + len(text)
            if _starts_word(target, start) and not (
                text[-1].isalnum() and _GOES_ON.match(target, end)
            ):
                yield Located(start, end, text)
            start = target.find(text, start + 1)


def _begun(span: Sought, target: str) -> Iterator[Located]:
    for text in _spellings(span):
        for length in range(min(len(text) - 1, len(target), _LONGEST_BEGINNING), 0, -1):
            start = len(target) - length
            is_one_letter = length == 1 and text[0].isalpha()
            if target.endswith(text[:length]) and _starts_word(target, start) and not is_one_letter:
                yield Located(start, len(target), text)


def _with_other_separators(span: Sought, target: str) -> Iterator[Located]:
    """Languages write 12,500 in different ways."""
    if not any(map(str.isalpha, span.text)):
        yield from _by_its_digits(span, target)


def _by_its_digits(span: Sought, target: str) -> Iterator[Located]:
    """A number whose unit, too, may have been written in another way."""
    if span.kind is Kind.NUMBER and not span.text[0].isalpha():
        digits = _digits(span.text)
        for match in _DIGIT_GROUPS.finditer(target):
            if _digits(match[0]) == digits:
                # What is typed last still gets the span's unit.
                unit = _after_digits(span.text, len(digits)) if _ends(match) else ""
                end = len(target) if unit else match.end()
                yield Located(match.start(), end, match[0] + unit)


def _begun_with_other_separators(span: Sought, target: str) -> Iterator[Located]:
    matches = list(_DIGIT_GROUPS.finditer(target))
    if span.kind is not Kind.NUMBER or not matches:
        return
    begun = target[matches[-1].start() :]
    digits, separator = _digits(begun), target[matches[-1].end() :]
    if separator in ("", ".", ",") and _digits(span.text).startswith(digits):
        rest = _after_digits(span.text, len(digits))
        yield Located(matches[-1].start(), len(target), begun + (rest[1:] if separator else rest))


def _spellings(span: Sought) -> list[str]:
    capitalised = span.text[0].upper() + span.text[1:]
    return [span.text, capitalised] if span.kind is Kind.TERM else [span.text]


def _starts_word(target: str, start: int) -> bool:
    is_glued = target[start].isalnum() and target[start - 1 : start].isalnum()
    return not is_glued and not _WITHIN_NUMBER.match(target, start)


def _ends(match: re.Match[str]) -> bool:
    return match.string[match.end() :] in ("", " ")


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def _after_digits(text: str, count: int) -> str:
    places = [i for i, character in enumerate(text) if character.isdecimal()]
    return text[places[count - 1] + 1 :]
