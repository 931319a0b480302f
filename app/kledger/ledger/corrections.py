"""A maintainer's corrections. Each is one more event, with its reason; nothing is edited."""

from datetime import datetime

from kledger.ledger.access import Actor, require
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.store import blobs
from kledger.views.reruns.view import open_reruns_of
from kledger.views.runs.lookup import require_run
from kledger.views.runs.posts import PostView, find_post
from kledger.views.runs.view import RunView, run_by_digest
from kledger_domain.aggregates import Rerun, Run
from kledger_domain.aggregates.principal import Role
from kledger_domain.digests import id_from_digest, short
from kledger_domain.errors import conflict, invalid, not_found
from kledger_domain.limits import Limits


def checked_reason(limits: Limits, reason: str) -> str:
    """Return a reason without surrounding space. Raises `Refusal` if it is empty or too long."""
    if not reason.strip():
        raise invalid("Give a reason. It stays in the log permanently.", "reason")
    limits.check("max_report_chars", len(reason), "The reason has {} characters", ("reason",))
    return reason.strip()


def require_repeat(
    actor: Actor, reason: str, done: str, by: str, at: datetime | None, because: str | None
) -> None:
    """Check a command whose work is `done` already. Raises `Refusal` unless it is an exact repeat.

    A double click or a retry then succeeds, while a reason that is not recorded never seems to be.
    """
    if (actor.name, reason) != (by, because):
        when = f" on {at:%Y-%m-%d} at {at:%H:%M:%S} UTC" if at else ""
        message = f"{done} already, by {by}{when}: {(because or '')[:300]!r}."
        raise conflict(f"{message} Your text was not recorded.")


def retract_run(ledger: Ledger, actor: Actor | None, ref: str, reason: str) -> str:
    """Retract the run that `ref` names, and cancel its open reruns. Returns its digest."""
    actor = require(actor, Role.MAINTAINER, "retract a run")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        run = require_run(uow.snapshot, ref)
        if done := run.retraction:
            require_repeat(actor, reason, "The run was retracted", done.actor, done.at, done.reason)
        retract(uow, actor, uow.run(run.digest), reason)
    return run.digest


def retract(uow: UnitOfWork, actor: Actor, run: Run, reason: str, at: str | None = None) -> None:
    """Retract a run, and cancel its open reruns, since no claim is left to check."""
    if not run.retracted and (view := run_by_digest(uow.snapshot, run.digest)):
        for rerun in open_reruns_of(uow.snapshot, view):
            uow.get(Rerun, rerun.id).cancel(actor.name, "The run was retracted.")
    run.retract(actor.name, reason, at)


def supersede_run(
    ledger: Ledger, actor: Actor | None, ref: str, by: str, reason: str, *, dry_run: bool = False
) -> str:
    """Mark the run `ref` as replaced by the run `by`. Returns the replaced run's digest.

    A repeat with another successor or reason takes the place of the earlier one.
    """
    actor = require(actor, Role.MAINTAINER, "supersede a run")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        old, new = require_run(uow.snapshot, ref), require_run(uow.snapshot, by, "by")
        run, successors = uow.run(old.digest), successors_of(uow, new.digest)
        run.supersede(actor.name, successors, reason, reword=True)
        _check_successor(old, new, run_by_digest(uow.snapshot, successors[-1]))
        if dry_run:
            run.collect_events()
    return old.digest


def _check_successor(old: RunView, new: RunView, latest: RunView | None) -> None:
    """`latest` ends the chain of runs that supersede `new`, and is `new` if none does."""
    name, advice = f"Run {short(new.digest)}", "Name another run, or retract this one instead."
    if new.retraction:
        raise invalid(f"{name} is retracted. {advice}", "by")
    if latest and latest.retraction:
        message = f"{name} is superseded by {short(latest.digest)}, which is retracted. {advice}"
        raise invalid(message, "by")
    if old.operation and new.operation and old.problem != new.problem:
        theirs, ours = (
            f"{(operation.title or operation.name)[:200]!r} ({short(operation.problem_id)})"
            for operation in (new.operation, old.operation)
        )
        raise invalid(f"{name} is of another problem: {theirs}, not {ours}. {advice}", "by")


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
        if post.resolved:
            done = "The report was answered"
            require_repeat(actor, reason, done, *post.resolved, post.resolution)
        uow.discussion(post.run_digest).resolve_issue(actor.name, post.state, reason)
    return post.id


def hide_attestation(ledger: Ledger, actor: Actor | None, post_id: str, reason: str) -> str:
    """Stop showing an attestation's text, which stays stored. Returns its id."""
    actor = require(actor, Role.MAINTAINER, "hide an attestation")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        post = _require_post(uow, post_id, "attestation")
        if post.removed:
            done = f"The text was {'erased' if post.erased else 'hidden'}"
            require_repeat(actor, reason, done, *post.removed, post.hidden_reason)
        uow.discussion(post.run_digest).hide(actor.name, post.state, reason)
    return post.id


def erase_text(ledger: Ledger, actor: Actor | None, post_id: str, reason: str) -> str:
    """Delete an attestation's or a report's text, leaving its salted digest. Returns its id."""
    actor = require(actor, Role.MAINTAINER, "erase a text")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        post = _require_post(uow, post_id, "attestation", "issue")
        if post.erased and post.removed:
            require_repeat(actor, reason, "The text was erased", *post.removed, post.hidden_reason)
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
