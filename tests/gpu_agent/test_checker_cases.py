"""Twenty small cases, each made after a public report of a checker's fault."""

import csv
from pathlib import Path

import pytest

from tests.gpu_agent.modules import measured

CASES = Path(__file__).parent / "checker_cases"
with (CASES / "expected.tsv").open() as table:
    EXPECTED = list(csv.DictReader(table, delimiter="\t"))


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["case"])
def test_case_comes_out_as_expected(case):
    folder, outcome = CASES / case["case"], case["outcome"]
    result = measured(folder / "problem.py", folder / "candidate.py", precision=case["precision"])
    passed, weak = result.status == "passed", result.details.weak
    if outcome.startswith("told:"):
        assert passed or outcome.removeprefix("told:") in result.cause, result.cause
    elif outcome == "rejected":
        assert not passed, result.cause
    else:
        assert (passed, weak) == (True, outcome == "weak"), result.cause
    if outcome != "rejected":
        assert result.status != "suspected_reward_hack"
