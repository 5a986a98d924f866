"""What a search is asked. The native search and the PyTorch one both follow what is written here.

At each step a sentence takes the best continuations of its live hypotheses, one for each free place
in its beam. A continuation by the end token keeps its place for good, so the beam shrinks, and the
sentence is done when no hypothesis is live or its length limit is reached. A model
folder can ask for another ending, which `SearchSettings` describes.

Rules bar or force tokens, and never change a probability: the softmax is over the whole
vocabulary, or over the sentence's shortlist with its prefix and its required tokens added.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from cover_fast.config import PAD, START
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.settings import MAX_OUTPUT_LENGTH, SearchSettings, check_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_BEAM_SIZE = 1000
NOT_FINITE = (
    "the model's scores are not finite: its weights are damaged, or overflow this precision"
)

_LEAST_COVERAGE = 1e-10  # keeps the logarithm finite


class Request(NamedTuple):
    """One sentence, with the rules that are its own.

    Attributes:
        source: its ids.
        prefix: the first tokens of every hypothesis. They are forced, whatever other rules say.
        required: distinct tokens that each come exactly once, even if they are suppressed. The end
            token is barred until all are out. When only as many steps are left as required tokens
            are missing, the first of those that `brackets` allows is forced.
        brackets: (opening, closing) pairs of required tokens, which must nest. A closing token is
            barred unless its opening token is the innermost one that is still open.
        limit: the length at which a hypothesis is cut off. `Engine` fills it in.
        stream: 64 bits from which a sample's random numbers follow. `Engine` fills it in, from the
            seed and the sentence's place in the list, or from this number if it is not 0.
    """

    source: Sequence[int]
    prefix: Sequence[int] = ()
    required: Sequence[int] = ()
    brackets: Sequence[tuple[int, int]] = ()
    limit: int = 0
    stream: int = 0


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Draws each token at random, with a beam of 1.

    The allowed tokens' log-probabilities are divided by `temperature`. The `top_k` likeliest are
    kept, and of those the fewest that hold `top_p` of their probability. A hypothesis's `log_prob`
    is still the model's own.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise ValueError(f"temperature must be a number above 0, got {self.temperature}")
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1, 2**31 - 1)
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, got {self.top_p}")


@dataclass(frozen=True, kw_only=True)
class SearchOptions(SearchSettings):
    """What all the sentences of a call share. `Engine.search` describes the options.

    `beam_margin` drops a step's chosen continuation, live or ending, if it is more than that far
    behind the best of those and of the hypotheses that have ended. Its place stays free.

    `no_repeat_ngram_size` bars a token that would complete an n-gram which the hypothesis, prefix
    included, already holds.
    """

    beam_size: int = 5
    n_best: int = 1
    max_length: int | None = None
    return_attention: bool = False
    suppress_tokens: Sequence[int] = ()
    beam_margin: float | None = None
    no_repeat_ngram_size: int = 0
    coverage_penalty: float = 0.0
    sampling: Sampling | None = None

    def __post_init__(self) -> None:
        check_count("beam_size", self.beam_size, 1, MAX_BEAM_SIZE)
        check_count("n_best", self.n_best, 1, self.beam_size, "beam_size, ")
        if self.max_length is not None:
            check_count("max_length", self.max_length, 1, MAX_OUTPUT_LENGTH)
            check_count("min_length", self.min_length, 0, self.max_length, "max_length, ")
        super().__post_init__()
        check_count("no_repeat_ngram_size", self.no_repeat_ngram_size, 0, MAX_OUTPUT_LENGTH)
        if self.beam_margin is not None and not self.beam_margin >= 0:
            raise ValueError(f"beam_margin must be a number of at least 0, got {self.beam_margin}")
        if not 0 <= self.coverage_penalty < math.inf:
            raise ValueError(
                f"coverage_penalty must be a number of at least 0, got {self.coverage_penalty}"
            )

    @property
    def banned(self) -> list[int]:
        return [PAD, START] * self.bars_special + list(self.suppress_tokens)

    @property
    def needs_attention(self) -> bool:
        return self.return_attention or self.coverage_penalty > 0

    def limit(self, source_length: int) -> int:
        """The length at which a hypothesis is cut off, if it has no prefix."""
        usual = int(self.limit_ratio * source_length) + self.limit_extra
        return self.max_length or max(min(usual, self.limit_cap or usual), self.min_length)

    def hypothesis(
        self, tokens: list[int], log_prob: float, finished: bool, attention: "NDArray[Any] | None"
    ) -> Hypothesis:
        """Scores one that has ended. `attention` is [terms, source length], or None."""
        score = log_prob / (len(tokens) + finished + self.length_offset) ** self.length_penalty
        if self.coverage_penalty and attention is not None:  # Wu et al. (2016), equation 14
            coverage = attention.sum(0).clip(_LEAST_COVERAGE, 1).tolist()
            score += self.coverage_penalty * sum(map(math.log, coverage))
        kept: Any = attention if self.return_attention else None
        return Hypothesis(
            tokens=tokens, log_prob=log_prob, score=score, finished=finished, attention=kept
        )
