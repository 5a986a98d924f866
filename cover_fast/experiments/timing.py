"""Times that can be compared: taken in turns, after a warm-up, as medians."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

Key = TypeVar("Key")
Work = Callable[[], object]

MIN_ROUNDS, MAX_ROUNDS = 6, 300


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


class Ratio(NamedTuple):
    """One time over another, with an interval that holds the true ratio 95 times in 100."""

    ratio: float
    low: float
    high: float

    @classmethod
    def of(cls, times: Sequence[float], baseline: Sequence[float]) -> Self:
        """The median of each round's ratio, and the sign test's interval for it.

        That interval assumes no distribution, so a round that the machine disturbs cannot move it
        far. It needs at least `MIN_ROUNDS` rounds.
        """
        ratios = sorted(a / b for a, b in zip(times, baseline, strict=True))
        n, dropped, ways = len(ratios), 0, 1
        if n < MIN_ROUNDS:
            raise ValueError(f"a 95% interval needs at least {MIN_ROUNDS} rounds, got {n}")
        # Each ratio lies below the true median as often as a coin shows heads.
        while 40 * (ways + math.comb(n, dropped + 1)) <= 2**n:
            dropped += 1
            ways += math.comb(n, dropped)
        return cls(statistics.median(ratios), ratios[dropped], ratios[-1 - dropped])

    def __str__(self) -> str:
        return f"{self.ratio:.3f} ({self.low:.3f} to {self.high:.3f})"


def seconds(work: Work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def sample(works: Mapping[Key, Work], rounds: int, duration: float = 0) -> dict[Key, list[float]]:
    """The seconds of each work in each round, after one round to warm up.

    Whatever else the machine does falls on all of them alike. Each round has an order of its own,
    so that none gains from always following a certain other. If `rounds` take less than `duration`
    seconds, more follow, up to `MAX_ROUNDS`.
    """
    times: dict[Key, list[float]] = {key: [] for key in works}
    chance, end = random.Random(0), time.perf_counter() + duration
    for done in range(1 + max(rounds, MAX_ROUNDS)):
        for key in chance.sample(list(works), len(works)):
            times[key].append(seconds(works[key]))
        if done >= rounds and time.perf_counter() >= end:
            break
    return {key: samples[1:] for key, samples in times.items()}


def in_turns(works: Mapping[Key, Work], rounds: int, per: int = 1) -> dict[Key, Timing]:
    return {key: Timing.of(samples, per) for key, samples in sample(works, rounds).items()}
