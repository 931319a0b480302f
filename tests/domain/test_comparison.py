import pytest

from kledger_domain.bundles import parse_bundle
from kledger_domain.errors import Refusal
from kledger_domain.evidence.comparison import (
    ComparedRun,
    ComparisonAnswer,
    Difference,
    compare_bundles,
)
from kledger_domain.limits import Limits
from tests.claims import MS, claim
from tests.gpu_agent.cards import HOT, card, result_on


def side(bundle, unranked=()):
    return ComparedRun(parse_bundle(bundle, Limits()), unranked)


def timed(ns, device=None, **options):
    return side(result_on(device or card(), ns, **options).bundle)


@pytest.mark.parametrize(
    ("ns", "answer", "reason"),
    [
        (MS // 2, ComparisonAnswer.FASTER, "beyond the 5% margin"),
        (2 * MS, ComparisonAnswer.SLOWER, "beyond the 5% margin"),
        (MS + 30_000, ComparisonAnswer.SAME, "within the 5% margin"),
        ([MS, 2 * MS, 3 * MS], ComparisonAnswer.CANNOT_TELL, "crosses the 5% margin"),
        ([9 * MS], ComparisonAnswer.CANNOT_TELL, "spread between processes is unknown"),
    ],
)
def test_answer_comes_from_the_spread_between_processes(ns, answer, reason):
    found = compare_bundles(timed(MS), timed(ns))
    assert (found.comparable, found.answer) == (True, answer)
    assert reason in found.reasons[0]


def test_stated_figures_give_a_ratio_but_no_winner_however_narrow_their_intervals():
    base, new = (claim(f"run-{ns}", ns, interval=(ns - 1, ns + 1)) for ns in (4 * MS, MS))
    found = compare_bundles(side(base), side(new))
    assert (found.answer, found.interval) == (ComparisonAnswer.CANNOT_TELL, None)
    assert found.speedup == pytest.approx(4)


def test_samples_that_do_not_give_the_stated_timing_back_no_answer():
    bundle = result_on(card(), MS // 2).bundle
    bundle["run"]["spec"]["timing"]["latencyNs"]["median"] += MS // 10
    assert compare_bundles(timed(MS), side(bundle)).answer == ComparisonAnswer.CANNOT_TELL


def test_unhealthy_device_gives_no_winner():
    found = compare_bundles(timed(MS), timed(2 * MS, read=HOT))
    assert found.answer == ComparisonAnswer.CANNOT_TELL
    assert found.reasons == [
        "The new run's device was not healthy: "
        "The GPU was too hot, and its hardware slowed its clocks."
    ]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"device": card("NVIDIA H100 PCIe")}, "environment.hardware.formFactor"),
        ({"tf32_matmul": True}, "protocol.comparability.family"),
        ({"edit": b"# edited\n"}, "workload.operationSpecDigest"),
    ],
)
def test_runs_of_different_groups_have_their_differences_named_and_no_winner(options, field):
    found = compare_bundles(timed(MS), timed(MS // 2, **options))
    assert (found.comparable, found.answer, found.speedup) == (False, None, None)
    assert found.differences[0].field == field
    assert ("as a candidate" in found.reasons[0]) == ("edit" in options)


def test_mean_is_not_compared_with_median():
    mean = {"primaryStatistic": "mean", "samples": 100, "latencyNs": {"mean": MS}}
    found = compare_bundles(side(claim()), side(claim(timing=mean)))
    assert found.differences == [Difference("metric", "latency:median:ns", "latency:mean:ns")]


def test_unranked_run_is_neither_winner_nor_baseline():
    sound, retracted = timed(MS), ComparedRun(timed(MS // 2).bundle, ["It was retracted."])
    for name, sides in (("base", (retracted, sound)), ("new", (sound, retracted))):
        found = compare_bundles(*sides)
        assert found.answer is None
        assert found.reasons == [f"The {name} run is unranked. It was retracted."]


@pytest.mark.parametrize("margin", [-0.01, 11, float("nan")])
def test_margin_out_of_range_is_refused(margin):
    with pytest.raises(Refusal, match="margin"):
        compare_bundles(side(claim()), side(claim()), margin)


def test_on_a_busy_host_only_sides_that_were_timed_in_turns_compare():
    busy = {"waitShare": 0.9}
    base = timed([2 * MS] * 3, said=busy)
    apart = compare_bundles(base, timed(MS, said=busy))
    assert (apart.answer, "The host was busy" in apart.reasons[0]) == (
        ComparisonAnswer.CANNOT_TELL,
        True,
    )
    in_turns = timed(MS, said=busy | {"referenceNs": [2 * MS] * 100})
    assert compare_bundles(base, in_turns).answer == ComparisonAnswer.FASTER


def test_time_of_zero_gives_no_ratio():
    for sound, zero in ((side(claim()), side(claim(ns=0))), (timed(MS), timed([0, MS, MS]))):
        for sides in ((sound, zero), (zero, sound)):
            found = compare_bundles(*sides)
            assert (found.comparable, found.answer, found.speedup) == (False, None, None)
            assert "has a time of 0 ns" in found.reasons[0]
