import random

import pytest

from cover_fast.experiments.timing import MAX_ROUNDS, Ratio, sample


@pytest.mark.parametrize(("rounds", "rank"), [(6, 1), (8, 1), (9, 2), (21, 6), (100, 40)])
def test_the_interval_has_the_ranks_of_the_sign_tests_tables(rounds, rank):
    times = random.Random(0).sample(range(1, rounds + 1), rounds)
    assert Ratio.of(times, [1] * rounds) == ((rounds + 1) / 2, rank, rounds + 1 - rank)


def test_the_interval_holds_the_truth_although_the_machine_drifts_and_stalls():
    chance, hits, widths = random.Random(0), 0, []
    for _ in range(400):
        speeds = [chance.uniform(1, 2) for _ in range(21)]
        times, baseline = (
            [cost * s * chance.gauss(1, 0.02) * (1 + (chance.random() < 0.05)) for s in speeds]
            for cost in (1.1, 1)
        )
        _, low, high = Ratio.of(times, baseline)
        hits += low <= 1.1 <= high
        widths.append(high - low)
    assert hits >= 0.95 * 400
    assert sorted(widths)[200] < 0.06


def test_too_few_rounds_are_refused():
    with pytest.raises(ValueError, match="needs at least 6 rounds, got 5"):
        Ratio.of([1] * 5, [1] * 5)


def test_every_round_runs_each_work_once_in_varying_order():
    calls = []
    times = sample({key: lambda key=key: calls.append(key) for key in "abc"}, 29)
    assert {key: len(x) for key, x in times.items()} == dict.fromkeys("abc", 29)
    orders = ["".join(calls[i : i + 3]) for i in range(0, len(calls), 3)]
    assert [sorted(order) for order in orders] == [list("abc")] * 30
    assert {order[0] for order in orders} == set("abc")


def test_quick_work_gets_more_rounds_up_to_a_limit():
    assert len(sample({"a": int}, 6, duration=1000)["a"]) == MAX_ROUNDS
    assert len(sample({"a": int}, MAX_ROUNDS + 1)["a"]) == MAX_ROUNDS + 1
