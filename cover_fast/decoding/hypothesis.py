"""What a search is asked, and what it answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from cover_fast.config import PAD, START

MAX_BEAM_SIZE = 1000
MAX_OUTPUT_LENGTH = 10_000


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """One result of a search.

    Attributes:
        tokens: the target ids, without the end token.
        log_prob: the sum of their log-probabilities, and of the end token's if `finished`.
        score: what ranks hypotheses: `log_prob / terms ** length_penalty`.
        finished: false if the search cut it off at `max_length`.
        attention: [terms, source length], if it was asked for and the model has any.
    """

    tokens: list[int]
    log_prob: float
    score: float
    finished: bool
    attention: Tensor | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    beam_size: int = 5
    n_best: int = 1
    min_length: int = 1
    max_length: int | None = None
    length_penalty: float = 1.0
    return_attention: bool = False
    suppress_tokens: Sequence[int] = ()

    def __post_init__(self) -> None:
        check_count("beam_size", self.beam_size, 1, MAX_BEAM_SIZE)
        check_count("n_best", self.n_best, 1, self.beam_size, "beam_size, ")
        if self.max_length is not None:
            check_count("max_length", self.max_length, 1, MAX_OUTPUT_LENGTH)
            check_count("min_length", self.min_length, 0, self.max_length, "max_length, ")
        check_count("min_length", self.min_length, 0, MAX_OUTPUT_LENGTH)
        if not math.isfinite(self.length_penalty) or abs(self.length_penalty) > 10:
            raise ValueError(
                f"length_penalty must be between -10 and 10, got {self.length_penalty}"
            )

    @property
    def banned(self) -> list[int]:
        return [PAD, START, *self.suppress_tokens]

    def limit(self, source_length: int) -> int:
        """The length at which a hypothesis is cut off."""
        return self.max_length or max(2 * source_length + 10, self.min_length)

    def hypothesis(
        self, tokens: list[int], log_prob: float, finished: bool, attention: Tensor | None
    ) -> Hypothesis:
        score = log_prob / (len(tokens) + finished) ** self.length_penalty
        return Hypothesis(
            tokens=tokens, log_prob=log_prob, score=score, finished=finished, attention=attention
        )


def check_count(name: str, value: int, least: int, most: int, what: str = "") -> None:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise ValueError(
            f"{name} must be a whole number from {least} to {what}{most}, got {value!r}"
        )
