"""The tutorial's commands, with real measurements on this CPU."""

import shlex
import shutil

import pytest

from kledger import Client
from tests.docs_examples import blocks, run_shell
from tests.quiet_host import QUIET_COMMAND

RUNS = "{ runs(orderBy: INGESTED) { nodes { evidenceLevel reruns { nodes { %s } } } } }"
# A CPU's id is made from its host's name.
SECOND_MACHINE = "bwrap --dev-bind / / --unshare-uts --hostname lab-b bash -euo pipefail -c"


@pytest.mark.timing
@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap stands in for a second machine")
def test_the_tutorial_s_claim_is_confirmed_proved_and_replicated(tmp_path):
    script = "".join(
        f"{SECOND_MACHINE} {shlex.quote(block)}\n" if block.startswith("# On the second") else block
        for block in blocks("docs/tutorial.md", "sh")
    )
    steady = script.replace("return torch.log", "__import__('time').sleep(0.06); return torch.log")
    quiet = f'kledger() {{ {shlex.join(QUIET_COMMAND)} "$@"; }}; export -f kledger\n'
    brief = {"KLEDGER_WARMUP_SECONDS": 0, "KLEDGER_SAMPLE_BUDGET_SECONDS": 0.2}
    printed = run_shell(quiet + steady, tmp_path, {"CUDA_VISIBLE_DEVICES": ""} | brief)
    assert "passed, REPRODUCIBLE" in printed
    assert "Verified the receipt" in printed
    assert "Verified the ledger" in printed
    with Client(tmp_path / "kledger.db") as client:
        claim, *results = client.query(RUNS % "runner verdict tolerance")["runs"]["nodes"]
        devices = {client.query("{ agents { device } }")["agents"][0]["device"]}
    with Client(tmp_path / "lab.db") as client:
        devices.add(client.query("{ agents { device } }")["agents"][0]["device"])
    reruns = claim["reruns"]["nodes"]
    assert [(r["runner"], r["tolerance"]) for r in reruns] == [
        ("local-runner", 0.25),
        ("lab-b", 0.25),
    ]
    assert len(results) == len(devices) == 2
    assert [rerun["verdict"] for rerun in reruns] == ["CONFIRMED", "CONFIRMED"], printed
    assert claim["evidenceLevel"] == "REPLICATED"
