"""The tokens that stand in for text that a model must not alter.

In masked text each is one Unicode noncharacter, and starts a word. Its kind tells the model what
part the hidden text plays in the sentence.
"""

import random
from collections.abc import Iterable
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

_CHARACTERS = map(chr, range(0xFDD1, 0xFDF0))


class Kind(StrEnum):
    """Each is the string of its placeholders."""

    NUMBER = "".join(islice(_CHARACTERS, 7))
    NAME = "".join(islice(_CHARACTERS, 8))  # also links, paths, format fields and unseen scripts
    TERM = "".join(islice(_CHARACTERS, 4))  # of a glossary
    MARK = "".join(islice(_CHARACTERS, 4))  # emoji, symbols, entities and tags without a partner
    OPEN = "".join(islice(_CHARACTERS, 4))
    CLOSE = "".join(islice(_CHARACTERS, 4))  # the n-th closes the n-th of OPEN


PLACEHOLDERS = "".join(Kind)
_STANDING_APART = frozenset(Kind.MARK + Kind.OPEN)
CLOSING = dict(zip(Kind.OPEN, Kind.CLOSE, strict=True))


class Placed(NamedTuple):
    """A placeholder that takes the place of `text[start:end]`."""

    start: int
    end: int
    placeholder: str


class Supply:
    """The placeholders that one sentence has not used yet: in order, or shuffled by `chance`."""

    def __init__(self, chance: random.Random | None = None) -> None:
        self._chance = chance
        self._left: dict[Kind, list[str]] = {}

    def take(self, kind: Kind) -> str | None:
        """None if the kind has run out."""
        if kind not in self._left:
            self._left[kind] = list(kind)
            if self._chance is not None:
                self._chance.shuffle(self._left[kind])
        left = self._left[kind]
        return left.pop(0) if left else None


def with_placeholders(text: str, placed: Iterable[Placed]) -> str:
    """Masked text. Placeholders at one and the same place come in the order given."""
    parts, done = [], 0
    for start, end, placeholder in sorted(placed, key=lambda x: (x.start, x.end)):
        space = " " if placeholder in _STANDING_APART else ""
        parts.append(f"{text[done:start]} {placeholder}{space}")
        done = max(done, end)
    return "".join(parts) + text[done:]
