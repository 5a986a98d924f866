"""A second try for a sentence whose translation passed a placeholder by.

The search may not end before all placeholders are out. If every hypothesis has left one behind, the
model makes up text until it finds another place for it. The remedy is a draft without that rule,
with the missing placeholders put in where the model attended to them.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.text.tokenizer import SPACE_MARK


def has_run_on(source: str, source_length: int, hypothesis: Hypothesis, text: str) -> bool:
    """Whether a translation is cut off, much longer than its source, or has more sentences."""
    is_long = not hypothesis.finished or len(hypothesis.tokens) > 1.5 * source_length + 1
    return is_long or text.count(". ") > source.count(". ")


def repaired_start(
    draft: Sequence[int],
    attention: Any,
    *,
    required: Mapping[int, int],
    brackets: Sequence[int],
    reserved: Collection[int],
    pieces: Sequence[str],
) -> list[int]:
    """The draft with each required token once and no other `reserved` one, up to the last of them.

    `required` has the tokens' positions in the source, and `brackets` lists those that must nest in
    the source's order, which they are given here.
    """
    starts = [i for i, token in enumerate(draft) if pieces[token][0] == SPACE_MARK] or [0]
    places = {
        token: draft.index(token)
        if token in draft
        else max(starts, key=lambda i: attention[i, position])
        for token, position in required.items()
    }
    last = max(places.values())
    placed = [(i, 0, token) for token, i in places.items()]
    placed += [(i, 1, token) for i, token in enumerate(draft[:last]) if token not in reserved]
    in_order = iter(brackets)
    tokens = (token for *_, token in sorted(placed, key=lambda entry: entry[:2]))
    return [next(in_order) if token in brackets else token for token in tokens]
