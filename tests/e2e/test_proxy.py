"""The compose file's server behind the real nginx.conf, on 127.0.0.1."""

import json
import shutil
import ssl
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from ipaddress import ip_address

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from ruamel.yaml import YAML
from websockets.sync.client import connect

from kledger import Client, Unavailable
from kledger_domain.api_calls import data_of, mutation
from tests.asking import position
from tests.claims import claim
from tests.commands import eventually
from tests.postgres import free_port
from tests.runners import new_token
from tests.servers import running, served
from tests.shared_data import ROOT

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
FOLLOW = "subscription($after: Long) { events(after: $after) { type } }"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not NGINX, reason="nginx is not installed")]


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=ledger")
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "fullchain.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "privkey.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )


def write_configuration(folder, server, http_port, https_port):
    """Only the addresses and the certificate's folder differ from what the compose file mounts."""
    text = (ROOT / "deploy/nginx.conf").read_text()
    for old, new in {
        "server:8000": server.removeprefix("http://"),
        "listen 80": f"listen 127.0.0.1:{http_port}",
        "listen 443": f"listen 127.0.0.1:{https_port}",
        "/etc/nginx/tls": str(folder),
    }.items():
        assert old in text
        text = text.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{ worker_connections 1024; }}\n"
        f"http {{ access_log off; {temporary}\n{text}}}"
    )
    return folder / "nginx.conf"


@pytest.fixture(scope="module")
def public(cluster, tmp_path_factory):
    folder, db = tmp_path_factory.mktemp("proxy"), cluster.new_database()
    service = YAML(typ="safe").load(ROOT / "deploy/compose.yaml")["services"]["server"]
    plain, port = free_port(), free_port()
    url = f"https://127.0.0.1:{port}"
    env = service["environment"] | {"KLEDGER_DB": db, "KLEDGER_PUBLIC_URL": url}
    flags = [flag.replace("0.0.0.0", "127.0.0.1") for flag in service["command"][1:]]
    write_certificate(folder)
    tls = ssl.create_default_context(cafile=folder / "fullchain.pem")
    with Client(db) as operator, served(db, *flags, env=env) as server:
        operator.ingest([claim()])
        configuration = write_configuration(folder, server.url, plain, port)
        with (
            running("-e", "stderr", "-c", configuration, program=[NGINX]) as proxy,
            httpx.Client(base_url=url, verify=tls, trust_env=False, timeout=60) as http,
        ):

            def is_up():
                assert proxy.process.poll() is None, proxy.log
                with suppress(httpx.TransportError):
                    return http.get("/healthz").is_success

            eventually(is_up)
            yield operator, http, tls, plain


def test_a_secure_cookie_signs_in_forms_and_websockets(public):
    operator, http, tls, plain = public
    moved = httpx.get(f"http://127.0.0.1:{plain}/runs?q=x", trust_env=False)
    assert (moved.status_code, moved.headers["location"]) == (308, "https://127.0.0.1/runs?q=x")
    origin = str(http.base_url).rstrip("/")
    sent = {"data": {"token": new_token(operator, "ada")}, "headers": {"origin": origin}}
    cookie = http.post("/sign-in", **sent).headers["set-cookie"]
    assert "; Secure" in cookie and "; HttpOnly" in cookie
    with connect(
        f"wss{origin.removeprefix('https')}/graphql",
        ssl=tls,
        origin=origin,
        subprotocols=["graphql-transport-ws"],
        additional_headers={"cookie": cookie.partition(";")[0]},
        proxy=None,
    ) as socket:

        def ask(name, query, **variables):
            payload = {"query": query, "variables": variables}
            socket.send(json.dumps({"id": name, "type": "subscribe", "payload": payload}))

        socket.send(json.dumps({"type": "connection_init"}))
        socket.recv(60)
        ask("who", "{ viewer { name } }")
        assert json.loads(socket.recv(60))["payload"]["data"] == {"viewer": {"name": "ada"}}
        socket.recv(60)
        ask("events", FOLLOW, after=position(operator))
        form = {"data": {"type": "REPRODUCED", "body": "Seen."}, "headers": {"origin": origin}}
        assert http.post("/runs/claim/attestations", **form).status_code == 303
        assert "AttestationAdded" in socket.recv(60)
    assert f'href="{origin}/feed.atom"' in http.get("/feed.atom").text
    assert http.get("/metrics").status_code == 404


def test_server_sent_events_and_large_requests_pass(public):
    operator, http, _, _ = public
    asked = {"query": FOLLOW, "variables": {"after": position(operator)}}
    headers = {"accept": "text/event-stream"}
    with http.stream("POST", "/graphql", json=asked, headers=headers) as response:
        token = new_token(operator, "grace")
        assert "Principal" in next(line for line in response.iter_lines() if "data:" in line)
    bundles = [claim(f"large-{n}", kernel=f"#{n}" * 100_000) for n in range(10)]
    document = mutation("ingestRuns", "added", bundles="[JSON!]!")
    asked = {"query": document, "variables": {"bundles": bundles}}
    answer = http.post("/graphql", json=asked, headers={"authorization": f"Bearer {token}"})
    assert data_of(answer.json())["ingestRuns"]["added"] == 10


def test_a_client_that_waits_for_its_answers_is_served_and_a_flood_is_refused(public):
    _, http, tls, _ = public
    assert {http.get("/robots.txt").status_code for _ in range(220)} == {200}
    with ExitStack() as stack:
        # Connecting is the slow part, so it comes first.
        flood = [HTTPSConnection("127.0.0.1", http.base_url.port, context=tls) for _ in range(400)]
        for connection in flood:
            stack.enter_context(closing(connection)).connect()
        for connection in flood:
            connection.request("GET", "/robots.txt")
        answers = {answer.status: answer.read() for answer in (c.getresponse() for c in flood)}
    assert answers.keys() == {200, 429}
    with pytest.raises(Unavailable, match="Too many requests"):
        data_of(json.loads(answers[429]))
