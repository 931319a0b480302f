"""The everyday commands, on a database and through a server."""

import json

import pytest

from kledger import Client
from tests.claims import claim
from tests.commands import kledger, kledger_json
from tests.servers import served
from tests.shared_data import ROOT

LSTM = "kernelbench-h100-pcie-lambdalabs-torch-l3-35-lstm"


@pytest.fixture(params=["--db", "--url"])
def env(request, tmp_path):
    db = tmp_path / "ledger.db"
    token = kledger("token", "create", "lab-a", "--role", "maintainer", "--db", db).stdout.strip()
    if request.param == "--db":
        yield {"KLEDGER_DB": db}
        return
    with served(db) as server:
        yield {"KLEDGER_URL": server.url, "KLEDGER_TOKEN": token}


def test_import_query_attest_request_and_audit(env):
    def data(*args):
        return kledger_json(*args, env=env)

    assert data("import", ROOT / "examples" / "records")["added"] == 5
    assert [
        run["name"] for run in data("runs", "--operation", "lstm", "--hardware", "h100 pcie")
    ] == [LSTM]
    data(
        "attest", LSTM, "--type", "could-not-reproduce", "-m", "Slower here.", "--observed", "35 ms"
    )
    shown = kledger("show", LSTM, env=env).stdout
    for said in (
        "29.4 ms ±0.08, mean of 100",
        "reported evidence",
        "not re-observed recently",
        "Slower here.",
    ):
        assert said in shown
    assert data("show", LSTM)["speedupOverEager"] == 1 and "× eager" not in shown
    (rerun,) = data("rerun", LSTM)
    assert [queued["id"] for queued in data("queue")["reruns"]] == [rerun["id"]]
    assert data("cancel", rerun["id"])["state"] == "CANCELLED"
    assert (
        data("rebuild")["events"]
        == json.loads(kledger("query", "{ position }", env=env).stdout)["data"]["position"]
    )
    assert [entry["event"]["type"] for entry in data("history", LSTM)] == [
        "RunIngested",
        "AttestationAdded",
        "RerunRequested",
        "RerunCancelled",
    ]


def test_exit_status_tells_refusal_from_wrong_usage(tmp_path):
    db = tmp_path / "ledger.db"
    Client(db).close()
    for arguments, status, saying in [
        (("show", "nothing"), 1, "No run is called 'nothing'"),
        (("query", "{ nope }"), 1, ""),
        (("runs", "--url", "http://127.0.0.1:1"), 2, "not both"),
        (("runs", "--as-of", "yesterday"), 2, "--as-of"),
    ]:
        done = kledger(*arguments, "--db", db, check=False)
        assert done.returncode == status
        assert saying in done.stderr


def test_tokens_are_listed_without_their_secrets_and_can_be_revoked(tmp_path):
    env = {"KLEDGER_DB": tmp_path / "ledger.db"}
    token = kledger(
        "token", "create", "gpu-1", "--role", "runner", "--owner", "lab-a", env=env
    ).stdout
    assert len(token.split()) == 1
    kledger("token", "revoke", "gpu-1", "--reason", "Retired.", env=env)
    (listed,) = kledger_json("token", "list", env=env)
    assert (listed["name"], listed["owner"], listed["revoked"]) == ("gpu-1", "lab-a", True)
    assert token.strip() not in json.dumps(listed)


def test_users_text_cannot_steer_the_terminal(tmp_path):
    db, bundle, text = tmp_path / "ledger.db", claim(), "\x1b[2J[bold]x\u202e"
    bundle["run"]["metadata"]["title"] = text
    with Client(db) as client:
        assert client.ingest([bundle]).added == 1
        client.attest("claim", "REPRODUCED", text)
    for command in (("runs",), ("show", "claim"), ("history", "claim")):
        printed = kledger(*command, "--db", db).stdout
        assert r"\x1b[2J[bold]x\u202e" in printed
        assert not {"\x1b", "\u202e"} & set(printed)


def test_a_long_queue_is_listed_from_its_start_and_counted(tmp_path):
    with Client(db := tmp_path / "ledger.db") as client:
        client.ingest([claim(f"claim-{n}") for n in range(52)], approve=True)
        ids = [client.request_rerun(f"claim-{n}").id for n in range(52)]
    shown = kledger("queue", "--db", db).stdout
    assert [id for id in ids if id in shown] == ids[:50] and "52 reruns are queued" in shown
    assert [rerun["id"] for rerun in kledger_json("queue", "--db", db)["reruns"]] == ids
