"""What a search is asked. The native search and the PyTorch one both follow what is written here.

At each step a sentence takes the best continuations of its live hypotheses, one for each free place
in its beam. A continuation by the end token keeps its place for good, so the beam shrinks, and the
sentence is done when no hypothesis is live or its length limit is reached. A model
folder can ask for another ending, which `SearchSettings` describes.

Rules bar or force tokens, and never change a probability: the softmax is over the whole
vocabulary, or over the sentence's shortlist with its prefix and its required tokens added.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cover_fast.config import PAD, START
from cover_fast.store.settings import MAX_OUTPUT_LENGTH, SearchSettings, check_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_BEAM_SIZE = 1000
MAX_SAMPLES = 10_000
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
            are missing, the first of those that `brackets` and `ordered` allow is forced.
        brackets: (opening, closing) pairs of required tokens, which must nest. A closing token is
            barred unless its opening token is the innermost one that is still open.
        limit: the length at which a hypothesis is cut off. `Engine` fills it in.
        stream: 64 bits from which a sample's random numbers follow. `Engine` fills it in, from the
            seed and the sentence's place in the list, or from this number if it is not 0.
        ordered: required tokens that come in this order. Of those that are missing, all but the
            first are barred.
        closed: whether the end token is forced right after the prefix.
    """

    source: Sequence[int]
    prefix: Sequence[int] = ()
    required: Sequence[int] = ()
    brackets: Sequence[tuple[int, int]] = ()
    limit: int = 0
    stream: int = 0
    ordered: Sequence[int] = ()
    closed: bool = False


def _option(default: Any, help: str = "", *, beam_only: bool = False) -> Any:
    """A field that a caller can set by its name. One with `help` is also a flag of `translate`."""
    return field(default=default, metadata={"help": help, "beam_only": beam_only})


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Draws each token at random, with a beam of 1. `Engine.sample` describes the fields.

    The allowed tokens' log-probabilities are divided by `temperature`. The `top_k` likeliest are
    kept, and of those the fewest that hold `top_p` of their probability.
    """

    count: int = _option(1, "With --sample, print so many rows a line, as --n-best does.")
    temperature: float = _option(1.0, "With --sample, values below 1 favour likely tokens.")
    top_k: int | None = _option(None, "With --sample, draw among so many of the likeliest tokens.")
    top_p: float | None = _option(None, "With --sample, draw among this share of the probability.")
    seed: int | None = _option(None, "With --sample, makes the draws repeatable.")

    def __post_init__(self) -> None:
        check_count("count", self.count, 1, MAX_SAMPLES)
        if not 0 < self.temperature < math.inf:
            raise ValueError(f"temperature must be a number above 0, got {self.temperature}")
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1, 2**31 - 1)
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, got {self.top_p}")
        if self.seed is not None:
            check_count("seed", self.seed, -(2**64), 2**64)


@dataclass(frozen=True, kw_only=True)
class SearchOptions(SearchSettings):
    """What all the sentences of a call share: a folder's settings, and the caller's options.

    Attributes:
        beam_size: at most 1,000.
        n_best: how many hypotheses are returned; at most `beam_size`.
        min_length, max_length: in tokens, without the end token. By default a hypothesis is cut
            off at twice its source's length plus 10, not counting its prefix.
        length_penalty: hypotheses are ranked by `log_prob / terms ** length_penalty`.
        coverage_penalty: adds this times `sum(log(min(attention that a source token got, 1)))` to
            a hypothesis's score, as in Wu et al. (2016).
        beam_margin: drops a step's chosen continuation, live or ending, if its log-probability is
            more than this behind the best of those and of the hypotheses that have ended. Its
            place stays free.
        no_repeat_ngram_size: bars a token that would complete an n-gram which the hypothesis,
            prefix included, already holds. 0 allows any.
        suppress_tokens: ids that the model never chooses.
        return_attention: whether hypotheses carry their attention.
        batch_size: the most sentences searched together. It does not change the results.
    """

    beam_size: int = _option(5, "How many hypotheses are kept; at most 1,000.", beam_only=True)
    n_best: int = _option(
        1, "Print so many rows a line: line number, score and text.", beam_only=True
    )
    min_length: int = _option(SearchSettings.min_length)
    max_length: int | None = _option(None, "Tokens a sentence; usually twice the source plus 10.")
    length_penalty: float = _option(
        SearchSettings.length_penalty, "Higher values favour longer output.", beam_only=True
    )
    coverage_penalty: float = _option(
        0.0, "Above 0, favours output that attends to the whole source.", beam_only=True
    )
    beam_margin: float | None = _option(
        None, "Drop hypotheses this far behind the best in log-probability.", beam_only=True
    )
    no_repeat_ngram_size: int = _option(0, "No run of this many tokens comes twice in a sentence.")
    suppress_tokens: Sequence[int] = _option(())
    return_attention: bool = _option(False)
    batch_size: int = _option(64, "The most sentences searched together.")
    sampling: Sampling | None = None

    def __post_init__(self) -> None:
        check_count("beam_size", self.beam_size, 1, MAX_BEAM_SIZE)
        check_count("n_best", self.n_best, 1, self.beam_size, "beam_size, ")
        if self.max_length is not None:
            check_count("max_length", self.max_length, 1, MAX_OUTPUT_LENGTH)
            check_count("min_length", self.min_length, 0, self.max_length, "max_length, ")
        super().__post_init__()
        check_count("no_repeat_ngram_size", self.no_repeat_ngram_size, 0, MAX_OUTPUT_LENGTH)
        check_count("batch_size", self.batch_size, 1, 2**31)
        if self.beam_margin is not None and not self.beam_margin >= 0:
            raise ValueError(f"beam_margin must be a number of at least 0, got {self.beam_margin}")
        if not 0 <= self.coverage_penalty < math.inf:
            raise ValueError(
                f"coverage_penalty must be a number of at least 0, got {self.coverage_penalty}"
            )

    @classmethod
    def for_beam(cls, settings: SearchSettings, asked: Mapping[str, Any]) -> Self:
        """From a caller's keywords, in which None stands for the default."""
        _check_names(asked, _BEAM_OPTIONS, "a search")
        return cls(**vars(settings) | _given(asked, _BEAM_OPTIONS))

    @classmethod
    def for_sampling(cls, settings: SearchSettings, asked: Mapping[str, Any]) -> Self:
        _check_names(asked, _DRAW_OPTIONS + _SHARED_OPTIONS, "sampling")
        sampling = Sampling(**_given(asked, _DRAW_OPTIONS))
        shared = vars(settings) | _given(asked, _SHARED_OPTIONS)
        return cls(**shared, beam_size=1, sampling=sampling)

    @property
    def banned(self) -> list[int]:
        special = [PAD, START] if self.bars_special else []
        return [*special, *self.suppress_tokens]

    @property
    def needs_attention(self) -> bool:
        return self.return_attention or self.coverage_penalty > 0

    def limit(self, source_length: int) -> int:
        """The length at which a hypothesis is cut off, if it has no prefix."""
        if self.max_length is not None:
            return self.max_length
        usual = int(self.limit_ratio * source_length) + self.limit_extra
        return max(min(usual, self.limit_cap or usual), self.min_length)

    def score(self, log_prob: float, terms: int, attention: "NDArray[Any] | None") -> float:
        """What ranks one that has ended. `attention` is [terms, source length], or None."""
        score = log_prob / (terms + self.length_offset) ** self.length_penalty
        if self.coverage_penalty and attention is not None:  # Wu et al. (2016), equation 14
            coverage = attention.sum(0).clip(_LEAST_COVERAGE, 1).tolist()
            score += self.coverage_penalty * sum(map(math.log, coverage))
        return score


_OPTIONS = [option for option in fields(SearchOptions) if option.metadata]
_BEAM_OPTIONS = [option.name for option in _OPTIONS]
_SHARED_OPTIONS = [option.name for option in _OPTIONS if not option.metadata["beam_only"]]
_DRAW_OPTIONS = [option.name for option in fields(Sampling)]


def _check_names(asked: Mapping[str, Any], names: list[str], what: str) -> None:
    for name in asked:
        if name not in names:
            raise TypeError(f"{what} has no option {name!r}; its options are {', '.join(names)}")


def _given(asked: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: value for name, value in asked.items() if name in names and value is not None}
