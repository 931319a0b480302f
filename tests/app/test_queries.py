"""Finding, filtering and paging runs, on the sample runs and a few more."""

import gc
from unittest.mock import patch

import pytest

from kledger.views.runs.view import RunView
from kledger_domain.kernelbench.builtin import sample_bundles
from tests.asking import refused
from tests.claims import MS, claim, digest_of
from tests.runners import client_on

PAGE = """
query($filter: RunFilter, $order: RunOrder! = NEWEST, $first: Int! = 200, $after: String) {
  runs(filter: $filter, orderBy: $order, first: $first, after: $after) {
    totalCount nodes { id observedAt primaryNs } pageInfo { hasNextPage endCursor }
  }
}"""


@pytest.fixture
def client(filled):
    return client_on(filled)


def test_run_answers_to_every_kind_of_ref(client):
    bundle = sample_bundles()[0]
    digest, run = digest_of(bundle), client.run(digest_of(bundle))
    external = bundle["run"]["spec"]["sourceNative"]["externalId"]
    for ref in (run.id, run.id.upper(), digest[7:], digest[7:15], digest[:20], run.name, external):
        assert client.run(ref) == run
    assert client.run(digest[7:14]) is None


def test_ambiguous_ref_lists_the_candidates(operator):
    twins = [claim("twin", MS), claim("twin", 2 * MS)]
    operator.ingest(twins)
    with refused("INVALID", "names several runs") as caught:
        operator.run("twin")
    assert all(digest_of(twin)[7:19] in str(caught.value) for twin in twins)


@pytest.mark.parametrize(
    ("chosen", "count"),
    [
        ({"hardware": "h100"}, 134),
        ({"hardware": "pcie H100"}, 10),
        ({"hardware": "NVIDIA H100 80GB HBM3", "source": "kernelbench"}, 10),
        ({"hardware": "h10"}, 0),
        ({"operation": "lstm"}, 4),
        ({"dtype": "float32", "operation": "LayerNorm"}, 4),
        ({"operation": "Model", "hardware": "pcie"}, 4),
        ({"dtype": "%"}, 0),
        ({"status": "timeout"}, 1),
        ({"evidenceLevel": "VERIFIED"}, 3),
        ({"contradicted": True}, 1),
        ({"stale": True}, 1),
        ({"stale": False, "status": "passed"}, 132),
    ],
)
def test_filters_choose_runs(client, chosen, count):
    page = client.query(PAGE, {"filter": chosen})["runs"]
    assert (page["totalCount"], len(page["nodes"])) == (count, count)


@pytest.mark.parametrize("order", ["NEWEST", "OLDEST", "FASTEST", "INGESTED"])
def test_pages_cover_equal_sort_values_exactly_once(client, order):
    whole, paged, after = client.query(PAGE, {"order": order})["runs"]["nodes"], [], None
    for _ in range(0, len(whole), 9):
        page = client.query(PAGE, {"order": order, "first": 9, "after": after})["runs"]
        paged, after = paged + page["nodes"], page["pageInfo"]["endCursor"]
    assert (paged, page["pageInfo"]["hasNextPage"]) == (whole, False)
    keys = {"FASTEST": [run["primaryNs"] or float("inf") for run in whole], "INGESTED": []}
    values = keys.get(order, [run["observedAt"] for run in whole])
    assert values == sorted(values, reverse=order == "NEWEST")


def test_attestations_page_in_either_direction(operator):
    operator.ingest([claim()])
    for number in range(5):
        operator.attest("claim", "REPRODUCED", str(number))
    document = """query($newest: Boolean!, $after: String) { run(ref: "claim") {
      attestations(first: 3, after: $after, newestFirst: $newest) {
        nodes { body } pageInfo { endCursor }
      }
    } }"""
    for newest, expected in ((False, ["012", "34"]), (True, ["432", "10"])):
        after = None
        for bodies in expected:
            page = operator.query(document, {"newest": newest, "after": after})["run"][
                "attestations"
            ]
            assert "".join(node["body"] for node in page["nodes"]) == bodies
            after = page["pageInfo"]["endCursor"]


def test_cursor_of_another_list_is_refused(client):
    cursor = client.query(PAGE, {"first": 1})["runs"]["pageInfo"]["endCursor"]
    for after in (cursor, "nonsense"):
        with refused("INVALID", "Not a cursor of this list"):
            client.query(PAGE, {"order": "FASTEST", "after": after})


def test_page_of_runs_takes_a_fixed_number_of_statements(filled, client):
    selection = """id rank evidenceLevel evidenceReasons operation { name } workload { summary }
    implementation { name } protocol { timer } environment { product } source { name }
    artifacts { size } attestations { totalCount nodes { body } }
    reruns { nodes { verdict result { headline } } } history { summary }"""
    counts = []
    client.query("{ runs(first: 100, orderBy: INGESTED) { nodes { rank } } }")
    for size in (25, 100):
        with patch.object(filled.database, "rows", wraps=filled.database.rows) as statements:
            client.query(
                f"{{ runs(first: {size}, orderBy: INGESTED) {{ nodes {{ {selection} }} }} }}"
            )
        counts.append(statements.call_count)
    assert 0 < counts[0] == counts[1] <= 20


@pytest.mark.parametrize(
    "text",
    [
        "{ runs(first: 50) { nodes { rank operation { name } history { summary } } } }",
        '{ run(ref: "made-0", asOf: { time: "2100-01-01T00:00:00Z" }) { rank } }',
    ],
    ids=["now", "as of"],
)
def test_answer_leaves_no_views_for_the_collector(client, text):
    def views():
        return sum(type(held) is RunView for held in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = views()
        assert all(client.query(text).values())
        assert views() <= before
    finally:
        gc.enable()
