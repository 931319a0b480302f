"""The gate's error rate, on simulated ratios."""

import math
import random
from functools import partial

import pytest

from kledger_domain.evidence.sequential import (
    ERROR_RATE,
    GateAnswer,
    decide,
    needs_more,
    time_per_call,
)

FAILING = (GateAnswer.SLOWER, GateAnswer.PROBABLY_SLOWER)


def answer(draw, points, most=60):
    ratios = []
    for _ in range(most):
        ratios.append(draw())
        if (found := decide(ratios, 0.05, points).answer) is not GateAnswer.UNDECIDED:
            return found
    return GateAnswer.UNDECIDED


def test_points_at_the_margin_seldom_fail_a_gate_however_often_it_looks():
    rng, gates, points = random.Random(1), 300, 3

    def heavy_tailed():
        return 1.05 * math.exp(math.atan(rng.gauss(0, 0.1) / rng.random()))

    failed = sum(
        any(answer(heavy_tailed, points) is GateAnswer.SLOWER for _ in range(points))
        for _ in range(gates)
    )
    assert failed <= gates * ERROR_RATE / 2


def test_clear_differences_are_decided_despite_outliers():
    rng = random.Random(2)
    for ratio, due in ((1.5, "SLOWER"), (1, "NOT_SLOWER"), (0.5, "FASTER")):
        noisy = (ratio * rng.choice([*[rng.gauss(1, 0.02)] * 18, 0.1, 9]) for _ in range(9999))
        assert {answer(noisy.__next__, 6) for _ in range(20)} == {due}


def test_one_point_takes_seven_pairs_and_six_take_ten():
    for points, least in ((1, 7), (6, 10)):
        answers = [decide([2] * count, 0.05, points).answer for count in (least - 1, least)]
        assert answers == [GateAnswer.UNDECIDED, GateAnswer.SLOWER]


def gated(draw, points, budget):
    """A point's answer, where the budget pays for `budget` pairs."""
    ratios = []
    while True:
        ratios.append(draw())
        spent = len(ratios) >= budget
        decision = decide(ratios, 0.05, points, spent=spent)
        if not needs_more(decision, 0.05, len(ratios), spent=spent):
            return decision.answer


def pair_on_a_busy_host(rng, new=lambda call: 1, spread=0.1, interrupted=0.02):
    """One pair's ratio. The old version takes 1 ms, and `new` gives the new one's for each call."""

    def timed(ms):
        pace = 1e6 * rng.lognormvariate(0, spread)
        waits = (rng.expovariate(1 / 8e6) * (rng.random() < interrupted) for _ in range(48))
        return time_per_call([pace * ms(call) + wait for call, wait in enumerate(waits)])

    return timed(new) / timed(lambda call: 1)


@pytest.mark.parametrize(("points", "budget"), [(1, 1), (1, 30), (6, 2), (3, 12)])
@pytest.mark.parametrize("host", [{}, {"spread": 0.4, "interrupted": 0.2}])
def test_unchanged_code_fails_at_most_one_gate_in_twenty_whatever_the_budget(points, budget, host):
    rng, gates = random.Random(3), 200
    ratios = [pair_on_a_busy_host(rng, **host) for _ in range(1000)]
    draw = partial(rng.choice, ratios + [1 / ratio for ratio in ratios])
    failed = sum(
        any(gated(draw, points, budget) in FAILING for _ in range(points)) for _ in range(gates)
    )
    assert failed <= gates / 20


@pytest.mark.parametrize(("period", "stall"), [(2, 3), (4, 16), (10, 12), (40, 200)])
def test_recurring_stalls_fail_a_version_whose_other_calls_are_faster(period, stall):
    draw = partial(pair_on_a_busy_host, random.Random(4), lambda n: 0.25 if n % period else stall)
    assert all(gated(draw, 1, 30) in FAILING for _ in range(20))


def test_stray_interruptions_of_the_new_version_do_not_count():
    assert time_per_call([100] * 47 + [10_000_000]) == 100
    ratios = iter([1, 1, 1, 1, 50] * 40)
    assert gated(ratios.__next__, 1, 100) is GateAnswer.NOT_SLOWER


def test_spent_budget_passes_no_point_that_looks_slower():
    assert decide([4e9 / 75_600], 0.05, 1, spent=True).answer is GateAnswer.PROBABLY_SLOWER
    assert gated(lambda: 1.2, 6, 1) is GateAnswer.SLOWER
    assert gated(iter([1.03, 1.2, 1.3] * 9).__next__, 1, 8) is GateAnswer.PROBABLY_SLOWER
    assert gated(lambda: 1.01, 1, 1) is GateAnswer.UNDECIDED
