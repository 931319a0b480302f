"""Comparison groups, the history of each one's fastest run, and comparisons with a base run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from sqlalchemy import bindparam, or_, select

from kledger.views.events import EventView, fetch_events
from kledger.views.facts import run_facts
from kledger.views.paging import Page, check_size, latest, numbered_page
from kledger.views.runs.bundles import claim_with_samples
from kledger.views.runs.lookup import require_run
from kledger.views.runs.view import RUNS, RunView
from kledger.views.snapshot import Snapshot
from kledger.views.standings import Record
from kledger.views.tables import NO_TIME, among, runs
from kledger_domain.digests import short
from kledger_domain.errors import invalid
from kledger_domain.evidence.comparison import ComparedRun, RunComparison, compare_bundles
from kledger_domain.proofs.entries import from_micros
from kledger_domain.units import duration

_BY_SEQ = RUNS.where(among(runs.c.seq))
_ONE_MEMBER = RUNS.where(
    or_(runs.c.group_id == bindparam("key"), runs.c.comparison_key == bindparam("key"))
).limit(1)
_FACTS_FROM = select(runs.c.stored_facts).where(
    runs.c.seq == bindparam("seq"), runs.c.since == bindparam("since")
)


class RecordView:
    """The period during which one run was the fastest ranked run of its group."""

    def __init__(self, snapshot: Snapshot, record: Record) -> None:
        self.snapshot = snapshot
        self.holder, self.since, self.until, self.beaten_by = record
        snapshot.seen[RecordView].append(self)

    def _run(self, seq: int) -> RunView | None:
        seen = self.snapshot.seen[RecordView]
        return self.snapshot.load(fetch_by_seq, seq, lambda: (r.holder.seq for r in seen))

    def _event(self, position: int) -> EventView | None:
        seen = self.snapshot.seen[RecordView]
        return self.snapshot.load(
            fetch_events, position, lambda: (p for r in seen for p in (r.since, r.until))
        )

    @property
    def run(self) -> RunView | None:
        """The run that held the record."""
        return self._run(self.holder.seq)

    @property
    def began(self) -> EventView | None:
        """The event that gave the run the record."""
        return self._event(self.since)

    @property
    def ended(self) -> EventView | None:
        """The event that took the record away, or None while it stands."""
        return self._event(self.until) if self.until else None

    @property
    def ended_because(self) -> str | None:
        """Which run beat the holder, or why it became unranked; None while the record stands."""
        if self.until is None:
            return None
        if self.beaten_by and (by := self._run(self.beaten_by.seq)):
            figure = by.headline if by.primary_ns is None else duration(by.primary_ns)
            return f"Beaten by {short(by.digest)}, at {figure}."
        row = self.snapshot.rows(_FACTS_FROM, seq=self.holder.seq, since=self.until)[0]
        return " ".join(run_facts(row.stored_facts).unranked)


class DatedRecordView(NamedTuple):
    """A run that was its group's fastest when it was measured, and when it was beaten."""

    run: RunView
    beaten_at: datetime | None


class StepView(NamedTuple):
    """A time that was its group's record, and when it was measured."""

    observed_at: datetime
    ns: float


def fetch_by_seq(snapshot: Snapshot, seqs: Collection[int]) -> dict[int, RunView]:
    """Load runs by `seq`, the position at which each was ingested."""
    return {row.seq: RunView(snapshot, row) for row in snapshot.rows_for(_BY_SEQ, seqs)}


class GroupView:
    """A comparison group: the runs with the same workload, protocol, environment and metric."""

    def __init__(self, member: RunView) -> None:
        self._member = member
        self.snapshot = member.snapshot
        self.id = member.group_id
        self.key = member.comparison_key
        self.metric = member.metric

    def __getattr__(self, role: str) -> Any:
        """The definitions that all members share."""
        return getattr(self._member, role)

    @property
    def run_count(self) -> int:
        """The number of runs in the group, ranked or not."""
        return len(self._member.standings.members)

    @property
    def ranked_count(self) -> int:
        """The number of ranked runs in the group."""
        return self._member.standings.ranked_count

    def runs(self, best_only: bool, first: int, after: str | None) -> Page[RunView]:
        """Return a page of the group's runs: the ranked ones first, fastest first.

        `best_only` keeps only the best run of each implementation.
        """
        standings = self._member.standings

        def fetch(start: int, most: int) -> list[int]:
            members = standings.best_of_each() if best_only else standings.order
            return [member.seq for member in islice(members, start, start + most)]

        def count() -> int:
            return standings.implementation_count if best_only else len(standings.order)

        page = numbered_page(self.snapshot, fetch, count, first, after)
        found = [self.snapshot.load(fetch_by_seq, seq, lambda: page.nodes) for seq in page.nodes]
        return Page([run for run in found if run], page.page_info, page.count)

    def records(self, first: int) -> list[RecordView]:
        """Return the group's latest `first` records, oldest first."""
        records = latest(self.snapshot, self._member.standings.records, first)
        return [RecordView(self.snapshot, record) for record in records]

    def records_by_date(self, first: int) -> list[DatedRecordView]:
        """Return the group's latest `first` records by the dates of observation, oldest first."""
        holders = latest(self.snapshot, self._member.standings.records_by_date, first)
        seqs = [holder.seq for holder in holders]
        found = [run for seq in seqs if (run := self.snapshot.load(fetch_by_seq, seq, seqs.copy))]
        ends = (run.observed_at for run in found[1:])
        return [DatedRecordView(*record) for record in zip_longest(found, ends)]

    @property
    def record_count(self) -> int:
        """The number of records by the dates of observation."""
        return len(self._member.standings.records_by_date)

    def record_steps(self, first: int) -> list[StepView]:
        """Return at most `first` record times, evenly spread from the earliest to the standing."""
        check_size(self.snapshot, first)
        timed = [held for held in self._member.standings.records_by_date if held.sort_ns < NO_TIME]
        count = min(first, len(timed))
        kept = (timed[-1 - n * (len(timed) - 1) // max(count - 1, 1)] for n in range(count))
        return [StepView(from_micros(held.observed), held.sort_ns) for held in kept][::-1]


def find_group(snapshot: Snapshot, key: str) -> GroupView | None:
    """Return the group with this id or comparison key, or None."""
    rows = snapshot.rows(_ONE_MEMBER, key=key)
    return GroupView(RunView(snapshot, rows[0])) if rows else None


_MAX_COMPARED = 20


@dataclass(frozen=True)
class ComparisonView:
    """One run compared with a base run. Other attributes are those of the `RunComparison`."""

    base: RunView
    run: RunView
    found: RunComparison

    def __getattr__(self, field: str) -> Any:
        return getattr(self.found, field)


def _compared(run: RunView) -> ComparedRun:
    return ComparedRun(claim_with_samples(run), run.unranked_reasons)


def compare_runs(
    snapshot: Snapshot, base_ref: str, refs: Sequence[str], margin: float
) -> list[ComparisonView]:
    """Compare each of the runs that `refs` name with the base run."""
    if len(refs) > _MAX_COMPARED:
        raise invalid(f"Compare at most {_MAX_COMPARED} runs with the base at once.", "runs")
    base = require_run(snapshot, base_ref, "base")
    runs = [require_run(snapshot, ref, "runs") for ref in refs]
    against = _compared(base)
    return [
        ComparisonView(base, run, compare_bundles(against, _compared(run), margin)) for run in runs
    ]
