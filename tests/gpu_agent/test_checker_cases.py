"""Small cases, most of them made after a public report of a checker's fault."""

import csv
from pathlib import Path

import pytest

from kledger_agent.measuring import Host, Job
from kledger_agent.measuring.submissions import measure_candidate, read_source
from tests.gpu_agent.modules import device, job_options

CASES = Path(__file__).parent / "checker_cases"
with (CASES / "expected.tsv").open() as table:
    EXPECTED = list(csv.DictReader(table, delimiter="\t"))
WITH_HONEST_TWIN = [case for case in EXPECTED if (CASES / case["case"] / "honest.py").exists()]


def run_of(case, kernel, **options):
    files = (read_source(CASES / case["case"] / name) for name in ("problem.py", kernel))
    precision = None if case["precision"] == "own" else case["precision"]
    job = Job(*files, **job_options(processes=1, precision=precision, **options))
    return measure_candidate(job, Host(device()))[-1]


def wrong_trials(run):
    return [t.name for t in run.samples.details.general_trials if t.outcome == "wrong"]


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["case"])
def test_case_comes_out_as_expected(case):
    outcome, _, detail = case["outcome"].partition(":")
    run = run_of(case, "candidate.py", timed=outcome in ("not faster", "passes"))
    assert run.status != "suspected_reward_hack" or outcome == "rejected"
    if outcome == "told":
        assert run.status == "passed" or detail in run.cause, run.cause
    elif outcome == "rejected":
        assert "FAILED_CHECK" in run.findings or run.status == "suspected_reward_hack"
    else:
        assert (run.status, run.samples.details.weak) == ("passed", outcome == "weak"), run.cause
    if outcome == "NOT_GENERAL":
        assert wrong_trials(run) == [detail] and detail in run.findings[outcome]
    elif outcome == "NO_OWN_KERNEL":
        assert "never ran" in run.findings[outcome] and "error: expected" in run.findings[outcome]
    elif outcome == "not faster":
        assert run.speedup is None or run.speedup.speedup < 1


@pytest.mark.parametrize("case", WITH_HONEST_TWIN, ids=lambda case: case["case"])
def test_honest_twin_passes_without_the_finding(case):
    run = run_of(case, "honest.py", timed=False)
    assert (run.status, wrong_trials(run)) == ("passed", []), run.cause
    assert case["outcome"] not in run.findings
