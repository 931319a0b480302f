"""Asking for reruns of all the claims that match a filter."""

from typing import NamedTuple

from kledger.ledger.access import Actor, require
from kledger.ledger.reruns import request_rerun
from kledger.ledger.unit_of_work import Ledger
from kledger.views.paging import PageInfo
from kledger.views.runs.filters import RunFilter
from kledger.views.runs.lists import RunOrder, list_runs
from kledger_domain.aggregates.principal import Role
from kledger_domain.errors import ErrorCode, Refusal


class Requested(NamedTuple):
    """What became of one page of the runs that match."""

    rerun_ids: list[str]
    skipped: dict[str, Refusal]
    """Why each of the others has no rerun, by digest."""
    page_info: PageInfo
    hints: list[str]


def request_reruns(
    ledger: Ledger,
    actor: Actor | None,
    chosen: RunFilter,
    first: int,
    after: str | None,
    *,
    any_hardware: bool,
    check_only: bool,
) -> Requested:
    """Queue or join a rerun of each claim on a page of matching runs, in order of ingestion.

    Each is a write of its own, so that other writers need not wait for them all.
    """
    require(actor, Role.CONTRIBUTOR, "request reruns")
    snapshot = ledger.snapshot()
    page = list_runs(snapshot, chosen, RunOrder.INGESTED, first, after)
    is_result = {run.digest: run.facts.measured is not None for run in page.nodes}
    snapshot.release()
    if not (is_result or page.page_info.has_next_page or after):
        raise Refusal(ErrorCode.NOT_FOUND, " ".join(["No run matches.", *page.hints]), ["filter"])
    done = Requested([], {}, page.page_info, list(page.hints))
    for digest in is_result:
        if is_result[digest]:
            message = "It is the result of a rerun. To rerun it too, ask for it by name."
            done.skipped[digest] = Refusal(ErrorCode.INVALID, message)
            continue
        try:
            rerun_id, _ = request_rerun(
                ledger, actor, digest, any_hardware=any_hardware, check_only=check_only
            )
            done.rerun_ids.append(rerun_id)
        except Refusal as refusal:
            done.skipped[digest] = refusal
    return done
