"""Trends: the times of one piece of code in one comparison group, over commits or dates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median, median_low
from typing import NamedTuple

from sqlalchemy import bindparam, func, select, tuple_

from kledger.store.database import AnyRow
from kledger.views.definitions import ImplementationView, fetch_definitions
from kledger.views.facts import run_facts
from kledger.views.paging import Page, latest, page_of
from kledger.views.problems.groups import GroupView, fetch_by_seq
from kledger.views.runs.view import RunView
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.tables import NO_TIME, among, at_position, runs
from kledger_domain.evidence.findings import BUSY_HOST
from kledger_domain.functions.revisions import Revision, revision_of
from kledger_domain.trends.series import Lineage, commits_between, in_order_of_history, lineage_of
from kledger_domain.trends.shifts import Shift, Timed, find_shifts, unconfirmed_shift
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.kinds import CANDIDATES
from kledger_domain.verification.verdicts import FAILED_CHECK

MOST_POINTS = 300
"""The number of a trend's latest points that are read. Finding shifts is quadratic in it."""

_OF_PROBLEM = (runs.c.problem == bindparam("problem"), at_position(runs))
# A run that failed has no metric, and so is in another comparison group than those that passed.
_CONDITIONS = (runs.c.workload_digest, runs.c.protocol_digest, runs.c.environment_digest)
_REPEATED = (
    select(*_CONDITIONS)
    .where(*_OF_PROBLEM)
    .group_by(*_CONDITIONS)
    .having(func.min(runs.c.observed) < func.max(runs.c.observed))
)
_MEMBERS = (
    select(*(runs.c[name] for name in ("seq", "group_id", "observed", "pair_key", "evaluation")))
    .add_columns(*(runs.c[name] for name in ("ranked", "sort_ns", "status", "finding_codes")))
    .add_columns(runs.c.hardware, runs.c.implementation_digest, *_CONDITIONS)
    .where(*_OF_PROBLEM, tuple_(*_CONDITIONS).in_(_REPEATED.correlate(None)))
    .order_by(runs.c.seq)
)
_FACTS = select(runs.c.seq, runs.c.stored_facts).where(among(runs.c.seq), at_position(runs))


class _Place(NamedTuple):
    """One commit or date of a trend, and the `seq` of its timed runs and of its failed ones."""

    commit: Revision | None
    timed: list[int]
    failed: list[int]


class PlaceView:
    """One commit or date of a trend, with the run that stands for it."""

    def __init__(self, run: RunView, commit: Revision | None) -> None:
        self.run, self.revision = run, commit
        self.commit = commit.commit if commit else None
        self.subject = commit.subject if commit else None
        self.date: datetime = commit.committed_at if commit else run.observed_at

    @property
    def label(self) -> str:
        """The display name: the short commit id, or else the date and any version."""
        if self.commit:
            return self.commit[:7]
        version = self.run.implementation and self.run.implementation.revision
        return f"{self.date.isoformat(' ')[:16]}" + (f" ({version[:20]})" if version else "")


class FailureView(PlaceView):
    """A commit or date at which the code failed, with the last run that did."""

    def __init__(self, run: RunView, commit: Revision | None, later_points: int) -> None:
        super().__init__(run, commit)
        self.later_points = later_points


class PointView(PlaceView):
    """The runs at one commit or date of a trend, represented by the one with the median time."""

    def __init__(self, members: list[RunView], commit: Revision | None) -> None:
        by_time = sorted(members, key=lambda run: (run.sort_ns, run.seq))
        super().__init__(by_time[(len(members) - 1) // 2], commit)
        self.run_count = len(members)
        self.ns = self.run.sort_ns
        self._members = members

    @lazy
    def interval_ns(self) -> tuple[float, float] | None:
        """The run's 95% interval, if it states one."""
        ends = self.run.timing.confidence95_ns if self.run.timing else None
        return (min(ends), max(ends)) if ends else None

    @lazy
    def peak_bytes(self) -> int | None:
        """The median of the peak memory that its runs state; None if none does."""
        stated = [peak for run in self._members if (peak := run.peak_bytes) is not None]
        return median_low(stated) if stated else None

    @property
    def timed(self) -> Timed:
        """The point's time, interval and host state, as change-point detection needs them."""
        speedups = [paired.speedup for run in self._members if (paired := run.facts.paired)]
        return Timed(
            self.ns,
            self.interval_ns,
            speedup=median(speedups) if speedups else None,
            minimum_ns=self.run.timing.min_ns if self.run.timing else None,
            busy=BUSY_HOST in self.run.finding_codes.split(),
        )


@dataclass(frozen=True)
class ShiftView:
    """A change of level between two neighbouring points."""

    before: PointView
    after: PointView
    before_ns: float
    after_ns: float
    by_minimum: bool

    @property
    def ratio(self) -> float:
        """The new level's time over the old one's."""
        return self.after_ns / self.before_ns

    @property
    def commits_between(self) -> int | None:
        """How many commits between the two have no point; None if that is unknown."""
        before, after = self.before.revision, self.after.revision
        return commits_between(before, after) if before and after else None


class TrendView:
    """One piece of code in one comparison group over time. Its runs are loaded on first use."""

    def __init__(
        self, snapshot: Snapshot, lineage: Lineage, group: str, places: list[_Place]
    ) -> None:
        self._snapshot = snapshot
        self._places = places
        self.group_id = group
        self.name = lineage.name
        self.repository = lineage.repository
        self.over_commits = lineage.has_commits
        self.point_count = sum(bool(place.timed) for place in places)
        self.failure_count = sum(bool(place.failed) for place in places)

    @lazy
    def _points(self) -> list[PointView]:
        places = [place for place in self._places if place.timed][-MOST_POINTS:]
        found = fetch_by_seq(self._snapshot, [seq for place in places for seq in place.timed])
        return [PointView([found[seq] for seq in place.timed], place.commit) for place in places]

    @property
    def comparison_group(self) -> GroupView:
        """The group that all its runs are in."""
        return GroupView(self._points[0].run)

    def points(self, first: int) -> list[PointView]:
        """Return the latest `first` points, oldest first."""
        return list(latest(self._snapshot, self._points, first))

    def failures(self, first: int) -> list[FailureView]:
        """Return the latest `first` commits or dates at which the code failed, oldest first."""
        failed, later = [], self.point_count
        for place in self._places:
            later -= bool(place.timed)
            if place.failed:
                failed.append((place.failed[-1], place.commit, later))
        shown = latest(self._snapshot, failed, first)
        found = fetch_by_seq(self._snapshot, [seq for seq, *_ in shown])
        return [FailureView(found[seq], commit, later) for seq, commit, later in shown]

    @lazy
    def shifts(self) -> list[ShiftView]:
        """Where the time moved to another level, oldest first."""
        return [self._view(shift) for shift in find_shifts([p.timed for p in self._points])]

    @lazy
    def unconfirmed_shift(self) -> ShiftView | None:
        """A change in the newest points, while they are too few to tell it from a disturbance."""
        found = unconfirmed_shift([point.timed for point in self._points])
        return self._view(found) if found else None

    def _view(self, shift: Shift) -> ShiftView:
        return ShiftView(self._points[shift.at - 1], self._points[shift.at], *shift[1:])


def list_trends(
    snapshot: Snapshot, problem: str, group: str | None, first: int, after: str | None
) -> Page[TrendView]:
    """Return a page of a problem's trends, or of those in one group."""
    found = [one for one in trends_of(snapshot, problem) if group in (None, one.group_id)]
    return page_of(snapshot, found, first, after)


def trends_of(snapshot: Snapshot, problem: str) -> list[TrendView]:
    """Return a problem's trends: those over commits first, then by name and sizes."""
    rows = snapshot.rows(_MEMBERS, problem=problem)
    roles = ("workload", "implementation")
    wanted = {(role, getattr(row, f"{role}_digest")) for row in rows for role in roles}
    held = fetch_definitions(snapshot, wanted)
    code = {digest: view for (role, digest), view in held.items() if role == "implementation"}
    lineages = {digest: lineage_of(view.model) for digest, view in code.items()}
    commits = {digest: revision_of(view.model) for digest, view in code.items()}
    rows = list(
        _without_paired_references([r for r in rows if r.implementation_digest in code], code)
    )
    failures = _failures_among(snapshot, rows)
    timed, failed = defaultdict(list), defaultdict(list)
    for row in rows:
        if lineage := lineages[row.implementation_digest]:
            series = (lineage, row.evaluation, *(getattr(row, c.name) for c in _CONDITIONS))
            if row.seq in failures:
                failed[series].append(row)
            elif row.ranked and row.sort_ns < NO_TIME:
                timed[series, row.group_id].append(row)
    found = []
    for (series, group), members in timed.items():
        if len(places := _places([*members, *failed[series]], commits)) > 1:
            one, lineage = members[0], series[0]
            workload = held["workload", one.workload_digest]
            order = (not lineage.has_commits, lineage.name, one.hardware, workload.axes, one.seq)
            found.append((order, TrendView(snapshot, lineage, group, places)))
    found.sort(key=lambda entry: entry[0])
    return [trend for _, trend in found]


def _failures_among(snapshot: Snapshot, rows: Sequence[AnyRow]) -> set[int]:
    """The `seq` of the runs that failed, when measured or in a rerun, and were not withdrawn."""
    failed = [
        row.seq
        for row in rows
        if row.status not in ("passed", UNTIMED)
        or (not row.ranked and FAILED_CHECK in row.finding_codes.split())
    ]
    facts = {row.seq: run_facts(row.stored_facts) for row in snapshot.rows_for(_FACTS, failed)}
    return {seq for seq, one in facts.items() if not (one.retraction or one.supersession)}


def _without_paired_references(
    rows: Sequence[AnyRow], code: dict[str, ImplementationView]
) -> Iterator[AnyRow]:
    """Leave out the references that were timed only beside a candidate."""
    candidates = {r.seq: r for r in rows if code[r.implementation_digest].interface in CANDIDATES}
    pair_keys = {row.pair_key for row in candidates.values()} - {None}
    return (row for row in rows if row.seq in candidates or row.pair_key not in pair_keys)


def _places(members: Sequence[AnyRow], commits: dict[str, Revision | None]) -> list[_Place]:
    """Group the runs by commit, or else by time of measurement, in order."""
    places: dict[str | int, _Place] = {}
    for row in sorted(members, key=lambda row: (row.observed, row.seq)):
        commit = commits[row.implementation_digest]
        place = places.setdefault(commit.commit if commit else row.observed, _Place(commit, [], []))
        (place.timed if row.ranked else place.failed).append(row.seq)
    if known := [place.commit for place in places.values() if place.commit]:
        return [places[commit.commit] for commit in in_order_of_history(known)]
    return [places[observed] for observed in sorted(places)]
