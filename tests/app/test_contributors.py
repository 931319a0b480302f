"""What a contributor can add, and that none can spoil what others brought."""

import copy
from contextlib import closing

import pytest

from kledger.ledger import Ledger
from kledger.settings import Settings
from kledger_domain.bundles import Artifact
from kledger_domain.kernelbench.builtin import sample_bundles
from tests.asking import change, position, refused, run_of
from tests.claims import MS, claim, digest_of, kernelbench_claim
from tests.runners import Runner, client_on, new_token

pytestmark = pytest.mark.sqlite_in_ci

SHOWN = "manifest(artifacts: true) source { terms } environment { description } project { name }"
LAB = {"provenance": {"source": {"slug": "lab", "name": "The lab"}}}


@pytest.fixture
def alice(operator, ledger):
    return client_on(ledger, new_token(operator, "alice"))


@pytest.fixture
def bob(operator, ledger):
    return client_on(ledger, new_token(operator, "bob"))


def attached(bundle, name, size=10):
    file = Artifact.of(name, "text/plain", name.encode().ljust(size)).document()
    return bundle | {"artifacts": [*bundle["artifacts"], file]}


def described(bundle, role, **metadata):
    changed = copy.deepcopy(bundle)
    changed[role]["metadata"] |= metadata
    return changed


def labels(prefix, count=20):
    return {f"{prefix}{number}": "x" * 200 for number in range(count)}


def embellished(bundle):
    for role in ("run", "project", "operation", "workload", "implementation", "environment"):
        bundle = described(bundle, role, description="Official.")
    source = LAB["provenance"]["source"] | {"terms": "Pay me."}
    return attached(bundle, "official-kernel.py") | {"provenance": {"source": source}}


def file_names(client, ref="claim"):
    return [file["name"] for file in run_of(client, ref, "artifacts { name }")["artifacts"]]


def refusal_of(taken):
    (error,) = taken.user_errors
    return error.code, ".".join(error.field), error.message


@pytest.mark.parametrize("publisher", ["operator", "alice"])
def test_contributor_adds_nothing_to_what_another_brought(request, publisher, bob):
    request.getfixturevalue(publisher).ingest([claim() | LAB])
    before, at = run_of(bob, "claim", SHOWN), position(bob)
    taken = bob.ingest([embellished(claim())])
    bob.register([described(claim(), "protocol", description="Official.")["protocol"]])
    assert (run_of(bob, "claim", SHOWN), position(bob)) == (before, at)
    assert taken.unchanged == 1 and "someone else submitted" in taken.warnings[0]

    assert bob.ingest([embellished(claim("own"))]).added == 1
    assert run_of(bob, "claim", SHOWN) == before


def test_contributor_fills_in_their_own_until_a_maintainer_states_it(operator, alice):
    alice.ingest([claim() | LAB])
    assert alice.ingest([embellished(claim())]).warnings == []
    run = run_of(alice, "claim", SHOWN)
    assert (run["source"]["terms"], run["environment"]["description"]) == ("Pay me.", "Official.")
    assert "official-kernel.py" in file_names(alice)

    operator.ingest([claim()])
    alice.ingest([described(claim(), "protocol", description="Mine.")])
    assert run_of(alice, "claim", "protocol { description }")["protocol"]["description"] is None


def test_anyone_may_supply_a_file_that_a_manifest_names_but_not_rename_it(alice, bob):
    alice.ingest([claim(kernel="# A kernel.", files=False)])
    whole = claim(kernel="# A kernel.")
    whole["artifacts"][1]["name"] = "official-kernel.py"
    bob.ingest([attached(whole, "notes.txt")])
    assert sorted(file_names(bob)) == ["add_one.py", "kernel.py"]


@pytest.mark.parametrize("slug", ["kernelledger", "kernelbench", "rerun"])
def test_built_in_source_takes_anyones_runs_and_nobodys_description(alice, slug):
    source = {"slug": slug, "name": "Measured with KernelLedger", "terms": "Pay me."}
    taken = alice.ingest([claim() | {"provenance": {"source": source}}])
    assert taken.added == 1 and "built in" in taken.warnings[0]
    shown = run_of(alice, "claim", "source { slug terms }")["source"]
    assert shown["slug"] == slug and shown["terms"] != "Pay me."


def test_new_observation_cannot_lie_in_the_future(operator, alice, clock):
    assert clock.now.isoformat().startswith("2026-04-01T00:00")
    for client in (alice, operator):
        for time in ("9999-12-31T00:00:00Z", "2026-04-01T01:00:00Z"):
            code, field, message = refusal_of(client.ingest([claim(observed_at=time)]))
            assert (code, field) == ("INVALID", "0.run.spec.observedAt") and "future" in message
    assert alice.query("{ operations { totalCount } }")["operations"]["totalCount"] == 0
    assert alice.ingest([claim(observed_at="2026-04-01T00:02:00Z")]).added == 1


def test_lookalike_of_a_contributor_does_not_stand_in_for_anothers_import(operator, alice, bob):
    def added(client, day):
        bundle = kernelbench_claim("host", 2.0, f"2026-03-{day:02}T08:00:00.000Z")
        document = (
            "mutation($b: [JSON!]!) { ingestRuns(bundles: $b, matchFigures: true) { added } }"
        )
        return client.query(document, {"b": [bundle]})["ingestRuns"]["added"]

    assert [added(alice, 1), added(alice, 2), added(operator, 3), added(bob, 4)] == [1, 0, 1, 0]


def test_digests_and_ids_come_before_names(operator, alice):
    operator.ingest(sample_bundles())
    run = operator.run("e63d68a1")
    problem = run_of(operator, run.id, "operation { problemId }")["operation"]["problemId"]
    squatters = [claim(name) for name in ("e63d68a1", run.id, run.digest[7:])]
    squatters[0]["operation"]["metadata"]["title"] = problem
    assert alice.ingest(squatters).added == 3
    assert [alice.run(ref).id for ref in ("e63d68a1", run.id, run.digest[7:])] == [run.id] * 3
    found = alice.query("query($ref: String!) { problem(ref: $ref) { id } }", {"ref": problem})
    assert found["problem"]["id"] == problem


@pytest.fixture
def strict(db, clock, ledger):
    """The same ledger under small limits. `ledger` can then put in it what these would refuse."""
    small = {"max_manifest_bytes": 6000, "max_request_bytes": 30_000}
    settings = Settings(**small, contributor_daily_bytes=80_000)
    with closing(Ledger.open(db, settings, clock=clock)) as opened:
        yield opened


@pytest.mark.parametrize("role", ["protocol", "run"])
def test_merged_metadata_cannot_pass_the_manifest_limit(strict, operator, role):
    alice = client_on(strict, new_token(operator, "alice"))
    alice.ingest([described(claim(), role, labels=labels("a"))])
    at, more = position(alice), described(claim(), role, authors=[{"name": "x" * 200}] * 15)
    code, field, message = refusal_of(alice.ingest([attached(more, "notes.txt")]))
    assert code == "LIMIT_EXCEEDED" and field.startswith(f"0.{role}")
    assert "KLEDGER_MAX_MANIFEST_BYTES" in message and position(alice) == at


def test_contributor_cannot_leave_a_maintainer_no_room_in_a_definition(strict, operator):
    alice = client_on(strict, new_token(operator, "alice"))
    alice.ingest([described(claim("early"), "protocol", labels=labels("a"))])
    official = described(claim(), "protocol", authors=[{"name": "x" * 200}] * 15)
    assert client_on(strict).ingest([official]).added == 1


def test_attachments_cannot_add_up_to_more_than_a_bundle_can_carry(strict, operator):
    alice = client_on(strict, new_token(operator, "alice"))
    taken = [alice.ingest([attached(claim(), f"{n}.bin", 12_000)]) for n in range(3)]
    code, field, message = refusal_of(taken[2])
    assert (code, field) == ("LIMIT_EXCEEDED", "0.artifacts")
    assert digest_of(claim())[7:19] in message
    assert len(run_of(alice, "claim", "manifest(artifacts: true)")["manifest"]["artifacts"]) == 3


def test_contributor_has_a_daily_quota_of_bytes(strict, operator, clock):
    alice, bob = (client_on(strict, new_token(operator, name)) for name in ("alice", "bob"))
    large = [attached(claim(f"run-{n}"), f"{n}.bin", 25_000) for n in range(9)]
    assert alice.ingest(large[:2]).added == 2
    at = position(alice)
    strict.rebuild()
    with refused("LIMIT_EXCEEDED", "KLEDGER_CONTRIBUTOR_DAILY_BYTES"):
        alice.ingest(large[2:4])
    assert alice.ingest(large[:2]).unchanged == 2 and position(alice) == at
    assert bob.ingest(large[4:5]).added == 1 and client_on(strict).ingest(large[5:]).added == 4
    clock.advance(hours=24, seconds=1)
    assert alice.ingest(large[2:4]).added == 2


def test_maintainer_mends_a_spoiled_ledger_for_good(strict, ledger, alice, bob):
    spoiled = described(claim(), "protocol", labels=labels("a", 40))
    for number in range(3):
        spoiled = attached(spoiled, f"{number}.bin", 12_000)
    alice.ingest([spoiled])
    operator, at = client_on(strict), position(alice)
    with refused("LIMIT_EXCEEDED", digest_of(claim())[7:19]):
        run_of(operator, "claim", "manifest(artifacts: true)")

    mend = {"run": "claim", "reason": "Too large."}
    for client, code, given in (
        (alice, "FORBIDDEN", {"detach": ["0.bin"]}),
        (operator, "INVALID", {}),
        (operator, "INVALID", {"drop": ["protocol.name"]}),
        (operator, "NOT_FOUND", {"detach": ["add_one.py"]}),
        (operator, "NOT_FOUND", {"detach": ["0.bin"], "drop": ["protocol.authors"]}),
    ):
        with refused(code):
            change(client, "mendRun", **mend, **given)
    assert position(alice) == at

    change(operator, "mendRun", **mend, detach=["0.bin", "1.bin"], drop=["protocol.labels"])
    alice.ingest([spoiled])
    bundle = run_of(operator, "claim", "manifest(artifacts: true)")["manifest"]
    assert [file["name"] for file in bundle["artifacts"]] == ["add_one.py", "2.bin"]
    assert "labels" not in bundle["protocol"]["metadata"]
    operator.ingest([claim()], approve=True)
    operator.request_rerun("claim")
    assert Runner.on(strict).complete(MS)["verdict"] == "CONFIRMED"
