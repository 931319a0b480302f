import json
import random
from itertools import islice
from pathlib import Path

import pytest

from kledger import Refusal
from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import verify_ledger
from kledger.store import blobs
from kledger_domain.errors import Unavailable, VerificationError
from kledger_domain.proofs.checkpoints import decode
from tests.app.audit.forgeries import events_in, exported, receipt, verify
from tests.app.audit.histories import Stage, change, report
from tests.claims import claim

pytestmark = pytest.mark.sqlite_in_ci

SECRET = "zebrafish"
_WRITTEN = "body evidenceUrl hidden"
_POSTS = f"""attestations {{ nodes {{ {_WRITTEN} environmentSummary }} }}
  issues {{ nodes {{ {_WRITTEN} }} }}"""
_EVENT = f"""summary data
  ... on AttestationAdded {{ attestation {{ {_WRITTEN} environmentSummary }} }}
  ... on AttestationHidden {{ attestation {{ {_WRITTEN} environmentSummary }} }}
  ... on IssueReported {{ issue {{ {_WRITTEN} }} }}"""
_READ = f"""query($at: AsOf) {{
  run(ref: "claim", asOf: $at) {{
    {_POSTS} history {{ event {{ {_EVENT} }} }} manifest(artifacts: true)
  }}
  events(asOf: $at) {{ {_EVENT} }}
  issues(asOf: $at) {{ nodes {{ {_WRITTEN} }} }}
}}"""


def attest(client, **more):
    written = {"evidence_url": f"https://a.test/{SECRET}", "environment_summary": SECRET}
    return client.attest("claim", "REPRODUCED", f"A {SECRET}.", **written, **more).id


def doors_that_show_it(stage, posted_at):
    client, lines = stage.operator, exported(stage.operator)
    events = client.subscribe(f"subscription {{ events(after: 0) {{ {_EVENT} }} }}")
    told = {
        "query": client.query(_READ),
        "as of": client.query(_READ, {"at": {"position": posted_at}}),
        "subscription": list(islice(events, stage.position)),
        "export": [lines, *(decode(line.get("base64", "")).decode() for line in lines)],
        "receipt": receipt(client, "claim"),
    }
    events.close()
    return {door for door, said in told.items() if SECRET in json.dumps(said)}


def files_that_hold(stage, text):
    return [
        p.name for p in (Path(stage.db), Path(f"{stage.db}-wal")) if text.encode() in p.read_bytes()
    ]


@pytest.fixture
def in_a_file(tmp_path):
    with Stage(str(tmp_path / "ledger.db"), lock_timeout_seconds=0.2) as stage:
        stage.ingest(claim())
        yield stage


@pytest.mark.parametrize(
    ("post", "deed"),
    [("attest", "hideAttestation"), ("attest", "eraseText"), ("report", "eraseText")],
)
def test_text_that_was_taken_back_comes_through_no_door(stage, post, deed):
    stage.ingest(claim())
    client = stage.operator
    url = f"https://a.test/{SECRET}"
    id = attest(client) if post == "attest" else report(client, "claim", SECRET, evidenceUrl=url)
    posted_at = stage.position
    assert doors_that_show_it(stage, posted_at) == {"query", "as of", "subscription", "export"}

    change(client, deed, id=id, reason="Personal data.")
    assert doors_that_show_it(stage, posted_at) == set()
    lines = exported(client)
    last = json.loads(events_in(lines)[-1]["state"])
    assert (last["post"], last["reason"]) == (id, "Personal data.")
    as_artifact = "query($digest: String!) { artifact(digest: $digest) { base64 } }"
    assert client.query(as_artifact, {"digest": last["text"]}) == {"artifact": None}
    kept = blobs.texts.get(stage.ledger.database, last["text"])
    assert (kept is None) == (deed == "eraseText")
    assert (
        verify(lines).events == verify_ledger(stage.ledger, TrustAnchors()).events == posted_at + 1
    )


def test_repeating_a_post_or_an_erasure_brings_nothing_back(stage):
    stage.ingest(claim())
    id = attest(stage.operator, idempotency_key="once")
    change(stage.operator, "eraseText", id=id, reason="Personal data.")
    position = stage.position
    assert attest(stage.operator, idempotency_key="once") == id
    for deed in ("eraseText", "hideAttestation"):
        change(stage.operator, deed, id=id.upper(), reason="Personal data.")
        with pytest.raises(Refusal, match="already"):
            change(stage.operator, deed, id=id, reason="Again.")
    assert stage.position == position
    assert doors_that_show_it(stage, position) == set()


def test_equal_texts_have_different_digests_so_that_guesses_cannot_be_tested(stage):
    stage.ingest(claim())
    attest(stage.operator), attest(stage.operator)
    posts = events_in(exported(stage.operator), "AttestationAdded")
    assert len({json.loads(event["state"])["text"] for event in posts}) == 2


def test_erased_text_that_is_put_back_fails_verification(stage):
    stage.ingest(claim())
    id = attest(stage.operator)
    line = next(line for line in exported(stage.operator) if "text" in line)
    change(stage.operator, "eraseText", id=id, reason="Personal data.")
    with stage.ledger.database.transaction() as transaction:
        blobs.texts.put(transaction, {line["text"]: decode(line["base64"])})
    with pytest.raises(VerificationError, match="still in the database") as raised:
        verify_ledger(stage.ledger, TrustAnchors())
    assert raised.value.position == stage.position


def test_erased_text_is_in_neither_the_sqlite_file_nor_its_wal(in_a_file):
    # With this seed, SQLite moves the fourth text between pages before it is erased.
    drawn, client = random.Random(1548), in_a_file.operator
    marks = [f"<text {number:02}>" for number in range(24)]
    posts = [(client.attest("claim", "REPRODUCED", m * drawn.randint(1, 100)).id, m) for m in marks]
    drawn.shuffle(posts)
    posts.append((report(client, "claim", "Over one page, 葉. " * 222), "Over one page"))
    for id, mark in posts:
        assert files_that_hold(in_a_file, mark)
        change(client, "eraseText", id=id, reason="Personal data.")
        assert files_that_hold(in_a_file, mark) == []


def test_an_erasure_that_a_long_read_holds_up_says_so_and_can_be_finished(in_a_file):
    id = attest(in_a_file.operator)
    with (
        in_a_file.ledger.database.read_transaction(),
        pytest.raises(Unavailable, match="Erase it again"),
    ):
        change(in_a_file.operator, "eraseText", id=id, reason="Personal data.")
    change(in_a_file.operator, "eraseText", id=id, reason="Personal data.")
    assert files_that_hold(in_a_file, SECRET) == []


def test_an_export_does_not_finish_without_a_text_that_its_log_has_not_hidden(stage):
    stage.ingest(claim())
    id = attest(stage.operator)
    under_way = stage.operator.log_export()
    change(stage.operator, "hideAttestation", id=id, reason="Off topic.")
    with pytest.raises(Unavailable, match="Export again"):
        list(under_way)
