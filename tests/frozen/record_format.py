"""`python -m tests.frozen.record_format`: freeze a ledger of the newest format, until its release.

It holds every type of event and each sort of claim and verdict. Its runs are made up.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from kledger.store import tables
from kledger_domain.proofs.entries import FORMAT_VERSION
from tests.app.audit.histories import KERNEL, Stage, tour
from tests.app.importers.test_datasets import read_traces, trace
from tests.app.test_evaluations import paired as evaluated
from tests.asking import change
from tests.claims import H100, MS, PCIE, claim, paper_claim
from tests.e2e.test_travel import Lab, command
from tests.frozen.record_rules import LIMITED, claim_of_a_pass
from tests.runners import Runner, missed, paired

# No wording, which may change.
QUESTIONS = """{
  runs(orderBy: INGESTED, first: 100) { nodes {
    digest evidenceLevel rank contradicted ingestedBy findings { code }
    ownShare trials { name outcome } kernels { name origin }
    attestations { nodes { type body hiddenReason } }
    reruns { nodes { state verdict rules runner importedFrom observedSpeedups withdrawn } }
  } }
  evaluation(name: "paper") { claimed { meanSpeedup } confirmed { meanSpeedup } }
  own: evaluation(name: "model") { claimed { correct fastP { share } } }
  events(first: 500) { type }
}"""


def history(stage, folder):
    tour(stage)
    here = Runner.on(stage.ledger, "gpu-03")
    elsewhere = Runner.on(stage.ledger, "gpu-04", hardware=PCIE)
    kernels = [claim(name, kernel=f"{KERNEL}# {name}") for name in ("weak", "missed")]
    stage.ingest(*kernels, claim("travelled", 3 * MS), approve=True)
    stage.rerun("weak", here, details={"weak": True})
    change(stage.operator, "requestRerun", run="missed", anyHardware=True, checkOnly=True)
    elsewhere.complete(**missed(draw="signed"))
    (paper,) = stage.operator.ingest([paper_claim()], approve=True).runs
    stage.rerun(paper.id, here, **paired(5 * MS))
    traced = read_traces(folder / "dataset", [trace(hardware=H100.label)]).entries[0].bundle
    (function,) = stage.operator.ingest([traced], approve=True).runs
    stage.rerun(function.id, here)
    stage.ingest(claim_of_a_pass("backward"), evaluated(1, 2), approve=True)
    stage.rerun("backward", here, details=LIMITED)
    stage.operator.request_rerun("travelled")
    with Lab(folder, "lab-c", stage) as lab:
        command(stage, "import", lab.trusted_by(stage).measure(ref="travelled"))


def dump(db):
    """The ledger's SQL without its views, which opening it remakes."""
    with closing(sqlite3.connect(db)) as connection:
        held = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        # In this order the search index goes before the tables that it keeps for itself.
        for name in sorted({name for (name,) in held} - set(tables.metadata.tables)):
            connection.execute(f"DROP TABLE IF EXISTS {name}")
        connection.execute("UPDATE kl_head SET views_version = 0")
        return "\n".join(connection.iterdump()) + "\n"


def record(frozen):
    frozen.mkdir(exist_ok=True)
    for old in frozen.iterdir():
        old.unlink()
    with tempfile.TemporaryDirectory() as folder:
        with Stage(f"{folder}/ledger.db", f"kernelledger/{frozen.name}") as stage:
            history(stage, Path(folder))
            (frozen / "ledger.pub").write_text(command(stage, "log", "checkpoint", "--key"))
            (frozen / "checkpoint.txt").write_text(command(stage, "log", "checkpoint"))
            command(stage, "log", "export", frozen / "log.jsonl.zst")
            command(stage, "log", "prove", "travelled", "--output", frozen / "receipt.json")
            asked = {"query": QUESTIONS, "data": stage.operator.query(QUESTIONS)}
            (frozen / "answers.json").write_text(json.dumps(asked, indent=1) + "\n")
        (frozen / "ledger.sql").write_text(dump(stage.db))


if __name__ == "__main__":
    record(Path(__file__).with_name(f"format-{FORMAT_VERSION}"))
