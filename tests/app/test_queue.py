"""A rerun's life: request, lease, and the ways it ends."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from kledger.ledger.reruns import release_expired
from kledger_domain.kernelbench.builtin import sample_bundles
from tests.asking import change, position, refused
from tests.claims import MS, PCIE, claim
from tests.databases import sqlite_only
from tests.runners import Runner, client_on, new_token, under_rules


@pytest.fixture
def queued(operator):
    operator.ingest([claim()], approve=True)
    return operator.request_rerun("claim").id


def test_asking_again_returns_the_open_request(operator, ledger, queued):
    assert operator.request_rerun("claim").id == queued
    assert operator.request_rerun("claim", any_hardware=True).id != queued
    Runner.on(ledger).complete()
    assert operator.request_rerun("claim").id != queued


def test_queued_rerun_says_what_it_waits_for(operator, ledger, clock, queued):
    assert Runner.on(ledger, "pcie", hardware=PCIE).claim() is None
    absent = ["Waiting: no agent with NVIDIA H100 80GB HBM3 is connected."]
    assert operator.rerun(queued).reasons == absent
    Runner.on(ledger).heartbeat()
    assert "Waiting its turn" in operator.rerun(queued).reasons[0]
    clock.advance(minutes=1)
    assert operator.rerun(queued).reasons == absent


def test_agent_that_leaves_stays_listed_and_is_not_connected_until_it_returns(operator, ledger):
    def agents():
        return operator.query("{ agents { runner lastSeenAt connected } }")["agents"]

    runner = Runner.on(ledger, "first")
    runner.heartbeat()
    (before,) = agents()
    runner.heartbeat(leaving=True)
    Runner.on(ledger, "second").heartbeat()
    left, other = agents()
    assert (before["connected"], left["connected"], other["connected"]) == (True, False, True)
    times = [datetime.fromisoformat(agent["lastSeenAt"]) for agent in (before, left, other)]
    assert times == sorted(times)
    runner.claim()
    assert agents()[0]["connected"]


def test_one_of_racing_runners_wins(ledger, queued):
    runners = [Runner.on(ledger, f"runner-{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        jobs = [job for job in pool.map(Runner.claim, runners) if job]
    assert [job["rerun"]["id"] for job in jobs] == [queued]


def test_silent_runner_loses_its_lease_and_its_result_is_refused(ledger, clock, queued):
    first, second = Runner.on(ledger, "first"), Runner.on(ledger, "second")
    job = first.claim()
    for _ in range(3):
        clock.advance(seconds=29)
        first.heartbeat(job)
        assert second.claim() is None
    clock.advance(seconds=31)
    taken = second.claim()
    with refused("CONFLICT", "no longer holds the lease"):
        first.hand_in(first.result(job))
    assert second.hand_in(second.result(taken))["verdict"] == "CONFIRMED"


def test_rerun_that_silences_its_runner_returns_to_the_queue_three_times_at_most(
    operator, ledger, clock, queued
):
    runner, states = Runner.on(ledger), []
    while runner.claim():
        clock.advance(seconds=31)
        release_expired(ledger)
        states.append(operator.rerun(queued).state)
    assert states == ["QUEUED", "QUEUED", "QUEUED", "FAILED"]


def test_completing_twice_is_harmless(operator, ledger, queued):
    runner = Runner.on(ledger)
    job = runner.claim()
    result = runner.result(job)
    first, at = runner.hand_in(result), position(operator)
    assert runner.hand_in(result) == runner.hand_in(runner.result(job, 5 * MS)) == first
    assert position(operator) == at


def test_failure_has_a_cause_and_never_counts_against_the_claim(operator, ledger, queued):
    runner, before = Runner.on(ledger), operator.run("claim")
    ended = runner.fail(runner.claim(), "Out of memory.")
    assert ended == {"state": "FAILED", "verdict": None, "reasons": ["Out of memory."]}
    assert operator.run("claim") == before


def test_only_its_requester_or_a_maintainer_cancels(operator, ledger, queued):
    runner, other = Runner.on(ledger), client_on(ledger, new_token(operator, "lab-a"))
    job, given = runner.claim(), {"id": queued, "reason": "Wrong claim."}
    with refused("FORBIDDEN"):
        change(other, "cancelRerun", "", "ReasonedInput", **given)
    change(operator, "cancelRerun", "", "ReasonedInput", **given)
    with refused("CONFLICT"):
        runner.heartbeat(job)
    assert operator.rerun(queued).state == "CANCELLED"


def test_every_executed_file_needs_approval(operator):
    operator.ingest([claim()], approve=True)
    operator.ingest([claim("kernel", kernel="x = 1")])
    with refused("APPROVAL_REQUIRED", "kledger approve"):
        operator.request_rerun("kernel")
    operator.mutate('mutation { approveSource(run: "kernel") { userErrors { code message } } }')
    assert operator.request_rerun("kernel").state == "QUEUED"


@pytest.mark.parametrize(
    ("bundle", "code", "saying"),
    [
        (claim(files=False), "SOURCE_UNAVAILABLE", "kledger import"),
        (claim(status="timeout", timing=None), "INVALID", "Only a passed run"),
        ({k: v for k, v in claim().items() if k != "workload"}, "SOURCE_UNAVAILABLE", "workload"),
    ],
)
@sqlite_only
def test_claim_that_cannot_be_rerun_says_why(operator, bundle, code, saying):
    assert operator.ingest([bundle], approve=True).added == 1
    with refused(code, saying):
        operator.request_rerun("claim")


def test_built_in_module_stands_in_and_the_rerun_says_so(operator, ledger):
    lstm = operator.ingest(sample_bundles()[:1]).runs[0]
    operator.request_rerun(lstm.id, any_hardware=True)
    assert "built-in" in Runner.on(ledger).complete()["reasons"][-1]


@sqlite_only
def test_result_must_be_what_its_samples_give(ledger, queued):
    runner = Runner.on(ledger)
    job = runner.claim()
    with refused("DIGEST_MISMATCH", "other source"):
        runner.hand_in(runner.result(job, ran={"reference": "sha256:" + "0" * 64}))
    with refused("INVALID", "3 processes"):
        runner.hand_in(runner.result(job, [MS, MS]))
    runner.station["device"] = "GPU-other"
    with refused("INVALID", "the device that claimed"):
        runner.hand_in(runner.result(job))


def cancel(client, rerun, reason="Not wanted.", withdraw=None):
    document = """mutation($input: ReasonedInput!, $withdraw: Boolean) {
      cancelRerun(input: $input, withdraw: $withdraw) {
        rerun { state } userErrors { code message field }
      }
    }"""
    given = {"input": {"id": rerun, "reason": reason}, "withdraw": withdraw}
    return client.mutate(document, given)["rerun"]["state"]


def test_runner_that_gives_a_rerun_back_never_uses_up_its_tries(operator, ledger, clock, queued):
    runner = Runner.on(ledger)
    for _ in range(6):
        runner.release(runner.claim())
    runner.claim()
    clock.advance(seconds=31)
    assert runner.complete()["verdict"] == "CONFIRMED"


def test_rerun_stands_while_anyone_who_asked_for_it_wants_it(operator, ledger):
    operator.ingest([claim()], approve=True)
    one, other = (client_on(ledger, new_token(operator, name)) for name in ("lab-a", "lab-b"))
    (shared,) = {client.request_rerun("claim").id for client in (one, other, operator)}
    assert [cancel(client, shared) for client in (one, other)] == ["QUEUED", "QUEUED"]
    assert cancel(one, shared) == "QUEUED"
    with refused("CONFLICT", "withdrawn already, by lab-a: 'Not wanted.'"):
        cancel(one, shared, "Another reason.")
    with refused("FORBIDDEN"):
        cancel(one, shared, withdraw=False)
    assert Runner.on(ledger).complete()["verdict"] == "CONFIRMED"
    (shared,) = {client.request_rerun("claim").id for client in (one, other)}
    assert [cancel(client, shared) for client in (one, other)] == ["QUEUED", "CANCELLED"]
    assert cancel(other, shared) == "CANCELLED"
    with refused("CONFLICT", "cancelled already, by lab-b"):
        cancel(operator, shared)


def test_cancelling_and_withdrawing_each_do_only_that_when_asked_for_by_name(operator, ledger):
    operator.ingest([claim()], approve=True)
    lab = client_on(ledger, new_token(operator, "lab-a"))
    rerun = lab.request_rerun("claim").id
    with refused("CONFLICT", "no request"):
        cancel(operator, rerun, withdraw=True)
    operator.request_rerun("claim")
    with refused("CONFLICT", "only withdraw"):
        cancel(lab, rerun, withdraw=False)
    assert cancel(operator, rerun, withdraw=True) == "QUEUED"
    with refused("CONFLICT", "cancel it instead"):
        cancel(lab, rerun, withdraw=True)
    assert cancel(lab, rerun, withdraw=False) == "CANCELLED"


@pytest.mark.parametrize("imported", [False, True])
def test_retraction_calls_off_a_runs_reruns_and_bars_new_ones(operator, ledger, queued, imported):
    runner = Runner.on(ledger)
    job, waiting = runner.claim(), operator.request_rerun("claim", any_hardware=True).id
    if imported:
        operator.ingest([claim() | {"provenance": {"retraction": {"reason": "Wrong."}}}])
    else:
        change(operator, "retractRun", run="claim", reason="Wrong.")
    for rerun in map(operator.rerun, (queued, waiting)):
        assert (rerun.state, rerun.reasons) == ("CANCELLED", ["The run was retracted."])
    with refused("CONFLICT", "no longer holds the lease"):
        runner.hand_in(runner.result(job))
    with refused("INVALID", "retracted"):
        operator.request_rerun("claim")


def test_agent_gets_work_only_if_it_knows_the_kind_and_the_newest_rules(operator, ledger):
    operator.ingest([claim()], approve=True)
    rerun = operator.request_rerun("claim").id
    for name, knows in (("silent", {}), ("old", {"rules": [1, 2]})):
        with refused("CONFLICT", "version 3 of the rules. Upgrade this agent"):
            Runner.on(ledger, name, knows=knows).claim()
    with refused("CONFLICT", "Upgrade the ledger's server"):
        Runner.on(ledger, "newer", knows={"rules": [99]}).claim()
    assert Runner.on(ledger, "no-kind", knows={"kinds": [], "rules": [3]}).claim() is None
    assert Runner.on(ledger, "both", knows={"rules": [1, 3, 99]}).complete()["verdict"]
    assert operator.rerun(rerun).rules == 3


def test_lease_from_before_an_upgrade_gives_no_verdict_and_returns_to_the_queue(operator, ledger):
    operator.ingest([claim()], approve=True)
    operator.request_rerun("claim")
    runner = Runner.on(ledger)
    with under_rules(2):
        result = runner.result(runner.claim())
    assert runner.hand_in(result)["state"] == "QUEUED"
    assert runner.complete()["verdict"] == "CONFIRMED"
