"""Writers, agents and subscribers at work while servers, agents and PostgreSQL are killed."""

import itertools
import os
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress

import pytest

from kledger import Client, Unavailable
from tests import postgres
from tests.asking import position
from tests.claims import claim
from tests.commands import eventually, kledger
from tests.runners import new_token
from tests.servers import running
from tests.shared_data import ROOT

KILLS = int(os.environ.get("FAULT_KILLS", 6))
KILLS_PER_DATABASE_CRASH = 20
SETTINGS = {"KLEDGER_LEASE_SECONDS": 3, "KLEDGER_MAX_POSTS_PER_DAY": 10**9}
EVENTS = """subscription($after: Long) { events(after: $after) {
  position type ... on RunIngested { run { name } } ... on AttestationAdded { attestation { body } }
  ... on RerunEvent { rerun { id } }
} }"""
OPEN = "{ reruns(states: [QUEUED, RUNNING]) { totalCount } }"


class Restarted:
    """A child process that is started again whenever it is killed."""

    def __init__(self, *args, **options):
        self._start = lambda: running(*args, **options)
        self._stack = ExitStack()
        self.running = self._stack.enter_context(self._start())

    def kill(self):
        assert self.running.process.poll() is None, self.running.log
        assert "Traceback" not in self.running.log, self.running.log
        self.running.process.kill()
        self._stack.close()
        self.running = self._stack.enter_context(self._start())

    def close(self):
        self._stack.close()


def write(name, clients, stop):
    """Each write is repeated, through any server, until it is acknowledged."""

    def acknowledged(call):
        for client in itertools.cycle(clients):
            with suppress(Unavailable):
                return call(client)
            time.sleep(0.05)
        return None

    def once(run):
        assert acknowledged(lambda c: c.ingest([claim(run)], approve=True)).runs
        acknowledged(lambda c: c.attest(run, "REPRODUCED", run, idempotency_key=run))
        return run, acknowledged(lambda c: c.request_rerun(run)).id

    written = []
    while not stop.wait(0.3):
        written.append(once(f"{name}-{len(written)}"))
    return written


def follow(clients):
    """Resumes through whichever server is up, until the attestation that marks the end."""
    seen = []
    for client in itertools.cycle(clients):
        with (
            suppress(Unavailable),
            closing(client.subscribe(EVENTS, {"after": len(seen)})) as events,
        ):
            for event in events:
                seen.append(event["events"])
                if seen[-1].get("attestation") == {"body": "end"}:
                    return seen
        time.sleep(0.05)
    return None


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """Its address, and the cluster that may be crashed."""
    if request.param == "sqlite":
        yield str(tmp_path / "ledger.db"), None
        return
    request.getfixturevalue("cluster")
    with postgres.cluster(durable=True) as own:
        yield own.new_database(), own


def in_background(work, *args):
    """As a daemon, so that a failed run ends instead of waiting for it."""
    result = Future()

    def run():
        try:
            result.set_result(work(*args))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result


def test_nothing_acknowledged_is_lost_or_doubled(database, tmp_path):
    (db, cluster), chance, stop = database, random.Random(7), threading.Event()
    with ExitStack() as stack:
        operator, victims, clients = stack.enter_context(Client(db)), [], []
        token = new_token(operator, "writer", "MAINTAINER")
        for name in ("a", "b"):
            port = postgres.free_port()
            url = f"http://127.0.0.1:{port}"
            agent = (url, new_token(operator, name, "RUNNER"), tmp_path / name)
            quick = [sys.executable, "-m", "tests.faults.quick_agent"]
            started = Restarted("serve", "--db", db, "--port", port, env=SETTINGS)
            victims.append(stack.enter_context(closing(started)))
            victims.append(stack.enter_context(closing(Restarted(*agent, program=quick, cwd=ROOT))))
            clients.append(Client(url=url, token=token))
        orders = (clients, clients[::-1])
        writers = [in_background(write, f"w{n}", order, stop) for n, order in enumerate(orders)]
        followers = [in_background(follow, order) for order in orders]

        for number in range(KILLS):
            # Each kill lands on work in progress, however slow the machine is.
            busy = position(operator) + 10
            eventually(lambda busy=busy: position(operator) >= busy, 120)
            time.sleep(chance.random())
            (victims[number] if number < len(victims) else chance.choice(victims)).kill()
            if cluster and number % KILLS_PER_DATABASE_CRASH == 3:
                # A server that starts without its database leaves with a message.
                for server in victims[::2]:
                    server.running.line_with('"serving"')
                cluster.stop()
                cluster.start()
        stop.set()
        written = dict(pair for writer in writers for pair in writer.result(120))
        eventually(lambda: operator.query(OPEN)["reruns"]["totalCount"] == 0, 600)
        operator.attest("w0-0", "REPRODUCED", "end")
        log, other = (follower.result(120) for follower in followers)
        assert [event["position"] for event in log] == list(range(1, position(operator) + 1))

    def counted(kinds, field, key):
        return Counter(event[field][key] for event in log if event["type"] in kinds)

    assert log == other
    runs, posts = (
        counted({"RunIngested"}, "run", "name"),
        counted({"AttestationAdded"}, "attestation", "body"),
    )
    assert {(runs[name], posts[name]) for name in written} == {(1, 1)}
    requested = counted({"RerunRequested"}, "rerun", "id")
    assert requested.keys() >= set(written.values())
    assert counted({"RerunCompleted", "RerunFailed"}, "rerun", "id") == requested
    kinds = Counter(event["type"] for event in log)
    assert kinds["RerunCompleted"] > kinds["RerunFailed"]
    kledger("log", "verify", "--db", db)
    print(
        f"\n{KILLS} kills; {3 * len(written)} acknowledged writes; {len(log)} events: {dict(kinds)}"
    )
