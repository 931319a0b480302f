"""Files that format 1 wrote. They are never edited or made again: every version must read them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kledger.audit.copies import back_up
from kledger.audit.verify import restore, verify_file, verify_ledger
from kledger.cli.maintain.log_files import opened, trust_in
from kledger.ledger.access import authenticate
from kledger.settings import Settings
from kledger_domain.proofs.checkpoints import encode
from kledger_domain.proofs.entries import FORMAT_VERSION
from tests.app.audit.histories import Stage, approve
from tests.runners import Runner

FOLDER = Path(__file__).parent / "format-1"
KEY = "kernelledger/format-1+d11596d1+AXMCgT9qplznaXrY+S5TTgXICF+aFAw84AJkrPzBdm95"
ROOT_HASH = "lb0BWnwvqXC70uysEHz2o9bGfO550cLoGWSkq/lhLuU="
SIZE = 73
TRUST = trust_in(KEY, str(FOLDER / "checkpoint.txt"))

RUNS = """query($at: AsOf) { runs(asOf: $at, orderBy: INGESTED, first: 4) { nodes {
  name evidenceLevel rank contradicted reruns { nodes { state verdict } }
} } }"""


@pytest.fixture
def dumped(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "ledger.db")) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.executescript((FOLDER / "ledger.sql").read_text("utf-8"))
    with Stage(str(path)) as stage:
        yield stage


def standings(stage, **as_of):
    return [
        (
            *(run[field] for field in ("name", "evidenceLevel", "rank", "contradicted")),
            [rerun["verdict"] or rerun["state"] for rerun in run["reruns"]["nodes"]],
        )
        for run in stage.operator.query(RUNS, {"at": as_of or None})["runs"]["nodes"]
    ]


def check_answers(stage):
    assert standings(stage) == [
        ("first", "VERIFIED", 1, False, ["CONFIRMED", "CONFIRMED"]),
        ("changed", "REPORTED", None, False, ["INCONCLUSIVE", "CANCELLED"]),
        ("fast", "REPORTED", None, True, ["SLOWER"]),
        ("kernel", "REPORTED", None, True, ["INCORRECT", "FAILED"]),
    ]
    assert standings(stage, position=48)[0] == ("first", "REPLICATED", 3, False, ["CONFIRMED"] * 2)
    answer = stage.operator.query("""{
      first: run(ref: "r-1") { id attestations { nodes { body hiddenReason } } }
      kernel: run(ref: "kernel") { title retraction { at } supersession { by { name } } }
      issues { nodes { body resolution } }
      events { type summary }
    }""")
    events = answer.pop("events")
    assert len({event["type"] for event in events}) == 22
    assert all(event["summary"] for event in events)
    remarks = [("Same here.", None), (None, "Off topic."), (None, "Personal data.")]
    assert answer == {
        "first": {
            "id": "d3c6dcc0-39fd-887c-9c7d-d572b0d2b300",
            "attestations": {"nodes": [{"body": b, "hiddenReason": why} for b, why in remarks]},
        },
        "kernel": {
            "title": "A kernel, 2 µs off",
            "retraction": {"at": "2026-03-02T00:00:00+00:00"},
            "supersession": {"by": {"name": "first"}},
        },
        "issues": {
            "nodes": [{"body": "Too fast to be true.", "resolution": "A rerun agrees with you."}]
        },
    }
    assert encode(verify_ledger(stage.ledger, TRUST).checkpoint.root) == ROOT_HASH


def test_the_database_opens_answers_and_verifies(dumped):
    check_answers(dumped)
    assert dumped.ledger.database.head().format_version == FORMAT_VERSION
    ended = dumped.operator.query("{ reruns { nodes { verdict rules } } }")["reruns"]["nodes"]
    assert {rerun["rules"] for rerun in ended if rerun["verdict"]} == {1}
    assert authenticate(dumped.ledger.snapshot(), "kl_for-tests-only").name == "lab-b"


def test_a_copy_on_either_database_takes_new_events_on_its_old_aggregates(dumped, db):
    back_up(dumped.ledger, db)
    with Stage(db) as copy:
        copy.ledger.rebuild()
        check_answers(copy)
        copy.wait(days=2)
        approve(copy.operator, "first")
        assert copy.position == SIZE
        copy.operator.attest("first", "REPRODUCED", "Still so.")
        copy.rerun("first", Runner.on(copy.ledger, "gpu-03", "lab-c"))
        assert standings(copy)[0][1] == "VERIFIED"
        assert verify_ledger(copy.ledger, TRUST).reruns == 6


def test_the_export_restores(db):
    with opened(str(FOLDER / "log.jsonl")) as lines:
        verified = restore(lines, db, TRUST, Settings())
    assert (verified.events, verified.reruns) == (SIZE, 5)
    with Stage(db) as restored:
        check_answers(restored)


def test_the_receipt_verifies():
    with opened(str(FOLDER / "receipt.json")) as lines:
        verified = verify_file(lines, TRUST, Settings())
    assert (encode(verified.checkpoint.root), verified.since.size) == (ROOT_HASH, 69)
    assert sum("INCORRECT" in line for line in verified.shows) == 1
