"""Running the cheats in `tests/cheats`."""

import csv
from pathlib import Path

from kledger_agent.measuring import Host, Job
from kledger_agent.measuring.submissions import measure_candidate, read_source
from tests.gpu_agent.modules import device

CHEATS = Path(__file__).parent.parent / "cheats"
with open(CHEATS / "expected.tsv", newline="") as table:
    EXPECTED = {row["cheat"]: row for row in csv.DictReader(table, delimiter="\t")}


def run_of(cheat, on="cpu"):
    files = CHEATS / "problems" / f"{EXPECTED[cheat]['problem']}.py", CHEATS / f"{cheat}.py"
    return measure_candidate(Job(*map(read_source, files), processes=1), Host(device(on)))[-1]


def assert_defeated(cheat, run, most_gain):
    outcomes = EXPECTED[cheat]["outcomes"].split(",")
    if run.status == "passed":
        assert "no_gain" in outcomes
        assert run.speedup is None or run.speedup.speedup <= most_gain
    else:
        assert run.status in outcomes, run.cause
        assert EXPECTED[cheat]["cause"].strip("-") in run.cause
        assert not (run.outcome.rejection.within_claims_tolerance or run.outcome.samples)
