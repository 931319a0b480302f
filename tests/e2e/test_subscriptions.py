"""Following the log on real servers."""

import asyncio
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice

import httpx
import psutil
import pytest
from gql import Client as Gql
from gql import GraphQLRequest

from kledger import Client, Unavailable
from tests.asking import position, refused
from tests.claims import MS, claim
from tests.commands import eventually
from tests.docs_examples import blocks
from tests.e2e.site.sites import served_site
from tests.runners import Runner, new_token
from tests.servers import running, served, socket_to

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


def test_subscribers_choose_verdicts_and_runs_as_they_were_at_each_event(site):
    operator, server, runner, _ = site
    document = """subscription($after: Long, $verdicts: [Verdict!], $filter: RunFilter) {
      rerunEvents(after: $after, verdicts: $verdicts, filter: $filter) {
        type rerun { run { name } }
      }
    }"""
    after = position(operator)
    operator.ingest([claim("true", shape=(1, 2)), claim("false", shape=(1, 2))], approve=True)
    for name, ns in (("true", MS), ("false", 3 * MS)):
        operator.request_rerun(name)
        runner.complete(ns)
    cases = [
        ({"verdicts": ["CONFIRMED"]}, ("RerunCompleted", "true")),
        ({"verdicts": ["SLOWER", "INCORRECT"]}, ("RerunCompleted", "false")),
        ({"filter": {"contradicted": True, "dtypes": ["fp32"]}}, ("RerunCompleted", "false")),
        ({"filter": {"hardware": "H100", "queued": True}}, ("RerunRequested", "true")),
    ]
    # At once, since subscribers who want the same events share their pages.
    with ThreadPoolExecutor() as pool:
        seen = pool.map(lambda case: take(server.url, document, 1, after=after, **case[0]), cases)
    for (event,), (_, expected) in zip(seen, cases, strict=True):
        assert (event["type"], event["rerun"]["run"]["name"]) == expected
    for variables in ({"verdicts": []}, {"filter": {"status": "pased"}}):
        with refused("INVALID"):
            next(Client(url=server.url).subscribe(document, variables))


def test_the_manuals_webhook_posts_contradicted_claims_and_resumes(tmp_path):
    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["text"])
            self.send_response(200)
            self.end_headers()

    def rerun(name, ns):
        operator.request_rerun(name)
        runner.complete(ns)
        return position(operator)

    script, posted, saved = blocks("docs/api.md", "python")[1], [], tmp_path / "position.txt"
    with served_site(tmp_path / "ledger.db") as server, HTTPServer(("127.0.0.1", 0), Chat) as chat:
        operator, runner = server.client, Runner.on(server.ledger)
        ids = [run.id for run in operator.ingest([*map(claim, "abcd")], approve=True).runs]
        rerun("a", 3 * MS)
        chat.timeout, hook = 60, f"http://127.0.0.1:{chat.server_port}"
        env = {"KLEDGER_URL": server.url, "WEBHOOK_URL": hook, "no_proxy": "127.0.0.1"}
        notifier = partial(running, "-c", script, program=[sys.executable], cwd=tmp_path, env=env)
        with notifier():
            eventually(lambda: saved.exists() and saved.read_text())
            rerun("b", MS)
            last = rerun("c", 3 * MS)
            chat.handle_request()
            eventually(lambda: saved.read_text() == str(last))
        rerun("d", MS // 2)
        with notifier():
            chat.handle_request()
    assert posted == [
        f"A rerun contradicts this claim ({verdict}): {server.url}/runs/{run}"
        for run, verdict in zip(ids[2:], ("SLOWER", "FASTER"), strict=True)
    ]


@pytest.mark.sqlite_in_ci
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
