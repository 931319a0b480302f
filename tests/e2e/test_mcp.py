"""`kledger mcp` as a child process, through the mcp package's own client."""

import sys
import threading
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client as McpClient
from mcp import StdioServerParameters

from kledger import Client
from tests.app.test_evaluations import eager, result
from tests.claims import module
from tests.commands import environment

KERNEL = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): return {}"


class Session:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def call(self, tool, **arguments):
        answer = self.portal.call(self.client.call_tool, tool, arguments)
        assert not answer.is_error, answer.content
        return answer.structured_content

    def error(self, tool, **arguments):
        answer = self.portal.call(self.client.call_tool, tool, arguments)
        assert answer.is_error
        return answer.content[0].text


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp") / "ledger.db"


@pytest.fixture(scope="module")
def session(database):
    brief = {"KLEDGER_WARMUP_SECONDS": 0, "KLEDGER_SAMPLE_BUDGET_SECONDS": 0}
    arguments = ["-m", "kledger", "mcp", "--db", str(database), "--device", "cpu"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment(brief))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(McpClient(server)) as client,
    ):
        yield Session(portal, client)


def test_only_check_is_more_than_a_read(session):
    tools = session.portal.call(session.client.list_tools).tools
    reads = {
        tool.name: bool(tool.annotations and tool.annotations.read_only_hint) for tool in tools
    }
    assert reads == dict.fromkeys(("search", "show", "compare", "score"), True) | {"check": False}


def test_the_tools_read_a_ledger_that_came_later_and_explain_refusals(session, database):
    assert "There is no ledger" in session.error("search", text="add")
    with Client(database) as client:
        client.ingest([result(1, 2), result(2, files=False), eager(1, 4)])
    found = session.call("search", text="add one", limit=2)
    assert (len(found["runs"]), found["totalCount"]) == (2, 3)
    assert session.call("show", ref="at-1-1-0")["headline"] == "2.00 ms"
    compared = session.call("compare", base="lab-1-4", run="at-1-1-0")
    assert (compared["comparable"], compared["run"]["headline"]) == (True, "2.00 ms")
    score = session.call("score", name="model")
    assert score["claimed"]["meanSpeedup"] == 2
    assert [kernel["flags"][0]["code"] for kernel in score["flagged"]] == ["NO_SOURCE"]
    assert "No run is called" in session.error("show", ref="nothing")
    assert "No run is called" in session.error("compare", base=str(database), run="at-1-1-0")
    assert "The ledger has: model." in session.error("score", name="modle")
    assert "limit" in session.error("search", text="add", limit=0)


def test_check_reports_progress_and_ends_when_it_is_cancelled(session):
    reported = threading.Event()

    async def note(progress, total, message):
        if progress >= 2:
            reported.set()

    arguments = {"problem": module(), "candidate": "while True: pass"}
    hung = session.portal.start_task_soon(
        partial(session.client.call_tool, "check", arguments, progress_callback=note)
    )
    assert reported.wait(60)
    hung.cancel()
    assert session.call("check", **arguments, timeout=0.2)["status"] == "timeout"


def test_check_runs_source_text_and_never_a_path(session, tmp_path):
    honest = "print('stray output')\n" + KERNEL.format("1 + x")
    slow = module("time.sleep(0.02); return x + 1")
    timed = session.call("check", problem=slow, candidate=honest)
    assert timed["passed"] and timed["speedup"] > 5
    assert timed["speedup_interval"][0] <= timed["speedup"] <= timed["speedup_interval"][1]
    wrong = session.call("check", problem=module(), candidate=KERNEL.format("x"), timed=False)
    assert (wrong["status"], wrong["speedup"]) == ("incorrect_numerical", None) and wrong["cause"]
    assert wrong["trials"][0] == {"name": "own", "outcome": "wrong", "detail": wrong["cause"]}
    (path := tmp_path / "kernel.py").write_text(honest)
    by_path = session.call("check", problem=module(), candidate=str(path), timed=False)
    assert by_path["status"] == "compile_error" and "syntax error" in by_path["cause"]
