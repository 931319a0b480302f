"""Asking for reruns of all the claims that match a filter."""

from dataclasses import dataclass, field
from datetime import timedelta

from kledger.ledger.access import Actor, require
from kledger.ledger.reruns import RerunRequests
from kledger.ledger.unit_of_work import Ledger
from kledger.views.paging import PageInfo
from kledger.views.reruns.view import fetch_reruns, rerun_ids_of
from kledger.views.runs.bundles import plan_of
from kledger.views.runs.filters import RunFilter
from kledger.views.runs.lists import RunOrder, list_runs
from kledger.views.runs.view import RunView, fetch_runs
from kledger_domain.aggregates.principal import Role
from kledger_domain.errors import Refusal, invalid, not_found
from kledger_domain.proofs.entries import from_micros
from kledger_domain.verification.plan import without_times
from kledger_domain.verification.verdicts import Verdict

_MOST_DAYS = 36_500
_PER_WRITE = 100


@dataclass(frozen=True)
class BulkRequest:
    """The reruns that are wanted. A claim with a verdict from the last `keep_days` needs none."""

    any_hardware: bool
    check_only: bool
    keep_days: int
    dry_run: bool


@dataclass
class Requested:
    """What became of one page of the runs that match. Runs are given by digest."""

    page_info: PageInfo
    hints: list[str]
    rerun_ids: list[str] = field(default_factory=list)
    already_open: int = 0
    kept_ids: list[str] = field(default_factory=list)
    """The reruns whose recent verdicts make a new one needless."""
    due: list[str] = field(default_factory=list)
    """The claims that a dry run would have queued."""
    skipped: dict[str, Refusal] = field(default_factory=dict)


def request_reruns(
    ledger: Ledger,
    actor: Actor | None,
    chosen: RunFilter,
    first: int,
    after: str | None,
    wanted: BulkRequest,
) -> Requested:
    """Queue or join a rerun of each claim on a page of matching runs, in order of ingestion.

    They are written a hundred at a time, so that other writers need not wait for them all.
    """
    actor = require(actor, Role.CONTRIBUTOR, "request reruns")
    if not 0 <= wanted.keep_days <= _MOST_DAYS:
        raise invalid(f"Give 0 to {_MOST_DAYS:,} days.", "keepDays")
    snapshot = ledger.snapshot()
    page = list_runs(snapshot, chosen, RunOrder.INGESTED, first, after)
    if not (page.nodes or page.page_info.has_next_page or after):
        raise not_found(" ".join(["No run matches.", *page.hints]), "filter")
    done, due = Requested(page.page_info, list(page.hints)), []
    for run in page.nodes:
        try:
            if run.facts.measured is not None:
                raise invalid("It is the result of a rerun. To rerun it too, ask for it by name.")
            if kept := _recent_verdict(run, wanted):
                done.kept_ids.append(kept)
                continue
            if wanted.dry_run:
                without_times(plan_of(run)) if wanted.check_only else plan_of(run)
            due.append(run.digest)
        except Refusal as refusal:
            done.skipped[run.digest] = refusal
    in_order = [run.digest for run in page.nodes]
    snapshot.release()
    if wanted.dry_run:
        done.due = due
        return done
    for start in range(0, len(due), _PER_WRITE):
        _request_together(ledger, actor, due[start : start + _PER_WRITE], wanted, done)
    done.skipped = {d: done.skipped[d] for d in in_order if d in done.skipped}
    return done


def _request_together(
    ledger: Ledger, actor: Actor, digests: list[str], wanted: BulkRequest, done: Requested
) -> None:
    flags = {"any_hardware": wanted.any_hardware, "check_only": wanted.check_only}
    requested, skipped = [], {}
    try:
        with ledger.write(actor) as uow:
            runs = fetch_runs(snapshot := uow.snapshot, digests)
            requests = RerunRequests(uow, actor, runs.values())
            for digest in digests:
                try:
                    requested.append(requests.add(runs[digest], **flags))
                except Refusal as refusal:
                    skipped[digest] = refusal
            snapshot.release()
    except Refusal as refusal:
        # A write that passes the daily quota is refused whole, though some of it may fit.
        if len(digests) > 1:
            for digest in digests:
                _request_together(ledger, actor, [digest], wanted, done)
            return
        requested, skipped = [], {digests[0]: refusal}
    done.rerun_ids += (rerun_id for rerun_id, _ in requested)
    done.already_open += sum(was_open for _, was_open in requested)
    done.skipped |= skipped


def _recent_verdict(run: RunView, wanted: BulkRequest) -> str | None:
    """The id of the newest rerun within `keep_days` that answers what a new one would."""
    if not (wanted.keep_days and run.facts.outcomes):
        return None
    since = from_micros(run.snapshot.now) - timedelta(days=wanted.keep_days)
    verdicts = [
        (rerun.finished_at, rerun.id)
        for rerun in fetch_reruns(run.snapshot, rerun_ids_of(run)).values()
        if rerun.finished_at and rerun.finished_at > since and not rerun.withdrawn
        if wanted.check_only or not (rerun.hindered or rerun.check_only)
        if wanted.any_hardware or rerun.verdict is not Verdict.OTHER_HARDWARE
    ]
    return max(verdicts)[1] if verdicts else None
