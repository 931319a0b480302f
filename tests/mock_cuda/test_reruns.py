"""Claims go through a server and an agent on the mock card. It fails the controls, as it must."""

import pytest

from kledger import Client
from tests.claims import claim, module
from tests.commands import kledger, kledger_json
from tests.runners import new_token
from tests.servers import served
from tests.shared_data import kernelbench_dir

BRIEF = {"KLEDGER_WARMUP_SECONDS": 0, "KLEDGER_SAMPLE_BUDGET_SECONDS": 0.2}
CLAIMS = (
    """{ runs(filter: {hardware: "H100 80GB HBM3"}, first: 500) { nodes { id externalId } } }"""
)
ENDED = "{ reruns { nodes { state verdict rules reasons envelope run { externalId } } } }"
SAMPLE = [
    *(f"torch/level1/{number}_" for number in (1, 12, 19, 23, 33, 40, 45, 50, 89, 95)),
    *(f"torch/level2/{number}_" for number in (1, 11, 48)),
    *(f"torch/level3/{number}_" for number in (9, 35, 39, 43)),
    *(f"torch-compile-inductor/level1/{number}_" for number in (19, 40, 47)),
]


def drained(operator, db, tmp_path):
    """Every rerun, once an agent has emptied the queue and the log has been verified."""
    token = {"KLEDGER_TOKEN": new_token(operator, "runner", "RUNNER")}
    with served(db) as server:
        where = ("--url", server.url, "--state-dir", tmp_path / "agent")
        kledger("agent", "--device", "cuda", "--drain", *where, env=BRIEF | token)
    reruns = operator.query(ENDED)["reruns"]["nodes"]
    assert [r for r in reruns if (r["state"], r["rules"]) != ("COMPLETED", 3)] == []
    assert kledger_json("log", "verify", "--db", db)["reruns"] == len(reruns)
    return reruns


def test_candidates_rerun_is_signed_and_says_that_its_tf32_was_reset(tmp_path):
    kernel = module().replace("Model", "ModelNew") + "torch.backends.fp32_precision = 'tf32'"
    with Client(db := tmp_path / "ledger.db") as operator:
        operator.ingest([claim(ns=10_000, kernel=kernel)], approve=True)
        operator.request_rerun("claim")
        (rerun,) = drained(operator, db, tmp_path)
    assert (rerun["verdict"], len(rerun["envelope"]["signatures"])) == ("INCONCLUSIVE", 1)
    assert "failed the control one-wrong-element" in rerun["reasons"][0]
    assert any("The candidate set TF32" in reason for reason in rerun["reasons"])


@pytest.mark.timeout(3600)
def test_twenty_of_kernelbenchs_h100_claims_reach_signed_verdicts(tmp_path):
    kledger("import", kernelbench_dir(), "--approve", "--db", db := tmp_path / "ledger.db")
    with Client(db) as operator:
        for run in operator.query(CLAIMS)["runs"]["nodes"]:
            if run["externalId"].removeprefix("H100_Modal/").startswith(tuple(SAMPLE)):
                operator.request_rerun(run["id"])
        reruns = drained(operator, db, tmp_path)
    assert len(reruns) == 20
    assert {rerun["verdict"] for rerun in reruns} == {"INCONCLUSIVE"}
