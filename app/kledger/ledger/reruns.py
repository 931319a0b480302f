"""The commands that request a rerun, lease it to an agent, and complete, fail or release it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from uuid import UUID

from kledger.ledger.access import THE_LEDGER, Actor, require
from kledger.ledger.corrections import checked_reason, require_repeat
from kledger.ledger.definitions import IngestResult
from kledger.ledger.ingest import store_bundles
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.store import heartbeats
from kledger.views.definitions import find_artifact
from kledger.views.principals import find_principal
from kledger.views.reruns.view import (
    RerunView,
    count_open,
    open_reruns_by_run,
    queue_heads,
    require_rerun,
    reruns_in_state,
)
from kledger.views.runs.bundles import claim_of, claim_with_samples, plan_of
from kledger.views.runs.lookup import require_run
from kledger.views.runs.view import RunView, run_by_digest
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates import Principal, Rerun
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import RerunState, Result
from kledger_domain.bundles import Bundle, parse_bundle
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, at_field, conflict, invalid
from kledger_domain.limits import Limits
from kledger_domain.manifests import Hardware
from kledger_domain.manifests.fields import parse
from kledger_domain.proofs import statements
from kledger_domain.provenance import RERUN_SOURCE, Provenance
from kledger_domain.verification.methods import facts_about
from kledger_domain.verification.plan import Offer, without_times
from kledger_domain.verification.rules import Judged, WrongWorkload, judge_result
from kledger_domain.verification.verdicts import RULES_VERSION, Lease


@dataclass(frozen=True)
class AgentDevice:
    """The device that an agent serves."""

    hardware: Hardware
    uuid: str

    @classmethod
    def of(cls, hardware: object, uuid: str) -> "AgentDevice":
        """Validate the hardware and UUID that an agent sent. Raises `Refusal`."""
        if not (0 < len(uuid) <= 200 and uuid.isprintable()):
            raise invalid("Give the device's UUID, in up to 200 characters.", "device")
        with at_field("hardware"):
            parsed = parse(Hardware, hardware)
        if not parsed.label.isprintable() or len(str(parsed.document())) > 1000:
            raise invalid("Describe the hardware in short, printable text.", "hardware")
        return cls(parsed, uuid)


def request_rerun(
    ledger: Ledger,
    actor: Actor | None,
    ref: str,
    *,
    any_hardware: bool = False,
    check_only: bool = False,
) -> tuple[str, bool]:
    """Queue a rerun, or join an equal open one. Returns its id, and whether it was open."""
    actor = require(actor, Role.CONTRIBUTOR, "request a rerun")
    with ledger.write(actor) as uow:
        run = require_run(uow.snapshot, ref)
        requests = RerunRequests(uow, actor, [run])
        return requests.add(run, any_hardware=any_hardware, check_only=check_only)


class RerunRequests:
    """One actor's requests, within one write, for at most one rerun of each of some runs."""

    def __init__(self, uow: UnitOfWork, actor: Actor, runs: Collection[RunView]) -> None:
        self._uow, self._actor = uow, actor
        self._open = open_reruns_by_run(uow.snapshot, runs)
        uow.prefetch([UUID(rerun.id) for reruns in self._open.values() for rerun in reruns])
        self._opened = 0 if actor.is_maintainer else count_open(uow.snapshot, actor.name)

    def add(self, run: RunView, *, any_hardware: bool, check_only: bool) -> tuple[str, bool]:
        """Queue or join a rerun, as `request_rerun` does. Raises `Refusal` before any change."""
        uow, actor = self._uow, self._actor
        with at_field("run"):
            plan = without_times(plan_of(run)) if check_only else plan_of(run)
        for rerun in self._open[run.seq]:
            if (rerun.any_hardware, rerun.check_only) == (any_hardware, check_only):
                uow.get(Rerun, rerun.id).join(actor.name)
                return rerun.id, True
        if not actor.is_maintainer:
            what = "You would have {} open reruns"
            uow.settings.check("max_open_reruns", self._opened + 1, what)
        self._opened += 1
        hardware = run.environment.model.spec.hardware
        request = Rerun.request(actor.name, run.digest, hardware, plan, any_hardware=any_hardware)
        return str(uow.add(request).id), False


def cancel_rerun(
    ledger: Ledger, actor: Actor | None, rerun_id: str, reason: str, withdraw: bool | None = None
) -> str:
    """Cancel a rerun or, with `withdraw`, take back only the actor's request. Returns its id.

    By default a contributor withdraws if others asked too, and anyone else cancels.
    """
    actor = require(actor, Role.CONTRIBUTOR, "cancel a rerun")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        view = require_rerun(uow.snapshot, rerun_id)
        rerun, asked = uow.get(Rerun, view.id), actor.name in view.requesters
        shares = asked and len(view.requesters) > 1 and not actor.is_maintainer
        has_left = not asked and actor.name in rerun.withdrawals
        if withdraw is None:
            withdraw = (shares or has_left) and not actor.is_maintainer
        if withdraw and has_left:
            earlier = rerun.withdrawals[actor.name]
            require_repeat(actor, reason, "Your request was withdrawn", actor.name, None, earlier)
        elif view.cancelled_by:
            done, earlier = "The rerun was cancelled", view.facts.reason or ""
            require_repeat(actor, reason, done, view.cancelled_by, view.finished_at, earlier)
        elif withdraw:
            rerun.withdraw(actor.name, reason)
        elif shares and not view.finished_at:
            raise conflict("Others want this rerun too. You can only withdraw your own request.")
        else:
            if not asked:
                require(actor, Role.MAINTAINER, "cancel someone else's rerun")
            rerun.cancel(actor.name, reason)
    return view.id


def claim_rerun(
    ledger: Ledger,
    actor: Actor | None,
    device: AgentDevice,
    lease_id: str,
    *,
    wanted: str | None,
    kinds: Collection[str],
    rules: Collection[int],
) -> str | None:
    """Lease the oldest rerun that fits the agent, or the `wanted` one. Returns its id.

    The agent chooses the lease's id, so that it can retry if the response is lost.
    """
    actor = require(actor, Role.RUNNER, "claim a rerun")
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,64}", lease_id):
        raise invalid("Name the lease with 16 to 64 random letters and digits.", "lease")
    if RULES_VERSION not in rules:
        older = "this agent" if max(rules, default=0) < RULES_VERSION else "the ledger's server"
        message = f"This ledger judges by version {RULES_VERSION} of the rules. Upgrade {older}."
        raise conflict(message, "rules")
    offer = Offer(device.hardware, kinds)
    with ledger.write(actor) as uow:
        runner = find_principal(uow.snapshot, actor.name)
        if not (runner and runner.public_key):
            raise conflict("Register a signing key first: registerRunnerKey.")
        _note_agent(uow, actor, device)
        _release_expired(uow)
        for running in reruns_in_state(uow.snapshot, RerunState.RUNNING):
            lease = running.facts.lease
            if lease and (lease.runner, lease.id) == (actor.name, lease_id):
                return _renew(uow, running.id)
        while found := _next_rerun(uow.snapshot, offer, wanted):
            rerun = uow.get(Rerun, found.id)
            try:
                plan = plan_of(found.run)
                plan = without_times(plan) if found.check_only else plan
            except Refusal as refusal:
                rerun.fail(THE_LEDGER.name, refusal.message)
                uow.record()
                continue
            holder = (actor.name, actor.owner, device.hardware.document(), device.uuid)
            rerun.claim(Lease(lease_id, *holder, plan.builtin, plan, uow.transaction.head.origin))
            return _renew(uow, found.id)
    return None


def _next_rerun(snapshot: Snapshot, offer: Offer, wanted: str | None) -> RerunView | None:
    if wanted is None:
        return next((r for r in queue_heads(snapshot) if not offer.objection(r.needs)), None)
    rerun = require_rerun(snapshot, wanted)
    if rerun.state is not RerunState.QUEUED:
        return None
    if objection := offer.objection(rerun.needs):
        raise conflict(objection)
    return rerun


def heartbeat(
    ledger: Ledger,
    actor: Actor | None,
    device: AgentDevice,
    lease: tuple[str, str] | None = None,
    *,
    leaving: bool = False,
) -> None:
    """Record that an agent is alive or leaving, and renew `lease`: (rerun id, lease id)."""
    actor = require(actor, Role.RUNNER, "send a heartbeat")
    with ledger.write(actor) as uow:
        _note_agent(uow, actor, device, leaving=leaving)
        if lease and _leased(uow, actor, *lease)[0].state is RerunState.RUNNING:
            _renew(uow, lease[0])


def complete_rerun(
    ledger: Ledger,
    actor: Actor | None,
    rerun_id: str,
    lease_id: str,
    document: object,
    envelope: object,
) -> str:
    """Check a runner's signed result, judge it, and record it with its verdict."""
    actor = require(actor, Role.RUNNER, "complete a rerun")
    result = parse_result(document, ledger.settings)
    with ledger.write(actor) as uow:
        rerun, lease = _leased(uow, actor, rerun_id, lease_id)
        run = require_rerun(uow.snapshot, rerun_id).run
        key = uow.get(Principal, Principal.id_of(actor.name)).public_key or ""
        signed = statements.verify(envelope, key, rerun_id, lease, claim_of(run), result)
        if rerun.state is not RerunState.RUNNING:
            return rerun_id
        if lease.rules != RULES_VERSION:
            rerun.release(actor.name, "It was leased before the ledger's upgrade to newer rules.")
            return rerun_id
        try:
            judged = judge(uow, run, result, lease)
        except WrongWorkload as mismatch:
            rerun.fail(actor.name, str(mismatch))
            return rerun_id
        _refuse_replay(uow, result)
        record_result(uow, actor, rerun, result, signed, judged)
    return rerun_id


def parse_result(document: object, limits: Limits) -> Bundle:
    """Parse a result's run and raw samples, dropping anything else that the runner sent."""
    with at_field("bundle"):
        sent = parse_bundle(document, limits)
    samples = [file for file in sent.artifacts if file.digest == sent.run.spec.samples_digest]
    if not samples:
        raise invalid("The result must carry the raw samples that it names.", "artifacts")
    provenance = Provenance.model_validate({"source": RERUN_SOURCE})
    return Bundle(
        sent.run, sent.protocol, sent.environment, artifacts=(samples[0],), provenance=provenance
    )


def judge(uow: UnitOfWork, run: RunView, result: Bundle, lease: Lease) -> Judged:
    """Judge a result by this ledger's band and findings. Raises `Refusal` or `WrongWorkload`."""
    claim, findings = claim_of(run), run.finding_codes.split()
    facts = facts_about(claim_with_samples(run), result)
    return judge_result(claim, findings, result, lease, uow.settings.tolerance, facts)


def record_result(
    uow: UnitOfWork, runner: Actor, rerun: Rerun, result: Bundle, envelope: Json, judged: Judged
) -> None:
    """Store a result's run with a runner's rights, and then complete its rerun."""
    store_bundles(uow, runner, [result], IngestResult())
    uow.record()
    outcome = Result(result.run.digest, result.artifacts[0].digest, judged.sound, envelope)
    uow.add(rerun).complete(runner.name, outcome, judged.judgement)


def _refuse_replay(uow: UnitOfWork, result: Bundle) -> None:
    # A wrong candidate has no times, so its samples file may well be the same twice.
    timed = result.run.spec.status == "passed"
    if run_by_digest(uow.snapshot, result.run.digest) or (
        timed and find_artifact(uow.snapshot, result.artifacts[0].digest)
    ):
        message = "The ledger already holds this measurement. Each rerun needs a new one."
        raise conflict(message, "bundle")


def fail_rerun(
    ledger: Ledger, actor: Actor | None, rerun_id: str, lease_id: str, reason: str
) -> str:
    """End a held rerun with a cause and no verdict."""
    actor = require(actor, Role.RUNNER, "fail a rerun")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        rerun, _ = _leased(uow, actor, rerun_id, lease_id)
        if rerun.state is not RerunState.FAILED:
            rerun.fail(actor.name, reason)
    return rerun_id


def release_rerun(
    ledger: Ledger, actor: Actor | None, rerun_id: str, lease_id: str, reason: str
) -> str:
    """Return a held rerun to the queue."""
    actor = require(actor, Role.RUNNER, "release a rerun")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        _leased(uow, actor, rerun_id, lease_id)[0].release(actor.name, reason)
    return rerun_id


def release_expired(ledger: Ledger) -> None:
    """Take reruns from the runners that stopped sending heartbeats."""
    if _expired(ledger.snapshot()):
        with ledger.write(THE_LEDGER) as uow:
            _release_expired(uow)


def renew_all_leases(ledger: Ledger) -> None:
    """Renew every lease after an outage, during which agents could not send heartbeats."""
    if reruns_in_state(ledger.snapshot(), RerunState.RUNNING):
        with ledger.write(THE_LEDGER) as uow:
            for rerun in reruns_in_state(uow.snapshot, RerunState.RUNNING):
                _renew(uow, rerun.id)


def _leased(uow: UnitOfWork, actor: Actor, rerun_id: str, lease_id: str) -> tuple[Rerun, Lease]:
    rerun = uow.get(Rerun, require_rerun(uow.snapshot, rerun_id).id)
    return rerun, rerun.held_by(actor.name, lease_id)


def _expired(snapshot: Snapshot) -> list[RerunView]:
    running = reruns_in_state(snapshot, RerunState.RUNNING)
    expiries = heartbeats.lease_expiries(snapshot.reader) if running else {}
    return [rerun for rerun in running if expiries.get(rerun.id, 0) <= snapshot.now]


def _release_expired(uow: UnitOfWork) -> None:
    for rerun in _expired(uow.snapshot):
        reason = f"{rerun.runner} stopped sending heartbeats, and lost its lease."
        uow.get(Rerun, rerun.id).lose_lease(reason)
    uow.record()


def _renew(uow: UnitOfWork, rerun_id: str) -> str:
    heartbeats.renew_lease(uow.transaction, rerun_id, uow.settings.lease_seconds)
    return rerun_id


def _note_agent(
    uow: UnitOfWork, actor: Actor, device: AgentDevice, *, leaving: bool = False
) -> None:
    hardware = device.hardware.document()
    heartbeats.note_agent(uow.transaction, actor.name, device.uuid, hardware, leaving=leaving)
