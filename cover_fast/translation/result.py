"""A line's translations, put together from those of its segments."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cover_fast.config import END
from cover_fast.decoding.hypothesis import AttentionMap, DeferredField, Hypothesis
from cover_fast.text.characters import normalized
from cover_fast.text.tokenizer import SPACE_MARK, Tokenizers
from cover_fast.translation.alignment import Alignment, Attended, Trace
from cover_fast.translation.reading import Line
from cover_fast.translation.rendering import Rendering

_MAX_MAP_TOKENS = 5000  # the map of a longer line would be almost all zeros, and fill the memory


@dataclass(frozen=True, kw_only=True)
class Translation(Hypothesis):
    """A `Hypothesis` with its `text`. For a line of several sentences, it joins theirs.

    Attributes:
        source_pieces, target_pieces: the tokens as strings, end tokens included, and with the text
            of a protected span in place of its placeholder. They label the columns and the rows of
            `attention`.
        alignment: pairs of indices into `source.split()` and `text.split()`, or None if the model
            has no attention.
    """

    text: str
    source_pieces: list[str] = field(repr=False)
    target_pieces: list[str] = field(repr=False)
    alignment: Alignment | Any | None = field(default=DeferredField(), repr=False, compare=False)


class Combination(NamedTuple):
    """A rendering for each segment of a line, and the score of them all."""

    score: float
    chosen: Sequence[Rendering]


def best_combinations(choices: Sequence[Sequence[Rendering]], count: int) -> list[Combination]:
    """The best ways to choose one of each segment's renderings, which come best first.

    A way's score is the mean of the segments' scores, weighted by the lengths of their best
    renderings. So the best way takes the best rendering of each.
    """
    if len(choices) == 1:
        return [Combination(x.decoded.score, [x]) for x in choices[0]]
    # What a way loses against the best, and the (segment, rank) of each choice in which it differs.
    ways: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())]
    for i, (best, *others) in enumerate(choices):
        more = []
        for rank, other in enumerate(others, start=1):
            cost = best.decoded.terms * (best.decoded.score - other.decoded.score)
            more += [(loss + cost, (*way, (i, rank))) for loss, way in ways]
        ways = heapq.nsmallest(count, ways + more)
    top = combined([renderings[0] for renderings in choices])
    terms = max(sum(x.decoded.terms for x in top.chosen), 1)
    found = []
    for loss, way in ways:
        ranks = dict(way)
        chosen = [renderings[ranks.get(i, 0)] for i, renderings in enumerate(choices)]
        found.append(Combination(top.score - loss / terms, chosen))
    return found


def combined(chosen: Sequence[Rendering]) -> Combination:
    """Its score is the mean of theirs, weighted by length."""
    terms = max(sum(x.decoded.terms for x in chosen), 1)
    return Combination(sum(x.decoded.terms * x.decoded.score for x in chosen) / terms, chosen)


def translation_of(
    line: Line, combination: Combination, tokenizers: Tokenizers, *, with_attention: bool
) -> Translation:
    score, chosen = combination
    source_pieces, target_pieces, parts = [], [], []
    for query, (text, decoded) in zip(line.queries, chosen, strict=True):
        masked = query.segment.masked
        source = tokenizers.source.pieces(query.source)
        target = tokenizers.target.pieces([*decoded.tokens, END][: decoded.terms])
        source_pieces += _shown(source, {key: x.source for key, x in masked.fillers.items()})
        target_pieces += _shown(target, {key: x.text for key, x in masked.fillers.items()})
        if decoded.attention is not None:
            source = source[:-1] if query.source[-1] == END else source
            words = tokenizers.source.split_words(normalized(masked.text))
            parts.append(
                Attended(source, words, target[: len(decoded.tokens)], text, decoded.attention)
            )
    return Translation(
        text=line.outline.joined([x.text for x in chosen]),
        tokens=[token for x in chosen for token in x.decoded.tokens],
        log_prob=sum((x.decoded.log_prob for x in chosen), 0.0),
        score=score,
        finished=all(x.decoded.finished for x in chosen),
        attention=_joined([part.attention for part in parts]) if with_attention else None,
        source_pieces=source_pieces,
        target_pieces=target_pieces,
        alignment=Trace(line.text, line.outline, parts) if len(parts) == len(chosen) else None,
    )


def _shown(pieces: list[str], texts: dict[str, str]) -> list[str]:
    """With the text of each placeholder in its place."""
    shown = {SPACE_MARK + placeholder: SPACE_MARK + text for placeholder, text in texts.items()}
    return [shown.get(piece, piece) for piece in pieces]


def _joined(maps: list[AttentionMap]) -> AttentionMap | None:
    if len(maps) == 1:
        return maps[0]
    if not maps or sum(part.height for part in maps) > _MAX_MAP_TOKENS:
        return None
    return AttentionMap.along_diagonal(maps)
