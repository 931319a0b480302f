import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kledger_domain.trends.shifts import Timed, find_shifts, unconfirmed_shift
from tests.domain.disturbed_series import KINDS, false_share, found_share


def series(*times, within=0.01):
    return [
        Timed(1e6 * ms, (1e6 * ms * (1 - within), 1e6 * ms * (1 + within)) if within else None)
        for ms in times
    ]


def places(points):
    return [shift.at for shift in find_shifts(points)]


@pytest.mark.parametrize(
    ("points", "marked", "unconfirmed"),
    [
        (series(*[1] * 5, *[1.04] * 5), [], None),
        (series(*[1] * 5, *[1.1] * 5), [5], None),
        (series(*[2] * 5, 1, 1, 1, *[2] * 5), [5, 8], None),
        (series(1, 1, 1, 9, 1, 1, 1), [], None),
        (series(*[1] * 6, 2, 2, 2, 2, *[1] * 6), [], None),
        (series(1, 1, 2.5, 2.6, 1, 1, *[0.5] * 6), [6], None),
        (series(1, 1, 1, 1, 2.6, 2, 2, 2), [4], None),
        (series(1, 1, 1, 1, 1, 1.2, 1.2, 1.2), [], 5),
        (series(1, 1, 1, 1, 1, 2, 2), [], 5),
        (series(1, 1, 1, 1, 1, 1.2, within=0.2), [], None),
        (series(1.3, 1.3, 1.3, 1, 1, 1), [], 3),
        (series(1, 1.3, 1, 1), [], None),
        (series(1, 2, within=None), [], 1),
        (series(*(1.01**n for n in range(40))), [], None),
        (series(*[1] * 5, *[1.3] * 5, *[1.7] * 5, *[1] * 5, *[2] * 5), [5, 10, 15, 20], None),
        ([Timed(1e6, None, 1), Timed(2e6, None, 0.5)], [1], None),
        ([Timed(1e6, None, 1), Timed(2e6, None, 0.5, busy=True)], [], 1),
    ],
)
def test_a_shift_clears_the_margin_and_lasts(points, marked, unconfirmed):
    newest = unconfirmed_shift(points)
    assert (places(points), newest and newest.at) == (marked, unconfirmed)


def test_a_host_that_slows_the_reference_too_is_not_blamed_on_the_code():
    host, code = [1] * 3 + [3] * 9, [1] * 8 + [2] * 4
    (shift,) = find_shifts(
        [Timed(1e6 * h * c, None, 1 / c) for h, c in zip(host, code, strict=True)]
    )
    assert shift == (8, 3e6, 6e6, False)
    assert places([Timed(1e6, None, 1 / c) for c in code]) == []


def test_a_stray_ratio_is_no_shift_while_its_time_lies_within_its_interval():
    stray = Timed(107e6, (423e3, 303e6), 20)
    assert places([*[Timed(266e6, None, 1)] * 6, stray]) == []


def test_on_a_busy_host_the_fastest_calls_show_what_waiting_hides():
    """Measured at twelve commits, of which the eighth did its work twice."""
    medians = [7.54, 0.93, 1.0, 0.9, 1.12, 1.41, 0.99, 11.6, 5.47, 11.9, 14.4, 7.92]
    ratios = [2.24, 0.67, 1.29, 2.22, 2.29, 1.72, 0.83, 12.3, 1.5, 5.53, 4.02, 0.67]
    fastest = [0.93, 0.78, 0.73, 0.74, 0.83, 0.97, 0.73, 1.41, 1.36, 1.39, 1.32, 1.5]

    def points(ratios, fastest):
        figures = zip(medians, ratios, fastest, strict=True)
        return [Timed(1e6 * ms, None, 1 / r, 1e6 * least, busy=True) for ms, r, least in figures]

    assert find_shifts(points(ratios, fastest)) == [(7, 780_000, 1_390_000, True)]
    assert places(points([1, 3, 2] * 4, fastest)) == []
    assert places(points(ratios, [1] * 7 + [9] + [1] * 4)) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_disturbed_series_is_seldom_marked_and_a_doubling_mostly(kind):
    assert false_share(kind, 500) < 0.02
    assert found_share(kind, 100, 2) >= 0.85


def test_a_doubling_at_any_of_twelve_commits_is_marked_or_shown_as_unconfirmed():
    rng, found = random.Random(0), 0
    for trial in range(180):
        at = 3 + trial % 9
        points = series(*(math.exp(rng.gauss(0, 0.02)) * (1 + (n >= at)) for n in range(12)))
        shifts = find_shifts(points) or filter(None, [unconfirmed_shift(points)])
        found += [shift.at for shift in shifts] == [at]
    assert found >= 175


@given(
    st.lists(st.builds(Timed, st.floats(0, 1e299), st.none() | st.just((0, 2**53))), max_size=20)
)
def test_any_times_give_shifts_in_order_between_points(points):
    found = places(points)
    assert found == sorted(set(found)) and all(0 < at < len(points) for at in found)
    newest = unconfirmed_shift(points)
    assert newest is None or 0 < newest.at < len(points)
