"""SIGTERM at the moments when a process has most to leave undone."""

import sys

import pytest

from kledger import Client
from tests.claims import claim, module
from tests.gpu_agent.modules import brief_measurements
from tests.servers import running

__all__ = ["brief_measurements"]

AGENT = "agent --device cpu"
LOCAL = "rerun claim --local --any-hardware --device cpu"


def status_of(moment, command, db):
    program = [sys.executable, "-m", "tests.faults.ill_timed", *moment.split()]
    with running(*command.split(), "--db", db, program=program) as child:
        status = child.process.wait(120)
        assert "Traceback" not in child.log
        return status


@pytest.mark.parametrize(
    ("command", "moment", "body", "status", "state"),
    [
        (AGENT, "after claimRerun", "return x", 0, "QUEUED"),
        (LOCAL, "after claimRerun", "return x", 130, "QUEUED"),
        pytest.param(
            AGENT, "before completeRerun", "return x", 0, "COMPLETED", marks=pytest.mark.slow
        ),
        (AGENT, "before failRerun", "return (", 0, "FAILED"),
    ],
)
def test_stopped_agent_leaves_no_rerun_running(command, moment, body, status, state, tmp_path):
    db = tmp_path / "ledger.db"
    with Client(db) as operator:
        operator.ingest([claim(source=module(body))], approve=True)
        rerun = operator.request_rerun("claim", any_hardware=True).id
        assert (status_of(moment, command, db), operator.rerun(rerun).state) == (status, state)


def test_server_that_is_stopped_as_it_starts_does_stop(tmp_path):
    assert status_of("before uvicorn", "serve --port 0", tmp_path / "ledger.db") == 0
