"""Taking in bundles."""

import pytest

from kledger import Client
from tests.asking import position, refused, run_of
from tests.claims import claim, digest_of
from tests.runners import client_on, new_token


def test_bad_bundles_are_refused_by_field_and_their_neighbours_kept(operator):
    malformed = claim("malformed")
    malformed["run"]["spec"]["timing"]["latencyNs"]["median"] = "21,7 ms"
    mismatched = claim("mismatched", protocolDigest="sha256:" + "0" * 64)
    forged = claim("forged")
    forged["artifacts"][0]["digest"] = "sha256:" + "1" * 64
    taken = operator.ingest([claim("a"), malformed, mismatched, 7, forged, claim("b")])
    assert [(error.code, ".".join(error.field)) for error in taken.user_errors] == [
        ("INVALID", "1.run.spec.timing.latencyNs.median"),
        ("DIGEST_MISMATCH", "2.run.spec.protocolDigest"),
        ("INVALID", "3"),
        ("DIGEST_MISMATCH", "4.artifacts.0.digest"),
    ]
    assert [run.digest for run in taken.runs] == [digest_of(claim("a")), digest_of(claim("b"))]
    assert operator.query("{ runs { totalCount } }")["runs"]["totalCount"] == 2


def test_same_input_twice_adds_no_event_and_ids_agree_between_ledgers(operator, new_db):
    first, at = operator.ingest([claim(), claim()]), position(operator)
    assert (first.added, first.unchanged) == (1, 1)
    assert (operator.ingest([claim()]).unchanged, position(operator)) == (1, at)
    with Client(new_db()) as other:
        assert other.ingest([claim("earlier"), claim()]).runs[1].id == first.runs[0].id


def test_definition_that_arrives_later_completes_the_run(operator):
    whole = claim()
    operator.ingest([{role: whole[role] for role in ("run", "protocol", "environment")}])
    selection = "comparisonKey rank workload { tensors { shape } }"
    assert run_of(operator, "claim", selection) == {
        "comparisonKey": None,
        "rank": 1,
        "workload": None,
    }
    operator.register([whole["workload"], whole["operation"], whole["implementation"]])
    completed = run_of(operator, "claim", selection)
    assert completed["comparisonKey"].startswith("sha256:")
    assert completed["workload"] == {"tensors": [{"shape": [64, 256]}]}


def test_contributor_neither_approves_nor_renames(operator, ledger):
    contributor = client_on(ledger, new_token(operator, "lab-a"))
    with refused("FORBIDDEN"):
        contributor.ingest([claim()], approve=True)
    operator.ingest([claim()])
    renamed = claim()
    renamed["operation"]["metadata"]["title"] = "Something else"
    before = run_of(operator, "claim", "operation { title }")
    assert contributor.ingest([renamed]).unchanged == 1
    assert run_of(operator, "claim", "operation { title }") == before


def test_dry_run_keeps_nothing(operator):
    assert operator.ingest([claim()], dry_run=True).added == 1
    assert position(operator) == 0


@pytest.mark.parametrize(
    "text", ['{"_type_": "uuid_hex", "_data_": "x"}', "'; DROP TABLE kl_events; --"]
)
def test_text_that_looks_like_code_is_stored_as_text(operator, ledger, text):
    bundle = claim()
    bundle["run"]["metadata"] |= {"title": text}
    assert operator.ingest([bundle]).user_errors == []
    assert operator.attest("claim", "ENVIRONMENT_NOTE", text).body == text
    ledger.rebuild()
    assert operator.run("claim").title == text


def test_attestation_with_a_used_key_returns_the_first(operator):
    operator.ingest([claim(), claim("other")])
    first = operator.attest("claim", "REPRODUCED", "First.", idempotency_key="k")
    assert operator.attest("claim", "REPRODUCED", "Second.", idempotency_key="k") == first
    with refused("CONFLICT", "idempotencyKey"):
        operator.attest("other", "REPRODUCED", "Third.", idempotency_key="k")


@pytest.mark.parametrize(
    "url", ["http://example.com", "javascript:alert(1)", "https://", "https://a b"]
)
def test_evidence_url_must_be_https(operator, url):
    operator.ingest([claim()])
    with refused("INVALID", "evidenceUrl"):
        operator.attest("claim", "REPRODUCED", "Seen.", evidence_url=url)
