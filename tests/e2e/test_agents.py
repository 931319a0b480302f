"""Real agents, measuring on this machine's CPU for a real server."""

import shutil
from contextlib import ExitStack
from functools import cache

import psutil
import pytest

from kledger import Client
from kledger_agent.measuring import probe
from tests.asking import run_of
from tests.claims import MS, claim, module
from tests.commands import COMMAND, eventually, kledger, kledger_json
from tests.gpu_agent.sandboxes import unconfinable
from tests.postgres import free_port
from tests.quiet_host import QUIET_COMMAND
from tests.runners import new_token
from tests.servers import running, served

BRIEF = {"KLEDGER_WARMUP_SECONDS": 0, "KLEDGER_SAMPLE_BUDGET_SECONDS": 0.2, "OMP_NUM_THREADS": 1}
# A wide band, so that a host which wakes a sleeper late still confirms a true claim.
PATIENT = {"KLEDGER_LEASE_SECONDS": 4, "KLEDGER_TOLERANCE": 0.4}
# Sleeping is steady even on a busy machine.
STEADY = module("time.sleep(0.06); return x + 1")


@cache
def this_cpu():
    return probe("cpu").hardware


@pytest.fixture
def operator(tmp_path):
    with Client(tmp_path / "ledger.db") as client:
        yield client


@pytest.fixture
def server(tmp_path, operator):
    with served(tmp_path / "ledger.db", env=PATIENT) as started:
        yield started


@pytest.fixture
def start_agent(tmp_path, operator):
    with ExitStack() as stack:
        tokens = cache(lambda name: new_token(operator, name, "RUNNER"))

        def start(url, name="runner", *flags, program=None, **env):
            given = ("--url", url, "--device", "cpu", "--state-dir", tmp_path / name, *flags)
            env = BRIEF | {"KLEDGER_TOKEN": tokens(name)} | env
            return stack.enter_context(running("agent", *given, env=env, program=program))

        yield start


def connected(operator):
    return [agent["connected"] for agent in operator.query("{ agents { connected } }")["agents"]]


def request(operator, bundle, **options):
    return operator.request_rerun(operator.ingest([bundle], approve=True).runs[0].id, **options).id


def reaches(operator, rerun, *states):
    return eventually(lambda: (found := operator.rerun(rerun)).state in states and found, 180)


def ended(operator, rerun):
    return reaches(operator, rerun, "COMPLETED", "FAILED")


@pytest.mark.slow
def test_cpu_never_speaks_for_an_h100(operator, tmp_path):
    operator.ingest([claim()], approve=True)
    local = ("rerun", "claim", "--local", "--device", "cpu", "--db", tmp_path / "ledger.db")
    assert "Add --any-hardware" in kledger(*local, check=False).stderr
    (rerun,) = kledger_json(*local, "--any-hardware", env=BRIEF)
    assert (rerun["verdict"], rerun["run"]["evidenceLevel"]) == ("OTHER_HARDWARE", "REPORTED")
    result = run_of(operator, rerun["result"]["id"], "samplesNs evidenceLevel protocol { timer }")
    assert [len(samples) >= 5 for samples in result["samplesNs"]] == [True] * 3
    assert result["protocol"]["timer"] != "cuda_events"
    assert connected(operator) == [False]


@pytest.mark.timing
@pytest.mark.slow
def test_true_claim_is_confirmed_and_false_ones_are_not(operator, server, start_agent):
    def here(name, ns, **options):
        return request(operator, claim(name, ns, hardware=this_cpu(), source=STEADY, **options))

    start_agent(server.url, program=QUIET_COMMAND).line_with("is serving")
    true, false = here("true", 61 * MS), here("false", 20 * MS, interval=(1, 1000 * MS))
    padded = here("padded", 61 * MS, shape=(8192, 8192))
    found = [ended(operator, rerun) for rerun in (true, false, padded)]
    assert [rerun.verdict for rerun in found] == ["CONFIRMED", "SLOWER", None]
    selection = "evidenceLevel contradicted history(first: 1, newestFirst: true) { summary }"
    for name, level, contradicted, saying in [
        ("true", "VERIFIED", False, "every process lay inside the band"),
        ("false", "REPORTED", True, "every process was slower than claimed"),
        ("padded", "REPORTED", False, "the claim's workload has fp32 [8192, 8192]"),
    ]:
        run = run_of(operator, name, selection)
        assert (run["evidenceLevel"], run["contradicted"]) == (level, contradicted)
        assert saying in run["history"][0]["summary"]


@pytest.mark.slow
def test_agent_carries_on_after_modules_that_hang_crash_or_exhaust_memory(
    operator, server, start_agent
):
    causes = {
        "time.sleep(1000)": "did not finish",
        "os.kill(os.getpid(), 11)": "SIGSEGV",
        "return torch.empty(2**50)": "memory",
    }
    reruns = [request(operator, claim(source=module(text)), any_hardware=True) for text in causes]
    last = request(operator, claim(), any_hardware=True)
    agent = start_agent(server.url, "runner", "--drain", KLEDGER_COMPILE_TIMEOUT_SECONDS=5)
    assert agent.process.wait(240) == 0
    for rerun, cause in zip(map(operator.rerun, reruns), causes.values(), strict=True):
        assert (rerun.state, rerun.verdict) == ("FAILED", None)
        assert cause in rerun.reasons[0]
    assert operator.rerun(last).state == "COMPLETED"
    assert connected(operator) == [False]


@pytest.mark.slow
def test_killed_agent_loses_its_lease_and_another_finishes(operator, server, start_agent):
    rerun = request(operator, claim(), any_hardware=True)
    victim = psutil.Process(start_agent(server.url, "victim").process.pid)
    reaches(operator, rerun, "RUNNING")
    children = eventually(lambda: victim.children(recursive=True))
    victim.kill()
    for name in ("second", "third"):
        start_agent(server.url, name)
    assert ended(operator, rerun).state == "COMPLETED"
    history = [
        entry["event"]
        for entry in run_of(operator, "claim", "history { event { type actor } }")["history"]
    ]
    steps = [event["type"].removeprefix("Rerun") for event in history[-5:]]
    assert steps == ["Requested", "Claimed", "Released", "Claimed", "Completed"]
    assert history[-1]["actor"] in ("second", "third")
    assert [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE] == []


def test_result_waits_on_disk_through_the_loss_of_server_and_agent(operator, tmp_path, start_agent):
    db, port = tmp_path / "ledger.db", free_port()
    first = request(operator, claim(), any_hardware=True)
    with served(db, port=port) as server:
        agent = start_agent(server.url)
        agent.line_with("Measuring")
        server.process.kill()
    eventually(lambda: list((tmp_path / "runner").glob("results/*/*.json")), 180)
    agent.process.kill()
    successor = start_agent(server.url)
    successor.line_with("Trying again")
    with served(db, port=port):
        assert ended(operator, first).verdict == "OTHER_HARDWARE"
        assert "Measuring" not in successor.log
    missed = request(operator, claim("missed", source=module("time.sleep(60)")), any_hardware=True)
    with served(db, port=port):
        reaches(operator, missed, "RUNNING")
        successor.process.terminate()
        assert successor.process.wait(30) == 0
    assert operator.rerun(missed).state == "QUEUED"
    assert connected(operator) == [False]


def test_draining_agent_gives_up_on_a_server_that_stays_away(start_agent):
    url = f"http://127.0.0.1:{free_port()}"
    agent = start_agent(url, "runner", "--drain", KLEDGER_DRAIN_PATIENCE_SECONDS=0.5)
    assert agent.process.wait(120) == 1
    assert "Gave up after 0.5 s." in agent.log


@pytest.mark.slow
def test_next_agent_removes_a_killed_agents_scratch_folder_and_no_living_ones(
    operator, server, start_agent, tmp_path
):
    (scratch := tmp_path / "scratch").mkdir()
    request(operator, claim(source=module("time.sleep(1000)")), any_hardware=True)
    victim = start_agent(server.url, "victim", program=QUIET_COMMAND, TMPDIR=scratch)
    (written,) = eventually(lambda: list(scratch.glob("*/reference/*/reference.py")))
    measure = ("measure", written_module(tmp_path), "--device", "cpu", "--processes", 1, "--json")
    kledger(*measure, env=BRIEF | {"TMPDIR": scratch})
    assert written.exists()
    victim.process.kill()
    victim.process.wait()
    kledger(*measure, env=BRIEF | {"TMPDIR": scratch})
    assert list(scratch.iterdir()) == []


def written_module(folder):
    (folder / "add.py").write_text(module())
    return folder / "add.py"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="a small disk takes bubblewrap")
@pytest.mark.slow
def test_agent_whose_disk_fills_gives_the_rerun_back_and_takes_no_more(
    operator, server, start_agent, tmp_path
):
    (scratch := tmp_path / "scratch").mkdir()
    writes = module("open('cache', 'wb').write(bytes(10**7)); return x + 1")
    reruns = [
        request(operator, c, any_hardware=True) for c in (claim(source=writes), claim("next"))
    ]
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", "8000000", "--tmpfs", str(scratch)]
    program = [*small_disk, "--die-with-parent", *COMMAND]
    agent = start_agent(server.url, program=program, TMPDIR=scratch, KLEDGER_CONFINE="off")
    assert agent.process.wait(120) == 1
    assert "The disk has no room for scratch files" in agent.log
    first, second = map(operator.rerun, reruns)
    assert (first.state, second.state) == ("QUEUED", "QUEUED")
    assert "runner cannot measure. The disk has no room" in first.reasons[-1]
    assert agent.log.count("Measuring") == 1


@pytest.mark.slow
def test_agent_that_cannot_confine_fails_no_rerun(operator, server, start_agent, tmp_path):
    rerun = request(operator, claim(), any_hardware=True)
    agent = start_agent(server.url, program=[*unconfinable(tmp_path), *COMMAND])
    assert agent.process.wait(120) == 1
    assert "nothing on this host can confine it" in agent.log
    assert operator.rerun(rerun).state == "QUEUED"
