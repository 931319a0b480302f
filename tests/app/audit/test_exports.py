import copy
import json
import random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import verify_file
from kledger.cli.maintain.log_files import opened
from kledger.settings import Settings
from kledger.views.events import TYPES
from kledger_domain.bundles import Artifact
from kledger_domain.digests import digest_bytes
from kledger_domain.errors import Refusal, VerificationError
from kledger_domain.proofs.checkpoints import decode, encode, verifier_key
from tests.app.audit.forgeries import edit, events_in, exported, note_of, signed_afresh, verify
from tests.claims import claim

pytestmark = pytest.mark.sqlite_in_ci


@pytest.fixture
def lines(toured_file):
    return exported(toured_file.operator)


def breach_in(lines, says, **trusted):
    with pytest.raises(VerificationError, match=says) as raised:
        verify(lines, **trusted)
    return raised.value.position


def index_of(lines, position):
    return next(
        i for i, line in enumerate(lines) if line.get("event", {}).get("position") == position
    )


def samples_line(lines):
    """The samples of the first completed rerun, and the position that brought them."""
    digest = json.loads(events_in(lines, "RerunCompleted")[0]["state"])["result"]["samples"]
    brought = next(e for e in events_in(lines, "RunIngested") if digest in e["state"])
    return next(line for line in lines if line.get("blob") == digest), brought["position"]


def test_an_export_of_every_type_of_event_verifies(toured):
    lines = exported(toured.operator)
    assert {e["topic"].removeprefix("kledger.") for e in events_in(lines)} == set(TYPES)
    verified = verify(lines, key=toured.ledger.signer.verifier_key())
    assert (verified.events, verified.reruns) == (toured.position, 5)


def test_an_empty_log_verifies_and_every_log_grows_from_it(stage):
    assert verify(exported(stage.operator)).events == 0
    empty = note_of(stage.operator)
    stage.ingest(claim())
    assert verify(exported(stage.operator), since=empty).since.size == 0


def test_a_blob_longer_than_a_line_travels_in_pieces(stage):
    logs = [
        Artifact.of("a.log", "text/plain", c) for c in (random.Random(0).randbytes(5 << 20), b"")
    ]
    stage.ingest(claim() | {"artifacts": [log.document() for log in logs]})
    lines = exported(stage.operator)
    assert max(len(json.dumps(line)) for line in lines) < 4 << 20
    assert verify(lines).blobs == 2
    assert breach_in([line for line in lines if not line.get("more")], "missing or was changed")


@pytest.mark.parametrize(
    "change",
    [
        {"time": 1},
        {"topic": "kledger.RunRetracted"},
        {"aggregate": "00000000-0000-0000-0000-000000000000"},
        {"version": 9},
        {"position": 21},
        {"state": "{}"},
        {"state": None},
    ],
)
def test_a_changed_event_is_named(lines, change):
    events_in(lines)[19].update(change)
    assert breach_in(lines, "changed|moved|Not an event") == 20


@pytest.mark.parametrize("position", [1, 30, -1])
def test_a_removed_event_is_named(lines, position):
    position = position if position > 0 else len(events_in(lines))
    del lines[index_of(lines, position)]
    assert breach_in(lines, "removed|covers") == position


def test_an_inserted_event_is_named(lines):
    lines.insert(index_of(lines, 30), lines[index_of(lines, 12)])
    assert breach_in(lines, "inserted") == 30


def test_reordered_events_are_named_even_if_renumbered(lines):
    at = index_of(lines, 30)
    lines[at : at + 2] = lines[at + 1], lines[at]
    assert breach_in(lines, "moved") == 30
    lines[at]["event"]["position"], lines[at + 1]["event"]["position"] = 30, 31
    assert breach_in(lines, "moved") == 30


def test_a_changed_sample_is_named(lines):
    line, position = samples_line(lines)
    line["base64"] = encode(decode(line["base64"]).replace(b"1000000", b"1000001", 1))
    assert breach_in(lines, "blob .* was changed") == position


def test_a_text_cannot_be_changed_or_dropped_unless_an_event_hides_it(lines):
    line = next(line for line in lines if b"Same here" in decode(line.get("base64", "")))
    position = events_in(lines, "AttestationAdded")[0]["position"]
    assert breach_in([other for other in lines if other is not line], "no event hides") == position
    line["base64"] = encode(b"{}")
    assert breach_in(lines, "was changed") == position


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ({"blob": digest_bytes(b"x"), "base64": encode(b"x")}, "No event names"),
        ({"text": digest_bytes(b"x"), "base64": encode(b"x")}, "No event names"),
        ({"blob": digest_bytes(b"x"), "base64": encode(b"y")}, "does not match"),
        ({"blob": digest_bytes(b"x"), "base64": "", "more": True}, "middle of a blob"),
        ({"blob": 1, "base64": ""}, "neither an event nor a blob"),
        ([], "neither an event nor a blob"),
    ],
)
def test_nothing_rides_along_unchecked(lines, line, says):
    breach_in([*lines, line], says)


def test_an_event_beyond_the_checkpoint_is_named(lines, toured_file):
    size, note = (
        toured_file.position,
        signed_afresh(copy.deepcopy(lines[:-1]), toured_file.ledger)[0],
    )
    assert breach_in([note, *lines[1:]], "covers") == size


def test_new_hashes_need_a_new_signature(lines, toured_file):
    header = dict(lines[0])
    edit(events_in(lines, "RunRetracted")[0], "The timer was wrong.", "No reason.")
    breach_in([header, *signed_afresh(lines, toured_file.ledger)[1:]], "not those that its checkp")


def test_a_pinned_key_refuses_another_s_checkpoint(lines, toured_file):
    other = verifier_key(toured_file.ledger.database.head().origin, Ed25519PrivateKey.generate())
    breach_in(lines, "not signed by the key", key=other)


@pytest.mark.parametrize("rewrite", ["edit", "drop", "cut"])
def test_a_log_rewritten_and_signed_afresh_fails_against_an_earlier_checkpoint(
    lines, toured_file, rewrite
):
    key = toured_file.ledger.signer.verifier_key()
    earlier = signed_afresh(copy.deepcopy(lines[:-1]), toured_file.ledger)[0]["checkpoint"]
    assert verify(lines, key=key, since=earlier).since.size == toured_file.position - 1
    if rewrite == "edit":
        edit(events_in(lines, "RunRetracted")[0], "The timer was wrong.", "No reason.")
    elif rewrite == "drop":
        del lines[index_of(lines, events_in(lines, "RunSuperseded")[0]["position"])]
    else:
        del lines[-2:]
    verify(signed_afresh(lines, toured_file.ledger), key=key)
    breach_in(lines, "the earlier checkpoint covers", key=key, since=earlier)


@pytest.mark.parametrize(
    ("type", "old", "new", "says"),
    [
        ("RerunCompleted", '"CONFIRMED"', '"SLOWER"', "the samples give CONFIRMED"),
        ("RerunCompleted", '"observed_ns":[1000000.0', '"observed_ns":[1.0', "figures"),
        ("RerunCompleted", '"tolerance":0.1', '"tolerance":0.9', "band of 90%"),
        ("RerunCompleted", '"sound":true', '"sound":false', "health"),
        ("RerunCompleted", '"actor":"gpu-01"', '"actor":"gpu-02"', "did not hold"),
        ("RerunCompleted", '"sig":"', '"sig":"AAAA', "not signed with the runner's"),
        ("RerunCompleted", '"result":{"run":"sha256:', '"result":{"run":"x', ""),
        ("RunIngested", '"median":1000000', '"median":900000', "not the run with digest"),
        ("RunRetracted", '"reason"', '"because"', "not a valid"),
        ("TextErased", '"text":"sha256:', '"text":"sha256:0', "never had"),
        ("PrincipalRevoked", '"gpu-02"', '"gpu-01"', "another aggregate"),
    ],
)
def test_the_operator_s_signature_does_not_make_a_forgery_true(
    lines, toured_file, type, old, new, says
):
    position = edit(events_in(lines, type)[0], old, new)
    assert breach_in(signed_afresh(lines, toured_file.ledger), says or None) == position


def test_a_signed_result_cannot_be_counted_twice(lines, toured_file):
    completed = events_in(lines, "RerunCompleted")[0]
    life = [event for event in events_in(lines) if event["aggregate"] == completed["aggregate"]]
    time = events_in(lines)[-1]["time"]
    lines += [{"event": e | {"time": time, "version": e["version"] + 2}} for e in life[-2:]]
    forged = signed_afresh(lines, toured_file.ledger)
    assert breach_in(forged, "RerunClaimed cannot follow") == toured_file.position + 1


def test_a_runner_cannot_be_lent_to_a_second_owner(lines, toured_file):
    edit(events_in(lines, "RerunClaimed")[1], '"owner":"lab-a"', '"owner":"lab-c"')
    position = breach_in(signed_afresh(lines, toured_file.ledger), "not a runner of lab-c")
    assert position == events_in(lines, "RerunCompleted")[0]["position"]


def test_an_event_cannot_be_backdated(lines, toured_file):
    events_in(lines)[-1]["time"] = events_in(lines)[0]["time"]
    forged = signed_afresh(lines, toured_file.ledger)
    assert breach_in(forged, "dated before") == toured_file.position


def test_a_file_cut_in_mid_line_names_the_position(toured_file, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"".join(toured_file.operator.log_export())[:-30])
    with (
        pytest.raises(VerificationError, match="Not valid JSON") as raised,
        opened(str(path)) as lines,
    ):
        verify_file(lines, TrustAnchors(), Settings())
    assert raised.value.position == toured_file.position


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ([], "not what `kledger log export`"),
        ([claim()], "not what `kledger log export`"),
        ([{"format": "kernelledger.log/v2"}], "Upgrade"),
    ],
)
def test_other_files_are_told_from_exports(lines, says):
    with pytest.raises(Refusal, match=says):
        verify(lines)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"rules":3', '"rules":1', "not one of its lease's rules"),
        ('"hardware":"SAME"', '"hardware":"OTHER"', "the samples give OTHER_HARDWARE"),
    ],
)
def test_a_verdict_is_held_to_its_lease_s_rules_and_its_recorded_facts(
    lines, toured_file, old, new, says
):
    position = edit(events_in(lines, "RerunCompleted")[0], old, new)
    assert breach_in(signed_afresh(lines, toured_file.ledger), says) == position
