import base64
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kledger_domain.digests import digest_bytes
from kledger_domain.errors import Refusal
from kledger_domain.proofs import statements
from tests.claims import MS, claim, digest_of, module
from tests.databases import sqlite_only
from tests.runners import Runner


@pytest.fixture
def runner(stage):
    stage.ingest(claim(), approve=True)
    stage.operator.request_rerun("claim")
    return Runner.on(stage.ledger)


def refused(stage, runner, result, says):
    position = stage.position
    with pytest.raises(Refusal, match=says):
        runner.hand_in(result)
    assert stage.position == position


def test_the_statement_binds_rerun_lease_ledger_plan_source_and_samples(stage, runner):
    result = runner.result(runner.claim())
    runner.hand_in(result)
    envelope = stage.operator.query("{ reruns { nodes { envelope } } }")["reruns"]["nodes"][0][
        "envelope"
    ]
    payload, kind = base64.b64decode(envelope["payload"]), envelope["payloadType"].encode()
    # DSSE's pre-authentication encoding, so that any tool of that standard can check it.
    signed = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
    runner.key.public_key().verify(base64.b64decode(envelope["signatures"][0]["sig"]), signed)
    statement = json.loads(payload)
    assert statement["predicate"].pop("plan")["tf32_cudnn"] is True
    assert statement["predicate"] == {
        "ledger": stage.ledger.database.head().origin,
        "rerun": result["rerun"],
        "lease": result["lease"],
        "claim": digest_of(claim()),
        "sources": [digest_bytes(module().encode())],
    }
    assert [f"sha256:{subject['digest']['sha256']}" for subject in statement["subject"]] == [
        digest_of(result["bundle"]),
        result["bundle"]["artifacts"][0]["digest"],
    ]


@sqlite_only
def test_a_result_signed_with_another_key_is_refused(stage, runner):
    job, colleague = runner.claim(), Runner.on(stage.ledger, "colleague")
    for key in (Ed25519PrivateKey.generate(), colleague.key):
        refused(stage, runner, runner.result(job, key=key), "registered key")
    refused(stage, colleague, runner.result(job, key=colleague.key), "no longer holds the lease")
    for envelope in ({}, "signed", runner.result(job)["envelope"] | {"signatures": []}):
        refused(stage, runner, runner.result(job) | {"envelope": envelope}, "registered key")
    assert runner.hand_in(runner.result(job))["verdict"] == "CONFIRMED"


@sqlite_only
def test_a_result_replayed_for_another_rerun_is_refused(stage, runner):
    first = runner.claim()
    runner.hand_in(result := runner.result(first))
    stage.operator.request_rerun("claim")
    second = runner.claim()
    refused(stage, runner, result | second["held"], "about another rerun")
    stated = json.loads(base64.b64decode(result["envelope"]["payload"]))
    stated["predicate"] |= second["held"]
    anew = result | second["held"] | {"envelope": statements.sign(stated, runner.key)}
    refused(stage, runner, anew, "already holds this measurement")


@sqlite_only
def test_a_result_replayed_under_a_later_lease_is_refused(stage, runner):
    result = runner.result(lost := runner.claim())
    runner.release(lost)
    held = runner.claim()["held"]
    refused(stage, runner, result, "no longer holds the lease")
    refused(stage, runner, result | held, "about another rerun, lease")


@sqlite_only
def test_other_samples_cannot_go_under_a_signature(stage, runner):
    job = runner.claim()
    swapped = runner.result(job, 3 * MS) | {"bundle": runner.result(job)["bundle"]}
    refused(stage, runner, swapped, "about another")
