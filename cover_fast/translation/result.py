"""A line's translations, put together from those of its segments."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from cover_fast.decoding.hypothesis import Hypothesis, attention_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_MAP_TOKENS = 5000  # the map of a longer line would be almost all zeros, and fill the memory

Alignment = list[tuple[int, int]] | None


@dataclass(frozen=True, kw_only=True)
class Translation(Hypothesis):
    """A `Hypothesis` with its `text`.

    `target_pieces` and `source_pieces` are the tokens as strings, end tokens included, and with the
    text of a protected span in place of its placeholder. They label the rows and the columns of
    `attention`. For a line of several sentences, all these are the sentences' own, joined.
    """

    text: str
    source_pieces: list[str] = field(repr=False)
    target_pieces: list[str] = field(repr=False)

    @property
    def alignment(self) -> Alignment:
        """Pairs of indices into `source.split()` and `text.split()`; None without attention.

        It is computed when it is first read, which is faster after `return_attention=True`.
        """
        held = vars(self)
        if callable(held.get("alignment")):
            held["alignment"] = held["alignment"]()
        return held.get("alignment")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"alignment": self.alignment}


def with_alignment(translation: Translation, compute: Callable[[], Alignment]) -> Translation:
    vars(translation)["alignment"] = compute
    return translation


class Candidate(NamedTuple):
    """One translation of one segment."""

    text: str
    hypothesis: Hypothesis

    @property
    def terms(self) -> int:
        return len(self.hypothesis.tokens) + self.hypothesis.finished


def best_combinations(
    candidates: Sequence[Sequence[Candidate]], count: int
) -> list[tuple[float, list[Candidate]]]:
    """The best ways to choose a candidate for each segment, and their scores.

    Such a score is the mean of the segments' scores, weighted by the lengths of their best
    candidates. So the best way takes the best candidate of each.
    """
    total = sum(options[0].terms for options in candidates)
    # What a way loses against the best, and the (segment, rank) of each choice in which it differs.
    ways: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())]
    for i, (best, *others) in enumerate(candidates):
        more = [
            (
                loss + best.terms * (best.hypothesis.score - other.hypothesis.score),
                (*way, (i, rank)),
            )
            for loss, way in ways
            for rank, other in enumerate(others, start=1)
        ]
        ways = heapq.nsmallest(count, ways + more)
    top = sum(options[0].terms * options[0].hypothesis.score for options in candidates)
    found = []
    for loss, way in ways:
        ranks = dict(way)
        chosen = [options[ranks.get(i, 0)] for i, options in enumerate(candidates)]
        found.append(((top - loss) / max(total, 1), chosen))
    return found


def mean_score(chosen: Sequence[Candidate]) -> float:
    return sum(x.terms * x.hypothesis.score for x in chosen) / max(sum(x.terms for x in chosen), 1)


def joined_attention(chosen: Sequence[Candidate]) -> "NDArray[Any] | None":
    """The segments' maps along a diagonal."""
    maps = [x for c in chosen if (x := attention_array(c.hypothesis)) is not None]
    if len(maps) < 2:
        return maps[0] if maps else None
    if (rows := sum(map(len, maps))) > _MAX_MAP_TOKENS:
        return None
    import numpy as np

    joined, row, column = np.zeros((rows, sum(x.shape[1] for x in maps)), maps[0].dtype), 0, 0
    for part in maps:
        joined[row : (row := row + len(part)), column : (column := column + part.shape[1])] = part
    return joined
