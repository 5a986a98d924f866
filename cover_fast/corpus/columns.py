"""Which two columns of a table, or keys of its records, hold the source and the target.

They are chosen only where the choice is plain. Otherwise the user is asked, since a model trains
on the wrong columns as readily as on the right ones.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeVar

from cover_fast.corpus.names import Meaning, is_language, meaning_of

T = TypeVar("T")
Pair = tuple[str, str]

MAX_COLUMNS = 256  # later ones are not looked at
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, 2_000_000
_ROLES = Meaning.SOURCE, Meaning.TARGET
_MAJORITY = 0.8  # of a column's cells must be of a kind, for the column to be of that kind


class Reading(NamedTuple):
    """What a reader makes of a file. `names` is what the file calls its source and its target."""

    pairs: Iterator[Pair]
    names: Sequence[str] | None = None
    direction: str = ""


def take_sample(rows: Iterator[T], size: Callable[[T], int]) -> list[T]:
    """The first rows, from which a file's layout is judged. They are gone from `rows`."""
    sample, characters = [], 0
    for row in rows:
        sample.append(row)
        characters += size(row)
        if len(sample) == _SAMPLE_ROWS or characters > _SAMPLE_CHARACTERS:
            break
    return sample


class Kind(Enum):
    EMPTY = auto()
    CREDITS = auto()
    LANGUAGES = auto()
    IDENTIFIERS = auto()  # also scores, dates, links and the names of files
    REPEATED = auto()
    TEXT = auto()


_CREDIT = re.compile(r"\bCC[- ]?(BY|0)|©|(?i:attribution|copyright|licen[cs]e|public domain)")
_IDENTIFIER = re.compile(
    r"(?=.*\d)([\W\d_]+|[!-~]+|[-\d]+ [\d:.]+ ?\w*)"  # 1,5 and 3 %; a1.mp3; a date and a time
    r"|(?=.*(_|://|\w\.[a-z]{2,4}$))[!-~]+"
    r"|(?i:true|false|nan)"
)
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[_ .-])?(id|idx|index|key|uuid|path|file|url))|.*[a-z]Id")
LOOKS: dict[Kind, Callable[[str], object]] = {
    Kind.CREDITS: _CREDIT.search,
    Kind.LANGUAGES: is_language,
    Kind.IDENTIFIERS: lambda cell: len(cell) < 1000 and _IDENTIFIER.fullmatch(cell),
}


@dataclass
class Column:
    """`names` has one for each row of the header. A cell is `None` where its row has none."""

    place: int
    names: list[str]
    cells: list[str | None]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @cached_property
    def meaning(self) -> Meaning | None:
        meanings = set(map(meaning_of, self.names))
        return next((meaning for meaning in Meaning if meaning in meanings), None)

    @cached_property
    def kind(self) -> Kind:
        if not self.filled or 2 * self.cells.count(None) > len(self.cells):
            return Kind.EMPTY
        for kind, looks in LOOKS.items():
            if self._mostly(looks):
                return kind
        if any(map(_IDENTIFIER_NAME.fullmatch, self.names)) and not self.holds_sentences():
            return Kind.IDENTIFIERS
        return Kind.REPEATED if len(self.filled) > 2 and len({*self.filled}) == 1 else Kind.TEXT

    def holds_sentences(self) -> bool:
        return 2 * sum(" " in cell for cell in self.filled) > len(self.filled)

    def has_one_opening(self) -> bool:
        """Whether every cell starts with the same word, as in "by Ann" and "by Bob"."""
        return len(self.filled) > 4 and len({cell.split()[0] for cell in self.filled}) == 1

    def _mostly(self, looks: Callable[[str], object]) -> bool:
        return sum(bool(looks(cell)) for cell in self.filled) >= _MAJORITY * len(self.filled)

    def __str__(self) -> str:
        return self.names[0] if self.names else f"column {self.place + 1}"


def columns_of(rows: Sequence[Sequence[str]], header: Sequence[Sequence[str]] = ()) -> list[Column]:
    def cells(some: Sequence[Sequence[str]], place: int) -> list[str | None]:
        return [row[place] if place < len(row) else None for row in some]

    return [
        Column(place, [name for name in cells(header, place) if name], cells(rows, place))
        for place in range(min(max(map(len, [*header, *rows]), default=0), MAX_COLUMNS))
    ]


def choose(columns: list[Column], languages: Sequence[str] | None, file: str) -> list[Column]:
    """The source's column and the target's: those that `languages` names or numbers, if given."""
    if languages is None:
        if chosen := _plain_choice(columns):
            return chosen
        raise ValueError(
            f"{file}: cannot tell which columns are the source and the target. {_show(columns)}. "
            "Give their two numbers or names to --languages, the source's first"
        )
    found = [_find(columns, wanted) for wanted in languages]
    if missing := [wanted for wanted, x in zip(languages, found, strict=True) if x is None]:
        cause = "no header names them"
        if any(column.names for column in columns) or missing[0].isdecimal():
            cause = f"no single column has the name or the number {missing[0]!r}"
        raise ValueError(
            f"{file}: --languages asks for {list(languages)}, but {cause}. {_show(columns)}"
        )
    if found[0] is found[1]:
        raise ValueError(f"{file}: --languages asks for one column twice. {_show(columns)}")
    return [column for column in found if column]


def reading(pairs: Iterator[Pair], sides: list[Column]) -> Reading:
    names = [column.names[0].lower() for column in sides if column.names]
    is_usual = not names and [column.place for column in sides] == [0, 1]
    direction = "" if is_usual else "{} to {}".format(*sides)
    are_usable = len({*names}) == 2 and not any(map(str.isdecimal, names))
    return Reading(pairs, names if are_usable else None, direction)


def _plain_choice(columns: list[Column]) -> list[Column] | None:
    for rule in _named, _only_two, _only_text:
        if len(chosen := sorted(rule(columns), key=lambda column: column.place)) == 2:
            is_reversed = [column.meaning is Meaning.TARGET for column in chosen] == [True, False]
            return chosen[::-1] if is_reversed else chosen
    return None


def _named(columns: list[Column]) -> list[Column]:
    """Those that the header calls languages; or else a target, and what it is the target of."""
    text = _text(columns)
    facts = Kind.LANGUAGES, Kind.IDENTIFIERS
    languages = [c for c in columns if c.meaning is Meaning.LANGUAGE and c.kind not in facts]
    languages += [c for c in text if languages and _may_be_a_language(c)]
    if len(languages) > 1:
        return languages if len(languages) == 2 else [c for c in languages if c.filled]
    if len(text) < 2:  # then the header's word stands even for numbers
        return [c for c in columns if c.meaning in _ROLES]
    # Beside a language or a `text`, a `source` may only say where that came from.
    named = [column for column in text if column.meaning]
    return named if any(c.meaning is Meaning.TARGET for c in named) and _are_alike(named) else []


def _only_two(columns: list[Column]) -> list[Column]:
    """Whatever they hold, if all that follows them is empty or credits."""
    extras = Kind.EMPTY, Kind.CREDITS
    return [c for c in columns if c.place < 2 or c.meaning or c.kind not in extras]


def _only_text(columns: list[Column]) -> list[Column]:
    text = _text(columns)
    if any(c.meaning in _ROLES and c.kind is Kind.IDENTIFIERS for c in columns):
        return []  # a `source` of numbers may be meant
    is_credited = all(c.has_one_opening() == (c.place > 1) and not c.meaning for c in text)
    if is_credited and [column.place for column in text[:2]] == [0, 1]:
        text = text[:2]
    return text if _are_alike(text) else []


def _text(columns: list[Column]) -> list[Column]:
    """If no column varies, the file is one pair many times over."""
    varied = [column for column in columns if column.kind is Kind.TEXT]
    return varied or [column for column in columns if column.kind is Kind.REPEATED]


def _are_alike(columns: list[Column]) -> bool:
    """Sides have about as many different values as each other. A category has far fewer."""
    counts = [len({*column.filled}) for column in columns]
    return 5 * min(counts, default=0) > max(counts, default=0)


def _may_be_a_language(column: Column) -> bool:
    """A code that we do not list, such as `yor`; but not `pos` or `tag`, which have few values."""
    is_code = not column.meaning and any(re.fullmatch("[a-z]{2,3}", x) for x in column.names)
    return is_code and 2 * len({*column.filled}) > len(column.filled)


def _find(columns: list[Column], wanted: str) -> Column | None:
    if wanted.isdecimal():
        return next((column for column in columns if str(column.place + 1) == wanted), None)
    tests: list[Callable[[str], bool]] = [
        lambda name: name == wanted,
        lambda name: name.lower() == wanted.lower(),
        lambda name: re.split("[-_]", name)[0].lower() == wanted.lower(),  # `en` for `en-US`
    ]
    for test in tests:
        if found := [column for column in columns if any(map(test, column.names))]:
            return found[0] if len(found) == 1 else None
    return None


def _show(columns: list[Column]) -> str:
    def show(column: Column) -> str:
        name = f" ({shortened(column.names[0], 40)})" if column.names else ""
        return f"{column.place + 1}{name}: {shortened(next(iter(column.cells), '') or '', 60)!r}"

    more = ", ..." if len(columns) > 30 else ""
    return f"Its first row has {', '.join(map(show, columns[:30]))}{more}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
