"""Completing a rerun: the signed result is checked, and the verdict is computed here."""

from kledger.ledger.access import Actor, require
from kledger.ledger.definitions import Intake
from kledger.ledger.ingest import store_bundles
from kledger.ledger.leases import held_rerun
from kledger.ledger.opened import Ledger
from kledger.ledger.work import Work
from kledger.store import heartbeats
from kledger.views.files import find_artifact
from kledger.views.principals import find_principal
from kledger.views.reruns import require_rerun
from kledger.views.run_bundles import claim_of
from kledger.views.runs import run_by_digest
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import RerunState, Result
from kledger_domain.bundles import Bundle, parse_bundle
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.proofs import statements
from kledger_domain.provenance import Provenance
from kledger_domain.rerunnable import checked_samples, workload_mismatch
from kledger_domain.verdicts import judge

_SOURCE = {"slug": "rerun", "name": "Reruns by this ledger's runners"}


def complete_rerun(
    ledger: Ledger,
    actor: Actor | None,
    rerun_id: str,
    lease_id: str,
    document: object,
    envelope: object,
) -> str:
    actor = require(actor, Role.RUNNER, "complete a rerun")
    try:
        result = _bare(parse_bundle(document, ledger.settings))
    except Refusal as refusal:
        raise refusal.under("bundle") from None
    before = ledger.snapshot()
    claim = claim_of(require_rerun(before, rerun_id).run)
    runner = find_principal(before, actor.name)
    expected = statements.statement(rerun_id, lease_id, claim, result)
    signed = statements.verify(envelope, (runner and runner.public_key) or "", expected)

    with ledger.write(actor) as work:
        rerun = held_rerun(work, actor, rerun_id, lease_id)
        if rerun.state is not RerunState.RUNNING:
            return rerun_id
        samples = checked_samples(claim, result, rerun.held_by(actor.name, lease_id))
        _refuse_a_replay(work, result)
        heartbeats.end_lease(work.transaction, rerun_id)
        if mismatch := workload_mismatch(claim, samples.ran):
            rerun.fail(actor.name, mismatch)
            return rerun_id
        findings = require_rerun(work.snapshot, rerun_id).run.finding_codes.split()
        judgement = judge(claim, findings, result, samples, ledger.settings.tolerance)
        # The result's run goes into the log before the event that names it.
        store_bundles(work, actor, [result], Intake())
        work.record()
        sound = result.run.spec.status == "passed" and not samples.unhealthy
        outcome = Result(result.run.digest, result.artifacts[0].digest, sound, signed)
        work.add(rerun).complete(actor.name, outcome, judgement)
    return rerun_id


def _bare(sent: Bundle) -> Bundle:
    """A runner adds its run and samples, and nothing else that a bundle could carry."""
    samples = [file for file in sent.artifacts if file.digest == sent.run.spec.samples_digest]
    provenance = Provenance.model_validate({"source": _SOURCE})
    return Bundle(
        sent.run,
        sent.protocol,
        sent.environment,
        artifacts=tuple(samples[:1]),
        provenance=provenance,
    )


def _refuse_a_replay(work: Work, result: Bundle) -> None:
    # A wrong candidate has no times, so its samples file may well be the same twice.
    timed = result.run.spec.status == "passed"
    if run_by_digest(work.snapshot, result.run.digest) or (
        timed and find_artifact(work.snapshot, result.artifacts[0].digest)
    ):
        message = "The ledger already holds this measurement. Each rerun needs a new one."
        raise Refusal(ErrorCode.CONFLICT, message, ("bundle",))
