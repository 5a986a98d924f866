"""Which rows at the top of a table name its columns, and which are already pairs."""

from collections.abc import Sequence
from enum import IntEnum

from cover_fast.corpus.columns import columns_of, is_identifier, is_metadata
from cover_fast.corpus.names import is_label, is_language, meaning_of

Row = Sequence[str]

_DEEPEST = 10  # rows that are not blank, down to the header
_ENGLISH = {"en", "eng", "english"}


class Evidence(IntEnum):
    """Where a row must stand to be taken for a header: `it` and `es` are also a pair of words."""

    NOWHERE = 0
    AT_TOP = 1  # with only titles of one cell above it
    BELOW_HEADER = 2
    ANYWHERE = 3


def find_header(rows: Sequence[Row], languages: Sequence[str] | None) -> range:
    """The places of the header's one or two rows, below any titles. Empty if there is no header."""
    wanted = {name.lower() for name in languages or () if not name.isdecimal()}
    needed = Evidence.AT_TOP
    for i, row in enumerate(rows[:_DEEPEST]):
        if _evidence(row, rows[i + 1 :], wanted) >= needed:
            second = rows[i + 1] if rows[i + 1 :] else ()
            is_double = _evidence(second, rows[i + 2 :], wanted) >= Evidence.BELOW_HEADER
            return range(i, i + 2 if is_double else i + 1)
        if sum(map(bool, row)) > 1:
            needed = Evidence.ANYWHERE
            if not all(map(is_label, row)):
                break
    return range(0)


def _evidence(row: Row, below: Sequence[Row], wanted: set[str]) -> Evidence:
    cells = [cell.lower() for cell in row]
    if len(wanted.intersection(cells)) == 2:
        return Evidence.ANYWHERE
    columns = columns_of(below or ([] if all(map(is_label, row)) else [row]))[: len(row)]
    metadata = [x.place for x in columns if len(row) > 2 and x.mostly(is_metadata)]
    # A code above more codes is a fact about its own pair, as in: eng, deu, Hello, Hallo.
    codes = [place for place in metadata if columns[place].mostly(is_language)]
    names = [x.lower() for i, x in enumerate(row) if i not in codes and meaning_of(x)]
    has_sentences = sum(x.mostly(_is_phrase) and not x.is_blank_or_credits() for x in columns) > 1
    if len(names) > 1 and has_sentences:
        return Evidence.ANYWHERE
    if len({*names}) > 1:
        if max(map(len, names)) <= 3 and not _ENGLISH.intersection(names):
            return Evidence.AT_TOP
        return Evidence.BELOW_HEADER if len(row) == 2 else Evidence.ANYWHERE
    if sum(map(bool, row)) < 2 or not all(map(is_label, row)):
        return Evidence.NOWHERE
    # Labels above numbers. A first column without a name is an index, as pandas and R write it.
    is_like = [is_language if i in codes else is_identifier for i in range(len(row))]
    if metadata and all((row[i] or i == 0) and not is_like[i](row[i]) for i in metadata):
        return Evidence.BELOW_HEADER
    is_beside_unlisted = has_sentences and _ENGLISH.intersection(cells)
    return Evidence.AT_TOP if is_beside_unlisted else Evidence.NOWHERE


def _is_phrase(cell: str) -> bool:
    return " " in cell or not is_label(cell)
