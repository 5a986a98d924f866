"""Times that can be compared: taken in turns, after a warm-up, as medians."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

Key = TypeVar("Key")
Work = Callable[[], object]


class Timing(NamedTuple):
    """The median in seconds, and half of the interquartile range."""

    median: float
    spread: float

    @classmethod
    def of(cls, samples: Sequence[float], per: int = 1) -> Self:
        low, middle, high = statistics.quantiles(samples, method="inclusive")
        return cls(middle / per, (high - low) / 2 / per)

    def __str__(self) -> str:
        return f"{self.median:#.3g} ±{self.spread / self.median:.0%}"


def seconds(work: Work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(works: Mapping[Key, Work], rounds: int, per: int = 1) -> dict[Key, Timing]:
    """Whatever else the machine does then falls on all of them alike."""
    times = [[seconds(work) for work in works.values()] for _ in range(1 + rounds)][1:]
    return {key: Timing.of([row[i] for row in times], per) for i, key in enumerate(works)}
