"""Filtered, ordered pages of runs."""

from dataclasses import replace
from enum import StrEnum
from functools import lru_cache, partial

from sqlalchemy import Executable, Integer, false, func, literal_column, select

from kledger.views.paging import Listing, Order, Page
from kledger.views.runs.filters import CONDITIONS, ON_TRAITS, RunFilter, resolve_filter
from kledger.views.runs.view import RunView
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, runs


class RunOrder(StrEnum):
    """How to sort runs: by date of observation, by measured time, or in order of ingestion."""

    NEWEST = "NEWEST"
    OLDEST = "OLDEST"
    FASTEST = "FASTEST"
    INGESTED = "INGESTED"


ORDERS = {
    RunOrder.NEWEST: Order("newest", (runs.c.observed, runs.c.seq), descending=True),
    RunOrder.OLDEST: Order("oldest", (runs.c.observed, runs.c.seq)),
    RunOrder.FASTEST: Order("fastest", (runs.c.sort_ns, runs.c.seq)),
    RunOrder.INGESTED: Order("ingested", (runs.c.seq,)),
}
_FEW = 1000
_NAMED = Listing(runs, (at_position(runs), among(runs.c.seq, "seqs")))


@lru_cache(maxsize=256)
def _listing(names: tuple[str, ...]) -> Listing:
    return Listing(runs, (at_position(runs), *(CONDITIONS[name] for name in names)))


@lru_cache(maxsize=256)
def _some_matches(names: tuple[str, ...]) -> Executable:
    matches = select(runs.c.seq).where(*_listing(names).conditions)
    return matches.order_by(runs.c.traits).limit(literal_column(str(_FEW + 1), Integer))


@lru_cache(maxsize=256)
def _scanning(names: tuple[str, ...]) -> Listing:
    """The same runs as `_listing`, with the traits hidden from the planner's choice of index."""
    tests = (
        func.coalesce(CONDITIONS[name], false()) if name in ON_TRAITS else CONDITIONS[name]
        for name in names
    )
    return Listing(runs, (at_position(runs), *tests))


def list_runs(
    snapshot: Snapshot, query: RunFilter, order: RunOrder, first: int, after: str | None
) -> Page[RunView]:
    """Return a page of the runs that match a filter, with hints on values that no run has.

    A prepared SQL plan cannot know whether a value is rare, so this probes first. If few runs
    match, they are fetched and sorted. If many do, scanning the runs in order fills a page quickly.
    """
    hints: list[str] = []
    names, values = resolve_filter(snapshot, query, hints)
    listing, seqs = _scanning(names), []
    if ON_TRAITS.intersection(names):
        seqs = [row.seq for row in snapshot.rows(_some_matches(names), **values)]
        listing = _NAMED if len(seqs) <= _FEW else listing
    page = listing.page(snapshot, ORDERS[order], first, after, RunView, seqs=seqs, **values)
    return replace(page, count=partial(_listing(names).count, snapshot, **values), hints=hints)
