"""Who may do what on a server, over HTTP and over a WebSocket, with gql as the client."""

import asyncio

import httpx
import pytest
from gql import Client as Gql
from gql import GraphQLRequest
from gql.transport.exceptions import TransportQueryError
from gql.transport.httpx import HTTPXAsyncTransport

from kledger import Client
from kledger.api.schema import graphql_schema
from kledger_domain.api_calls import mutation
from tests.asking import change, position, refused
from tests.claims import H100, claim
from tests.runners import new_token
from tests.servers import served, socket_to

ERRORS = "userErrors { code }"
ID = "00000000-0000-4000-8000-000000000000"
REASONED = {"id": ID, "reason": "Because."}
STATION = {"hardware": H100.document(), "device": "GPU-1"}
HELD = {"rerun": ID, "lease": "a" * 32}


def given(field, kind=None, **values):
    return mutation(field, "", kind), {"input": values}


def inline(call):
    return f"mutation {{ {call} {{ {ERRORS} }} }}", {}


WRITES = {
    "CONTRIBUTOR": [
        (
            f"mutation($b: [JSON!]!) {{ ingestRuns(bundles: $b) {{ {ERRORS} }} }}",
            {"b": [claim("x")]},
        ),
        inline("registerDefinitions(manifests: [])"),
        given("addAttestation", run="claim", type="REPRODUCED", body="Seen."),
        given("reportIssue", run="claim", category="OTHER", body="Odd."),
        given("requestRerun", run="claim"),
        inline("requestReruns(filter: {})"),
        given("cancelRerun", "ReasonedInput", **REASONED),
    ],
    "MAINTAINER": [
        inline('approveSource(run: "unapproved")'),
        given("retractRun", run="claim", reason="Because."),
        given("supersedeRun", run="claim", by="unapproved", reason="Because."),
        given("mendRun", run="claim", drop=["run.title"], reason="Because."),
        given("importResult", bundle={}, envelope={}, key="", checkpoint=""),
        given("resolveIssue", "ReasonedInput", **REASONED),
        given("hideAttestation", "ReasonedInput", **REASONED),
        given("eraseText", "ReasonedInput", **REASONED),
        given("createToken", name="new", role="MAINTAINER"),
        inline('rotateToken(name: "maintainer")'),
        given("revokePrincipal", name="maintainer", reason="Because."),
        inline("rebuildViews"),
    ],
    "RUNNER": [
        inline(f'registerRunnerKey(publicKey: "{"1" * 64}")'),
        given("claimRerun", **STATION, lease="a" * 32),
        given("heartbeat", **STATION),
        given("completeRerun", **HELD, bundle={}, envelope={}),
        given("failRerun", "GiveUpRerunInput", **HELD, reason="Because."),
        given("releaseRerun", "GiveUpRerunInput", **HELD, reason="Because."),
    ],
}
MAY = {
    "CONTRIBUTOR": {"CONTRIBUTOR"},
    "MAINTAINER": {"CONTRIBUTOR", "MAINTAINER"},
    "RUNNER": {"RUNNER"},
}


def over_http(url, token):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return HTTPXAsyncTransport(f"{url}/graphql", headers=headers, trust_env=False)


async def codes(session, document, variables=None):
    try:
        data = await session.execute(GraphQLRequest(document, variable_values=variables))
    except TransportQueryError as error:
        return [error.errors[0]["extensions"]["code"]]
    return [error["code"] for error in next(iter(data.values()))["userErrors"]]


@pytest.fixture(scope="module")
def site(new_db):
    db = new_db()
    with Client(db) as operator, served(db) as server:
        operator.ingest([claim()], approve=True)
        operator.ingest([claim("unapproved", kernel="x = 1")])
        tokens = {role: new_token(operator, role.lower(), role) for role in WRITES}
        tokens["revoked"] = new_token(operator, "former", "MAINTAINER")
        change(operator, "revokePrincipal", name="former", reason="Left the team.")
        yield operator, server, tokens


def test_table_of_writes_is_whole():
    documents = " ".join(document for writes in WRITES.values() for document, _ in writes)
    assert [
        name for name in graphql_schema.mutation_type.fields if f" {name}" not in documents
    ] == []


@pytest.mark.parametrize("transport", [over_http, socket_to])
def test_wrong_caller_gets_nothing_done(site, transport):
    operator, server, tokens = site
    before = position(operator)

    async def attempt(token, allowed, expected):
        async with Gql(transport=transport(server.url, token)) as session:
            for role in WRITES.keys() - allowed:
                for document, variables in WRITES[role]:
                    assert await codes(session, document, variables) == [expected], document
            if "CONTRIBUTOR" in allowed:
                unapproved = given("requestRerun", run="unapproved")
                assert await codes(session, *unapproved) == ["APPROVAL_REQUIRED"]

    for token in (None, "guessed", tokens["revoked"]):
        asyncio.run(attempt(token, set(), "UNAUTHENTICATED"))
    for role, allowed in MAY.items():
        asyncio.run(attempt(tokens[role], allowed, "FORBIDDEN"))
    assert position(operator) == before
    assert not any(token in server.log for token in tokens.values())


def test_open_socket_notices_revocation(site):
    operator, server, _ = site
    attest = given("addAttestation", run="claim", type="REPRODUCED", body="Seen.")

    async def attempts():
        async with Gql(transport=socket_to(server.url, new_token(operator, "leaver"))) as session:
            first = await codes(session, *attest)
            change(operator, "revokePrincipal", name="leaver", reason="Left the team.")
            return first, await codes(session, *attest)

    assert asyncio.run(attempts()) == ([], ["UNAUTHENTICATED"])


def test_token_is_not_stored_and_rotation_ends_it(site):
    operator, server, _ = site
    old = new_token(operator, "rotating")
    new = operator.mutate('mutation { rotateToken(name: "rotating") { token } }')["token"]
    with Client(url=server.url, token=new) as client:
        assert client.attest("claim", "REPRODUCED", "Seen.").author == "rotating"
    with Client(url=server.url, token=old) as client, refused("UNAUTHENTICATED"):
        client.attest("claim", "REPRODUCED", "Seen.")
    assert new.encode() not in b"".join(operator.log_export())


def test_get_and_forms_cannot_write(site):
    operator, server, tokens = site
    before, query = position(operator), inline('approveSource(run: "unapproved")')[0]
    headers = {"Authorization": f"Bearer {tokens['MAINTAINER']}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        assert "by POST" in http.get("/graphql", params={"query": query}).text
        assert http.post("/graphql", data={"query": query}).status_code == 400
    assert position(operator) == before


def test_private_server_shows_nothing_without_a_token(tmp_path):
    db = tmp_path / "ledger.db"
    with Client(db) as operator, served(db, "--private") as server:
        operator.ingest([claim()])
        reader = Client(url=server.url, token=new_token(operator, "reader"))
        stranger, events = Client(url=server.url), "subscription { events(after: 0) { position } }"
        assert reader.run("claim").name == "claim"
        with refused("UNAUTHENTICATED", "private"):
            stranger.run("claim")
        with refused("UNAUTHENTICATED", "private"):
            next(stranger.subscribe(events))
        source = claim()["artifacts"][0]["digest"]
        for path in ("/log", "/checkpoint", "/metrics", f"/artifacts/{source}"):
            assert httpx.get(server.url + path, trust_env=False).status_code == 401
        assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 200

        following = reader.subscribe(events)
        seen = [next(following)["events"]["position"] for _ in range(position(operator))]
        assert seen[-1] == position(operator)
        change(operator, "revokePrincipal", name="reader", reason="Left the team.")
        with refused("UNAUTHENTICATED"):
            next(following)
        with refused("UNAUTHENTICATED"):
            reader.run("claim")
