"""Past each limit, the answer names it. The readers' limits are tested with the readers."""

import pytest

from kledger_domain.bundles import Artifact
from kledger_domain.limits import MIB
from tests.asking import change, refused
from tests.claims import claim
from tests.databases import sqlite_only
from tests.runners import client_on, new_token


@pytest.fixture
def contributor(ledger, operator):
    operator.ingest([claim()], approve=True)
    return client_on(ledger, new_token(operator, "lab-a"))


def past(setting, limit):
    return refused("LIMIT_EXCEEDED", f"the limit is {limit:,} (KLEDGER_{setting})")


def nested(depth):
    """A query with this many levels of fields."""
    inner = {1: "id", 0: "supersession { at }"}[(depth - 1) % 2]
    levels = (depth - 2) // 2
    return '{ run(ref: "x") { ' + "supersession { by { " * levels + inner + " } }" * levels + " } }"


@sqlite_only
def test_query_limits(operator):
    def aliased(count):
        return "{ " + " ".join(f"p{n}: position" for n in range(count)) + " }"

    def multiplied(inner):
        said = f"attestations(first: {inner}) {{ nodes {{ id }} }}"
        return "{ runs(first: 500) { nodes { " + said + " } } }"

    for within, beyond, setting, limit in [
        (nested(12), nested(13), "MAX_QUERY_DEPTH", 12),
        (aliased(30), aliased(31), "MAX_QUERY_ALIASES", 30),
        ("{ " + "position " * 100 + "}", "{ " + "position " * 5000 + "}", "MAX_QUERY_TOKENS", 5000),
        (
            "{ runs(first: 500) { totalCount } }",
            "{ runs(first: 501) { totalCount } }",
            "MAX_PAGE_SIZE",
            500,
        ),
        (multiplied(97), multiplied(100), "MAX_QUERY_OBJECTS", 50_000),
    ]:
        operator.query(within)
        with past(setting, limit):
            operator.query(beyond)


@sqlite_only
def test_fragments_and_variables_do_not_hide_a_large_query(operator):
    document = """query($n: Int!) { runs(first: $n) { nodes { ...Said } } }
    fragment Said on Run { attestations(first: $n) { nodes { id } } }"""
    operator.query(document, {"n": 10})
    with past("MAX_QUERY_OBJECTS", 50_000):
        operator.query(document, {"n": 500})


@sqlite_only
def test_bundle_limits(operator):
    with past("MAX_BUNDLES", 1000):
        operator.ingest([{}] * 1001)
    wordy, heavy = claim("wordy"), claim("heavy")
    wordy["run"]["spec"]["measurements"] = [
        {"metric": "m" * 50, "unit": "ns", "statistic": "mean", "value": 1}
    ] * 15_000
    heavy["artifacts"].append(Artifact.of("log.txt", "text/plain", bytes(16 * MIB + 1)).document())
    taken = operator.ingest([wordy, heavy, claim()])
    assert taken.added == 1
    assert [error.message.split()[-1] for error in taken.user_errors] == [
        "(KLEDGER_MAX_MANIFEST_BYTES).",
        "(KLEDGER_MAX_BLOB_BYTES).",
    ]


@sqlite_only
def test_text_limits(contributor):
    contributor.attest("claim", "REPRODUCED", "é" * 2000)
    with past("MAX_ATTESTATION_CHARS", 2000):
        contributor.attest("claim", "REPRODUCED", "é" * 2001)
    change(contributor, "reportIssue", run="claim", category="OTHER", body="é" * 4000)
    with past("MAX_REPORT_CHARS", 4000):
        change(contributor, "reportIssue", run="claim", category="OTHER", body="é" * 4001)


def test_posts_are_limited_by_principal_and_day(contributor, operator, clock):
    for _ in range(200):
        contributor.attest("claim", "REPRODUCED", "Again.")
    with past("MAX_POSTS_PER_DAY", 200):
        change(contributor, "reportIssue", run="claim", category="OTHER", body="More.")
    assert operator.attest("claim", "REPRODUCED", "Mine.").author == "local"
    clock.advance(days=1)
    assert contributor.attest("claim", "REPRODUCED", "Next day.").author == "lab-a"


def test_open_reruns_are_limited_for_contributors(contributor, operator):
    runs = operator.ingest([claim(f"c{n}") for n in range(101)]).runs
    for run in runs[:100]:
        contributor.request_rerun(run.id)
    with past("MAX_OPEN_RERUNS", 100):
        contributor.request_rerun(runs[100].id)
    assert operator.request_rerun(runs[100].id).state == "QUEUED"
