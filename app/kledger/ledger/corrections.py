"""A maintainer's corrections. Each is one more event, with its reason; nothing is edited."""

from kledger.ledger.access import Actor, require
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.store import blobs
from kledger.views.reruns.view import open_reruns_of
from kledger.views.runs.lookup import require_run
from kledger.views.runs.posts import PostView, find_post
from kledger.views.runs.view import run_by_digest
from kledger_domain.aggregates import Rerun, Run
from kledger_domain.aggregates.principal import Role
from kledger_domain.digests import id_from_digest
from kledger_domain.errors import invalid, not_found
from kledger_domain.limits import Limits


def checked_reason(limits: Limits, reason: str) -> str:
    """Return a reason without surrounding space. Raises `Refusal` if it is empty or too long."""
    if not reason.strip():
        raise invalid("Give a reason. It stays in the log permanently.", "reason")
    limits.check("max_report_chars", len(reason), "The reason has {} characters", ("reason",))
    return reason.strip()


def retract_run(ledger: Ledger, actor: Actor | None, ref: str, reason: str) -> str:
    """Retract the run that `ref` names, and cancel its open reruns. Returns its digest."""
    actor = require(actor, Role.MAINTAINER, "retract a run")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        digest = require_run(uow.snapshot, ref).digest
        retract(uow, actor, uow.run(digest), reason)
    return digest


def retract(uow: UnitOfWork, actor: Actor, run: Run, reason: str, at: str | None = None) -> None:
    """Retract a run, and cancel its open reruns, since no claim is left to check."""
    if not run.retracted and (view := run_by_digest(uow.snapshot, run.digest)):
        for rerun in open_reruns_of(uow.snapshot, view):
            uow.get(Rerun, rerun.id).cancel(actor.name, "The run was retracted.")
    run.retract(actor.name, reason, at)


def supersede_run(ledger: Ledger, actor: Actor | None, ref: str, by: str, reason: str) -> str:
    """Mark the run `ref` as replaced by the run `by`. Returns the replaced run's digest."""
    actor = require(actor, Role.MAINTAINER, "supersede a run")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        digest = require_run(uow.snapshot, ref).digest
        successors = successors_of(uow, require_run(uow.snapshot, by, "by").digest)
        uow.run(digest).supersede(actor.name, successors, reason)
    return digest


def successors_of(uow: UnitOfWork, digest: str) -> list[str]:
    """List the digests of this run, the one that supersedes it, and so on, as far as known."""
    chain = [digest]
    while (run := uow.find(Run, id_from_digest(chain[-1]))) and run.superseded_by:
        chain.append(run.superseded_by)
    return chain


def resolve_issue(ledger: Ledger, actor: Actor | None, post_id: str, reason: str) -> str:
    """Close an issue report, with `reason` as its resolution. Returns its id."""
    actor = require(actor, Role.MAINTAINER, "resolve an issue")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        post = _require_post(uow, post_id, "issue")
        uow.discussion(post.run_digest).resolve_issue(actor.name, post.state, reason)
    return post.id


def hide_attestation(ledger: Ledger, actor: Actor | None, post_id: str, reason: str) -> str:
    """Stop showing an attestation's text, which stays stored. Returns its id."""
    actor = require(actor, Role.MAINTAINER, "hide an attestation")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        post = _require_post(uow, post_id, "attestation")
        uow.discussion(post.run_digest).hide(actor.name, post.state, reason)
    return post.id


def erase_text(ledger: Ledger, actor: Actor | None, post_id: str, reason: str) -> str:
    """Delete an attestation's or a report's text, leaving its salted digest. Returns its id."""
    actor = require(actor, Role.MAINTAINER, "erase a text")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        post = _require_post(uow, post_id, "attestation", "issue")
        uow.discussion(post.run_digest).erase(actor.name, post.state, reason)
        blobs.remove_text(uow.transaction, post.state.text)
    blobs.drop_old_pages(ledger.database)
    return post.id


def _require_post(uow: UnitOfWork, post_id: str, *kinds: str) -> PostView:
    post = find_post(uow.snapshot, post_id.strip().lower())
    if post is None or post.kind not in kinds:
        message = f"No {' or '.join(kinds)} has this id. `kledger show REF` lists a run's."
        raise not_found(message, "id")
    return post
