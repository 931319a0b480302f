"""`kledger rerun` on many claims."""

import json
import re

import pytest

from kledger import Client
from tests.app.audit.histories import KERNEL
from tests.claims import MS, PCIE, claim, module
from tests.commands import eventually, kledger, kledger_json
from tests.gpu_agent.modules import brief_measurements, device
from tests.quiet_host import QUIET_COMMAND
from tests.runners import Runner, new_token
from tests.servers import running, served

__all__ = ["brief_measurements"]

OLD = "2020-01-01T00:00:00.000Z"
SWEEP = ("rerun", "--hardware", "H100 80GB HBM3", "--stale")


@pytest.fixture
def db(tmp_path):
    return tmp_path / "sweep.db"


@pytest.fixture
def client(db):
    with Client(db) as maintainer:
        yield maintainer


def add_stale(client, *names, approve=True, **options):
    claims = [claim(name, observed_at=OLD, **options) for name in names]
    assert client.ingest(claims, approve=approve).added == len(names)


def reruns(client):
    """The claim's name and the state of each, oldest first."""
    events = "{ events(first: 500) { ... on RerunRequested { rerun { state run { name } } } } }"
    found = [event["rerun"] for event in client.query(events)["events"] if event]
    return [(rerun["run"]["name"], rerun["state"]) for rerun in found]


def outcomes(printed):
    return {rerun["run"]["name"]: rerun["verdict"] or rerun["state"] for rerun in printed}


def runner_at(server, client):
    return Runner(Client(url=server.url, token=new_token(client, "h100", "RUNNER")))


def finish(runner, ns=None):
    return runner.hand_in(runner.result(eventually(runner.claim), ns))


def test_filters_queue_each_matching_claim_once_and_say_what_was_left_out(client, db):
    add_stale(client, "one", "two")
    add_stale(client, "pcie", hardware=PCIE)
    add_stale(client, "unapproved", approve=False, source=module("return x + 2"))
    client.ingest([claim("fresh", observed_at=client.query("{ now }")["now"][:19] + ".000Z")])
    first = kledger(*SWEEP, "--db", db)
    assert "Left out 1 run (APPROVAL_REQUIRED)" in first.stderr
    assert "2 × Waiting: no agent with NVIDIA H100 80GB HBM3 is connected." in first.stdout
    again = kledger(*SWEEP, "--db", db, "--json")
    assert outcomes(json.loads(again.stdout)) == {"one": "QUEUED", "two": "QUEUED"}
    assert "not queued again: 2 reruns" in again.stderr and "again" not in first.stderr
    assert reruns(client) == [("one", "QUEUED"), ("two", "QUEUED")]


def test_a_check_by_filters_leaves_references_out(client, db):
    add_stale(client, "reference")
    add_stale(client, "kernel", kernel=KERNEL)
    done = kledger(*SWEEP, "--check-only", "--db", db)
    assert "Left out 1 run (INVALID), such as reference: This run times a reference" in done.stderr
    assert reruns(client) == [("kernel", "QUEUED")]


def test_a_local_rerun_does_not_wait_after_a_refusal(client, db):
    add_stale(client, "one", "two")
    options = ("--check-only", "--local", "--any-hardware", "--device", "cpu", "--db", db)
    done = kledger("rerun", "one", "two", *options, check=False)
    assert (done.returncode, done.stderr.count("no outputs to check")) == (1, 2)
    assert "Waiting" not in done.stderr


def test_interrupted_wait_keeps_its_verdicts_and_a_repeat_ends_with_all_of_them(client, db):
    add_stale(client, "one", "two", "three")
    env = {"KLEDGER_TOKEN": new_token(client, "lab-a")}
    with served(db) as server:
        runner, waiting = runner_at(server, client), (*SWEEP, "--wait", "--url", server.url)
        with running(*waiting, env=env) as sweep:
            sweep.line_with("Waiting")
            # A slower claim stays stale, so the filter finds it again.
            finish(runner, 3 * MS)
            sweep.line_with("1/3 one: SLOWER")
            sweep.process.terminate()
            assert sweep.process.wait(30) == 130
            assert "repeat the command" in sweep.log
        with running(*waiting, env=env) as sweep:
            sweep.line_with("Kept 1 recent verdict.")
            sweep.line_with("Waiting")
            finish(runner)
            runner.fail(runner.claim(), "Out of memory.")
            assert sweep.process.wait(60) == 1
            for line in (
                r"one +1\.00 ms +3\.00 ms, 3\.00 ms, 3\.00 ms +SLOWER +REPORTED",
                r"two .* CONFIRMED +VERIFIED",
                r"1 × Out of memory\.",
                r"1 SLOWER, 1 CONFIRMED, 1 FAILED",
            ):
                assert re.search(f"{line}$", sweep.log, re.MULTILINE), sweep.log
    assert len(reruns(client)) == 3
    repeated = kledger_json(*SWEEP, "--keep-days", 0, "--db", db)
    assert outcomes(repeated) == {"one": "QUEUED", "three": "QUEUED"}


@pytest.mark.slow
def test_limit_on_open_reruns_is_named_and_wait_queues_the_rest_across_a_restart(client, db):
    add_stale(client, "one", "two", "three")
    env, limit = {"KLEDGER_TOKEN": new_token(client, "lab-a")}, {"KLEDGER_MAX_OPEN_RERUNS": 2}
    with served(db, env=limit) as server:
        asked = kledger(*SWEEP, "--url", server.url, env=env, check=False)
        assert asked.returncode == 1
        assert re.search(r"1 claim could not be queued\..*KLEDGER_MAX_OPEN_RERUNS", asked.stderr)
        assert len(reruns(client)) == 2
        with running(*SWEEP, "--wait", "--url", server.url, env=env) as sweep:
            sweep.line_with("Waiting")
            server.process.kill()
            sweep.line_with("Trying again")
            with served(db, env=limit, port=server.url.rpartition(":")[2]) as restarted:
                runner = runner_at(restarted, client)
                for _ in range(3):
                    finish(runner)
                assert sweep.process.wait(60) == 0
            assert sweep.log.endswith("3 CONFIRMED\n")


@pytest.mark.slow
def test_local_sweep_measures_what_fits_and_repeats_nothing_after_an_interruption(client, db):
    here = {"hardware": device().hardware, "ns": 1}
    add_stale(client, "one", **here)
    hangs = module("time.sleep(600 * ('TORCH_TEST_FAULT' in os.environ)); return x")
    add_stale(client, "two", source=hangs, **here)
    add_stale(client, "on-a-card")
    local = ("rerun", "--stale", "--local", "--device", "cpu", "--db", db)
    with running(*local, env={"TORCH_TEST_FAULT": "hang"}, program=QUIET_COMMAND) as sweep:
        sweep.line_with("Measuring two")
        assert "Left out 1 claim about other hardware" in sweep.log
        sweep.process.terminate()
        assert sweep.process.wait(60) == 130
    assert reruns(client) == [("one", "COMPLETED"), ("two", "QUEUED")]
    done = kledger(*local, "--json")
    found = outcomes(json.loads(done.stdout))
    # Other tests may keep the host busy.
    assert set(found) == {"one", "two"} and set(found.values()) <= {"SLOWER", "INCONCLUSIVE"}
    assert "Measuring one" not in done.stderr
    assert reruns(client) == [("one", "COMPLETED"), ("two", "COMPLETED")]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "Either name claims"),
        ("one --device cpu", 2, "--local"),
        ("--hardware B200", 1, "No claim that can be rerun matches"),
        ("one absent", 1, "No run is called 'absent'"),
        ("one --local --device cpu", 1, "Add --any-hardware"),
    ],
)
def test_what_cannot_be_done_is_refused_and_queues_nothing(arguments, status, message, client, db):
    add_stale(client, "one")
    done = kledger("rerun", *arguments.split(), "--db", db, check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert not reruns(client)
