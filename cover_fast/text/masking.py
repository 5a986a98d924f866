"""From text to its spans, and from spans to placeholders. Training and translating share this."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from cover_fast.text.characters import PlainText, normalized, spelled_out
from cover_fast.text.glossary import Glossary
from cover_fast.text.languages import Language
from cover_fast.text.locating import Located, Sought, locate, other_numbers
from cover_fast.text.names import NameFinder, has_case
from cover_fast.text.placeholders import CLOSING, Kind, Placed, Supply, with_placeholders
from cover_fast.text.spans import Span, find_spans, keeps_order, partners
from cover_fast.text.tokenizer import SPACE_MARK, BaseTokenizer

Finder = Callable[[str, int, int], Iterator[Span]]

_SPACES = re.compile(r"[ \u00a0\u2009\u202f]+")
_ROOM = {kind: len(kind) for kind in Kind}
_LEAST_ROOM = min(_ROOM.values())


class Filler(NamedTuple):
    """What a placeholder hides, what it becomes, and whether that touches its neighbours."""

    source: str
    text: str
    kind: Kind
    joins_left: bool | None = None  # None leaves it to the model
    joins_right: bool | None = None


class Masked(NamedTuple):
    """Text as the model reads it.

    Attributes:
        fillers: by placeholder, in the source's order.
        ordered: the placeholders that must come out in this order.
    """

    text: str
    fillers: Mapping[str, Filler] = {}
    ordered: str = ""

    def brackets(self) -> list[tuple[str, str]]:
        """The pairs of placeholders that must nest."""
        return [pair for pair in CLOSING.items() if pair[0] in self.fillers]

    def of_translation(self, target: str, *, is_typed: bool = False) -> "Masked":
        """`target` with these placeholders, whose fillers are then spelled as it spells them.

        A target that `is_typed` so far may end in the middle of a span, and hold other numbers.
        """
        places = {placeholder: i for i, placeholder in enumerate(self.fillers)}
        openings = {closing: places[opening] for opening, closing in self.brackets()}
        sought = [Sought(x.text, x.kind, openings.get(key)) for key, x in self.fillers.items()]
        fillers, placed = dict(self.fillers), []
        for placeholder, found in zip(self.fillers, locate(sought, target, is_typed), strict=True):
            if found is not None:
                placed.append(Placed(found.start, found.end, placeholder))
                fillers[placeholder] = fillers[placeholder]._replace(text=found.text)
        if is_typed:  # a model reads a placeholder better than the digits that it has rarely seen
            spare = (x for x in Kind.NUMBER if x not in self.fillers)
            for placeholder, number in zip(spare, other_numbers(target, placed), strict=False):
                placed.append(Placed(number.start, number.end, placeholder))
                fillers[placeholder] = Filler("", number.text, Kind.NUMBER)
        return Masked(with_placeholders(target, placed), fillers, self.ordered)


class Masker:
    """Finds what one model is not to be shown."""

    def __init__(self, names: NameFinder, language: Language) -> None:
        self.names, self.language = names, language

    @classmethod
    def of(cls, source: BaseTokenizer, language: Language) -> Self:
        pieces = source.pieces(range(len(source)))
        characters = (piece for piece in pieces if len(piece) == 1 and piece != SPACE_MARK)
        return cls(NameFinder(characters, source.words, language), language)

    def read(self, line: str) -> PlainText:
        return spelled_out(normalized(line), self.names.characters, self.names.words)

    def spans(self, text: str, glossary: Glossary | None = None) -> list[Span]:
        """In order, and without overlap. Each step looks between the spans of those before it."""
        names = self.names
        spans = find_spans(text, self.language.units)
        if "." in text[:-1]:
            spans = _with_more(text, spans, names.titled_names)
        if glossary is not None:
            spans = glossary.with_terms(text, spans, self.language)
        if not names.characters.issuperset(text):
            spans = _with_more(text, spans, names.unseen_characters)
        if names.has_unknown_name(text):
            spans = _with_more(text, spans, names.unknown_names)
        return _merged(text, spans) if spans else spans

    def shared_spans(self, source: PlainText, target: str) -> list[tuple[Span, Located]]:
        """The source's spans that its translation has too, and where."""
        spans = self.spans(source.text)
        openings = {closing: opening for opening, closing in partners(spans).items()}
        sought = [
            Sought(source.typed(span.start, span.end), span.kind, openings.get(i))
            for i, span in enumerate(spans)
        ]
        return [(x, found) for x, found in zip(spans, locate(sought, target), strict=True) if found]


def mask(plain: PlainText, start: int, end: int, spans: Sequence[Span]) -> Masked:
    """`plain.text[start:end]`, for whose `spans` there must be enough placeholders."""
    fillers, placed = {}, []
    for span, placeholder in zip(spans, placeholders_for(spans, Supply()), strict=True):
        assert placeholder is not None
        fillers[placeholder] = _filler(plain, start, end, span)
        placed.append(Placed(span.start - start, span.end - start, placeholder))
    return Masked(with_placeholders(plain.text[start:end], placed), fillers, _ordered(fillers))


def placeholders_for(spans: Sequence[Span], supply: Supply) -> list[str | None]:
    """One for each span, while the supply lasts. A tag without a partner counts as a mark."""
    closing = partners(spans)
    taken: dict[int, str | None] = {}
    for i, span in enumerate(spans):
        if i in closing:
            opening = taken[i] = supply.take(Kind.OPEN)
            taken[closing[i]] = opening and CLOSING[opening]
        elif i not in taken:
            taken[i] = supply.take(Kind.MARK if span.pair else span.kind)
    return [taken[i] for i in range(len(spans))]


def reach(spans: Sequence[Span]) -> int:
    """How many of the spans, from the first on, one sentence has placeholders for."""
    if len(spans) <= _LEAST_ROOM:
        return len(spans)
    left = dict(_ROOM)
    unclosed: list[str] = []
    for count, span in enumerate(spans):
        if span.kind is Kind.CLOSE and unclosed[-1:] == [span.pair]:
            unclosed.pop()
            continue
        if span.kind is Kind.OPEN:
            unclosed.append(span.pair)
        kind = Kind.MARK if span.kind is Kind.CLOSE else span.kind
        left[kind] -= 1
        if left[kind] < 0 or len(unclosed) > left[Kind.MARK]:  # a tag that stays open is a mark
            return count
    return len(spans)


def _with_more(text: str, spans: list[Span], find: Finder) -> list[Span]:
    found: list[Span] = []
    done = 0
    for span in spans:
        found += find(text, done, span.start)
        found.append(span)
        done = span.end
    found += find(text, done, len(text))
    return found


def _merged(text: str, spans: list[Span]) -> list[Span]:
    merged = spans[:1]
    for span in spans[1:]:
        last = merged[-1]
        if _are_one(text, last, span):
            kind = next(
                x for x in (Kind.NAME, Kind.NUMBER, Kind.MARK) if x in (last.kind, span.kind)
            )
            merged[-1] = Span(last.start, span.end, kind)
        else:
            merged.append(span)
    return merged


def _are_one(text: str, first: Span, second: Span) -> bool:
    """Spans that touch are; so are names or marks in a row, and groups of digits."""
    if any(x.pair or x.starts_sentence or x.kind is Kind.TERM for x in (first, second)):
        return False
    gap = text[first.end : second.start]
    if gap in (":", "-", ".", ","):
        return Kind.MARK not in (first.kind, second.kind)
    if first.kind is not second.kind or keeps_order(text[second.start : second.end]):
        return not gap
    if first.kind is Kind.NUMBER and _SPACES.fullmatch(gap):
        return text[first.end - 1].isdecimal() or text[first.start] in "+0"
    return gap in ("", " ")


def _filler(plain: PlainText, start: int, end: int, span: Span) -> Filler:
    """What touched in the source is to touch in the output. Anything else is spaced as a word."""
    source = plain.text[span.start : span.end]
    text = span.translation or plain.typed(span.start, span.end)
    before = plain.text[span.start - 1] if span.start > start else " "
    after = plain.text[span.end] if span.end < end else " "
    if span.kind is Kind.MARK:
        return Filler(
            source, text, span.kind, not before.isspace() or None, after.isalnum() or None
        )
    if span.kind is Kind.OPEN:
        return Filler(source, text, span.kind, before.isalnum() or None, not after.isspace())
    if span.kind is Kind.CLOSE:
        return Filler(source, text, span.kind, not before.isspace(), None)
    return Filler(source, text, span.kind, has_case(before) or None, has_case(after) or None)


def _ordered(fillers: Mapping[str, Filler]) -> str:
    """The fields that are filled by position; and all tags, if the search cannot nest them freely,
    because one has its partner in another sentence or is itself such a field."""
    if len(fillers) < 2:
        return ""
    ordered = {key for key, filler in fillers.items() if keeps_order(filler.source)}
    tags = {key for key, filler in fillers.items() if filler.kind in (Kind.OPEN, Kind.CLOSE)}
    if any(key in ordered or key in Kind.MARK for key in tags):
        ordered |= tags
    return "".join(key for key in fillers if key in ordered) if len(ordered) > 1 else ""
