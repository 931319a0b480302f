"""The stopping rules and cross-checks, which are pure functions."""

import pytest

from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.timing.crosschecks import (
    Sample,
    against_floor,
    against_other_streams,
    against_parent_clock,
    unseen_saving,
)
from kledger_agent.measuring.timing.interleaving import fitted_flushes
from kledger_agent.measuring.timing.sampling import is_warm, samples_wanted
from kledger_domain.errors import Refusal

MS = 1_000_000


@pytest.mark.parametrize(
    ("calls", "seconds", "clocks", "warm"),
    [
        (1, 60, [], False),
        (1000, 0.9, [], False),
        (2, 1, [], True),
        (9, 1, [1980], False),
        (9, 1, [345, 1400, 1980], False),
        (9, 1, [345, 1980, 1965], True),
        (9, 5, [1400, 1980], True),
    ],
)
def test_warm_up_needs_calls_time_and_settled_clocks_but_not_forever(calls, seconds, clocks, warm):
    assert is_warm(calls, seconds, 1, clocks) == warm


@pytest.mark.parametrize(
    ("taken", "seconds", "more"),
    [(0, 0, 100), (99, 2.9, 1), (100, 0.1, 0), (2, 60, 3), (5, 3, 0), (40, 3.1, 0)],
)
def test_sampling_ends_at_100_or_at_the_budget_with_at_least_5(taken, seconds, more):
    assert samples_wanted(taken, seconds, 3) == more


def samples(ns, lag_ns=8000, overhead=MS):
    return [Sample(ns, lag_ns, ns + overhead)] * 5


def test_busy_host_is_not_mistaken_for_forged_times():
    delayed = samples(2 * MS, overhead=500 * MS) + samples(2 * MS)[:1]
    assert against_parent_clock([2 * MS] * 5, samples(20 * MS), delayed) is None
    assert "took at least 20.0 ms" in against_parent_clock(
        [2 * MS] * 5, samples(20 * MS), samples(20 * MS)
    )


def test_card_that_stays_busy_after_a_call_shows_work_on_another_stream():
    assert against_other_streams(samples(MS), samples(MS, lag_ns=15_000)) is None
    assert "busy for 992 µs" in against_other_streams(samples(MS), samples(5000, lag_ns=MS))


def test_hosts_own_delay_after_a_call_that_waits_for_the_card_is_no_other_stream():
    waiting = [Sample(MS, 60_000, 2 * MS, cover_ns=MS, queue_ns=2 * MS)] * 5
    assert against_other_streams(samples(MS), waiting) is None
    assert against_other_streams(samples(MS), samples(MS, lag_ns=60_000))


@pytest.mark.parametrize(
    ("flushes", "queue_us", "fitted"), [(1, 30, 1), (1, 180, 5), (5, 30, 5), (1, 27_000, 23)]
)
def test_flushes_grow_to_twice_the_slower_sides_launch_and_to_2_ms_at_most(
    flushes, queue_us, fitted
):
    def side(queue_ns):
        return [Sample(MS, 0, MS, cover_ns=flushes * 85_000, queue_ns=queue_ns)] * 5

    turn = {"reference": side(20_000), "candidate": side(queue_us * 1000)}
    assert fitted_flushes(flushes, turn) == fitted


def test_floor_binds_only_where_it_is_known_and_the_reference_respects_it():
    assert "just to read the inputs" in against_floor(samples(3 * MS), samples(MS), 2 * MS)
    assert against_floor(samples(3 * MS), samples(2 * MS), 2 * MS) is None
    assert against_floor(samples(3 * MS), samples(MS), None) is None
    assert against_floor(samples(MS), samples(MS), 2 * MS) is None


@pytest.mark.parametrize("value", ["soon", "-1", "nan"])
def test_bad_setting_is_refused_by_its_variables_name(value, monkeypatch):
    monkeypatch.setenv("KLEDGER_LOAD_TIMEOUT_SECONDS", value)
    with pytest.raises(Refusal, match=f"^KLEDGER_LOAD_TIMEOUT_SECONDS: .*'{value}'"):
        MeasuringSettings.read()


def test_saving_that_the_round_trips_do_not_show_gives_no_speed_up():
    reference, overhead = samples(400_000), MS
    assert (
        unseen_saving([200_000] * 5, reference, samples(200_000, overhead=overhead + 90_000))
        is None
    )
    assert "parent's clock" in unseen_saving([200_000] * 5, reference, reference)
