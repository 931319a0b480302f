"""Importing a signed result that was measured for another ledger, and judging it here.

Only what the runner signed is trusted. The plan, lease and verdict are worked out again.
"""

from dataclasses import replace
from typing import NamedTuple

from kledger.ledger.access import Actor, require
from kledger.ledger.principals import holders_of_key
from kledger.ledger.reruns import judge, parse_result, record_result
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.views.reruns.view import (
    RerunView,
    fetch_reruns,
    measured_in,
    open_reruns_of,
    rerun_ids_of,
)
from kledger.views.runs.bundles import claim_of
from kledger.views.runs.view import RunView, run_by_digest
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates import Rerun
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.bundles import Bundle
from kledger_domain.digests import short
from kledger_domain.errors import conflict, invalid, not_found
from kledger_domain.proofs import statements
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey
from kledger_domain.verification.kinds import KINDS
from kledger_domain.verification.plan import Needs, Offer, plan_claim, without_times
from kledger_domain.verification.rules import WrongWorkload
from kledger_domain.verification.samples import RawSamples, parse_samples
from kledger_domain.verification.verdicts import RULES_VERSION, Import, Lease, Plan, Verdict

# The checkpoint is stored in the log once for each result, so its size is limited.
_MOST_CHECKPOINT_CHARS = 1000


class ImportedResult(NamedTuple):
    """The rerun that a result belongs to, its verdict, and whether this import added it."""

    rerun: str
    verdict: Verdict | None
    added: bool


def import_result(
    ledger: Ledger,
    actor: Actor | None,
    document: object,
    envelope: object,
    *,
    key: str,
    checkpoint: str,
    dry_run: bool = False,
) -> ImportedResult:
    """Record a verdict for a result from the log export that has this `key` and `checkpoint`."""
    actor = require(actor, Role.MAINTAINER, "import another ledger's results")
    if len(key) + len(checkpoint) > _MOST_CHECKPOINT_CHARS:
        raise invalid("It is too long. Give it as the export has it.", "checkpoint")
    verifier = VerifierKey.parse(key)
    Checkpoint.open(checkpoint, verifier)
    result = parse_result(document, ledger.settings)
    signed = statements.read(envelope, result)
    with ledger.write(actor) as uow:
        uow.transaction.keep = not dry_run
        run = run_by_digest(uow.snapshot, signed.claim)
        if run is None:
            raise not_found("This ledger does not hold the claim.", "claim")
        if counted := _counted_as(run, result):
            return ImportedResult(counted.id, counted.verdict, added=False)

        runner, claim = _runner_with(uow.snapshot, signed.key), claim_of(run)
        samples = parse_samples(result.artifacts[0].content)
        plan, hardware = _plan(claim, signed, samples), result.environment.spec.hardware
        lease = Lease(
            signed.lease,
            runner.name,
            runner.owner,
            hardware.document(),
            samples.device.uuid,
            plan.builtin,
            plan,
            signed.ledger,
            Import(actor.name, signed.rerun, str(verifier), checkpoint),
        )
        verified = statements.verify(envelope, signed.key, signed.rerun, lease, claim, result)
        try:
            judged = judge(uow, run, result, lease)
        except WrongWorkload as mismatch:
            raise invalid(str(mismatch)) from None
        rerun = _request_for(uow, actor, run, Offer(hardware, [plan.kind]), plan)
        rerun.claim(lease)
        record_result(uow, runner, rerun, result, verified, judged)
    return ImportedResult(str(rerun.id), judged.judgement.verdict, added=True)


def _counted_as(run: RunView, result: Bundle) -> RerunView | None:
    """The rerun that already has this result, if any. Raises `Refusal` if the result is reused.

    It is not enough that the ledger holds the result's run: anyone can submit a run, and could
    otherwise block a verdict that way.
    """
    held = run_by_digest(run.snapshot, result.run.digest)
    counted = measured_in(held) if held else None
    if counted and counted.facts.run == run.digest:
        return counted
    # A wrong candidate has no times, so its samples file may well be the same twice.
    same_times = result.run.spec.status == "passed" and any(
        rerun.facts.result and rerun.facts.result.samples == result.artifacts[0].digest
        for rerun in fetch_reruns(run.snapshot, rerun_ids_of(run)).values()
    )
    if counted or same_times or result.run.digest == run.digest:
        message = "The ledger already holds this measurement, and it cannot count twice."
        raise conflict(message, "bundle")
    return None


def _runner_with(snapshot: Snapshot, key: str) -> Actor:
    """Find the runner with this key: a distrusted one if there is any, or else the oldest."""
    holders = holders_of_key(snapshot, key)
    if not holders:
        raise not_found(
            f"No runner of this ledger has the key {key}. Once its lab has confirmed that key, "
            "trust it and import again: kledger token create NAME --role runner --owner LAB "
            f"--key {key}",
            "key",
        )
    runner = next((holder for holder in holders if holder.distrusted), holders[0])
    if runner.revoked:
        raise conflict(f"The runner {runner.name} is revoked.", "runner")
    return Actor(runner.name, Role.RUNNER, runner.owner)


def _plan(claim: Bundle, signed: statements.Signed, samples: RawSamples) -> Plan:
    """The plan that this ledger would have given the agent. Raises `Refusal` if it used another.

    The other ledger may choose only whether to time the run, and whether to use a built-in module.
    """
    rules = signed.plan.rules if signed.plan else 1
    if rules > RULES_VERSION:
        raise invalid(f"Rules of version {rules} are newer than these. Upgrade KernelLedger.")
    if not signed.plan or rules < RULES_VERSION:
        message = (
            f"It was measured for version {rules} of the rules, and this ledger judges by version "
            f"{RULES_VERSION}. Upgrade the lab's KernelLedger, and have it measured again."
        )
        raise conflict(message, "rules")
    plan = plan_claim(claim)
    if samples.ran.builtin:
        plan = replace(plan, builtin=KINDS[plan.kind].BUILTIN_MODULES.get(plan.reference))
    if signed.plan.check_only:
        plan = without_times(plan)
    if (theirs := vars(signed.plan)) != vars(plan):
        differing = [
            f"{name} was {theirs[name]!r:.80} and not {ours!r}"
            for name, ours in vars(plan).items()
            if theirs[name] != ours
        ]
        raise invalid(
            f"It followed another plan than this ledger has for {short(claim.run.digest)}: "
            f"{'; '.join(differing)}. Give the lab this ledger's release and a new export of the "
            "claim, and have it measured again."
        )
    return plan


def _request_for(uow: UnitOfWork, actor: Actor, run: RunView, offer: Offer, plan: Plan) -> Rerun:
    """The queued rerun that the agent could have taken here, or else a new one.

    One that is running is left to its agent, whose verdict must not be lost.
    """
    fitting = [
        rerun
        for rerun in open_reruns_of(uow.snapshot, run)
        if (rerun.state, rerun.check_only) == (RerunState.QUEUED, plan.check_only)
        and not offer.objection(rerun.needs)
    ]
    if fitting:
        return uow.get(Rerun, min(fitting, key=lambda rerun: rerun.any_hardware).id)
    claimed = run.environment.model.spec.hardware
    elsewhere = bool(offer.objection(Needs(plan.kind, claimed)))
    return uow.add(Rerun.request(actor.name, run.digest, claimed, plan, any_hardware=elsewhere))
