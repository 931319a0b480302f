"""No reader stalls a server: deadlines, turns, and the bounds on requests and answers.

A search for `endless` stands in for any read that is too slow, so no test depends on speed.
"""

import asyncio
import json
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx
import pytest
from sqlalchemy import literal_column, select

from kledger import Client
from kledger.api import query
from kledger.api.readers import Readers
from kledger.ledger import Ledger
from kledger.server import connections, routes
from kledger.server.running import address_of, listen, serving
from kledger.settings import Settings
from tests.asking import change, position, refused
from tests.claims import claim
from tests.commands import eventually
from tests.runners import client_on, new_token

ENDLESS = '{ search(text: "endless") { totalCount } }'
COUNTING = "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n)"


class Server:
    def __init__(self, ledger, url, stack):
        self.ledger, self.url, self._stack = ledger, url, stack
        self.operator = client_on(ledger)
        self.operator.ingest([claim(source="#" * 100_000)])
        self.token = new_token(self.operator, "lab-a")
        self.reader, self.writer = Client(url=url), Client(url=url, token=self.token)
        self.http = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=100))

    def connect(self):
        """A bare connection, which takes in little unless it is read."""
        connection = self._stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(100)
        connection.connect(("127.0.0.1", httpx.URL(self.url).port))
        return connection

    def send(self, document, *headers):
        """Post a query, and leave its answer unread."""
        body, connection = json.dumps({"query": document}), self.connect()
        head = ("Host: localhost", "Content-Type: application/json", f"Content-Length: {len(body)}")
        lines = ("POST /graphql HTTP/1.1", *head, *headers, "", body)
        connection.sendall("\r\n".join(lines).encode())
        return connection


@contextmanager
def server_on(db, **settings):
    with ExitStack() as stack:
        ledger = stack.enter_context(closing(Ledger.open(str(db), Settings(**settings))))
        listener = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(serving(ledger, listener))
        yield Server(ledger, address_of(listener), stack)


@pytest.fixture(scope="module")
def patient(new_db):
    with server_on(new_db(), max_read_seconds=3600) as server:
        yield server


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"max_answer_bytes": 1_000_000, "max_request_values": 5000}
    with server_on(tmp_path_factory.mktemp("strict") / "ledger.db", **limits) as server:
        yield server


@pytest.fixture
def endless(monkeypatch):
    """The threads that are inside an endless statement."""
    inside, search = set(), query.search_runs

    def search_for_ever(snapshot, text, *page):
        if text == "endless":
            inside.add(threading.get_ident())
            try:
                reader = snapshot.reader
                column = literal_column(COUNTING if reader.is_sqlite else "pg_sleep(3600)")
                reader.rows(select(column.label("never")))
            finally:
                inside.discard(threading.get_ident())
        return search(snapshot, text, *page)

    monkeypatch.setattr(query, "search_runs", search_for_ever)
    return inside


@pytest.mark.parametrize("ending", ["", " # mutation"])
def test_endless_reads_hold_up_no_one_and_end_with_their_clients(patient, endless, ending):
    signed = [f"Authorization: Bearer {patient.token}"]
    senders = [patient.send(ENDLESS + ending, *signed * (n % 2)) for n in range(16)]
    eventually(lambda: endless)
    assert patient.reader.run("claim").name == "claim"
    assert patient.writer.attest("claim", "REPRODUCED", "Meanwhile.").author == "lab-a"
    assert patient.http.get("/runs").status_code == patient.http.get("/healthz").status_code == 200
    eventually(lambda: endless)
    for sender in senders:
        sender.close()
    eventually(lambda: not endless)


def test_one_clients_slow_reads_leave_a_place_for_anothers(patient, endless, monkeypatch):
    def slow(snapshot, text, *page, search=query.search_runs):
        until = time.thread_time() + 0.4
        while text == "claim" and time.thread_time() < until:
            snapshot.reader.head()
        return search(snapshot, text, *page)

    monkeypatch.setattr(query, "search_runs", slow)
    senders = [patient.send(ENDLESS, "X-Forwarded-For: 192.0.2.1") for _ in range(4)]
    eventually(lambda: endless)
    assert patient.reader.query('{ search(text: "claim") { totalCount } }')["search"]["totalCount"]
    for sender in senders:
        sender.close()
    eventually(lambda: not endless)


def test_answer_does_not_wait_for_the_read_that_follows_it(tmp_path):
    queued, answered = threading.Event(), threading.Event()

    async def read_twice(readers):
        first, second = (readers.run("one", step.wait, 60) for step in (queued, answered))
        queued.set()
        await first
        answered.set()
        return await second

    settings = Settings(max_read_seconds=3600)
    with (
        closing(Ledger.open(str(tmp_path / "ledger.db"), settings)) as ledger,
        closing(Readers(ledger.database, settings)) as readers,
    ):
        assert asyncio.run(read_twice(readers))


def test_read_ends_at_its_deadline_on_every_route(db, endless):
    limit = "the limit is 0.2 (KLEDGER_MAX_READ_SECONDS)"
    with server_on(db, max_read_seconds=0.2) as server:
        with refused("LIMIT_EXCEEDED", limit):
            server.reader.query(ENDLESS)
        streamed = {"json": {"query": ENDLESS}, "headers": {"Accept": "text/event-stream"}}
        assert limit in server.http.post("/graphql", **streamed).text
        page = server.http.get("/search?q=endless")
        assert (page.status_code, limit in page.text) == (503, True)
        eventually(lambda: not endless)


def test_reads_go_on_while_writes_wait_and_health_says_so(patient, monkeypatch):
    before = position(patient.operator)
    post = """mutation {
      addAttestation(input: {run: "claim", type: REPRODUCED, body: "Late."}) { __typename }
    }"""
    with patient.ledger.database.exclusive(), monkeypatch.context() as patch:
        patch.setattr(routes, "_HEALTH_SECONDS", 0.5)
        for _ in range(6):
            patient.send(post, f"Authorization: Bearer {patient.token}")
        eventually(lambda: "Writes have waited" in patient.http.get("/healthz").text)
        assert patient.http.get("/healthz").status_code == 503
        assert position(patient.reader) == before
        # Without a token a mutation needs no writer to be refused.
        with refused("UNAUTHENTICATED"):
            patient.reader.attest("claim", "REPRODUCED", "Anonymous.")
    eventually(lambda: position(patient.operator) == before + 6)
    eventually(lambda: patient.http.get("/healthz").status_code == 200)


def copies(count, directive=""):
    """Selects a run's bundle, of some 140 KB, so many times."""
    return " ".join(f"m{n}: manifest(artifacts: true) {directive}" for n in range(count))


@pytest.mark.parametrize("directive", ["", "@skip(if: false)"], ids=["compiled", "ordinary"])
def test_answer_has_a_limit_in_bytes(strict, directive):
    assert (
        len(strict.reader.query(f'{{ run(ref: "claim") {{ {copies(6, directive)} }} }}')["run"])
        == 6
    )
    with refused("LIMIT_EXCEEDED", "1,000,000 (KLEDGER_MAX_ANSWER_BYTES)"):
        strict.reader.query(f'{{ run(ref: "claim") {{ {copies(8, directive)} }} }}')


def test_long_keys_events_and_payloads_count_towards_that_limit(strict):
    with refused("LIMIT_EXCEEDED", "KLEDGER_MAX_ANSWER_BYTES"):
        strict.reader.query(f"{{ __schema {{ types {{ {'k' * 50_000}: name }} }} }}")
    events = (
        f"subscription {{ events(after: 0) {{ ... on RunEvent {{ run {{ {copies(8)} }} }} }} }}"
    )
    with refused("LIMIT_EXCEEDED", "KLEDGER_MAX_ANSWER_BYTES"):
        list(strict.reader.subscribe(events))
    post = {"run": "claim", "type": "REPRODUCED", "body": "Kept."}
    with refused("LIMIT_EXCEEDED", "what it wrote so far is kept"):
        change(strict.writer, "addAttestation", f"attestation {{ run {{ {copies(8)} }} }}", **post)


def test_request_has_a_limit_in_values_and_a_lower_one_in_bytes_without_a_token(strict):
    for within in ([0] * 4900, '[,{\\"' * 9000):
        assert strict.reader.query("{ position }", {"unused": within})
    for beyond in ([0] * 5001, [[]] * 5001, ["\\"] * 5001, dict.fromkeys(map(str, range(5001)))):
        with refused("LIMIT_EXCEEDED", "5,000 (KLEDGER_MAX_REQUEST_VALUES)"):
            strict.writer.query("{ position }", {"unused": beyond})
    large = {"unused": "x" * 5_000_000}
    assert strict.writer.query("{ position }", large)
    with refused("LIMIT_EXCEEDED", "KLEDGER_MAX_ANONYMOUS_BYTES"):
        strict.reader.query("{ position }", large)
    with refused("UNAUTHENTICATED"):
        Client(url=strict.url, token="wrong").query("{ position }", large)


def received(connection):
    """All that arrives before the server hangs up."""
    pieces = []
    with suppress(ConnectionError):
        while piece := connection.recv(1 << 20):
            pieces.append(piece)
    return b"".join(pieces)


def test_endless_or_unfinished_head_ends_its_connection(strict, monkeypatch):
    sender = strict.connect()
    with pytest.raises(ConnectionError):
        sender.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 50_000_000)
    monkeypatch.setattr(connections, "_HEAD_SECONDS", 0.2)
    sender = strict.connect()
    sender.sendall(b"GET /healthz HTT")
    assert received(sender) == b""


def test_answers_that_nobody_takes_are_dropped_past_a_limit(tmp_path, caplog):
    with server_on(tmp_path / "ledger.db", max_unsent_bytes=1_000_000) as server:
        server.operator.ingest([claim("heavy", source="#" * 1_000_000)])
        heavy, stalled = f'{{ run(ref: "heavy") {{ {copies(8)} }} }}', []
        for _ in range(2):
            stalled.append(server.send(heavy, "Connection: close"))
            stalled[-1].recv(1, socket.MSG_PEEK)
        eventually(lambda: "dropped a slow client" in caplog.text)
        assert [received(each).endswith(b"}}}") for each in stalled] == [False, True]
