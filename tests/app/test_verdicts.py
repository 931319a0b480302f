"""What a runner's samples say about a claim, and what verdicts do to its level."""

import pytest

from kledger_domain.conditions import Conditions
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.verification.protocols import CPU_TIMER, CUDA_TIMER, measuring_protocol
from tests.asking import change, run_of
from tests.claims import H100, MS, PCIE, claim, kernelbench_claim, module, stated
from tests.databases import sqlite_only
from tests.runners import Runner, client_on, new_token, paired, under_rules

pytestmark = pytest.mark.sqlite_in_ci

STANDING = "evidenceLevel contradicted rank unrankedReasons stale tally { summary }"


@pytest.fixture
def runner(ledger):
    return Runner.on(ledger)


@pytest.fixture
def rerun(operator, runner):
    def complete(bundle, ns=None, *, by=runner, **options):
        assert not operator.ingest([bundle], approve=True).user_errors
        operator.request_rerun(bundle["run"]["metadata"]["name"], any_hardware=True)
        return by.complete(ns, **options)

    return complete


@sqlite_only
def test_all_three_processes_must_agree_on_a_side_of_the_band(rerun):
    cases = [
        ([900_000, MS, 1_100_000], "CONFIRMED"),
        ([899_999, MS, MS], "INCONCLUSIVE"),
        ([MS, MS, 1_100_001], "INCONCLUSIVE"),
        ([1_100_001] * 3, "SLOWER"),
        ([899_999] * 3, "FASTER"),
        ([500_000, 2 * MS, 2 * MS], "INCONCLUSIVE"),
    ]
    assert [(times, rerun(claim(), times)["verdict"]) for times, _ in cases] == cases


@sqlite_only
def test_wide_interval_excuses_a_miss_up_to_half_and_confirms_nothing(rerun, operator):
    wide = claim(interval=(1, 100 * MS))
    verdicts = [rerun(wide, ns)["verdict"] for ns in (1_500_000, 1_500_001, 500_000, 499_999)]
    assert verdicts == ["INCONCLUSIVE", "SLOWER", "INCONCLUSIVE", "FASTER"]
    assert operator.run("claim").evidence_level == "REPORTED"


@sqlite_only
def test_small_module_cannot_vouch_for_a_large_workload(rerun, operator):
    large = claim(shape=(4096, 4096), source=module(shape=(2, 2)))
    ended = rerun(large, ran={"inputs": [{"shape": [2, 2], "dtype": "fp32"}]})
    assert (ended["state"], ended["verdict"]) == ("FAILED", None)
    assert "fp32 [2, 2], but the claim's workload has fp32 [4096, 4096]" in ended["reasons"][0]
    assert operator.run("claim").evidence_level == "REPORTED"


@pytest.mark.parametrize("card", ["NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3 MIG 3g.40gb"])
def test_other_hardware_says_nothing_even_of_wrong_outputs(rerun, ledger, operator, card):
    other = Runner.on(ledger, "other", hardware=hardware_named(card))
    assert rerun(claim(), by=other)["verdict"] == "OTHER_HARDWARE"
    assert rerun(claim("k", kernel="x = 1"), by=other, wrong=True)["verdict"] == "OTHER_HARDWARE"
    for name in ("claim", "k"):
        run = operator.run(name)
        assert (run.evidence_level, run.contradicted) == ("REPORTED", False)


def test_unhealthy_device_settles_nothing_and_verifies_no_result(rerun, operator):
    assert rerun(claim(), unhealthy=["It was throttled."])["verdict"] == "INCONCLUSIVE"
    (done,) = run_of(operator, "claim", "reruns { nodes { result { evidenceLevel } } }")["reruns"][
        "nodes"
    ]
    assert done["result"]["evidenceLevel"] == "REPRODUCIBLE"


@pytest.mark.parametrize("form_factor", [None, "runner:H100"])
@sqlite_only
def test_claim_that_names_no_variant_of_its_card_is_inconclusive(rerun, form_factor):
    ended = rerun(claim(hardware=stated(H100.product, "sm_90", form_factor)))
    assert ended["verdict"] == "INCONCLUSIVE"
    assert "the claim names none" in ended["reasons"][0]


@sqlite_only
def test_claim_whose_source_changed_is_inconclusive(rerun):
    finding = {"code": "SOURCE_CHANGED_SINCE_MEASURED", "message": "It was resized."}
    assert rerun(claim() | {"provenance": {"findings": [finding]}})["verdict"] == "INCONCLUSIVE"


def test_wrong_outputs_contradict_for_good(rerun, operator):
    kernel = claim(kernel="x = 1")
    assert rerun(kernel, wrong=True)["verdict"] == "INCORRECT"
    assert [rerun(kernel)["verdict"] for _ in range(2)] == ["CONFIRMED"] * 2
    run = run_of(operator, "claim", STANDING)
    assert (run["evidenceLevel"], run["contradicted"], run["rank"]) == ("REPORTED", True, None)
    assert run["unrankedReasons"] == ["A rerun found it incorrect."]


def test_confirmations_must_outnumber_misses(rerun, operator):
    seen = []
    for ns in (MS, 1_500_000, MS):
        rerun(claim(), ns)
        run = operator.run("claim")
        seen.append((run.evidence_level, run.contradicted, run.rank))
    assert seen == [("VERIFIED", False, 1), ("REPORTED", True, 1), ("VERIFIED", False, 1)]
    assert run_of(operator, "claim", STANDING)["tally"]["summary"] == "2 confirmed, 1 slower"


def test_claim_over_twice_too_fast_loses_its_rank(rerun, operator):
    operator.ingest([claim("honest", 3 * MS)])
    assert operator.run("honest").rank == 1
    rerun(claim(), 3 * MS)
    assert (operator.run("claim").rank, operator.run("honest").rank) == (None, 1)


def test_replication_takes_two_owners_and_two_devices(rerun, ledger, operator):
    rerun(claim(), by=Runner.on(ledger, "a1", "lab-a", device="GPU-1"))
    rerun(claim(), by=Runner.on(ledger, "a2", "LAB-A", device="GPU-2"))
    assert operator.run("claim").evidence_level == "VERIFIED"
    rerun(claim("second"), by=Runner.on(ledger, "b1", "lab-b", device="GPU-1"))
    rerun(claim("second"), by=Runner.on(ledger, "c1", "lab-c", device="GPU-1"))
    assert operator.run("second").evidence_level == "VERIFIED"
    rerun(claim(), by=Runner.on(ledger, "b2", "lab-b", device="GPU-3"))
    assert operator.run("claim").evidence_level == "REPLICATED"


def test_distrust_withdraws_what_a_runner_established(rerun, operator):
    rerun(claim())
    change(operator, "revokePrincipal", name="runner", reason="Its key leaked.", distrusted=True)
    run = run_of(
        operator, "claim", "evidenceLevel reruns { nodes { withdrawn result { evidenceLevel } } }"
    )
    assert run == {
        "evidenceLevel": "REPORTED",
        "reruns": {"nodes": [{"withdrawn": True, "result": {"evidenceLevel": "REPRODUCIBLE"}}]},
    }


def test_staleness_counts_from_the_last_confirmation(rerun, operator, clock):
    operator.ingest([claim(observed_at="2026-04-01T00:00:00.000Z")])
    clock.advance(days=180, microseconds=-1)
    assert not operator.run("claim").stale
    clock.advance(microseconds=1)
    assert operator.run("claim").stale
    rerun(claim(observed_at="2026-04-01T00:00:00.000Z"))
    clock.advance(days=179)
    assert not operator.run("claim").stale


def test_attestation_never_changes_evidence_level(rerun, operator):
    rerun(claim("verified"))
    operator.ingest([claim("reported", hardware=PCIE)])
    for name in ("reported", "verified"):
        before = run_of(operator, name, STANDING)
        for kind in (
            "REPRODUCED",
            "COULD_NOT_REPRODUCE",
            "ENVIRONMENT_NOTE",
            "REGRESSION_OBSERVED",
        ) * 5:
            operator.attest(name, kind, "Seen here.", observed_ns=MS)
        assert run_of(operator, name, STANDING) == before
        assert (
            run_of(operator, name, "attestations { totalCount }")["attestations"]["totalCount"]
            == 20
        )


def test_distrusted_runners_own_result_loses_its_rank(rerun, ledger, operator):
    rerun(claim(), 950_000)
    rerun(claim(), by=Runner.on(ledger, "honest"))
    change(operator, "revokePrincipal", name="runner", reason="Made up.", distrusted=True)
    reruns = run_of(operator, "claim", "reruns { nodes { result { rank unrankedReasons } } }")
    assert [node["result"] for node in reruns["reruns"]["nodes"]] == [
        {
            "rank": None,
            "unrankedReasons": ["It was measured by the runner runner, now distrusted."],
        },
        {"rank": 1, "unrankedReasons": []},
    ]


@pytest.mark.parametrize(
    ("bundle", "ns", "verdict", "timer"),
    [
        (kernelbench_claim("H100_together", 0.0132), 8000, "INCONCLUSIVE", "unflushed"),
        (kernelbench_claim("H100_together", 0.0132), 60_000, "INCONCLUSIVE", "unflushed"),
        (kernelbench_claim("H100_together", 0.0132), 13_000, "CONFIRMED", "unflushed"),
        (kernelbench_claim("H100_together", 0.0132), 120_000, "SLOWER", "unflushed"),
        (kernelbench_claim("H100_PCIe_LambdaLabs", 5.0), 4 * MS, "FASTER", "unflushed"),
        (
            kernelbench_claim("lab", 0.0132, "2025-06-01T00:00:00Z"),
            8000,
            "INCONCLUSIVE",
            "unflushed",
        ),
        (kernelbench_claim("lab", 0.0132), 8000, "INCONCLUSIVE", "unknown"),
        (kernelbench_claim("lab", 0.0132, timer="kernelbench_flushed"), 8000, "FASTER", "flushed"),
        (kernelbench_claim("H100_Modal", 0.0132), 8000, "FASTER", "flushed"),
    ],
)
@sqlite_only
def test_miss_that_kernelbenchs_old_timer_could_explain_settles_nothing(
    rerun, operator, bundle, ns, verdict, timer
):
    ended = rerun(bundle, ns)
    assert ended["verdict"] == verdict
    assert ("timer of before 2025-12-15" in " ".join(ended["reasons"])) == (
        verdict == "INCONCLUSIVE"
    )
    name = bundle["run"]["metadata"]["name"]
    assert run_of(operator, name, "timer") == {"timer": f"kernelbench_{timer}"}


@sqlite_only
def test_busy_host_gives_no_firm_verdict_but_still_compares_two_sides(rerun, operator):
    busy = {"waitShare": 0.9, "referenceNs": [6 * MS] * 5}
    for ns in (MS, 3 * MS):
        ended = rerun(claim(kernel="x = 1"), ns, said=busy)
        assert ended["verdict"] == "INCONCLUSIVE"
        assert ended["reasons"][0].startswith("The host was busy")
    assert "its speed-up was 2.00× (by process" in ended["reasons"][-1]
    run = run_of(
        operator,
        "claim",
        "contradicted reruns { nodes { result { evidenceLevel speedupOverEager } } }",
    )
    assert not run["contradicted"]
    assert run["reruns"]["nodes"][-1]["result"] == {
        "evidenceLevel": "REPRODUCIBLE",
        "speedupOverEager": pytest.approx(2),
    }
    assert rerun(claim(kernel="x = 1"), wrong=True)["verdict"] == "INCORRECT"


@sqlite_only
def test_launch_delay_that_only_the_rerun_hid_accuses_nobody(rerun):
    covered = {"launchNs": 600_000, "coverNs": MS}
    assert rerun(claim(kernel="x = 1"), MS // 2, said=covered)["verdict"] == "INCONCLUSIVE"
    assert rerun(claim(kernel="x = 1"), 2 * MS, said=covered)["verdict"] == "SLOWER"
    own = claim("own", protocol=measuring_protocol(CUDA_TIMER, Conditions()))
    assert rerun(own, MS // 2, said=covered)["verdict"] == "FASTER"


@sqlite_only
def test_reset_of_a_candidates_tf32_is_said_and_excuses_only_another_harnesss_claim(rerun):
    own = measuring_protocol(CUDA_TIMER, Conditions(cover_launch=False))
    for name, protocol, verdict in (("other", None, "INCONCLUSIVE"), ("own", own, "SLOWER")):
        bundle = claim(name, kernel="x = 1", protocol=protocol)
        ended = rerun(bundle, 8 * MS, details={"tf32SetBy": "candidate"})
        assert ended["verdict"] == verdict
        assert "The candidate set TF32 when it was imported" in ended["reasons"][-1]


def test_only_verdicts_under_the_newest_rules_count(rerun, ledger, operator):
    old = Runner.on(ledger, "old")
    bundle, name = kernelbench_claim("H100_together", 0.0132), "h100_together-0.0132"
    with under_rules(1):
        assert rerun(bundle, 8000, by=old)["verdict"] == "FASTER"
    rerun(bundle, by=Runner.on(ledger, "elsewhere", hardware=PCIE))
    assert operator.run(name).contradicted
    rerun(bundle, 8000)
    run = run_of(
        operator, name, "contradicted tally { summary } reruns { nodes { rules reasons } }"
    )
    assert not run["contradicted"]
    assert run["tally"]["summary"] == "1 inconclusive, 1 other hardware, 1 outdated"
    assert [
        (r["rules"], r["reasons"][0].startswith("Outdated")) for r in run["reruns"]["nodes"]
    ] == [(1, True), (3, False), (3, False)]
    change(operator, "revokePrincipal", name="runner", reason="Its key leaked.", distrusted=True)
    assert operator.run(name).contradicted


def test_speedup_is_over_the_reference_that_was_timed_in_turns_with_the_candidate(ledger, operator):
    def measured(name, ns, day, **options):
        protocol = measuring_protocol(CUDA_TIMER, Conditions(cover_launch=False))
        return claim(
            name, ns, protocol=protocol, observed_at=f"2026-03-0{day}T00:00:00Z", **options
        )

    operator.ingest(
        [
            measured("quiet-day", MS, 1),
            *(measured("paired", 3 * MS, 2), measured("copy", 3 * MS, 2, kernel="x = 1")),
            measured("alone", MS // 2, 3, kernel="x = 2"),
        ]
    )
    client_on(ledger, new_token(operator, "rival")).ingest([measured("planted", 2 * MS, 2)])
    found = [run_of(operator, name, "speedupOverEager") for name in ("copy", "alone")]
    assert [run["speedupOverEager"] for run in found] == [1, 2]


@sqlite_only
def test_reference_that_took_turns_on_a_cpu_is_not_contradicted_by_running_alone(rerun):
    bundle = claim()
    bundle["run"]["metadata"]["labels"] = {"timer": "kernelledger_in_turns"}
    assert [rerun(bundle, ns)["verdict"] for ns in (MS // 2, 2 * MS)] == ["INCONCLUSIVE", "SLOWER"]


@sqlite_only
@pytest.mark.parametrize(
    ("timer", "ms", "reference_ms", "verdict"),
    [
        (CPU_TIMER, 6, 12, "INCONCLUSIVE"),
        (CPU_TIMER, 4, 8, "INCONCLUSIVE"),
        (CPU_TIMER, 6, 10, "SLOWER"),
        (CPU_TIMER, 6, 8, "SLOWER"),
        (CPU_TIMER, 4, 10, "FASTER"),
        (CPU_TIMER, 12, 24, "SLOWER"),
        (CUDA_TIMER, 6, 12, "SLOWER"),
    ],
)
def test_cpu_that_changed_speed_contradicts_no_kernel_that_kept_its_speed_up(
    operator, runner, timer, ms, reference_ms, verdict
):
    then, now = paired(5 * MS, 10 * MS), paired(ms * MS, reference_ms * MS)
    ended = runner.measure_twice(operator, then | {"timer": timer}, now | {"timer": timer})
    assert ended["verdict"] == verdict


@sqlite_only
@pytest.mark.parametrize(("ms", "verdict"), [(1, "INCONCLUSIVE"), (9, "SLOWER")])
@pytest.mark.parametrize("sign", [{"said": {"waitShare": 0.9}}, {"details": {"timingDoubt": "?"}}])
def test_claim_from_a_busy_host_may_be_faster_but_not_slower(operator, runner, sign, ms, verdict):
    ended = runner.measure_twice(operator, {"ns": 5 * MS} | sign, {"ns": ms * MS})
    assert ended["verdict"] == verdict
