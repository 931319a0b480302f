"""The auditor's and the maintainer's commands."""

import json
import re
from contextlib import chdir
from itertools import pairwise

import httpx
import pytest
from typer.testing import CliRunner

from kledger import Client
from kledger.cli import app
from kledger_domain.errors import Refusal
from tests.app.audit.histories import Stage, change, report, tour
from tests.claims import MS, claim
from tests.commands import kledger
from tests.docs_examples import blocks, run_shell_blocks
from tests.servers import served
from tests.shared_data import ROOT


def printed(*args):
    """In this process, which is quicker, where a command is meant to succeed."""
    done = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def answer(*args):
    return json.loads(printed(*args, "--json"))


@pytest.fixture(scope="module")
def toured(tmp_path_factory):
    with Stage(str(tmp_path_factory.mktemp("toured") / "ledger.db")) as stage:
        tour(stage)
    return stage.db


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A server with the example records, and a client on its database."""
    db = tmp_path_factory.mktemp("records") / "ledger.db"
    printed("import", ROOT / "examples" / "records", "--db", db)
    with served(db) as server, Client(db) as operator:
        yield server.url, operator


def test_the_manual_takes_an_auditor_from_a_citation_to_an_offline_check(records, tmp_path):
    url, operator = records
    citation = " ".join(blocks("docs/audit.md", "text")[0].split())
    digest, link = re.search(r"(sha256:\w+).*(/runs/\S+)", citation).groups()
    change(operator, "retractRun", run=digest, reason="Retracted after it was cited.")
    assert "after it was cited" in httpx.get(url + link.partition("?")[0]).text
    assert "after it was cited" not in httpx.get(url + link).raise_for_status().text

    said = run_shell_blocks("docs/audit.md", tmp_path, {"KLEDGER_URL": url})
    assert "Verified the receipt" in said and "Retracted after it was cited." in said
    assert said.count("It only grew") == 2 and "own key was trusted" not in said
    assert citation.partition(", accessed")[0] in " ".join(said.split())
    with chdir(tmp_path):
        exec(blocks("docs/audit.md", "python")[0], {})


def test_a_server_stops_serving_hidden_text_at_once(records):
    url, operator = records
    run = operator.query("{ runs { nodes { id } } }")["runs"]["nodes"][0]["id"]
    post = operator.attest(run, "REPRODUCED", "A zebrafish.").id
    at = operator.query("{ position }")["position"]
    posts = "attestations { nodes { body } }"
    query = f'{{ run(ref: "{run}", asOf: {{position: {at}}}) {{ {posts} }} }}'

    def shown():
        pages = [httpx.get(f"{url}/runs/{run}{past}") for past in ("", f"?asOf={at}")]
        pages.append(httpx.post(f"{url}/graphql", json={"query": query}))
        return ["zebrafish" in page.raise_for_status().text for page in pages]

    assert shown() == [True] * 3
    change(operator, "hideAttestation", id=post, reason="Off topic.")
    assert shown() == [False] * 3


def test_a_server_is_verified_and_backed_up_through_its_export(records, tmp_path):
    url, _ = records
    verified = answer("log", "verify", "--url", url)
    assert (verified["kind"], verified["keyPinned"]) == ("export", False)
    assert httpx.get(f"{url}/checkpoint").text.split("\n")[2] == verified["rootHash"]
    assert answer("backup", tmp_path / "copy.db", "--url", url)["rootHash"] == verified["rootHash"]


def test_a_ledger_moves_to_postgresql_and_back_with_the_same_root_hash(toured, cluster, tmp_path):
    signed = answer("log", "checkpoint", "--db", toured)
    (earlier := tmp_path / "checkpoint.txt").write_text(signed["note"])
    places = [toured, cluster.new_database(), tmp_path / "back.db"]
    for source, target in pairwise(places):
        assert answer("backup", target, "--db", source)["rootHash"] == signed["rootHash"]
        verified = answer(
            "log", "verify", "--db", target, "--key", signed["key"], "--since", earlier
        )
        assert (verified["rootHash"], verified["since"]) == (signed["rootHash"], signed["size"])


def test_a_failed_check_exits_1_and_names_the_position(toured):
    log = printed("log", "export", "-", "--db", toured).replace("The timer was wrong", "No reason")
    position = answer("events", "--type", "RunRetracted", "--db", toured)[0]["position"]
    done = kledger("log", "verify", "-", "--json", stdin=log, check=False)
    assert done.returncode == 1
    assert f"Verification failed. At position {position}: " in done.stderr
    assert json.loads(done.stdout).items() >= {("verified", False), ("position", position)}


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.gz", "LOG.ZST"])
def test_without_a_key_the_check_says_that_it_took_one_on_trust(toured, tmp_path, name):
    printed("log", "export", tmp_path / name, "--db", toured)
    assert (tmp_path / name).read_bytes().startswith(b"{") == name.endswith("jsonl")
    assert "own key was trusted" in printed("log", "verify", tmp_path / name)


def test_files_verify_as_editors_and_shells_save_them(toured, tmp_path):
    signed = answer("log", "checkpoint", "--db", toured)
    receipt = json.dumps(answer("log", "prove", "first", "--db", toured), indent=2, sort_keys=True)
    pasted = {
        "key": signed["key"] + " \n",
        "since": "".join(f"  {line} \n" for line in signed["note"].splitlines()),
        "receipt": receipt,
    }
    for name, text in pasted.items():
        (tmp_path / name).write_text(text, "utf-16", newline="\r\n")
    with chdir(tmp_path):
        verified = answer("log", "verify", "receipt", "--key", "key", "--since", "since")
    assert (verified["key"], verified["since"]) == (signed["key"], signed["size"])


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (["empty"], "empty: The file is empty"),
        (["fenced"], "fenced:1: It begins with '```json"),
        (["fenced", "--since", "empty"], "empty: The file is empty"),
        (["fenced", "--since", "fenced"], "fenced: This is not a checkpoint"),
        (["fenced", "--key", "fenced"], "fenced: Not an Ed25519 verifier key"),
        (["fenced", "--key", "absent"], "--key: No file has this name, and it is not a key"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, given, says):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "fenced").write_text("```json\n{}\n```\n")
    with chdir(tmp_path), pytest.raises(Refusal, match=says):
        printed("log", "verify", *given)


def test_an_export_never_overwrites_a_ledger_or_its_key(toured):
    printed("log", "checkpoint", "--db", toured)
    for target in (toured, f"{toured}.key"):
        with pytest.raises(Refusal, match="would be lost"):
            printed("log", "export", target, "--db", toured)


def test_a_maintainer_s_corrections_show_in_the_history(tmp_path):
    with Stage(db := str(tmp_path / "ledger.db")) as stage:
        stage.ingest(claim("a", MS), claim("b", 2 * MS), claim("c", 3 * MS))
        post = stage.operator.attest("a", "REPRODUCED", "Yes.").id
        issue, before = report(stage.operator, "a", "No."), stage.position
    assert [found["id"] for found in answer("issues", "--db", db)] == [issue]
    printed("approve", "a", "--db", db)
    deeds = [("hide", post), ("erase", post), ("resolve", issue), ("retract", "a")]
    shown = printed("supersede", "c", "--by", "b", "--reason", "Try.", "--dry-run", "--db", db)
    assert re.search(r"Would supersede .*\(c, 3.00 ms on .* by .*\(b, 2.00 ms", shown, re.S)
    for deed in [*deeds, ("supersede", "b", "--by", "c")]:
        printed(*deed, "--reason", f"\x1b[2JTime to {deed[0]}.", "--db", db)
    assert answer("issues", "--db", db) == []

    history = printed("history", "a", "--db", db)
    assert re.findall(r"\\x1b\[2JTime to (\w+)", history) == [deed for deed, _ in deeds]
    assert answer("history", "a", "--as-of", before, "--db", db)[-1]["event"]["position"] == before
    records = answer("history", "a", "--group", "--db", db)
    assert [record["run"]["name"] for record in records] == ["a", "b", "c"]
    assert "Time to supersede" in printed(
        "events", "--since", "2026-03-07", "--limit", 1, "--db", db
    )
