"""Following the log on real servers."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from itertools import islice

import httpx
import psutil
import pytest
from gql import Client as Gql
from gql import GraphQLRequest

from kledger import Client, Unavailable
from tests.asking import position, refused
from tests.claims import claim
from tests.runners import Runner, new_token
from tests.servers import served, socket_to

RERUNS = """subscription($after: Long, $run: String) {
  rerunEvents(after: $after, run: $run) { position type ... on RerunCompleted { verdict } }
}"""
EVENTS = "subscription($after: Long) { events(after: $after) { position } }"


@pytest.fixture(scope="module")
def site(new_db):
    db = new_db()
    with Client(db) as operator, served(db) as server:
        operator.ingest([claim(), claim("other")], approve=True)
        runner = Runner(Client(url=server.url, token=new_token(operator, "runner", "RUNNER")))
        yield operator, server, runner, db


def take(url, document, count, **variables):
    """Connect with gql, read so many events and drop the connection."""

    async def read():
        request = GraphQLRequest(document, variable_values=variables)
        async with (
            Gql(transport=socket_to(url)) as session,
            aclosing(session.subscribe(request)) as events,
        ):
            return [next(iter((await anext(events)).values())) for _ in range(count)]

    return asyncio.run(asyncio.wait_for(read(), 60))


def test_subscriber_sees_one_runs_rerun_in_order(site):
    operator, server, runner, _ = site
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(take, server.url, RERUNS, 3, after=position(operator), run="claim")
        for name in ("other", "claim"):
            operator.request_rerun(name)
            runner.complete()
    assert [(event["type"], event.get("verdict")) for event in seen.result()] == [
        ("RerunRequested", None),
        ("RerunClaimed", None),
        ("RerunCompleted", "CONFIRMED"),
    ]


def test_resuming_subscriber_misses_and_repeats_nothing_across_servers(site):
    operator, server, _, db = site
    last = position(operator) + 120
    with served(db, "--workers", "2") as second, ThreadPoolExecutor() as pool:
        token = new_token(operator, "writer")
        writers = [Client(url=url, token=token) for url in (server.url, second.url)]
        posts = [
            pool.submit(writers[n % 2].attest, "claim", "REPRODUCED", "Seen.") for n in range(119)
        ]
        seen = [0]
        while seen[-1] < last:
            url = (server.url, second.url)[len(seen) % 2]
            events = take(url, EVENTS, min(17, last - seen[-1]), after=seen[-1])
            seen += [event["position"] for event in events]
        assert len({post.result().id for post in posts}) == 119
    assert seen == list(range(last + 1))


def test_server_sent_events_resume_too(site):
    operator, server, _, _ = site
    asked = {"query": EVENTS, "variables": {"after": position(operator) - 1}}
    options = {"headers": {"Accept": "text/event-stream"}, "trust_env": False, "timeout": 60}
    with httpx.stream("POST", f"{server.url}/graphql", json=asked, **options) as response:
        operator.attest("claim", "REPRODUCED", "Seen.")
        lines = (line for line in response.iter_lines() if line.startswith("data:"))
        seen = [json.loads(line[5:])["data"]["events"]["position"] for line in islice(lines, 2)]
    assert seen == [position(operator) - 1, position(operator)]


def test_subscription_without_a_server_follows_other_writers(site):
    operator, _, runner, _ = site
    operator.request_rerun("claim")
    with closing(operator.subscribe(RERUNS, {"after": position(operator) - 1})) as events:
        assert next(events)["rerunEvents"]["type"] == "RerunRequested"
        runner.fail(runner.claim())
        assert [next(events)["rerunEvents"]["type"] for _ in range(2)] == [
            "RerunClaimed",
            "RerunFailed",
        ]


def test_position_beyond_the_log_is_refused(site):
    with refused("INVALID", "positions run from 0 to"):
        next(Client(url=site[1].url).subscribe(EVENTS, {"after": 10**9}))


def test_stalled_subscriber_holds_up_nobody_and_grows_no_memory(tmp_path):
    db = tmp_path / "ledger.db"
    selection = "... on RunEvent { run { manifest(artifacts: true) } }"
    heavy = f"subscription {{ events(after: 0) {{ {selection} }} }}"
    with Client(db) as operator, served(db) as server, socket.socket() as stalled:
        operator.ingest([claim(source="#" * 200_000)])
        take(server.url, heavy, position(operator))
        before = psutil.Process(server.process.pid).memory_info().rss
        body = json.dumps({"query": heavy})
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", httpx.URL(server.url).port))
        stalled.sendall(
            "POST /graphql HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        # Queued for the stalled one, these would take 270 MB.
        operator.ingest([claim(f"c{n}", source="#" * 200_000, files=False) for n in range(1000)])
        last = position(operator)
        assert take(server.url, EVENTS, last, after=0)[-1] == {"position": last}
        assert psutil.Process(server.process.pid).memory_info().rss - before < 60e6


def test_shutdown_ends_open_streams_and_says_how_to_resume(tmp_path):
    db = tmp_path / "ledger.db"
    with Client(db) as operator, served(db) as server:
        operator.ingest([claim()])
        events = Client(url=server.url).subscribe(EVENTS, {"after": position(operator) - 1})
        next(events)
        server.process.terminate()
        with pytest.raises(Unavailable, match="`after`"):
            next(events)
        assert server.process.wait(30) == 0
        assert "timeout graceful shutdown" not in server.log
