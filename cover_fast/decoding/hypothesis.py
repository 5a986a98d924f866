"""What a search answers. These are plain values, and none needs torch until a tensor is read."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cover_fast.system.processes import uninterrupted

if TYPE_CHECKING:
    from torch import Tensor


class Deferred(ABC):
    """Plain data from which a field's value follows, at a cost that most callers need not pay."""

    @abstractmethod
    def value(self) -> Any: ...


class DeferredField:
    """A dataclass field that also takes a `Deferred`, and is read as its value. By default None."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, holder: object, value: object) -> None:
        vars(holder)[self._name] = None if value is self else value  # it is its own default

    def __get__(self, holder: object, owner: type) -> Any:
        if holder is None:
            return self
        values = vars(holder)
        if isinstance(held := values.get(self._name), Deferred):
            values[self._name] = held.value()
        return values.get(self._name)


@dataclass(frozen=True)
class AttentionMap(Deferred):
    """A row of `width` weights, one for each source token, for each token of a hypothesis."""

    width: int
    weights: "array[float]"

    @property
    def height(self) -> int:
        return len(self.weights) // self.width

    def row(self, target_place: int) -> Sequence[float]:
        return self.weights[target_place * self.width : (target_place + 1) * self.width]

    def column(self, source_place: int) -> Sequence[float]:
        return self.weights[source_place :: self.width]

    @classmethod
    def along_diagonal(cls, maps: Sequence[Self]) -> Self:
        """The map of several sentences, each of which attends only to its own source."""
        width = sum(part.width for part in maps)
        weights = array("f", [0]) * (width * sum(part.height for part in maps))
        start = 0
        for part in maps:
            for first in range(0, len(part.weights), part.width):
                weights[start : start + part.width] = part.weights[first : first + part.width]
                start += width
            start += part.width
        return cls(width, weights)

    def value(self) -> Any:
        """A tensor, or a NumPy array where torch is not installed."""
        with uninterrupted:
            import numpy

            matrix = numpy.array(self.weights).reshape(-1, self.width)
            try:
                import torch
            except ImportError:
                return matrix
            return torch.from_numpy(matrix)


class Decoded(NamedTuple):
    """A hypothesis as the searches hand it over. `Hypothesis` describes the fields."""

    tokens: list[int]
    log_prob: float
    score: float
    finished: bool
    attention: AttentionMap | None

    @property
    def terms(self) -> int:
        """How many log-probabilities `log_prob` sums."""
        return len(self.tokens) + self.finished


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """One result of a search.

    Attributes:
        tokens: the target ids, without the end token.
        log_prob: the sum of their log-probabilities, and of the end token's if `finished`.
        score: what ranks hypotheses: `log_prob / terms ** length_penalty`, plus the coverage
            penalty if there is one.
        finished: false if the search cut it off at `max_length`.
        attention: a tensor [terms, source length], if it was asked for and the model has any.
    """

    tokens: list[int]
    log_prob: float
    score: float
    finished: bool
    attention: "Tensor | Any | None" = field(default=DeferredField(), repr=False, compare=False)
