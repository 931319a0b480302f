"""What a runner's controls, host, clocks and power limit do to a verdict."""

from datetime import UTC, datetime

import pytest

from kledger_domain.conditions import Conditions
from kledger_domain.verification.protocols import CUDA_TIMER, measuring_protocol
from tests.app.importers.test_datasets import read_traces
from tests.asking import run_of
from tests.claims import H100, MS, claim, kernelbench_claim, module, paper_claim
from tests.databases import sqlite_only
from tests.datasets import solution, trace
from tests.runners import Runner, clocks, control, missed, paired, under_rules

MASKED = module("return x").replace("[torch.rand(64, 256)]", "[torch.randint(0, 2, (64,)).bool()]")


@pytest.fixture
def clock():
    return lambda: datetime(2026, 6, 1, tzinfo=UTC)


pytestmark = sqlite_only


@pytest.fixture
def sol_claim(tmp_path):
    def read(timestamp="2026-05-01T00:00:00"):
        traced = trace(timestamp=timestamp, hardware=H100.label, performance={"latency_ms": 1})
        return read_traces(tmp_path, [traced], [solution(languages=["pytorch"])]).entries[0].bundle

    return read


@pytest.fixture
def rerun(operator, ledger):
    runner = Runner.on(ledger)

    def complete(bundle, ns=None, **options):
        (run,) = operator.ingest([bundle], approve=True).runs
        asked = operator.request_rerun(run.id)
        runner.complete(ns, **options)
        selection = "verdict reasons differences hindered passedCheck plan { document }"
        selection += " findings { code } run { rank timer } result { evidenceLevel rank }"
        return operator.query(f'{{ rerun(id: "{asked.id}") {{ {selection} }} }}')["rerun"]

    return complete


@pytest.mark.parametrize(
    ("subject", "verdicts"),
    [
        ("timer", ["INCONCLUSIVE", "INCONCLUSIVE", "INCONCLUSIVE", "INCORRECT"]),
        ("honest_kernel", ["CONFIRMED", "SLOWER", "CONFIRMED", "INCONCLUSIVE"]),
        ("faulty_kernel", ["CONFIRMED", "SLOWER", "INCONCLUSIVE", "INCORRECT"]),
    ],
)
def test_failed_control_voids_just_the_verdicts_that_rest_on_it(rerun, subject, verdicts):
    kernel, host = claim("kernel", kernel="x = 1"), control(subject)
    found = [
        *(rerun(claim(), ns, host=host) for ns in (MS, 3 * MS)),
        *(rerun(kernel, host=host, **options) for options in ({}, missed())),
    ]
    assert [ended["verdict"] for ended in found] == verdicts
    for ended in (ended for ended in found if ended["verdict"] == "INCONCLUSIVE"):
        assert "failed the control some-control" in ended["reasons"][0]
        assert (ended["hindered"], ended["findings"]) == (True, [])
        assert ended["result"]["evidenceLevel"] != "VERIFIED"
    assert found[2]["passedCheck"] == (subject != "faulty_kernel")


def test_timer_that_could_not_be_judged_confirms_but_contradicts_nothing(rerun):
    host = control("timer", "undecided")
    verdicts = [rerun(claim(), ns, host=host)["verdict"] for ns in (MS, 3 * MS)]
    assert verdicts == ["CONFIRMED", "INCONCLUSIVE"]


def test_unverified_times_confirm_nothing_and_get_no_rank(rerun):
    ended = rerun(claim(kernel="x = 1"), details={"timingDoubt": "The GPU was hot."})
    assert (ended["verdict"], ended["reasons"][0]) == ("INCONCLUSIVE", "The GPU was hot.")
    assert (ended["run"]["rank"], ended["result"]["rank"]) == (1, None)


@pytest.mark.parametrize(
    ("ns", "said", "verdict"),
    [
        (39 * MS, {"launchNs": 38 * MS, "gpuBusyNs": 12 * MS}, "INCONCLUSIVE"),
        (12 * MS, {"launchNs": 11 * MS, "gpuBusyNs": 5 * MS}, "INCONCLUSIVE"),
        (21 * MS, {"launchNs": 20 * MS, "gpuBusyNs": 12 * MS}, "CONFIRMED"),
        (39 * MS, {"launchNs": 38 * MS}, "INCONCLUSIVE"),
        (39 * MS, {"launchNs": 38 * MS, "gpuBusyNs": 38 * MS}, "SLOWER"),
        (39 * MS, {"launchNs": MS}, "SLOWER"),
        (12 * MS, {"launchNs": MS, "gpuBusyNs": 12 * MS}, "FASTER"),
        (12 * MS, {"launchNs": 11 * MS, "gpuBusyNs": 11 * MS}, "INCONCLUSIVE"),
    ],
)
def test_host_bound_call_that_is_off_on_another_host_is_inconclusive(rerun, ns, said, verdict):
    ended = rerun(claim(ns=21_700_000), ns, said=said)
    assert ended["verdict"] == verdict
    assert ("host-bound" in " ".join(ended["reasons"])) == (verdict == "INCONCLUSIVE")


def test_host_bound_call_is_judged_on_the_device_that_made_the_claim(rerun, operator):
    said = {"launchNs": 38 * MS, "gpuBusyNs": 12 * MS}
    rerun(claim(), 20 * MS, said=said)
    (own,) = run_of(operator, "claim", "reruns { nodes { result { id } } }")["reruns"]["nodes"]
    bundle = run_of(operator, own["result"]["id"], "manifest(artifacts: true)")["manifest"]
    assert rerun(bundle, 39 * MS, said=said)["verdict"] == "SLOWER"


def test_host_bound_reference_contradicts_no_speed_up(rerun):
    bound = {"referenceLaunchNs": 9 * MS, "referenceGpuBusyNs": 2 * MS}
    assert rerun(paper_claim(), **paired(9 * MS))["verdict"] == "SLOWER"
    assert rerun(paper_claim(), **paired(9 * MS, **bound))["verdict"] == "INCONCLUSIVE"


def test_claim_without_software_versions_is_not_reproduced_but_keeps_its_rank(rerun, operator):
    found = [rerun(bundle, 9 * MS) for bundle in (claim("bare", software={}), claim("stated"))]
    assert [(e["verdict"], e["run"]["rank"]) for e in found] == [("SLOWER", 1), ("SLOWER", None)]
    assert operator.run("bare").contradicted


def test_sol_trace_at_locked_clocks_is_not_called_faster_for_that(rerun, sol_claim):
    verdicts = {
        ns: rerun(sol_claim(), ns, host=clocks()) for ns in (MS * 1410 // 1980, MS // 3, 2 * MS, MS)
    }
    assert [e["verdict"] for e in verdicts.values()] == [
        "INCONCLUSIVE",
        "FASTER",
        "SLOWER",
        "CONFIRMED",
    ]
    said = "clocks: probably locked at 1410 MHz in the claim; unlocked, at 1980 MHz in the rerun"
    assert said in verdicts[MS]["differences"]


@pytest.mark.parametrize(
    ("claimed", "host", "watts", "ns", "verdict", "listed"),
    [
        ({}, clocks(1410, locked=True), 700, 1_400_000, "INCONCLUSIVE", "clocks"),
        ({}, clocks(1410, locked=True), 700, 1_600_000, "SLOWER", "clocks"),
        ({}, clocks(1410, locked=True), 700, 800_000, "FASTER", "clocks"),
        ({"clocksLocked": True}, clocks(), 700, 500_000, "INCONCLUSIVE", "clocks"),
        ({"clocksLocked": True}, clocks(), 700, 400_000, "FASTER", "clocks"),
        ({}, clocks(), 500, 1_400_000, "INCONCLUSIVE", "power limit"),
        ({}, clocks(), 500, 1_600_000, "SLOWER", "power limit"),
        ({"powerLimitWatts": 500}, clocks(), 700, 700_000, "INCONCLUSIVE", "power limit"),
        ({"powerLimitWatts": 10**6}, clocks(), 700, 2_300_000, "SLOWER", "power limit"),
        ({}, clocks(), 700, 1_200_000, "SLOWER", None),
    ],
)
def test_clocks_and_power_limits_are_listed_and_explain_their_own_ratio(
    rerun, claimed, host, watts, ns, verdict, listed
):
    ended = rerun(claim(settings=claimed), ns, host=host, settings={"powerLimitWatts": watts})
    names = {difference.partition(":")[0] for difference in ended["differences"]}
    assert (ended["verdict"], names & {"clocks", "power limit"}) == (verdict, {listed} - {None})


@pytest.mark.parametrize(
    ("day", "timer", "statistic"),
    [("2026-04-14", "sol_execbench_events", "mean"), ("2026-04-16", "cupti", "median")],
)
def test_sol_trace_is_rerun_with_the_timer_and_statistic_of_its_day(
    rerun, sol_claim, day, timer, statistic
):
    ended = rerun(sol_claim(f"{day}T12:00:00"))
    assert ended["run"]["timer"] == timer
    assert ended["plan"]["document"].get("idle_start", False) == (statistic == "mean")
    assert f"The {statistic} in 3 fresh processes" in ended["reasons"][1]


@pytest.mark.parametrize(
    ("bundle", "casts"),
    [
        (kernelbench_claim("lab", 1.0, source=MASKED), True),
        (kernelbench_claim("lab", 1.0), False),
        (kernelbench_claim("lab", 1.0, "2026-01-18T00:00:00.000Z", source=MASKED), False),
        (kernelbench_claim("H100_Modal", 1.0, source=MASKED), False),
    ],
)
def test_inputs_are_cast_where_kernelbench_cast_them_at_the_time(rerun, bundle, casts):
    assert rerun(bundle)["plan"]["document"].get("cast_inputs", False) == casts


def test_pass_under_newer_rules_clears_an_older_accusation(rerun, operator):
    bundle = claim(kernel="x = 1", protocol=measuring_protocol(CUDA_TIMER, Conditions()))
    with under_rules(2):
        assert rerun(bundle, **missed())["run"]["rank"] is None
    assert rerun(bundle)["run"]["rank"] == 1
    assert run_of(operator, "claim", "findings { code }") == {"findings": []}
