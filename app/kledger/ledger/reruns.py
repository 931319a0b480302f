"""Asking for a rerun, and taking the request back."""

from kledger.ledger.access import Actor, require
from kledger.ledger.corrections import checked_reason
from kledger.ledger.opened import Ledger
from kledger.store import heartbeats
from kledger.views.reruns import count_open, open_reruns_of, require_rerun
from kledger.views.run_bundles import plan_rerun
from kledger.views.run_lookup import require_run
from kledger_domain.aggregates import Rerun
from kledger_domain.aggregates.principal import Role
from kledger_domain.errors import Refusal


def request_rerun(
    ledger: Ledger, actor: Actor | None, ref: str, *, any_hardware: bool = False
) -> str:
    """Returns the id of the new request, or of an equal one that is still open."""
    actor = require(actor, Role.CONTRIBUTOR, "request a rerun")
    with ledger.write(actor) as work:
        run = require_run(work.snapshot, ref)
        try:
            plan_rerun(run)
        except Refusal as refusal:
            raise refusal.under("run") from None
        for rerun in open_reruns_of(work.snapshot, run):
            if rerun.any_hardware == any_hardware:
                return rerun.id
        if not actor.is_maintainer:
            opened = count_open(work.snapshot, actor.name) + 1
            ledger.settings.check("max_open_reruns", opened, "You would have {} open reruns")
        hardware = run.environment.model.spec.hardware
        request = Rerun.request(actor.name, run.digest, hardware, any_hardware=any_hardware)
        return str(work.add(request).id)


def cancel_rerun(ledger: Ledger, actor: Actor | None, rerun_id: str, reason: str) -> str:
    actor = require(actor, Role.CONTRIBUTOR, "cancel a rerun")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as work:
        rerun = work.get(Rerun, require_rerun(work.snapshot, rerun_id).id)
        if rerun.requester != actor.name:
            require(actor, Role.MAINTAINER, "cancel someone else's rerun")
        rerun.cancel(actor.name, reason)
        heartbeats.end_lease(work.transaction, str(rerun.id))
    return str(rerun.id)
