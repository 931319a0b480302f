"""Counting runs, and the filters that give back exactly what was counted."""

import copy
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from kledger.ledger import Ledger
from kledger.settings import Settings
from kledger.views.runs import lists as run_lists
from kledger_domain.evidence.scores import KERNELBENCH_RESULTS
from kledger_domain.kernelbench.builtin import sample_bundles
from tests.app.conftest import Clock
from tests.asking import change, position, refused
from tests.claims import MS, claim, kernelbench_claim, stated
from tests.runners import Runner, client_on

LISTS = {
    "CARD": "cards",
    "DTYPE": "dtypes",
    "SOURCE": "sources",
    "STATUS": "statuses",
    "FAMILY": "families",
    "FINDING": "findings",
    "EVALUATION": "evaluations",
}
DIMENSIONS = [*LISTS, "EVIDENCE_LEVEL", "MONTH"]
COUNTS = """query($by: [RunDimension!]!, $filter: RunFilter, $asOf: AsOf) {
  runCounts(by: $by, filter: $filter, asOf: $asOf) { values count }
}"""
NAMES = """query($filter: RunFilter, $asOf: AsOf) {
  runs(filter: $filter, asOf: $asOf) { totalCount hints nodes { name } }
}"""
RUNS = """query($asOf: AsOf) { runs(asOf: $asOf) {
  nodes {
    card status evidenceLevel observedAt findings { code } source { slug } operation { family }
    workload { tensors { dtype } } manifest
  }
} }"""


def credited(name, role, *authors):
    bundle = copy.deepcopy(claim(name, kernel=f"# {name}"))
    bundle[role]["metadata"]["authors"] = list(authors)
    return bundle


def warned(name, *codes):
    findings = [{"code": code, "message": "Beware."} for code in codes]
    return claim(name) | {"provenance": {"findings": findings}}


@pytest.fixture(scope="module")
def mixed(new_db):
    """A client of a ledger with runs of many kinds, and its position before the last changes."""
    with closing(Ledger.open(new_db(), Settings(), clock=Clock())) as ledger:
        client = client_on(ledger)
        native = {"source": KERNELBENCH_RESULTS, "benchmark": "my-model"}
        bundles = [
            *sample_bundles(),
            claim("failed", status="timeout", timing=None),
            claim("last", observed_at="2025-12-31T23:59:59.999Z", hardware=stated("Odd & <Co> 1")),
            claim("first", observed_at="2026-01-01T00:00:00.000Z"),
            claim("scored", sourceNative=native),
            kernelbench_claim("host", 2.0, "2026-02-03T08:00:00.000Z"),
            warned("twice", "NOISY", "LAUNCH_BOUND"),
            credited("hers", "run", {"name": "Zoë Ng", "github": "zng"}),
            credited("theirs", "implementation", {"name": "zoe ng"}, {"name": "Al Ng"}),
        ]
        assert client.ingest(bundles, approve=True).user_errors == []
        alone = claim("alone", shape=(3, 5))
        lacking = {role: alone[role] for role in ("run", "protocol", "environment")}
        assert client.ingest([lacking]).added == 1
        earlier = position(client)
        client.ingest([alone, warned("first-warned", "NOISY")])
        client.request_rerun("first")
        Runner.on(ledger).complete(MS)
        change(client, "retractRun", run="failed", reason="Wrong.")
        yield client, earlier


@pytest.fixture
def client(mixed):
    return mixed[0]


def counts(client, by, **given):
    found = client.query(COUNTS, {"by": by, **given})["runCounts"]
    return {tuple(count["values"]): count["count"] for count in found}


def listed(client, **chosen):
    return client.query(NAMES, {"filter": chosen})["runs"]


def names(client, **chosen):
    return sorted(run["name"] for run in listed(client, **chosen)["nodes"])


def native_source(run):
    return run["manifest"]["run"]["spec"].get("sourceNative", {}).get("source")


def filter_for(dimension, value):
    if dimension == "MONTH":
        start = datetime.fromisoformat(f"{value}-01T00:00:00Z")
        end = (start + timedelta(days=31)).replace(day=1)
        return {"observedAfter": start.isoformat(), "observedBefore": end.isoformat()}
    return {LISTS[dimension]: [value]} if dimension in LISTS else {"evidenceLevel": value}


@pytest.mark.parametrize("past", [False, True], ids=["now", "as of"])
def test_counts_are_those_of_the_downloaded_runs(mixed, past):
    client, moment = mixed[0], {"asOf": {"position": mixed[1]} if past else None}
    runs = client.query(RUNS, moment)["runs"]["nodes"]
    values_of = {
        "CARD": lambda run: [run["card"]],
        "STATUS": lambda run: [run["status"]],
        "EVIDENCE_LEVEL": lambda run: [run["evidenceLevel"]],
        "MONTH": lambda run: [run["observedAt"][:7]],
        "SOURCE": lambda run: [(run["source"] or {}).get("slug") or native_source(run)],
        "FAMILY": lambda run: [run["operation"] and run["operation"]["family"]],
        "FINDING": lambda run: [finding["code"] for finding in run["findings"]],
        "DTYPE": lambda run: {t["dtype"] for t in (run["workload"] or {"tensors": []})["tensors"]},
    }
    for dimension, values in values_of.items():
        expected = Counter((value,) for run in runs for value in values(run) or [None])
        assert counts(client, [dimension], **moment) == expected
    assert counts(client, ["EVALUATION"], **moment) == {("my-model",): 1, (None,): len(runs) - 1}
    assert counts(client, [], **moment) == {(): len(runs)}
    assert ((None,) in counts(client, ["FAMILY"], **moment)) == past


@pytest.mark.parametrize("by", [*([d] for d in DIMENSIONS), ["FINDING", "CARD"], DIMENSIONS])
def test_filtering_by_counted_values_gives_exactly_that_count(mixed, by):
    client, earlier = mixed
    for moment in ({}, {"asOf": {"position": earlier}}):
        counted = counts(client, by, **moment)
        assert list(counted.values()) == sorted(counted.values(), reverse=True) != []
        for values, count in counted.items():
            parts = map(filter_for, by, values)
            given = {"filter": {k: v for part in parts for k, v in part.items()}, **moment}
            page = client.query(NAMES, given)["runs"]
            assert (page["totalCount"], len(page["nodes"]), page["hints"]) == (count, count, [])
            assert counts(client, [], **given) == {(): count}


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"findings": ["noisy", "LAUNCH_BOUND"], "sources": [None]}, ["first-warned", "twice"]),
        ({"hasFinding": True, "sources": [None]}, ["first-warned", "twice"]),
        ({"hasFinding": False, "findings": ["NOISY"]}, []),
        ({"statuses": ["Timeout", "incorrect_shape"]}, ["failed"]),
        ({"cards": ["Odd & <Co> 1"], "dtypes": ["torch.float32", "bf16"]}, ["last"]),
        ({"author": "ZOE NG"}, ["hers", "theirs"]),
        ({"author": "@zng"}, ["hers"]),
        ({"author": "Al Ng"}, ["theirs"]),
        ({"observedBefore": "2026-01-01T01:00:00+01:00"}, ["last"]),
        (
            {"observedAfter": "2026-01-01T00:00:00Z", "observedBefore": "2026-01-02T00:00:00Z"},
            ["first"],
        ),
    ],
)
def test_filters_take_several_values_as_people_type_them(client, chosen, expected):
    assert names(client, **chosen) == expected


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"status": "pased"}, "'pased' is not a status.* passed"),
        ({"statuses": ["passed", ""]}, "'' is not a status"),
        ({"finding": "NOSIY"}, "'NOSIY' is not a finding.* NOISY"),
        ({"findings": ["NOSIY"]}, "'NOSIY' is not a finding.* NOISY"),
        ({"observedAfter": "2026-01-01T00:00:00"}, "no zone"),
        ({"observedBefore": "2026-01-01"}, "write 2026-01-01T00:00:00Z"),
        (
            {"observedAfter": "2026-02-01T00:00:00Z", "observedBefore": "2026-01-01T00:00:00Z"},
            "must end after",
        ),
    ],
)
def test_value_that_cannot_exist_is_refused(client, chosen, message):
    for document in (NAMES, COUNTS):
        with refused("INVALID") as caught:
            client.query(document, {"by": ["CARD"], "filter": chosen})
        caught.match(message)


@pytest.mark.parametrize(
    ("chosen", "hint"),
    [
        ({"dtypes": ["fp23"]}, "Did you mean `fp32`?"),
        ({"sources": ["kernelbnech"]}, "Did you mean `kernelbench`?"),
        ({"evaluation": "my_model"}, "Did you mean `my-model`?"),
        ({"cards": ["😀'%" * 999]}, "No run has the card"),
        ({"author": "Ng"}, "whole name"),
        ({"families": []}, "empty list"),
        ({"comparisonKey": "afce67f8"}, "No run has the comparison key `afce67f8`"),
    ],
)
def test_value_that_no_run_has_gets_a_hint(client, chosen, hint):
    page = listed(client, **chosen)
    assert page["totalCount"] == 0 and hint in page["hints"][0]
    assert counts(client, ["CARD"], filter=chosen) == {}
    assert counts(client, [], filter=chosen) == {(): 0}


@pytest.mark.parametrize("order", ["NEWEST", "FASTEST"])
def test_pages_are_the_same_whether_few_runs_match_or_many(client, order, monkeypatch):
    document = f"""query($filter: RunFilter, $after: String) {{
      runs(filter: $filter, orderBy: {order}, first: 9, after: $after) {{
        totalCount nodes {{ id }} pageInfo {{ hasNextPage endCursor }}
      }}
    }}"""

    def two_pages():
        chosen = {"statuses": ["passed"], "hasFinding": False, "hardware": "h100", "stale": False}
        first = client.query(document, {"filter": chosen})["runs"]
        after = first["pageInfo"]["endCursor"]
        return first, client.query(document, {"filter": chosen, "after": after})["runs"]

    few = two_pages()
    monkeypatch.setattr(run_lists, "_FEW", 0)
    monkeypatch.setattr(run_lists, "_some_matches", run_lists._some_matches.__wrapped__)
    assert two_pages() == few and len(few[1]["nodes"]) == 9


def test_dimension_is_named_once(client):
    with refused("INVALID", "once"):
        counts(client, ["CARD", "CARD"])
