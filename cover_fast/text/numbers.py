"""Writes numbers as the target's language does, so that its readers see the source's values."""

import functools
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cover_fast.text.characters import PlainText
from cover_fast.text.languages import Language, NumberFormat
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span, find_with_rules
from cover_fast.text.units import CURRENCY, unit_pattern

_CONTEXT = 80  # characters on either side
_SEPARATED = re.compile(r"\d\W\d")
_MARKUP = re.compile(r"<[A-Za-z/][^<>]*+>|\]\([^()]*+\)|[*_~\[\]]")
_WORD_BEFORE = re.compile(r"([^\W\d_]+|[\u00a7#])\.?[\s(-]*$")
_WORD_AFTER = re.compile(r"[\s-]*+([^\W\d_]*+)")
_SIGN_BEFORE = re.compile(rf"(?:(?:{CURRENCY})\s?[-+\u2212]?|(?<![\w)])[-+\u2212\u2013])$")
_TIME_AFTER = re.compile(r"\s?(?i:[ap]\.? ?m|o.clock)\b")
_CLOCK_OR_DATE = re.compile(r"[0-3]?\d\.[0-5]\d")


class _Series(NamedTuple):
    """Numbers that are read alike, as in "3.1 and 3.2", and the text around them without markup."""

    before: str
    numbers: list[re.Match[str]]
    after: str


@dataclass(frozen=True)
class NumberWriter:
    """A version that is rewritten is wrong, and 2.5 that is copied is still understood. So a point
    is changed only where something shows that the number is an amount."""

    source: Language
    read: NumberFormat
    written: NumberFormat

    def __call__(self, plain: PlainText, spans: Sequence[Span]) -> list[Span]:
        """The spans, of which those with a number that is written otherwise get a `translation`."""
        if not _SEPARATED.search(plain.text):
            return list(spans)
        amounts: list[re.Match[str]] = []
        for series in self._series(plain.text):
            grouped = [x for x in series.numbers if self.read.thousands in x["whole"]]
            amounts += series.numbers if self._are_amounts(series) else grouped
        return [x if x.kind is Kind.TERM else self._rewritten(plain, x, amounts) for x in spans]

    def _rewritten(self, plain: PlainText, span: Span, amounts: list[re.Match[str]]) -> Span:
        first = bisect_left(amounts, span.start, key=re.Match.start)
        last = bisect_left(amounts, span.end, key=re.Match.start)
        if first == last:
            return span
        separators = str.maketrans(dict(zip(self.read, self.written, strict=True)))
        translation, done = "", span.start
        for amount in amounts[first:last]:
            translation += plain.typed(done, amount.start()) + amount[0].translate(separators)
            done = amount.end()
        return span._replace(translation=translation + plain.typed(done, span.end))

    def _series(self, text: str) -> Iterator[_Series]:
        groups: list[list[re.Match[str]]] = []
        joiners = ["", "x", *self.source.joiners.split()]
        for number in self._numbers(text):
            between = text[groups[-1][-1].end() : number.start()] if groups else None
            if between is not None and _MARKUP.sub("", between).strip(" ,/-\u2013") in joiners:
                groups[-1].append(number)
            else:
                groups.append([number])
        for group in groups:
            start, end = group[0].start(), group[-1].end()
            before, after = text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]
            yield _Series(_MARKUP.sub("", before), group, _MARKUP.sub("", after))

    def _numbers(self, text: str) -> Iterator[re.Match[str]]:
        """Those outside of code, links, tags and the fields of printf."""
        for span, _ in find_with_rules(text, self.source.units):
            if span.kind is Kind.NUMBER and text[span.start] != "%":
                yield from _number_pattern(self.read).finditer(text, span.start, span.end)

    def _are_amounts(self, series: _Series) -> bool:
        language, (before, numbers, after) = self.source, series
        if self.read.decimal != ".":  # no version or time has a comma
            return True
        if _TIME_AFTER.match(after):
            return False
        if _SIGN_BEFORE.search(before) or self._is_measure(after):
            return True
        word = found[1] if (found := _WORD_BEFORE.search(before)) else ""
        if word.lower().removesuffix("s") in [*language.labels.split(), "\u00a7", "#"]:
            return False
        if word.lower() in language.before_times.split() and all(
            _CLOCK_OR_DATE.fullmatch(number[0]) for number in numbers
        ):
            return False
        if any(len(number["fraction"] or "") == 3 for number in numbers):
            return True  # as it stands, it would be read as thousands
        if after[:1].isalpha():
            return False
        if word:
            return word.lower() in language.quantifiers.split()
        is_heading = not before.strip() and after.lstrip(". ")[:1].isalpha()
        return not is_heading

    def _is_measure(self, after: str) -> bool:
        if after.startswith(("%", "$")) or unit_pattern(self.source.units).match(after):
            return True
        word = _WORD_AFTER.findall(after)[0]
        return word.removesuffix("s") in self.source.measures.split()


def number_writer(source: Language, target: Language) -> NumberWriter | None:
    """None if there is nothing to change, or if either format is not known."""
    read, written = source.numbers, target.numbers
    return NumberWriter(source, read, written) if read and written and read != written else None


@functools.cache
def _number_pattern(read: NumberFormat) -> re.Pattern[str]:
    """Matches a whole number in that format which has at least one separator."""
    thousands, decimal = map(re.escape, read)
    return re.compile(
        rf"""(?<!\d) (?<!\d[.,])
          (?P<whole> [1-9]\d{{0,2}}(?:{thousands}\d{{3}})+ | (?<!\d:)\d++(?={decimal}\d) )
          (?:{decimal}(?P<fraction>\d++))? (?![.,:]?\d)""",
        re.VERBOSE,
    )
