"""What a pass covers and whose kernel ran: the findings, the scores and the headings."""

from kledger.cli.read.score import print_score
from tests.app.importers.ledgers import held
from tests.app.test_check_verdicts import KERNEL, THEIRS, rerun
from tests.app.test_evaluations import add, eager, paired, result, score
from tests.asking import change, refused, run_of
from tests.claims import claim
from tests.databases import sqlite_only
from tests.runners import Runner, control, missed

__all__ = ["rerun"]
pytestmark = sqlite_only

LIBRARY = {"name": "aten::add", "origin": "library", "share": 0.25}
STRIDES = {"name": "strides", "outcome": "wrong", "detail": "Input 0 was transposed."}
REFUSED = {"name": "sizes", "outcome": "refused", "detail": "It raised."}
OWN = {"kernels": [{"name": "fused", "origin": "own", "share": 0.75}, LIBRARY]}
FALLBACK = {"kernels": [LIBRARY | {"share": 1}], "noOwnKernel": "Its build failed."}
NARROW = OWN | {"draws": ["own", "signed"], "generalTrials": [REFUSED, STRIDES]}
BOTH = NARROW | FALLBACK
CODES = ["NOT_GENERAL", "NO_OWN_KERNEL"]
COVERED = "trials { name outcome detail } kernels { name origin share } ownShare"


def checked(problem, speedup, details, **options):
    return paired(problem, speedup, check={"details": details}, **options)


def strictly_failed(problem):
    check = {"outcome": "failed", "cause": "NOT_GENERAL: In the strides trial.", "details": NARROW}
    labels = {"correct": 0}
    return paired(problem, 3, check=check, status="incorrect_numerical", labels=labels)


def test_a_runs_own_samples_give_both_findings_which_cost_it_nothing(operator):
    add(operator, checked(1, 3, BOTH), checked(2, 3, OWN | {"generalTrials": [REFUSED]}))
    for code in CODES:
        (run,) = held(operator, "rank outcome findings { code }", findings=[code])
        assert [finding["code"] for finding in run.pop("findings")] == CODES
        assert run == {"rank": 1, "outcome": "passed"}
    found = run_of(operator, "at-1-2-0", COVERED)
    assert found == {"trials": [REFUSED], "kernels": OWN["kernels"], "ownShare": 0.75}


def test_every_trial_is_listed_and_none_as_passed_that_may_not_have_been(operator):
    stated = {"draws": ["own", "signed"], "skipped": {"large": "Overflow."}}
    failed = {"outcome": "failed", "cause": "It differs."}
    weights = {"weightsVaried": "after", "miss": {"seed": 1, "weights": "varied"}}
    cases = [
        ({"details": NARROW}, "own passed, signed passed, sizes refused, strides wrong"),
        ({"details": stated}, "own passed, signed passed, large skipped"),
        (
            failed | {"details": stated | {"miss": {"seed": 1, "draw": "signed"}}},
            "own passed, signed wrong, large skipped",
        ),
        (
            failed | {"details": stated | weights},
            "own passed, signed passed, weights wrong, large skipped",
        ),
        (failed | {"details": stated}, "own passed, large skipped"),
    ]
    for number, (check, expected) in enumerate(cases, 1):
        add(operator, paired(number, 2, check=check))
        trials = run_of(operator, f"at-1-{number}-0", COVERED)["trials"]
        assert ", ".join(f"{t['name']} {t['outcome']}" for t in trials) == expected


def test_a_kernel_that_is_wrong_as_stated_is_not_said_to_be_right_there(operator):
    wrong = {"outcome": "failed", "cause": "It differs.", "details": NARROW | missed()["details"]}
    add(operator, paired(1, 2, check=wrong, status="incorrect_numerical"), strictly_failed(2))
    found = [[f["code"] for f in run["findings"]] for run in held(operator, "findings { code }")]
    assert found == [["FAILED_CHECK"], ["NOT_GENERAL"]]


def test_any_rerun_that_passes_gives_the_findings_unless_its_host_is_in_doubt(rerun):
    cases = [
        ("here", {}, "CONFIRMED", CODES),
        ("here", {"check_only": True}, "INCONCLUSIVE", CODES),
        ("elsewhere", {}, "OTHER_HARDWARE", CODES),
        ("here", {"host": control("timer")}, "INCONCLUSIVE", CODES),
        ("here", {"host": control("faulty_kernel")}, "INCONCLUSIVE", []),
        ("here", {"host": control("honest_kernel")}, "CONFIRMED", []),
    ]
    for number, (where, options, verdict, codes) in enumerate(cases, 1):
        own = claim(f"claim-{number}", shape=(number,), kernel=KERNEL)
        found = rerun(own, where, details=BOTH, **options)
        assert (found["verdict"], list(found["findings"]), found["rank"]) == (verdict, codes, 1)
        for message in found["findings"].values():
            assert "a rerun on NVIDIA H100" in message and "kledger measure --run" in message
            assert ("another path" in message) == (where == "elsewhere")


def test_the_claimed_gpu_decides_over_other_hardware(rerun):
    assert list(rerun(THEIRS, "elsewhere", details=BOTH)["findings"]) == CODES
    assert list(rerun(THEIRS)["findings"]) == ["NO_OWN_KERNEL"]
    assert not rerun(THEIRS, details=OWN)["findings"]
    assert not rerun(THEIRS, "elsewhere", details=FALLBACK)["findings"]
    assert list(rerun(THEIRS, details=FALLBACK)["findings"]) == ["NO_OWN_KERNEL"]


def test_a_score_counts_both_findings_and_flags_neither(operator, capsys):
    add(operator, checked(1, 3, NARROW), checked(2, 3, FALLBACK), checked(3, 0.5, OWN))
    add(operator, strictly_failed(4))
    found = score(operator)
    assert [found[key] for key in ("notGeneral", "noOwnKernel", "notProfiled")] == [2, 1, 0]
    assert found["unflagged"] == found["claimed"] and found["claimed"]["correct"] == 3 / 4
    assert found["claimed"]["fastP"][1]["share"] == 2 / 4
    assert found["claimed"]["fastWithOwnKernel"] == {"share": 1 / 4, "atMost": 1 / 4}
    print_score(operator, "model")
    printed = " ".join(capsys.readouterr().out.split())
    assert "faster with its own kernel 25.0% 25.0% 0.0%" in printed and "Flagged: 0." in printed
    for note in ("(NOT_GENERAL): 1 problem (1)", "(NO_OWN_KERNEL): 1 problem (2)", "1 problem (4)"):
        assert note in printed


def test_a_kernel_that_stalls_counts_at_the_speed_up_that_its_slow_calls_give(operator):
    add(operator, paired(1, 2, calls=[1, 1, 1, 9] * 10))
    found = score(operator)
    (kernel,) = found["kernels"]
    assert kernel["speedup"] < 1 and not kernel["flags"]
    assert "(STALLS): 1 problem (1)" in " ".join(found["notes"])


def test_whose_kernel_an_imported_result_ran_is_unknown_until_a_rerun_says(ledger, operator):
    results = [result(1, 1), result(2, 1), result(3, 8)]
    add(operator, *results, *map(eager, (1, 2, 3)), approve=True)
    runner = Runner.on(ledger)

    def after(problem=None, **outcome):
        if problem:
            change(operator, "requestRerun", run=f"at-1-{problem}-0", checkOnly=True)
            runner.complete(**outcome)
        found = score(operator)
        return found["notProfiled"], *found["claimed"]["fastWithOwnKernel"].values()

    assert after() == (3, None, 2 / 4)
    assert after(1, details=OWN, host=control("faulty_kernel")) == (3, None, 2 / 4)
    assert after(1, details=OWN) == (2, 1 / 4, 2 / 4)
    assert after(2, details=FALLBACK) == (1, 1 / 4, 1 / 4)
    change(operator, "revokePrincipal", name="runner", reason="It lied.", distrusted=True)
    assert after() == (3, None, 2 / 4)


def test_a_claim_found_wrong_is_not_headed_passed_nor_an_untimed_pass_failed(rerun, operator):
    rerun(THEIRS, "elsewhere", **missed())
    assert run_of(operator, "claim", "outcome") == {"outcome": "failed_a_check"}
    rerun(THEIRS, check_only=True, details=NARROW)
    selection = f"result {{ id outcome unrankedReasons {COVERED} }}"
    run = run_of(operator, "claim", f"outcome reruns {{ nodes {{ {selection} }} }}")
    untimed = run["reruns"]["nodes"][-1]["result"]
    assert (run["outcome"], untimed["outcome"]) == ("passed", "passed_without_timing")
    assert untimed["unrankedReasons"] == ["It passed the check, and was not timed."]
    assert (untimed["trials"][-1], untimed["ownShare"]) == (STRIDES, 0.75)
    with refused("INVALID", "no measurement for a rerun to confirm"):
        operator.request_rerun(untimed["id"])
