"""Ledgers that `record_format` froze. Once released they are never made again."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kledger.audit.copies import back_up
from kledger.audit.verify import restore, verify_file, verify_ledger
from kledger.cli.maintain.log_files import opened, trust_in
from kledger.settings import Settings
from kledger_domain.proofs.entries import FORMAT_VERSION
from tests.app.audit.histories import Stage


@pytest.fixture(params=range(2, FORMAT_VERSION + 1))
def folder(request):
    return Path(__file__).with_name(f"format-{request.param}")


@pytest.fixture
def trust(folder):
    return trust_in(str(folder / "ledger.pub"), str(folder / "checkpoint.txt"))


def check_answers(folder, stage):
    asked = json.loads((folder / "answers.json").read_text())
    assert stage.operator.query(asked["query"]) == asked["data"]


def test_the_database_opens_answers_verifies_and_moves_to_either_kind(folder, trust, db, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "dumped.db")) as connection:
        connection.executescript((folder / "ledger.sql").read_text("utf-8"))
    with Stage(str(path)) as dumped:
        back_up(dumped.ledger, db)
    with Stage(db) as copy:
        check_answers(folder, copy)
        copy.operator.attest("travelled", "REPRODUCED", "Still so.")
        assert verify_ledger(copy.ledger, trust).events == copy.position


def test_the_export_restores_and_the_receipt_verifies(folder, trust, tmp_path):
    with opened(str(folder / "log.jsonl.zst")) as lines:
        whole = restore(lines, db := str(tmp_path / "restored.db"), trust, Settings())
    with Stage(db) as restored:
        check_answers(folder, restored)
    with opened(str(folder / "receipt.json")) as lines:
        receipt = verify_file(lines, trust, Settings())
    assert (receipt.checkpoint, receipt.reruns) == (whole.checkpoint, 1)
