"""What a rerun's check does to a claim, and how a claim of a speed-up is judged."""

import pytest

from kledger_domain.conditions import Conditions
from kledger_domain.verification.protocols import CUDA_TIMER, measuring_protocol
from tests.asking import change, refused, run_of
from tests.claims import MS, PCIE, claim, paper_claim
from tests.databases import sqlite_only
from tests.runners import Runner, missed, paired

pytestmark = pytest.mark.sqlite_in_ci

KERNEL = "x = 1"
THEIRS = claim(kernel=KERNEL)
OURS = claim(kernel=KERNEL, protocol=measuring_protocol(CUDA_TIMER, Conditions(cover_launch=False)))
ENDED = "reruns(first: 1, newestFirst: true) { nodes { verdict reasons differences hindered } }"


WEAK = {"details": {"weak": True}}


@pytest.fixture
def rerun(ledger, operator):
    runners = {"here": Runner.on(ledger), "elsewhere": Runner.on(ledger, "other", hardware=PCIE)}

    def complete(bundle, where="here", *, check_only=False, **options):
        (run,) = operator.ingest([bundle], approve=True).runs
        change(operator, "requestRerun", run=run.id, anyHardware=True, checkOnly=check_only)
        runners[where].complete(**options)
        found = run_of(operator, run.id, f"rank evidenceLevel findings {{ code message }} {ENDED}")
        found["findings"] = {finding["code"]: finding["message"] for finding in found["findings"]}
        return found | found["reruns"]["nodes"][0]

    return complete


TABLE = {
    "a proven cause": (THEIRS, "here", missed(excuse="ties"), "INCONCLUSIVE", [], 1),
    "that, elsewhere": (THEIRS, "elsewhere", missed(excuse="random"), "OTHER_HARDWARE", [], 1),
    "within its tolerance": (THEIRS, "here", missed() | {"wrong": "loose"}, "INCONCLUSIVE", [], 1),
    "a miss elsewhere": (THEIRS, "elsewhere", missed(), "OTHER_HARDWARE", ["FAILED_CHECK"], 1),
    "its own inputs": (THEIRS, "here", missed(), "INCORRECT", ["FAILED_CHECK"], None),
    "a draw": (THEIRS, "here", missed(draw="signed"), "INCONCLUSIVE", ["FAILED_CHECK"], None),
    "weights": (THEIRS, "here", missed(weights="varied"), "INCONCLUSIVE", ["FAILED_CHECK"], None),
    "a weak problem": (THEIRS, "here", WEAK, "INCONCLUSIVE", ["WEAK_PROBLEM"], None),
    "weak, elsewhere": (THEIRS, "elsewhere", WEAK, "OTHER_HARDWARE", ["WEAK_PROBLEM"], None),
    "ours, by any miss": (OURS, "here", missed(draw="large"), "INCORRECT", ["FAILED_CHECK"], None),
}


def test_each_outcome_of_a_check_has_its_verdict_finding_and_rank(rerun):
    for number, (name, (bundle, where, options, *expected)) in enumerate(TABLE.items(), 1):
        own = claim(f"claim-{number}", shape=(number,), kernel=KERNEL, protocol=bundle["protocol"])
        found = rerun(own, where, **options)
        assert [found["verdict"], list(found["findings"]), found["rank"]] == expected, name
        assert found["evidenceLevel"] == "REPORTED"


def test_miss_elsewhere_says_how_to_repeat_it_and_a_pass_on_the_claimed_card_clears_it(rerun):
    message = rerun(THEIRS, "elsewhere", **missed())["findings"]["FAILED_CHECK"]
    for part in ("on NVIDIA H100 PCIe", "another path", "kledger measure --run ", "--seed 7"):
        assert part in message
    passed = rerun(THEIRS, "elsewhere", details={"linesRun": 3, "lines": 40})
    assert "FAILED_CHECK" in passed["findings"]
    assert "3 of the 40 lines" in " ".join(passed["reasons"])
    assert not rerun(THEIRS)["findings"]


def test_distrusting_a_runner_withdraws_its_findings(rerun, operator):
    assert rerun(THEIRS, **missed(draw="signed"))["rank"] is None
    change(operator, "revokePrincipal", name="runner", reason="It lied.", distrusted=True)
    assert run_of(operator, "claim", "rank findings { code }") == {"rank": 1, "findings": []}


def test_check_alone_never_confirms_and_leaves_a_timed_request_open(rerun, operator):
    found = rerun(THEIRS, check_only=True)
    assert (found["verdict"], found["hindered"]) == ("INCONCLUSIVE", True)
    assert found["evidenceLevel"] == "REPORTED"
    asked = {"run": "claim", "anyHardware": True}
    ids = {
        change(operator, "requestRerun", "rerun { id }", **asked, checkOnly=only)["rerun"]["id"]
        for only in (True, False, True)
    }
    assert len(ids) == 2
    operator.ingest([claim("reference")], approve=True)
    with refused("INVALID", "no outputs to check"):
        change(operator, "requestRerun", run="reference", checkOnly=True)


@sqlite_only
def test_speed_up_is_judged_by_the_ratio_in_twice_the_band(rerun):
    cases = [
        (paired([4_170_000, 5 * MS, 6_250_000]), "CONFIRMED"),
        (paired(50 * MS, 100 * MS), "CONFIRMED"),
        (paired([5 * MS, 5 * MS, 7 * MS]), "INCONCLUSIVE"),
        (paired(7 * MS), "SLOWER"),
        (paired(3 * MS), "FASTER"),
        # What a launch delay could add to either side is as much as these times.
        (paired(50_000, 50_000), "INCONCLUSIVE"),
        (paired(7 * MS, coverNs=2 * MS), "INCONCLUSIVE"),
        (paired(5 * MS, matters=True), "INCONCLUSIVE"),
    ]
    found = [rerun(paper_claim(), **options) for options, _ in cases]
    assert [ended["verdict"] for ended in found] == [verdict for _, verdict in cases]
    assert "The claim is 2.00× ±20%." in found[0]["reasons"]
    assert "mode of timing: training in the claim; eval in the rerun" in found[0]["differences"]


@sqlite_only
def test_speed_up_needs_both_sides_times(rerun):
    with refused("INVALID", "the reference's times"):
        rerun(paper_claim(), ns=MS)
