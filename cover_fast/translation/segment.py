"""What the model translates at a time, with placeholders for its spans; and the way back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cover_fast.text.placeholders import PLACEHOLDERS, Kind, spaced
from cover_fast.text.spans import Span

_PLACEHOLDER = re.compile(f"([{PLACEHOLDERS}])")
# A placeholder always comes with a space before it, which does not belong after these.
_OPENING = re.compile(r"""(?:(?<!\S)["'«»‚„“‘‹›¿¡(\[]+|\S[-/]) $""")  # noqa: RUF001
_OPENS, _CLOSES = Kind.OPEN.value, Kind.CLOSE.value


class Filler(NamedTuple):
    """What a placeholder hides, what it becomes, and whether that touches its neighbours."""

    source: str
    text: str
    kind: Kind
    joins_left: bool | None = None  # None leaves it to the model
    joins_right: bool | None = None


@dataclass(slots=True)
class Segment:
    """`line[start:end]` as the model reads it: a sentence, or a part of one that is too long.

    Attributes:
        fillers: by placeholder, in the source's order.
        in_order: the placeholders of the tags, if one of them has its partner in another segment.
            The search cannot nest those, so the tags are put back in the source's order.
        capitals: whether it is in capitals, so that the translation is to be.
        continues: whether it starts in the middle of a sentence.
        unpunctuated: whether it ends without punctuation, so that the translation is to.
    """

    start: int
    end: int
    text: str
    fillers: dict[str, Filler] = field(default_factory=dict)
    in_order: str = ""
    capitals: bool = False
    continues: bool = False
    unpunctuated: bool = False

    def brackets(self) -> Iterator[tuple[str, str]]:
        return (pair for pair in zip(_OPENS, _CLOSES, strict=True) if pair[0] in self.fillers)

    def restore(self, output: str) -> str:
        """The model's output as it is to be read."""
        if self.unpunctuated and len(output) > 1:
            output = output.removesuffix(".").removesuffix("!").rstrip()
        if self.capitals:
            output = output.replace("ß", "ẞ").upper()
        if not self.fillers:
            return output
        unused, tags = dict(self.fillers), iter(self.in_order)
        text, *parts = _PLACEHOLDER.split(output)
        last = None
        for placeholder, after in zip(parts[::2], parts[1::2], strict=True):
            if filler := unused.pop(placeholder, None):
                filler = self.fillers[next(tags)] if placeholder in self.in_order else filler
                text = _before(text, filler, last) + self._written(filler, text)
                after, last = _after(after, filler), filler if after.isspace() else None
            text += after
        return text.strip()

    def _written(self, filler: Filler, before: str) -> str:
        starts = not before and not self.continues and not self.text[:1].islower()
        if filler.kind is Kind.TERM and starts and filler.text.split()[0].islower():
            return filler.text[0].upper() + filler.text[1:]
        return filler.text

    def mask(self, target: str, *, unfinished: bool = False) -> str:
        """A translation with this segment's placeholders. An `unfinished` one may end in a span."""
        found: dict[str, tuple[int, int]] = {}
        for placeholder, filler in sorted(self.fillers.items(), key=_longest_opening_first):
            text = filler.text
            spellings = {text, text[0].upper() + text[1:]} if filler.kind is Kind.TERM else {text}
            pattern = "|".join(map(re.escape, spellings))
            if text[-1].isalnum():
                pattern = rf"(?:{pattern})(?!(?!s\b)\w|[.,]\d)"
            if unfinished:
                begun = (text[:n] for n in range(1, len(text)) if target.endswith(text[:n]))
                pattern += "".join(rf"|{re.escape(x)}$" for x in begun if x[1:] or not x.isalpha())
            earliest = 0
            if placeholder in _CLOSES:
                opening = _OPENS[_CLOSES.index(placeholder)]
                earliest = found[opening][1] if opening in found else len(target)
            guard = r"(?<!\w)" * text[0].isalnum()
            for match in re.compile(f"{guard}(?:{pattern})").finditer(target, earliest):
                if not any(a < match.end() and match.start() < b for a, b in found.values()):
                    found[placeholder] = match.span()
                    break
        for placeholder, (start, end) in sorted(found.items(), key=lambda x: x[1], reverse=True):
            target = target[:start] + spaced(placeholder) + target[end:]
        return target


def masked(line: str, start: int, end: int, spans: Sequence[Span]) -> Segment:
    """There must be enough placeholders of each kind for the `spans`."""
    free = {kind: iter(kind.value) for kind in Kind}
    closing = partners(spans)
    placeholders: dict[int, str] = {}
    fillers, parts, done = {}, list[str](), start
    for i, span in enumerate(spans):
        if i in closing:
            placeholders[i] = next(free[Kind.OPEN])
            placeholders[closing[i]] = _CLOSES[_OPENS.index(placeholders[i])]
        elif i not in placeholders:
            placeholders[i] = next(free[Kind.MARK if span.element else span.kind])
        fillers[placeholders[i]] = _filler(line, start, end, span)
        parts += line[done : span.start], spaced(placeholders[i])
        done = span.end
    tags = [x for i, x in sorted(placeholders.items()) if _is_paired_tag(spans[i])]
    in_order = "".join(tags) if any(x in Kind.MARK.value for x in tags) else ""
    return Segment(start, end, "".join(parts) + line[done:end], fillers, in_order)


def partners(spans: Sequence[Span]) -> dict[int, int]:
    """For the index of each opening tag or bracket, that of its closing one, if it has one."""
    found, stack, open_count = {}, list[int](), dict[str, int]()
    for i, span in enumerate(spans):
        if span.kind is Kind.OPEN:
            stack.append(i)
            open_count[span.element] = open_count.get(span.element, 0) + 1
        elif span.kind is Kind.CLOSE and open_count.get(span.element):
            element = None
            while element != span.element:
                element = spans[opening := stack.pop()].element
                open_count[element] -= 1
            found[opening] = i
    return found


def _is_paired_tag(span: Span) -> bool:
    return span.kind in (Kind.OPEN, Kind.CLOSE)


def _longest_opening_first(item: tuple[str, Filler]) -> tuple[bool, int]:
    return item[0] in _CLOSES, -len(item[1].text)


def _filler(line: str, start: int, end: int, span: Span) -> Filler:
    """Tags and marks keep their own spacing. Anything else is spaced as a word."""
    source = line[span.start : span.end]
    text = span.replacement or source
    before = line[span.start - 1] if span.start > start else " "
    after = line[span.end] if span.end < end else " "
    left, right = not before.isspace(), not after.isspace()
    if span.kind is Kind.MARK:
        return Filler(source, text, span.kind, left or None, after.isalnum() or None)
    if span.kind is Kind.OPEN:
        return Filler(source, text, span.kind, before.isalnum() or None, right)
    if span.kind is Kind.CLOSE:
        return Filler(source, text, span.kind, left, None)
    return Filler(source, text, span.kind)


def _before(text: str, filler: Filler, neighbour: Filler | None) -> str:
    """`text` with or without a space at its end, for `filler` to follow it."""
    if neighbour is not None and Kind.MARK not in (neighbour.kind, filler.kind):
        joins = filler.kind is Kind.CLOSE and filler.joins_left
    else:
        joins = filler.joins_left or (
            filler.joins_left is None and bool(_OPENING.search(text[-8:]))
        )
    return text.rstrip() if joins else text


def _after(text: str, filler: Filler) -> str:
    """Only a name takes an ending, that of the genitive. Other letters would alter a span."""
    if filler.joins_right or re.match(r" [.,;:!?](?!\S)", text):
        return text.lstrip()
    is_name = filler.text[0].isupper() and filler.text.replace(" ", "").isalpha()
    if is_name and re.match(r"s\b", text, re.IGNORECASE):
        return text
    return f" {text}" if text[:1].isalnum() else text
