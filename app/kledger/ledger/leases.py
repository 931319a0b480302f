"""A runner's hold on a rerun: claimed, kept by heartbeats, and given back or lost."""

import re
from dataclasses import dataclass

from kledger.ledger.access import HOUSEKEEPER, Actor, require
from kledger.ledger.corrections import checked_reason
from kledger.ledger.opened import Ledger
from kledger.ledger.work import Work
from kledger.store import heartbeats
from kledger.views.principals import find_principal
from kledger.views.reruns import RerunView, next_for, now_in, require_rerun
from kledger.views.run_bundles import plan_rerun
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates import Rerun
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import Lease, RerunState
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.manifests import Hardware
from kledger_domain.manifests.fields import parse


@dataclass(frozen=True)
class Station:
    """The device that an agent serves."""

    hardware: Hardware
    device: str

    @classmethod
    def of(cls, hardware: object, device: str) -> "Station":
        if not (0 < len(device) <= 200 and device.isprintable()):
            raise invalid("Give the device's UUID, in up to 200 characters.", "device")
        try:
            described = parse(Hardware, hardware)
        except Refusal as refusal:
            raise refusal.under("hardware") from None
        if not described.label.isprintable() or len(str(described.document())) > 1000:
            raise invalid("Describe the hardware in short, printable text.", "hardware")
        return cls(described, device)


def claim_rerun(
    ledger: Ledger, actor: Actor | None, station: Station, lease_id: str, wanted: str | None = None
) -> str | None:
    """Take the oldest rerun that fits, or the `wanted` one. Returns its id.

    The agent names its lease, so that a claim whose answer was lost can be repeated.
    """
    actor = require(actor, Role.RUNNER, "claim a rerun")
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,64}", lease_id):
        raise invalid("Name the lease with 16 to 64 random letters and digits.", "lease")
    with ledger.write(actor) as work:
        runner = find_principal(work.snapshot, actor.name)
        if not (runner and runner.public_key):
            raise Refusal(ErrorCode.CONFLICT, "Register a signing key first: registerRunnerKey.")
        _note(work, actor, station)
        _release_expired(work)
        for running in now_in(work.snapshot, RerunState.RUNNING):
            if (held := running.facts.lease) and (held.runner, held.id) == (actor.name, lease_id):
                return _renew(work, running.id)
        while found := _next(work.snapshot, station, wanted):
            rerun = work.get(Rerun, found.id)
            try:
                builtin = plan_rerun(found.run).builtin
            except Refusal as refusal:
                rerun.fail(HOUSEKEEPER.name, refusal.message)
                work.record()
                continue
            hardware = station.hardware.document()
            rerun.claim(Lease(lease_id, actor.name, actor.owner, hardware, station.device, builtin))
            return _renew(work, found.id)
    return None


def _next(snapshot: Snapshot, station: Station, wanted: str | None) -> RerunView | None:
    if wanted is None:
        return next_for(snapshot, station.hardware.document())
    rerun = require_rerun(snapshot, wanted)
    return rerun if rerun.state is RerunState.QUEUED else None


def heartbeat(
    ledger: Ledger, actor: Actor | None, station: Station, held: tuple[str, str] | None = None
) -> None:
    """`held` is a rerun's id and its lease, which this renews."""
    actor = require(actor, Role.RUNNER, "send a heartbeat")
    with ledger.write(actor) as work:
        _note(work, actor, station)
        if held and held_rerun(work, actor, *held).state is RerunState.RUNNING:
            _renew(work, held[0])


def fail_rerun(
    ledger: Ledger, actor: Actor | None, rerun_id: str, lease_id: str, reason: str
) -> str:
    actor = require(actor, Role.RUNNER, "fail a rerun")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as work:
        rerun = held_rerun(work, actor, rerun_id, lease_id)
        if rerun.state is not RerunState.FAILED:
            rerun.fail(actor.name, reason)
        heartbeats.end_lease(work.transaction, rerun_id)
    return rerun_id


def release_rerun(
    ledger: Ledger, actor: Actor | None, rerun_id: str, lease_id: str, reason: str
) -> str:
    actor = require(actor, Role.RUNNER, "release a rerun")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as work:
        release(work, actor, held_rerun(work, actor, rerun_id, lease_id), reason)
    return rerun_id


def held_rerun(work: Work, actor: Actor, rerun_id: str, lease_id: str) -> Rerun:
    rerun = work.get(Rerun, require_rerun(work.snapshot, rerun_id).id)
    rerun.held_by(actor.name, lease_id)
    return rerun


def release(work: Work, actor: Actor, rerun: Rerun, reason: str) -> None:
    rerun.release(actor.name, reason)
    heartbeats.end_lease(work.transaction, str(rerun.id))


def release_expired(ledger: Ledger) -> None:
    if _expired(ledger.snapshot()):
        with ledger.write(HOUSEKEEPER) as work:
            _release_expired(work)


def forgive_outage(ledger: Ledger) -> None:
    """Give every lease its full time again: no agent could reach a server that was down."""
    if now_in(ledger.snapshot(), RerunState.RUNNING):
        with ledger.write(HOUSEKEEPER) as work:
            for rerun in now_in(work.snapshot, RerunState.RUNNING):
                _renew(work, rerun.id)


def _expired(snapshot: Snapshot) -> list[RerunView]:
    running = now_in(snapshot, RerunState.RUNNING)
    expiries = heartbeats.lease_expiries(snapshot.reader) if running else {}
    return [rerun for rerun in running if expiries.get(rerun.id, 0) <= snapshot.now]


def _release_expired(work: Work) -> None:
    for rerun in _expired(work.snapshot):
        reason = f"{rerun.runner} stopped sending heartbeats, and lost its lease."
        release(work, HOUSEKEEPER, work.get(Rerun, rerun.id), reason)
    work.record()


def _renew(work: Work, rerun_id: str) -> str:
    heartbeats.renew_lease(work.transaction, rerun_id, work.settings.lease_seconds)
    return rerun_id


def _note(work: Work, actor: Actor, station: Station) -> None:
    heartbeats.note_agent(work.transaction, actor.name, station.device, station.hardware.document())
