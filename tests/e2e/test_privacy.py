"""Who can read a ledger by default: not a page under another name, and not another user."""

import os
import socket
import stat

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from kledger import Client
from tests.claims import claim
from tests.commands import kledger
from tests.servers import served

ROUTES = ("/", "/log", "/checkpoint", "/metrics", "/healthz", "/graphql?query={position}")
EVENTS = {"query": "subscription { events(after: 0) { position } }"}


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "workers"])
def http(request, tmp_path_factory):
    db = tmp_path_factory.mktemp("hosts") / "ledger.db"
    flags = ("--workers", request.param, "--allow-host", "Ledger.lab.svc", "--allow-origin", "*")
    with (
        served(db, *flags, env={"KLEDGER_PUBLIC_URL": "https://public.example/"}) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        yield http


def websocket(http, host):
    """A socket to the test's server, as a page served from `host` would open it."""
    link = socket.create_connection((http.base_url.host, http.base_url.port))
    options = {"origin": f"http://{host}", "subprotocols": ["graphql-transport-ws"]}
    return connect(f"ws://{host}/graphql", sock=link, open_timeout=60, **options)


def test_a_server_answers_to_addresses_and_to_its_own_names(http):
    own = ("localhost:9", "LOCALHOST.", "10.1.2.3:8000", "[::1]:8000", socket.gethostname(), "")
    for host in (*own, "public.example", "ledger.lab.svc:80"):
        assert http.get("/healthz", headers={"host": host}).status_code == 200, host
    with websocket(http, "public.example") as opened:
        opened.send('{"type": "connection_init"}')
        assert "connection_ack" in opened.recv(60)


def test_no_route_or_protocol_answers_to_another_name(http):
    other = {"host": "other.example:8000"}
    answers = [http.get(route, headers=other) for route in ROUTES]
    answers += [http.post("/graphql", json=EVENTS, headers=other | {"accept": "text/event-stream"})]
    for answer in answers:
        assert answer.status_code == 421 and "--allow-host other.example`" in answer.text
    with pytest.raises(InvalidStatus, match="403"), websocket(http, "other.example"):
        pass
    alike = ("127.0.0.1.other.example", "localhost.other.example", "a.public.example", "[other]")
    for host in (*alike, "localhost@other.example", "localhost:1:other.example", "a" * 300):
        assert http.get("/log", headers={"host": host}).status_code == 421, host


@pytest.mark.parametrize("name", ["*", "https://ledger.example", ""])
def test_allow_host_takes_only_a_name(tmp_path, name):
    done = kledger("serve", "--port", 0, "--allow-host", name, cwd=tmp_path, check=False)
    assert done.returncode and "is not a host name" in done.stderr


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.usefixtures("open_umask")
def test_a_ledger_its_key_and_its_copies_are_readable_by_their_owner_alone(tmp_path):
    with Client(tmp_path / "kledger.db") as client:
        client.ingest([claim()])
        kledger("log", "export", "log", cwd=tmp_path)
        (tmp_path / "was-empty.db").touch()
        for command in ("backup copy.db", "backup was-empty.db", "log restore log --db again.db"):
            kledger(*command.split(), cwd=tmp_path)
        found = modes(tmp_path)
    assert {f"kledger.db{suffix}" for suffix in ("", "-wal", "-shm", ".key")} <= found.keys()
    assert {"copy.db", "again.db"} <= found.keys() and set(found.values()) == {0o600}


def test_a_ledger_that_its_owner_shared_with_a_group_stays_shared(tmp_path):
    path = tmp_path / "kledger.db"
    Client(path).close()
    path.with_suffix(".db.lock").unlink(missing_ok=True)
    path.chmod(0o660)
    with Client(path) as client:
        client.ingest([claim()])
        assert set(modes(tmp_path).values()) == {0o660}
