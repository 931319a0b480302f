"""Claims go from a hub to other ledgers, and signed results come back, through the commands."""

import base64
import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kledger.cli import app
from kledger_domain.errors import Refusal, VerificationError
from kledger_domain.proofs import statements
from kledger_domain.proofs.checkpoints import decode, encode
from tests.app.audit.forgeries import edit, events_in, exported, signed_afresh, verify
from tests.app.audit.histories import KERNEL, Stage
from tests.asking import change, refused, run_of
from tests.claims import MS, PCIE, claim, digest_of
from tests.runners import Runner, new_token
from tests.servers import served
from tests.shared_data import ROOT

pytestmark = pytest.mark.sqlite_in_ci

RERUN = "id state verdict runner rules ledger importedFrom reasons withdrawn"


def command(stage, *args, status=0):
    """Run a command on the stage's ledger, in this process. Returns all that it printed."""
    done = CliRunner().invoke(
        app, list(map(str, (*args, "--db", stage.db))), catch_exceptions=False
    )
    assert done.exit_code == status, done.output
    return done.output


def imported(stage, file, *flags, status=0):
    return json.loads(command(stage, "import", file, "--json", *flags, status=status))


def reruns(stage, ref="claim"):
    return run_of(stage.operator, ref, f"reruns {{ nodes {{ {RERUN} }} }}")["reruns"]["nodes"]


def level(stage, ref="claim"):
    return run_of(stage.operator, ref, "evidenceLevel")["evidenceLevel"]


def origin(stage):
    return stage.ledger.database.head().origin


class Lab(Stage):
    """A second ledger, with the hub's waiting claims and one runner."""

    def __init__(self, folder, name, hub, **runner):
        super().__init__(str(folder / f"{name}.db"))
        self.name, self.results = name, folder / f"{name}.jsonl.zst"
        command(hub, "export", folder / "jobs.jsonl.zst", "--queued")
        command(self, "import", folder / "jobs.jsonl.zst", "--approve")
        self.runner = Runner.on(self.ledger, f"{name}-gpu", **runner)
        self.key = statements.public_key_of(self.runner.key)

    def measure(self, ns=None, ref="claim", **options):
        """Returns the file to carry back."""
        self.rerun(ref, self.runner, ns, **options)
        return self.export()

    def export(self):
        command(self, "log", "export", self.results)
        return self.results

    def trusted_by(self, hub):
        given = ("--role", "runner", "--owner", self.name, "--key", self.key)
        command(hub, "token", "create", self.name, *given)
        return self

    def forged(self, lines):
        """A file of these lines, with a checkpoint that the lab has signed for them."""
        path = self.results.with_name("forged.jsonl")
        path.write_text("\n".join(map(json.dumps, signed_afresh(lines, self.ledger))))
        return path


def waiting_hub(db, **settings):
    stage = Stage(db, **settings)
    stage.ingest(claim(), claim("other", 2 * MS), approve=True)
    stage.operator.request_rerun("claim")
    return stage


@pytest.fixture
def hub(tmp_path):
    with waiting_hub(str(tmp_path / "hub.db")) as stage:
        yield stage


@pytest.fixture
def new_lab(tmp_path):
    with ExitStack() as stack:
        yield lambda *args, **runner: stack.enter_context(Lab(tmp_path, *args, **runner))


@pytest.fixture
def lab(hub, new_lab):
    return new_lab("lab-b", hub).trusted_by(hub)


def test_two_labs_replicate_a_queued_claim_until_one_is_distrusted(db, new_lab):
    with waiting_hub(db) as hub:
        (request,) = reruns(hub)
        first, second = (new_lab(name, hub).trusted_by(hub) for name in ("lab-b", "lab-c"))
        assert [run["name"] for run in json.loads(command(first, "runs", "--json"))] == ["claim"]

        assert "Verdicts: 1 CONFIRMED." in command(hub, "import", first.measure())
        (ended,) = reruns(hub)
        assert (ended["id"], ended["verdict"]) == (request["id"], "CONFIRMED")
        assert ended["runner"] == "lab-b"
        assert ended["ledger"] == ended["importedFrom"] == origin(first)
        for page in ("show", "history"):
            assert f"from the ledger {origin(first)}" in command(hub, page, "claim")
        assert level(hub) == "VERIFIED"
        assert "Exported 0 runs." in command(hub, "export", "-", "--queued")

        imported(hub, second.measure())
        assert level(hub) == "REPLICATED"
        assert json.loads(command(hub, "log", "verify", "--json"))["reruns"] == 2

        command(hub, "token", "revoke", "lab-c", "--distrust")
        assert level(hub) == "VERIFIED"
        assert [rerun["withdrawn"] for rerun in reruns(hub)] == [False, True]
        report = imported(hub, second.measure())
        assert (report["added"], report["unchanged"], report["skipped"]) == (0, 1, 1)
        assert verify(exported(hub.operator)).reruns == 2


def test_one_machine_under_two_owners_replicates_nothing(hub, new_lab):
    for lab in [new_lab(name, hub, device="GPU-shared") for name in ("lab-b", "lab-c")]:
        assert imported(hub, lab.trusted_by(hub).measure())["added"] == 1
    assert level(hub) == "VERIFIED"


def test_every_result_is_taken_and_judged_by_the_hub_s_own_band(hub, lab):
    for ns in (MS, round(1.3 * MS)):
        lab.measure(ns)
    results = lab.measure(3 * MS)
    assert [rerun["verdict"] for rerun in reruns(lab)] == ["CONFIRMED", "SLOWER", "SLOWER"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KLEDGER_TOLERANCE", "0.4")
        assert imported(hub, results)["verdicts"] == {"CONFIRMED": 2, "SLOWER": 1}
    assert verify(exported(hub.operator)).reruns == 3


def test_a_wrong_kernel_is_found_wrong_at_the_hub_too(hub, new_lab):
    hub.ingest(claim("kernel", kernel=KERNEL), approve=True)
    hub.operator.request_rerun("kernel")
    results = new_lab("lab-b", hub).trusted_by(hub).measure(ref="kernel", wrong=True)
    assert imported(hub, results)["verdicts"] == {"INCORRECT": 1}
    assert run_of(hub.operator, "kernel", "rank contradicted") == {
        "rank": None,
        "contradicted": True,
    }


def test_a_result_ends_only_a_request_that_its_agent_could_have_taken(hub, new_lab):
    elsewhere = new_lab("lab-b", hub, hardware=PCIE).trusted_by(hub)
    assert imported(hub, elsewhere.measure())["verdicts"] == {"OTHER_HARDWARE": 1}
    assert [rerun["state"] for rerun in reruns(hub)] == ["QUEUED", "COMPLETED"]

    results, own = new_lab("lab-c", hub).trusted_by(hub).measure(), Runner.on(hub.ledger)
    job = own.claim()
    imported(hub, results)
    assert own.hand_in(own.result(job))["verdict"] == "CONFIRMED"
    assert level(hub) == "REPLICATED"


def test_a_request_for_a_check_alone_is_ended_by_a_check_alone(hub, new_lab):
    hub.ingest(claim("kernel", kernel=KERNEL), approve=True)
    change(hub.operator, "requestRerun", run="kernel", checkOnly=True)
    lab = new_lab("lab-b", hub).trusted_by(hub)
    imported(hub, lab.measure(ref="kernel"))
    assert [rerun["state"] for rerun in reruns(hub, "kernel")] == ["QUEUED", "COMPLETED"]
    command(lab, "rerun", "kernel", "--check-only")
    lab.runner.complete()
    imported(hub, lab.export())
    assert [rerun["verdict"] for rerun in reruns(hub, "kernel")] == ["INCONCLUSIVE", "CONFIRMED"]


def test_an_unknown_key_gives_no_verdict_but_the_command_that_trusts_it(hub, new_lab):
    lab = new_lab("lab-b", hub)
    lab.measure()
    results, position = lab.measure(), hub.position
    said = command(hub, "import", results, status=1)
    assert ("Rejected 2 results" in said, "2 rejected." in said) == (True, True)
    assert "more; --json" not in said
    assert f"kledger token create NAME --role runner --owner LAB --key {lab.key}" in said
    assert hub.position == position
    lab.trusted_by(hub)
    assert imported(hub, results)["verdicts"] == {"CONFIRMED": 2}


def test_a_key_belongs_to_one_runner(hub, lab):
    for role, key, says in [
        ("RUNNER", lab.key, "this is the key of lab-b"),
        ("RUNNER", lab.key[:-1], "64 lowercase hex digits"),
        ("CONTRIBUTOR", "0" * 64, "runner"),
    ]:
        with pytest.raises(Refusal, match=says):
            change(hub.operator, "createToken", name="lab-c", role=role, publicKey=key)
    with refused("CONFLICT", "this is the key of lab-b"):
        Runner(hub.principal("thief", "RUNNER"), lab.runner.name)


def edited_sample(lab):
    lab.measure(3 * MS)
    lines = exported(lab.operator)
    blob = next(line for line in lines if b"samplesNs" in decode(line.get("base64", "")))
    blob["base64"] = encode(decode(blob["base64"]).replace(b"3000000", b"1000000"))
    return lab.forged(lines)


def moved_to_another_claim(lab):
    lab.ingest(claim("other", 2 * MS))
    lab.measure(2 * MS)
    lines = exported(lab.operator)
    for event in events_in(lines):
        if "Rerun" in event["topic"]:
            edit(event, digest_of(claim()), digest_of(claim("other", 2 * MS)))
    return lab.forged(lines)


def result_left_out(lab):
    lab.measure()
    lab.measure(3 * MS)
    path = lab.results.with_name("cut.jsonl")
    path.write_text("\n".join(map(json.dumps, exported(lab.operator)[:-1])))
    return path


def a_receipt(lab):
    lab.measure()
    command(lab, "log", "prove", "claim", "--output", path := lab.results.with_name("receipt.json"))
    return path


def under_another_plan(lab):
    """The lab's runner signs a plan with a laxer check than the hub's."""
    lab.operator.request_rerun("claim")
    job = lab.runner.claim()
    lab.runner.hand_in(honest := lab.runner.result(job))
    stated = json.loads(base64.b64decode(honest["envelope"]["payload"]))
    stated["predicate"]["plan"]["loose_tolerance"] = 0.5
    lines, lax = exported(lab.operator), statements.sign(stated, lab.runner.key)
    claimed, completed = (events_in(lines, t)[0] for t in ("RerunClaimed", "RerunCompleted"))
    states = [json.loads(event["state"]) for event in (claimed, completed)]
    states[0]["lease"]["plan"]["loose_tolerance"], states[1]["result"]["envelope"] = 0.5, lax
    claimed["state"], completed["state"] = map(json.dumps, states)
    return lab.forged(lines)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (edited_sample, "The log does not verify, so none of it was taken"),
        (moved_to_another_claim, "The signed statement is about another"),
        (result_left_out, "The log does not verify, so none of it was taken"),
        (a_receipt, "This is a receipt, which can leave results out"),
        (under_another_plan, "loose_tolerance was 0.5"),
    ],
)
def test_what_cannot_be_believed_changes_nothing(hub, lab, make, says):
    file, position = make(lab), hub.position
    assert says in command(hub, "import", file, status=1)
    assert hub.position == position


def test_a_result_for_a_claim_that_the_hub_lacks_changes_nothing(hub, lab):
    lab.ingest(claim("its-own"), approve=True)
    position, report = hub.position, imported(hub, lab.measure(ref="its-own"))
    assert [problem["reason"] for problem in report["problems"]] == [
        "This ledger does not hold the claim."
    ]
    assert (report["skipped"], hub.position) == (1, position)


def test_a_result_counts_once_by_whatever_way_it_arrives(hub, lab, new_lab, tmp_path):
    results, relay = lab.measure(), new_lab("relay", hub)
    command(lab, "export", bundles := tmp_path / "runs.jsonl")
    imported(hub, bundles)
    assert level(hub) == "REPORTED"
    assert imported(hub, results, "--dry-run")["verdicts"] == {"CONFIRMED": 1}
    assert level(hub) == "REPORTED"

    lab.trusted_by(relay)
    imported(relay, results)
    assert imported(hub, relay.export())["verdicts"] == {"CONFIRMED": 1}
    assert f"{origin(relay)}, which had it from {origin(lab)}" in reruns(hub)[0]["reasons"][-1]
    command(hub, "log", "export", own := tmp_path / "hub.jsonl")
    for ledger, again in [(hub, results), (hub, relay.results), (hub, own), (lab, own)]:
        position, report = ledger.position, imported(ledger, again)
        assert (report["added"], report["unchanged"], ledger.position) == (0, 1, position)


def test_only_a_maintainer_imports_results_through_a_server(hub, lab):
    results = lab.measure()
    roles = {"CONTRIBUTOR": 1, "RUNNER": 1, "MAINTAINER": 0}
    tokens = {role: new_token(hub.operator, role.lower(), role) for role in roles}
    with served(hub.db) as server:
        for role, status in roles.items():
            assert level(hub) == "REPORTED"
            given = ["import", str(results), "--url", server.url, "--token", tokens[role]]
            done = CliRunner().invoke(app, given, catch_exceptions=False)
            assert (done.exit_code, "maintainer" in done.output) == (status, bool(status))
    assert reruns(hub)[0]["reasons"][-1].startswith("Imported by maintainer")


@pytest.mark.parametrize("log", ["format-1/log.jsonl", "format-2/log.jsonl.zst"])
def test_results_for_older_rules_verify_but_are_skipped_with_the_upgrade_step(hub, tmp_path, log):
    old, copy = ROOT / "tests/frozen" / log, SimpleNamespace(db=tmp_path / "copy.db")
    command(copy, "log", "restore", old)
    command(copy, "export", claims := tmp_path / "claims.jsonl")
    imported(hub, claims)
    for runner in json.loads(command(copy, "token", "list", "--json")):
        if key := runner["publicKey"]:
            command(hub, "token", "create", runner["name"], "--role", "runner", "--key", key)
    position = hub.position
    assert "Upgrade the lab's KernelLedger" in command(hub, "import", old)
    assert hub.position == position


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        (("imported",), None, "no import is recorded"),
        (("imported", "rerun"), "another", "about another rerun"),
        (("imported", "checkpoint"), "elsewhere\n1\nAAAA\n", "checkpoint|note"),
        (("ledger",), "elsewhere", "about another rerun, lease, ledger"),
        (("owner",), "lab-z", "not a runner of lab-z"),
    ],
)
def test_an_audit_checks_where_an_imported_result_came_from(hub, lab, path, value, says):
    imported(hub, lab.measure())
    lines = exported(hub.operator)
    (claimed,) = events_in(lines, "RerunClaimed")
    state = json.loads(claimed["state"])
    (state["lease"][path[0]] if path[1:] else state["lease"])[path[-1]] = value
    claimed["state"] = json.dumps(state)
    with pytest.raises(VerificationError, match=says):
        verify(signed_afresh(lines, hub.ledger))


def test_an_audit_refuses_an_imported_result_under_a_second_rerun(hub, lab):
    imported(hub, lab.measure())
    lines, (done,) = exported(hub.operator), reruns(hub)
    life = [event for event in events_in(lines) if event["aggregate"] == done["id"]]
    again = {"aggregate": "00000000-0000-4000-8000-000000000000", "time": life[-1]["time"]}
    lines += [{"event": event | again} for event in life]
    with pytest.raises(VerificationError, match="already been counted"):
        verify(signed_afresh(lines, hub.ledger))


def test_approve_counts_the_files_that_its_filters_match_before_it_approves_them(hub):
    kernels = [claim(f"k{n}", kernel=f"{KERNEL}# {n}\n", hardware=PCIE) for n in range(2)]
    hub.ingest(*kernels, claim("elsewhere", kernel=KERNEL))
    position = hub.position
    assert "2 files to approve, for 2 runs." in command(
        hub, "approve", "--hardware", "PCIe", "--dry-run"
    )
    assert hub.position == position
    said = command(hub, "approve", "--hardware", "PCIe").splitlines()
    assert [line.split()[0] for line in said] == ["2", "Approved", "Approved"]
    refusals = [run_of(hub.operator, r, "rerunRefusal { code }") for r in ("k0", "k1", "elsewhere")]
    assert [r["rerunRefusal"] for r in refusals] == [None, None, {"code": "APPROVAL_REQUIRED"}]
