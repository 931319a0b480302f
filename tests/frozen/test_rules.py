"""Each version of the rules still gives the verdicts that it gave on its recorded cases."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kledger_domain.verification.rules import RULES
from kledger_domain.verification.verdicts import Verdict
from tests.commands import kledger, kledger_json
from tests.shared_data import ROOT

FOLDER = Path(__file__).parent
VERDICTS = "{ reruns(first: 500) { nodes { rules verdict } } }"
# A second variant of each card that a recorded claim names, and a card that one leaves unlisted.
NEW_CARDS = """CARDS = (
    Card("NVIDIA H100", "96GB", "SXM", 3350, 50),
    Card("NVIDIA B200", "PCIe", "", 1, 0),
    Card("NVIDIA GH200", "480GB", "", 0.001, 0),
    Card("NVIDIA GH200", "480GB 144GB"),
"""


@pytest.fixture(scope="module")
def restored(new_sqlite):
    """For each version of the rules, a ledger restored from its recorded cases."""
    ledgers = {version: new_sqlite() for version in RULES}
    for version, db in ledgers.items():
        kledger("log", "restore", FOLDER / f"rules-{version}.jsonl.zst", "--db", db)
    return ledgers


@pytest.mark.parametrize("version", RULES)
def test_recorded_cases_of_every_verdict_are_judged_as_they_were(version, restored):
    found = kledger_json("query", VERDICTS, "--db", restored[version])
    reruns = found.get("data", found)["reruns"]["nodes"]
    assert {(r["rules"], r["verdict"]) for r in reruns} == {(version, v) for v in Verdict}


@pytest.mark.slow
def test_every_ledger_still_verifies_once_cards_are_added_to_the_table(restored, tmp_path):
    with closing(sqlite3.connect(first := tmp_path / "format-1.db")) as connection:
        connection.executescript((FOLDER / "format-1" / "ledger.sql").read_text("utf-8"))
    ledgers = [first, *restored.values()]
    shutil.copytree(ROOT / "domain", tmp_path / "domain")
    table = tmp_path / "domain" / "kledger_domain" / "verification" / "hardware.py"
    table.write_text(table.read_text().replace("CARDS = (\n", NEW_CARDS))
    edited = {"PYTHONPATH": tmp_path / "domain"}
    for db in ledgers:
        kledger("log", "verify", "--db", db, env=edited)
    findings = kledger_json("show", "card-6", "--db", ledgers[-1], env=edited)["findings"]
    assert [finding["code"] for finding in findings] == ["FASTER_THAN_HARDWARE"]
