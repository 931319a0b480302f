"""Running a server: health, metrics, the answer cache, bad requests and backups."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from kledger import Client, Unavailable
from kledger.store.database import Database
from kledger_domain.manifests.fields import timestamp_of
from tests import postgres
from tests.asking import position
from tests.claims import claim
from tests.commands import eventually, kledger, kledger_json
from tests.runners import Runner, new_token
from tests.servers import running, served


@pytest.fixture(scope="module")
def site(new_db):
    db = new_db()
    with Client(db) as operator, served(db, env={"KLEDGER_MAX_REQUEST_BYTES": 100_000}) as server:
        operator.ingest([claim(), claim("other")], approve=True)
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
            yield operator, server, http, db


def test_metrics_show_the_queue_verdicts_and_request_times(site):
    operator, server, http, _ = site
    for name in ("claim", "other"):
        operator.request_rerun(name)
    Runner(Client(url=server.url, token=new_token(operator, "runner", "RUNNER"))).complete()
    families = text_string_to_metric_families(http.get("/metrics").text)
    seen = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert seen["kledger_queue_depth",] == seen["kledger_verdicts_total", "CONFIRMED"] == 1
    assert seen["kledger_queue_age_seconds",] > 0
    assert seen["kledger_request_seconds_count", "graphql"] >= 3
    assert seen["kledger_events_total",] == position(operator)
    assert all("time" in json.loads(line) for line in server.log.splitlines())


def test_repeated_answer_is_never_stale(site):
    operator, server, _, _ = site
    reader, document = (
        Client(url=server.url),
        '{ run(ref: "other") { attestations { totalCount } } }',
    )
    for count in range(5):
        for _ in range(2):
            assert reader.query(document)["run"]["attestations"]["totalCount"] == count
        operator.attest("other", "REPRODUCED", "Through another process.")


def test_repeated_answer_follows_the_clock_and_the_caller(site):
    operator, server, _, _ = site
    nearly = datetime.now(UTC) - timedelta(days=180, seconds=-2)
    operator.ingest([claim("ageing", observed_at=timestamp_of(nearly))])
    reader = Client(url=server.url)
    eventually(lambda: reader.run("ageing").stale, 20)
    member, viewer = (
        Client(url=server.url, token=new_token(operator, "lab-a")),
        "{ viewer { name } }",
    )
    assert [c.query(viewer)["viewer"] for c in (member, reader)] == [{"name": "lab-a"}, None]


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        (b"", "JSON"),
        (b"[]", "one JSON object"),
        (b"\xff", "UTF-8"),
        (b'{"query": 1}', "operation as text"),
        (b'{"query": "{ nope }"}', "nope"),
        (b'{"query": "{ position }", "variables": []}', "JSON object"),
        (b'{"query": "{ run(ref: \\"\\\\u0000\\") { id } }"}', "NUL"),
        (b'{"query": "{ runs(first: -1) { totalCount } }"}', "fewer than 0"),
        (
            b'{"query": "{ position }", "variables": {"x": ' + b"[" * 99 + b"]" * 99 + b"}}",
            "MAX_NESTING",
        ),
        (b" " * 100_001, "KLEDGER_MAX_REQUEST_BYTES"),
    ],
    ids=range(10),
)
def test_bad_request_is_told_what_is_wrong(site, body, saying):
    answer = site[2].post("/graphql", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code < 500
    assert saying in answer.json()["errors"][0]["message"]


def test_oversized_socket_message_closes_the_socket_with_the_limit(site):
    url = f"ws{site[1].url.removeprefix('http')}/graphql"
    with connect(url, subprotocols=["graphql-transport-ws"], proxy=None) as open_socket:
        open_socket.send(" " * 100_001)
        with pytest.raises(ConnectionClosed, match=r"1009.*100000"):
            open_socket.recv(30)


def test_artifact_downloads_as_an_inert_attachment(site):
    source = claim()["artifacts"][0]
    answer = site[2].get(f"/artifacts/{source['digest']}")
    assert answer.headers["content-disposition"] == 'attachment; filename="add_one.py"'
    assert answer.text.startswith("import os")
    assert site[2].get("/artifacts/sha256:none").status_code == 404


def test_backup_of_a_served_ledger_keeps_root_and_tokens(site, tmp_path):
    operator, _, _, db = site
    token, copy = new_token(operator, "keeper"), tmp_path / "copy.db"
    copied = kledger_json("backup", copy, "--db", db)
    assert (
        copied["rootHash"]
        == operator.query("{ checkpoint { rootHash } }")["checkpoint"]["rootHash"]
    )
    assert "already holds a ledger" in kledger("backup", copy, "--db", db, check=False).stderr
    with served(copy) as second:
        assert (
            Client(url=second.url, token=token).attest("claim", "REPRODUCED", "On.").author
            == "keeper"
        )


def test_busy_port_is_named_and_leaves_no_ledger(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = kledger("serve", "--port", taken.getsockname()[1], cwd=tmp_path, check=False)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "The port is in use" in done.stderr


def test_server_imports_no_torch():
    script = "import sys, kledger.cli, kledger.server.running, kledger.web; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_server_outlives_its_database(cluster):
    with postgres.cluster() as own:
        db = own.new_database()
        with Client(db) as operator, served(db) as server:
            operator.ingest([claim()])
            writer = Client(url=server.url, token=new_token(operator, "lab-a"))
            writer.attest("claim", "REPRODUCED", "Before.")
            own.stop()
            assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 503
            with pytest.raises(Unavailable, match="cannot be reached"):
                writer.attest("claim", "REPRODUCED", "During.")
            own.start()
            assert writer.attest("claim", "REPRODUCED", "After.").body == "After."


def test_server_says_that_it_is_upgrading_until_it_serves(db):
    with Client(db) as client:
        client.ingest([claim()])
    with closing(Database(db, 60)) as database, ExitStack() as lock:
        with database.transaction() as transaction:
            transaction.head = transaction.head._replace(views_version=0)
        lock.enter_context(database.transaction())
        with running("serve", "--db", db, "--port", 0) as server:
            url = json.loads(server.line_with('"upgrading"'))["url"]
            health = httpx.get(f"{url}/healthz", trust_env=False, timeout=60)
            assert (health.status_code, health.json()["status"]) == (503, "upgrading")
            assert json.loads(server.line_with('"progress"'))["task"] == "Upgrading the ledger"
            with Client(url=url) as client:
                with pytest.raises(Unavailable, match="upgrading"):
                    client.run("claim")
                lock.close()
                server.line_with('"serving"')
                assert client.run("claim").rank == 1
    assert server.process.poll() == 0
