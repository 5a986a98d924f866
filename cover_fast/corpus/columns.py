"""The columns of a table, or the keys of its records, and what each of them holds."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from cover_fast.corpus.names import Meaning, is_language, meaning_of

T = TypeVar("T")
Pair = tuple[str, str]

MAX_COLUMNS = 256  # later ones are not looked at
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, 2_000_000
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


_CREDIT = re.compile(r"\bCC[- ]?(BY|0)|©|(?i:attribution|copyright|licen[cs]e|public domain)")
_IDENTIFIER = re.compile(
    r"(?=.*\d)([\W\d_]+|[!-~]+|[-\d]+ [\d:.]+ ?\w*)"  # 1,5 and 3 %; a1.mp3; a date and a time
    r"|(?=.*(_|://|\w\.[a-z]{2,4}$))[!-~]+"
    r"|(?i:true|false|nan)"
)


def is_identifier(cell: str) -> bool:
    """Or a number, a date, a link or the name of a file."""
    return len(cell) < 1000 and bool(_IDENTIFIER.fullmatch(cell))


def is_metadata(cell: str) -> bool:
    return is_identifier(cell) or is_language(cell)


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
    def variety(self) -> int:
        """How many different cells it has. "by Ann" and "by Bob" after the sides count as one."""
        openings = {cell.split()[0] for cell in self.filled}
        is_formula = self.place > 1 and len(self.filled) > 4 and len(openings) == 1
        return 1 if is_formula and not self.meaning else len({*self.filled})

    def is_blank_or_credits(self) -> bool:
        is_blank = not self.filled or 2 * self.cells.count(None) > len(self.cells)
        return is_blank or self.mostly(_CREDIT.search)

    def mostly(self, holds: Callable[[str], object]) -> bool:
        count = sum(bool(holds(cell)) for cell in self.filled)
        return count > 0 and count >= _MAJORITY * len(self.filled)

    def __str__(self) -> str:
        return self.names[0] if self.names else f"column {self.place + 1}"


def columns_of(rows: Sequence[Sequence[str]], header: Sequence[Sequence[str]] = ()) -> list[Column]:
    def cells(some: Sequence[Sequence[str]], place: int) -> list[str | None]:
        return [row[place] if place < len(row) else None for row in some]

    return [
        Column(place, [name for name in cells(header, place) if name], cells(rows, place))
        for place in range(min(max(map(len, [*header, *rows]), default=0), MAX_COLUMNS))
    ]


def reading(pairs: Iterator[Pair], sides: list[Column]) -> Reading:
    names = [column.names[0].lower() for column in sides if column.names]
    is_usual = not names and [column.place for column in sides] == [0, 1]
    direction = "" if is_usual else "{} to {}".format(*sides)
    are_usable = len({*names}) == 2 and not any(map(str.isdecimal, names))
    return Reading(pairs, names if are_usable else None, direction)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
