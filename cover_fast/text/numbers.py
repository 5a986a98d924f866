"""Writes numbers as the target's language does, so that its readers see the source's values."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cover_fast.text.characters import PlainText
from cover_fast.text.languages import Language, NumberFormat
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span
from cover_fast.text.units import unit_pattern

_TAG = r"<[A-Za-z/][^<>]*+>|\[[^\[\]]*+\]"
_MARKUP = re.compile(rf"{_TAG}|[*_~]")
_WORD_BEFORE = re.compile(r"([^\W\d_]+)\.?[\s*_(]*$")
_SIGN_OF_AMOUNT = re.compile(r"[$%\u20ac\u00a3\u00a5\u00b0]|^[-+\u2212\u2013]|^0[.,]")
_TIME = re.compile(r"(?i:[ap]\.? ?m\.?)$")


@dataclass(frozen=True)
class NumberWriter:
    """What is not plainly an amount, such as a version, is left as it is."""

    source: Language
    read: NumberFormat
    written: NumberFormat

    def __call__(self, plain: PlainText, spans: Sequence[Span]) -> list[Span]:
        """The spans, of which numbers that are written otherwise have a `translation`."""
        return [self._rewritten(plain, x) if x.kind is Kind.NUMBER else x for x in spans]

    def _rewritten(self, plain: PlainText, span: Span) -> Span:
        typed = plain.typed(span.start, span.end)
        if typed.startswith("%"):  # a field of printf
            return span
        separators = str.maketrans(dict(zip(self.read, self.written, strict=True)))

        def rewritten(number: re.Match[str]) -> str:
            is_amount = number["whole"] and self._is_amount(number, plain.text, span.start)
            return number[0].translate(separators) if is_amount else number[0]

        translation = _number_pattern(self.read).sub(rewritten, typed)
        return span if translation == typed else span._replace(translation=translation)

    def _is_amount(self, number: re.Match[str], text: str, start: int) -> bool:
        if self.read.thousands in number["whole"]:
            return True
        span = _MARKUP.sub("", number.string)
        after = _MARKUP.sub("", number.string[number.end() :]).lstrip("-\u2013.,0123456789")
        if _TIME.search(span):
            return False
        if _SIGN_OF_AMOUNT.search(span) or unit_pattern(self.source.units).match(after):
            return True
        word = _WORD_BEFORE.search(_MARKUP.sub("", text[max(start - 40, 0) : start]))
        before = word[1] if word else ""
        if before.lower() in self.source.labels.split():
            return False
        if len(number["fraction"]) == 3:  # as it stands, it would be read as thousands
            return True
        is_name = before != before.lower() and before.lower() not in self.source.quantifiers.split()
        return not is_name and not after[:1].isalpha()


def number_writer(source: Language, target: Language) -> NumberWriter | None:
    """None if there is nothing to change, or if either format is not known."""
    read, written = source.numbers, target.numbers
    return NumberWriter(source, read, written) if read and written and read != written else None


@functools.cache
def _number_pattern(read: NumberFormat) -> re.Pattern[str]:
    """Matches a tag, or a whole number in that format which has at least one separator."""
    thousands, decimal = map(re.escape, read)
    return re.compile(
        rf"""{_TAG} | (?<![\w.,:\#]) (?<![^\W\d_]-)
          (?P<whole> [1-9]\d{{0,2}}(?:{thousands}\d{{3}})+ | \d++(?={decimal}\d) )
          (?:{decimal}(?P<fraction>\d++))? (?![.,:]?\d)""",
        re.VERBOSE,
    )
