"""Asking for reruns by a filter."""

from contextlib import closing

from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import verify_ledger
from kledger.ledger import Ledger, sweeps
from kledger.settings import Settings
from tests.asking import position
from tests.claims import MS, PCIE, claim
from tests.runners import Runner, client_on, new_token

REQUEST = """mutation($filter: RunFilter!, $first: Int! = 500, $after: String) {
  requestReruns(filter: $filter, anyHardware: true, first: $first, after: $after) {
    reruns { id state anyHardware run { name } } skipped { run { name } reason { code } }
    pageInfo { hasNextPage endCursor } userErrors { code message }
  }
}"""


def request(client, chosen, **paging):
    return client.query(REQUEST, {"filter": chosen, **paging})["requestReruns"]


def names(items):
    return [item["run"]["name"] for item in items]


def test_matching_claims_are_queued_once_and_the_others_explained(operator, ledger):
    failed = claim("failed", status="timeout", timing=None)
    operator.ingest([claim("a"), claim("other", hardware=PCIE), failed, claim("b")], approve=True)
    operator.request_rerun("a")
    Runner.on(ledger).complete(MS)
    chosen = {
        "cards": [operator.query('{ run(ref: "a") { card } }')["run"]["card"]],
        "statuses": ["passed", "timeout"],
    }
    done = request(operator, chosen)
    assert names(done["reruns"]) == ["a", "b"] and done["userErrors"] == []
    assert {(rerun["state"], rerun["anyHardware"]) for rerun in done["reruns"]} == {
        ("QUEUED", True)
    }
    assert len(done["skipped"]) == 2 and names(done["skipped"])[0] == "failed"

    at, start = position(operator), request(operator, chosen, first=2)
    rest = request(operator, chosen, after=start["pageInfo"]["endCursor"])
    assert start["pageInfo"]["hasNextPage"] and not rest["pageInfo"]["hasNextPage"]
    assert start["reruns"] + rest["reruns"] == done["reruns"] and position(operator) == at


def test_a_filter_gets_round_no_rule_of_a_single_request(db, clock, operator):
    operator.ingest([claim(name) for name in "abc"], approve=True)
    operator.ingest([claim("unread", kernel="# Nobody has approved this.")])
    with closing(Ledger.open(db, Settings(max_open_reruns=2), clock=clock)) as ledger:
        alice = client_on(ledger, new_token(operator, "alice"))
        runner = client_on(ledger, new_token(operator, "lab", "RUNNER"))
        at = position(operator)
        for client, chosen, code, saying in (
            (runner, {}, "FORBIDDEN", ""),
            (alice, {"status": "pased"}, "INVALID", "not a status"),
            (alice, {"dtypes": ["fp23"]}, "NOT_FOUND", "Did you mean `fp32`?"),
        ):
            (error,) = request(client, chosen)["userErrors"]
            assert error["code"] == code and saying in error["message"]
        assert position(operator) == at
        done = request(alice, {})
    assert (names(done["reruns"]), names(done["skipped"])) == (["a", "b"], ["c", "unread"])
    assert done["skipped"][1]["reason"]["code"] == "APPROVAL_REQUIRED"
    assert "KLEDGER_MAX_OPEN_RERUNS" in done["userErrors"][0]["message"]


def test_requests_that_share_a_write_are_joined_queued_and_skipped_each_on_its_own(
    operator, ledger, monkeypatch
):
    monkeypatch.setattr(sweeps, "_PER_WRITE", 3)
    claims = [claim(name) for name in "abcdefg"]
    claims[4] = claim("e", status="timeout", timing=None)
    operator.ingest(claims, approve=True)
    joined = operator.request_rerun("b", any_hardware=True).id
    other_hardware = operator.request_rerun("c").id
    done = request(client_on(ledger, new_token(operator, "alice")), {})
    assert (names(done["reruns"]), names(done["skipped"])) == ([*"abcdfg"], ["e"])
    ids = [rerun["id"] for rerun in done["reruns"]]
    assert ids[1] == joined and other_hardware not in ids
    asked = operator.query("query($id: ID!) { rerun(id: $id) { requesters } }", {"id": joined})
    assert asked["rerun"]["requesters"] == ["local", "alice"]
    assert verify_ledger(ledger, TrustAnchors()).events == position(operator)


def test_the_requests_that_fit_in_a_daily_quota_are_kept(db, clock, operator):
    operator.ingest([claim(name) for name in "abcdefgh"], approve=True)
    with closing(Ledger.open(db, Settings(contributor_daily_bytes=1000), clock=clock)) as ledger:
        done = request(client_on(ledger, new_token(operator, "alice")), {})
    assert done["reruns"] and names(done["reruns"] + done["skipped"]) == [*"abcdefgh"]
    assert "KLEDGER_CONTRIBUTOR_DAILY_BYTES" in done["userErrors"][0]["message"]
    queued = operator.query("{ reruns { nodes { id } } }")["reruns"]["nodes"]
    assert [rerun["id"] for rerun in queued] == [rerun["id"] for rerun in done["reruns"]]
