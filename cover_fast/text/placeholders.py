"""The tokens that stand in for text that a model must not alter.

In masked text each is one Unicode noncharacter, and starts a word. Its kind tells the model what
part the hidden text plays in the sentence.
"""

from enum import Enum
from itertools import islice

_CHARACTERS = map(chr, range(0xFDD1, 0xFDF0))


class Kind(Enum):
    """Each value holds the placeholders of its kind."""

    NUMBER = "".join(islice(_CHARACTERS, 7))
    NAME = "".join(islice(_CHARACTERS, 8))  # also links, paths, format fields and unseen scripts
    TERM = "".join(islice(_CHARACTERS, 4))  # of a glossary
    MARK = "".join(islice(_CHARACTERS, 4))  # emoji, symbols, entities and tags without a partner
    OPEN = "".join(islice(_CHARACTERS, 4))
    CLOSE = "".join(islice(_CHARACTERS, 4))  # the n-th closes the n-th of OPEN


PLACEHOLDERS = "".join(kind.value for kind in Kind)
_STANDING_APART = frozenset(Kind.MARK.value + Kind.OPEN.value)


def spaced(placeholder: str) -> str:
    """The placeholder with the spaces that it has in masked text."""
    return f" {placeholder} " if placeholder in _STANDING_APART else f" {placeholder}"
