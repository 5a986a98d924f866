"""What several seeds say of a system: means, and differences from a baseline, with intervals."""

import bisect
import functools
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from cover_fast.evaluation.tables import markdown

Measures = Mapping[str, float]  # of one trained model, by their names
Runs = Mapping[int, Measures]  # of one system, by seed

_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A mean, and half of its 95% interval by Student's t."""

    mean: float
    interval: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        error = statistics.stdev(values) / math.sqrt(len(values))
        return cls(statistics.fmean(values), _critical_t(len(values) - 1) * error)


class Summary(NamedTuple):
    seeds: list[int]
    measures: dict[str, Estimate]

    @classmethod
    def of(cls, runs: Runs) -> Self:
        names = next(iter(runs.values()))
        estimates = {name: Estimate.of([run[name] for run in runs.values()]) for name in names}
        return cls(list(runs), estimates)

    def as_json(self) -> dict[str, object]:
        measures = {name: estimate._asdict() for name, estimate in self.measures.items()}
        return {"seeds": self.seeds, "measures": measures}


class AcrossSeeds(NamedTuple):
    """Only systems with several seeds appear. A difference is taken within each common seed."""

    baseline: str
    means: dict[str, Summary]
    differences: dict[str, Summary]

    @classmethod
    def of(cls, systems: Mapping[str, Runs]) -> Self:
        """The first system is the baseline."""
        baseline, *others = systems
        differences = {name: _minus(systems[name], systems[baseline]) for name in others}
        return cls(baseline, _summaries(systems), _summaries(differences))

    def as_json(self) -> dict[str, object]:
        return {
            "baseline": self.baseline,
            "means": {name: summary.as_json() for name, summary in self.means.items()},
            "differences": {name: summary.as_json() for name, summary in self.differences.items()},
        }

    def __str__(self) -> str:
        rows = [_row(name, summary, ".2f") for name, summary in self.means.items()]
        for name, summary in self.differences.items():
            rows.append(_row(f"{name} minus {self.baseline}", summary, "+.2f"))
        legend = (
            "Each mean over the seeds has ± half of its 95% interval. Where the interval of a "
            "difference holds 0, these seeds cannot tell the two systems apart."
        )
        return f"## Across seeds\n\n{markdown(rows)}\n\n{legend}"


def _row(name: str, summary: Summary, style: str) -> dict[str, object]:
    cells = {key: f"{x.mean:{style}} ±{x.interval:.2f}" for key, x in summary.measures.items()}
    return {"System": name, "Seeds": len(summary.seeds), **cells}


def _summaries(systems: Mapping[str, Runs]) -> dict[str, Summary]:
    return {name: Summary.of(runs) for name, runs in systems.items() if len(runs) > 1}


def _minus(runs: Runs, baseline: Runs) -> Runs:
    return {
        seed: {name: run[name] - baseline[seed][name] for name in run if name in baseline[seed]}
        for seed, run in runs.items()
        if seed in baseline
    }


@functools.cache
def _critical_t(freedom: int) -> float:
    """With t = sqrt(freedom) tan(a), the density of a is in proportion to cos(a)^(freedom - 1)."""
    steps = 100_000
    step = math.pi / 2 / steps
    masses = [math.cos((i + 0.5) * step) ** (freedom - 1) for i in range(steps)]
    total = math.fsum(masses)
    within = bisect.bisect(list(itertools.accumulate(masses)), _CONFIDENCE * total)
    return math.sqrt(freedom) * math.tan(within * step)
