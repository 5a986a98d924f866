"""Which two columns hold the source and the target: the two of the highest `Rank`.

Where that leaves a doubt, the user is asked, since a model trains on the wrong columns as readily
as on the right ones.
"""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum

from cover_fast.corpus.columns import Column, is_identifier, is_metadata, shortened
from cover_fast.corpus.names import Meaning

_ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|key|uuid|path))|.*[a-z]Id")
_UNLISTED_CODE = re.compile("[a-z]{2,3}")


class Rank(IntEnum):
    BLANK = 0  # or credits
    METADATA = 1  # numbers, identifiers, language codes, or one value throughout
    TEXT = 2
    ROLE = 3  # text that the header calls the source or the target
    LANGUAGE = 4  # text that the header names by its language


def choose(columns: list[Column], languages: Sequence[str] | None, file: str) -> list[Column]:
    """The source's column and the target's: those that `languages` names or numbers, if given."""
    if languages is not None:
        return _asked_for(columns, languages, file)
    ranks = ranks_of(columns)
    least = sorted(ranks)[-2]
    sides = [column for column, rank in zip(columns, ranks, strict=True) if rank >= least]
    # A column with far fewer different values than the other is a category.
    few, *_, many = sorted(column.variety for column in sides)
    has_others = sum(rank > Rank.BLANK for rank in ranks) > 2
    if len(sides) > 2 or (has_others and least < Rank.LANGUAGE and many >= 5 * few):
        raise ValueError(
            f"{file}: cannot tell which columns are the source and the target. {show(columns)}. "
            "Give their two numbers or names to --languages, the source's first"
        )
    left, right = (column.meaning is Meaning.TARGET for column in sides)
    return sides[::-1] if left and not right else sides


def ranks_of(columns: list[Column]) -> list[Rank]:
    text = [column for column in columns if _is_text(column)]
    text = [x for x in text if x.variety > 1 or len(x.filled) < 3] or text
    meanings = {column.meaning for column in text}
    # Beside `src`, names such as `mt` and `ref` are no codes of languages.
    names_languages = meanings - {None} == {Meaning.LANGUAGE}

    def rank(column: Column) -> Rank:
        has_role = column.meaning in (Meaning.SOURCE, Meaning.TARGET)
        if column not in text:
            if has_role and column.mostly(is_identifier):  # a source of numbers may be meant
                return Rank.TEXT
            is_extra = column.place > 1 and column.is_blank_or_credits()
            return Rank.BLANK if is_extra else Rank.METADATA
        is_code = not column.meaning and any(map(_UNLISTED_CODE.fullmatch, column.names))
        is_unlisted = is_code and 2 * column.variety > len(column.filled)  # and not `pos` or `tag`
        if column.meaning is Meaning.LANGUAGE or (is_unlisted and names_languages):
            return Rank.LANGUAGE
        # Without a target, a `source` may only say where the text came from.
        return Rank.ROLE if has_role and Meaning.TARGET in meanings else Rank.TEXT

    return list(map(rank, columns))


def _is_text(column: Column) -> bool:
    is_id = any(map(_ID_NAME.fullmatch, column.names)) and not column.mostly(lambda x: " " in x)
    return not (is_id or column.is_blank_or_credits() or column.mostly(is_metadata))


def _asked_for(columns: list[Column], languages: Sequence[str], file: str) -> list[Column]:
    found = [_find(columns, wanted) for wanted in languages]
    if missing := [wanted for wanted, x in zip(languages, found, strict=True) if x is None]:
        cause = "no header names them"
        if any(column.names for column in columns) or missing[0].isdecimal():
            cause = f"no single column has the name or the number {missing[0]!r}"
        raise ValueError(
            f"{file}: --languages asks for {list(languages)}, but {cause}. {show(columns)}"
        )
    if found[0] is found[1]:
        raise ValueError(f"{file}: --languages asks for one column twice. {show(columns)}")
    return [column for column in found if column]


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


def show(columns: list[Column]) -> str:
    def cell(column: Column) -> str:
        name = f" ({shortened(column.names[0], 40)})" if column.names else ""
        return f"{column.place + 1}{name}: {shortened(next(iter(column.cells), '') or '', 60)!r}"

    more = ", ..." if len(columns) > 30 else ""
    return f"Its first row has {', '.join(map(cell, columns[:30]))}{more}"
