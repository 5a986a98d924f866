"""Which two columns hold the source and the target.

They are chosen only where one of `RULES` makes the choice plain. Otherwise the user is asked, since
a model trains on the wrong columns as readily as on the right ones. A file that no rule covers is
meant to get that question, and not a rule of its own.
"""

import re
from collections.abc import Callable, Sequence

from cover_fast.corpus.columns import Column, Content, shortened
from cover_fast.corpus.names import Meaning

_ROLES = Meaning.SOURCE, Meaning.TARGET


def two_languages(columns: list[Column]) -> list[Column]:
    """1. The header names two languages."""
    languages = _languages(columns)
    return languages if len(languages) <= 2 else [c for c in languages if c.filled]


def source_and_target(columns: list[Column]) -> list[Column]:
    """2. The header names a target and one other side."""
    if len(_languages(columns)) > 1:
        return []
    text = _text(columns)
    if len(text) < 2:  # then the header's word stands even for numbers
        return [c for c in columns if c.meaning in _ROLES]
    # Without a target, a `source` may only say where the text came from.
    named = [column for column in text if column.meaning]
    has_target = any(column.meaning is Meaning.TARGET for column in named)
    return named if has_target and _are_alike(named) else []


def two_columns(columns: list[Column]) -> list[Column]:
    """3. There are only two columns."""
    extras = Content.EMPTY, Content.CREDITS  # which do not count after the first two
    return [c for c in columns if c.place < 2 or c.meaning or c.content not in extras]


def two_texts(columns: list[Column]) -> list[Column]:
    """4. Only two columns hold varied text."""
    if any(c.meaning in _ROLES and c.content is Content.IDENTIFIERS for c in columns):
        return []  # a `source` of numbers may be meant
    text = _text(columns)
    is_credited = all(c.has_one_opening() == (c.place > 1) and not c.meaning for c in text)
    if is_credited and [column.place for column in text[:2]] == [0, 1]:
        text = text[:2]
    return text if _are_alike(text) else []


# As docs/corpora.md lists them. The first that leaves exactly two columns decides.
RULES = two_languages, source_and_target, two_columns, two_texts


def choose(columns: list[Column], languages: Sequence[str] | None, file: str) -> list[Column]:
    """The source's column and the target's: those that `languages` names or numbers, if given."""
    if languages is not None:
        return _asked_for(columns, languages, file)
    for rule in RULES:
        if len(sides := rule(columns)) == 2:
            return _source_first(sides)
    raise ValueError(
        f"{file}: cannot tell which columns are the source and the target. {show(columns)}. "
        "Give their two numbers or names to --languages, the source's first"
    )


def _source_first(sides: list[Column]) -> list[Column]:
    """The left one is the source, unless the header calls it alone the target."""
    left, right = sorted(sides, key=lambda column: column.place)
    is_reversed = left.meaning is Meaning.TARGET and right.meaning is not Meaning.TARGET
    return [right, left] if is_reversed else [left, right]


def _languages(columns: list[Column]) -> list[Column]:
    """Beside a language that we list, a short code over varied text is one too, such as `yor`."""
    facts = Content.LANGUAGES, Content.IDENTIFIERS
    listed = [c for c in columns if c.meaning is Meaning.LANGUAGE and c.content not in facts]
    return listed + [c for c in _text(columns) if listed and _may_be_a_language(c)]


def _may_be_a_language(column: Column) -> bool:
    """Not `pos` or `tag`, which have few values."""
    is_code = not column.meaning and any(re.fullmatch("[a-z]{2,3}", x) for x in column.names)
    return is_code and 2 * len({*column.filled}) > len(column.filled)


def _text(columns: list[Column]) -> list[Column]:
    """If no column varies, the file is one pair many times over."""
    varied = [column for column in columns if column.content is Content.TEXT]
    return varied or [column for column in columns if column.content is Content.REPEATED]


def _are_alike(columns: list[Column]) -> bool:
    """Sides have about as many different values as each other. A category has far fewer."""
    counts = [len({*column.filled}) for column in columns]
    return 5 * min(counts, default=0) > max(counts, default=0)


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
