"""Slow calls count if they recur, and not if a host interrupts now and then."""

import random

import pytest

from kledger_domain.verification.stalls import stall_factor, times_to_compare

STEADY = [[1000] * 100] * 3


def stalling(period, ns, count=100, processes=3):
    return [[ns if call % period == period - 1 else 250 for call in range(count)]] * processes


@pytest.mark.parametrize(
    ("new", "mean"),
    [
        (stalling(4, 16450), 4300),
        (stalling(2, 8350), 4300),
        (stalling(50, 202750), 4300),
        (stalling(4, 20500, count=5), 4300),
        (stalling(4, 16450, processes=1), 4300),
    ],
)
def test_recurring_slow_calls_count_in_full(new, mean):
    base, times = times_to_compare(STEADY, new)
    assert (base, times) == ([1000] * 3, pytest.approx([mean] * len(new)))


def test_stalls_of_the_base_count_too():
    assert times_to_compare(stalling(4, 16450), STEADY)[0] == pytest.approx([4300] * 3)


@pytest.mark.parametrize("processes", [1, 3])
def test_stray_interruptions_do_not_count(processes):
    new = [[250] * 100 for _ in range(processes)]
    new[0][7], new[0][50], new[processes // 2][9] = 10**6, 10**7, 10**8
    assert times_to_compare(STEADY, new)[1] == [250] * processes


def test_noise_that_both_sides_share_is_seldom_taken_for_stalls():
    draw = random.Random(0)

    def side():
        spikes = ([1 + 4 * (draw.random() < 0.03) for _ in range(100)] for _ in range(3))
        return [[round(1000 * s * draw.lognormvariate(0, 0.1)) for s in one] for one in spikes]

    assert sum(not 0.8 <= stall_factor(side(), side()) <= 1.25 for _ in range(200)) <= 2
