"""The paired test between two evaluations."""

import math

import pytest

from kledger_domain.evidence.contests import Contest, adjusted, chance, contest, faster


@pytest.mark.parametrize(
    ("wins", "losses", "p_value"),
    [(0, 0, 1), (3, 3, 1), (5, 0, 1 / 16), (0, 6, 1 / 32), (9, 1, 22 / 1024), (3000, 0, 0)],
)
def test_the_p_value_is_the_binomials_two_tails(wins, losses, p_value):
    found = contest([1] * wins + [-1] * losses + [0], wins + losses + 2)
    assert found == Contest(wins, losses, 2, p_value)
    assert found.significant == (p_value < 0.05)


def test_equal_evaluations_differ_by_more_than_chance_at_most_once_in_twenty():
    for n in range(1, 60):
        wrong = (w for w in range(n + 1) if contest([1] * w + [-1] * (n - w), n).significant)
        assert sum(math.comb(n, wins) for wins in wrong) / 2**n < 0.05


def test_several_pairs_get_holms_correction():
    held = [p and Contest(1, 0, 0, p) for p in (0.04, None, 0.01, 0.03, 0.9)]
    assert [one and round(one.p_value, 9) for one in adjusted(held)] == [
        0.09,
        None,
        0.04,
        0.09,
        0.9,
    ]
    assert list(map(chance, (0.04999, 0.05, 1e-9))) == ["p = 0.049", "p = 0.050", "p < 0.001"]


def test_a_kernel_is_faster_only_beyond_both_intervals_and_the_margin():
    rivals = [(1, 1.8), (1, 1.95), (2.5, 4), (3.2, 4), (0, math.inf)]
    assert [faster((2, 3), other) for other in rivals] == [1, 0, 0, -1, 0]
