"""Which rows at the top of a table name its columns, and which are already pairs."""

from collections.abc import Sequence

from cover_fast.corpus.columns import LOOKS, Content, columns_of
from cover_fast.corpus.names import is_label, is_language, meaning_of

Row = Sequence[str]

_DEEPEST = 10  # rows that are not blank, down to the header
_ENGLISH = {"en", "eng", "english"}


def find_header(rows: Sequence[Row], languages: Sequence[str] | None) -> range:
    """The places of the header's one or two rows, below any titles. Empty if there is no header.

    No row is blank. Any row that has both of `languages` as cells can be the header. Otherwise,
    the further down a row is, the plainer it must be: `it` and `es` are also a pair of words.
    """
    wanted = {name.lower() for name in languages or () if not name.isdecimal()}
    only_titles = True
    for i, row in enumerate(rows[:_DEEPEST]):
        is_header = _is_top_row if only_titles else _is_below_notes
        if is_header(row, rows[i + 1 :], wanted):
            is_double = i + 1 < len(rows) and _is_second_row(rows[i + 1], rows[i + 2 :], wanted)
            return range(i, i + 2 if is_double else i + 1)
        if sum(map(bool, row)) > 1:
            only_titles = False
            if not all(map(is_label, row)):
                break
    return range(0)


def _is_top_row(row: Row, below: Sequence[Row], wanted: set[str]) -> bool:
    if len({*_names(row, below, wanted)}) > 1 or _heads_facts(row, below):
        return True
    # English beside a language that we do not list.
    english = [c for c in columns_of(below)[: len(row)] if row[c.place].lower() in _ENGLISH]
    is_labels = sum(map(bool, row)) > 1 and all(map(is_label, row))
    return is_labels and any(column.holds_sentences() for column in english)


def _is_below_notes(row: Row, below: Sequence[Row], wanted: set[str]) -> bool:
    names = {*_names(row, below, wanted)}
    is_plain = len(names & wanted) == 2 or (len(row) > 2 and _are_plain(names))
    return is_plain or (len(names) > 1 and _are_sentences(below))


def _is_second_row(row: Row, below: Sequence[Row], wanted: set[str]) -> bool:
    names = _names(row, below, wanted)
    is_plain = len({*names} & wanted) == 2 or _are_plain({*names}) or _heads_facts(row, below)
    return is_plain or (len(names) > 1 and _are_sentences(below))


def _names(row: Row, below: Sequence[Row], wanted: set[str]) -> list[str]:
    """The cells that could name a side, in lower case."""
    names = {i: cell for i, cell in enumerate(row) if cell.lower() in wanted or meaning_of(cell)}
    # A code above more codes is a fact about its own pair, as in: eng, deu, Hello, Hallo.
    if names and len(row) > 2:
        for column in columns_of(below or ([] if all(map(is_label, row)) else [row])):
            if is_language(names.get(column.place, "")) and column.content is Content.LANGUAGES:
                del names[column.place]
    return [name.lower() for name in names.values()]


def _are_plain(names: set[str]) -> bool:
    return len(names) > 1 and (max(map(len, names)) > 3 or bool(names & _ENGLISH))


def _are_sentences(rows: Sequence[Row]) -> bool:
    return (
        sum(c.holds_sentences() and c.content is not Content.CREDITS for c in columns_of(rows)) > 1
    )


def _heads_facts(row: Row, below: Sequence[Row]) -> bool:
    """Whether it has labels where the rows below have numbers, identifiers or codes."""
    if len(row) < 3 or sum(map(bool, row)) < 2 or not all(map(is_label, row)):
        return False
    contents = Content.IDENTIFIERS, Content.LANGUAGES
    facts = [column for column in columns_of(below)[: len(row)] if column.content in contents]
    # A first column without a name is an index, as pandas and R write it.
    return bool(facts) and all(
        (row[c.place] or c.place == 0) and not LOOKS[c.content](row[c.place]) for c in facts
    )
