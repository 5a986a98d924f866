"""Which rows at the top of a table name its columns, and which are already pairs."""

from collections.abc import Sequence

from cover_fast.text.columns import LOOKS, Kind, columns_of
from cover_fast.text.names import is_label, is_language, meaning_of

Row = Sequence[str]

_DEEPEST = 10  # rows that are not blank, down to the header
_ENGLISH = {"en", "eng", "english"}


def find_header(rows: Sequence[Row], languages: Sequence[str] | None) -> range:
    """The places of the header's one or two rows, below any titles. Empty if there is no header.

    No row is blank. A row that has both of `languages` as cells is a header.
    """
    wanted = {name.lower() for name in languages or () if not name.isdecimal()}
    only_titles = True
    for i, row in enumerate(rows[:_DEEPEST]):
        if _is_header(row, rows[i + 1 :], wanted, is_first=only_titles) or (
            only_titles and _heads_facts(row, rows[i + 1 :])
        ):
            second, below = rows[i + 1 : i + 2], rows[i + 2 :]
            is_double = second and (
                _is_header(second[0], below, wanted, is_first=False)
                or _heads_facts(second[0], below)
            )
            return range(i, i + 2 if is_double else i + 1)
        if sum(map(bool, row)) > 1:
            only_titles = False
            if not all(map(is_label, row)):
                break
    return range(0)


def _is_header(row: Row, below: Sequence[Row], wanted: set[str], *, is_first: bool) -> bool:
    """Whether two of its cells name sides."""
    cells = list(row)
    if len(row) > 2:  # a code above more codes is a fact about its pair: eng, deu, Hello, Hallo
        under = columns_of(below or ([] if all(map(is_label, row)) else [row]))
        for column in under[: len(row)]:
            if is_language(row[column.place]) and column.kind is Kind.LANGUAGES:
                cells[column.place] = ""
    lowered = {cell.lower() for cell in cells if cell}
    if len(wanted) == 2 and wanted <= lowered:
        return True
    names = [cell.lower() for cell in cells if meaning_of(cell)]
    if not is_first:  # further down, "it" beside "es" is more likely a pair of a word list
        return len(names) > 1 and (max(map(len, names)) > 3 or bool(_ENGLISH & lowered))
    if len({*names}) > 1:
        return True
    # English beside a language that we do not list, or one name that the user has given.
    is_named = bool((_ENGLISH | wanted) & lowered) and len(lowered) > 1 and all(map(is_label, row))
    return is_named and any(column.holds_sentences() for column in columns_of(below))


def _heads_facts(row: Row, below: Sequence[Row]) -> bool:
    """Whether it has labels where all the rows below have numbers, identifiers or codes."""
    if len(row) < 3 or sum(map(bool, row)) < 2 or not all(map(is_label, row)):
        return False
    facts = [
        c for c in columns_of(below)[: len(row)] if c.kind in (Kind.IDENTIFIERS, Kind.LANGUAGES)
    ]
    # A first column without a name is an index, as pandas and R write it.
    return bool(facts) and all(
        (row[c.place] or c.place == 0) and not LOOKS[c.kind](row[c.place]) for c in facts
    )
