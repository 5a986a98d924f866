import math
import statistics

import pytest

from cover_fast.experiments.seeds import AcrossSeeds, Estimate


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (5, 2.776), (31, 2.042)])
def test_the_interval_is_students(count, t):
    values = [float(i * i) for i in range(count)]
    expected = statistics.fmean(values), t * statistics.stdev(values) / math.sqrt(count)
    assert Estimate.of(values) == pytest.approx(expected, rel=5e-4)


def test_a_difference_is_taken_within_each_common_seed():
    baseline = {seed: {"BLEU": 10.0 * seed, "Entropy": 1.0} for seed in (1, 2, 3)}
    other = {seed: {"BLEU": 10.0 * seed + 1} for seed in (3, 2, 9)}
    found = AcrossSeeds.of({"baseline": baseline, "other": other, "once": {1: {"BLEU": 5.0}}})
    assert list(found.means) == ["baseline", "other"]
    assert found.differences == {"other": ([3, 2], {"BLEU": (1.0, 0.0)})}
    assert "+1.00 ±0.00" in str(found)
