"""Trends: the times of one piece of code in one comparison group, over commits or dates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median

from sqlalchemy import bindparam, func, select

from kledger.store.database import AnyRow
from kledger.views.definitions import ImplementationView, fetch_definitions
from kledger.views.paging import Page, latest, page_of
from kledger.views.problems.groups import GroupView, fetch_by_seq
from kledger.views.runs.view import RunView
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.tables import NO_TIME, at_position, runs
from kledger_domain.evidence.findings import BUSY_HOST
from kledger_domain.functions.revisions import Revision, revision_of
from kledger_domain.trends.series import Lineage, commits_between, in_order_of_history, lineage_of
from kledger_domain.trends.shifts import Timed, find_shifts
from kledger_domain.verification.kinds import CANDIDATES

MOST_POINTS = 300
"""The number of a trend's latest points that are read. Finding shifts is quadratic in it."""

_TIMED = (
    runs.c.problem == bindparam("problem"),
    at_position(runs),
    runs.c.ranked,
    runs.c.sort_ns < NO_TIME,
)
_REPEATED = (
    select(runs.c.group_id)
    .where(*_TIMED)
    .group_by(runs.c.group_id)
    .having(func.min(runs.c.observed) < func.max(runs.c.observed))
)
_MEMBERS = (
    select(*(runs.c[name] for name in ("seq", "group_id", "observed", "pair_key", "evaluation")))
    .add_columns(runs.c.hardware, runs.c.workload_digest, runs.c.implementation_digest)
    .where(*_TIMED, runs.c.group_id.in_(_REPEATED.correlate(None)))
    .order_by(runs.c.seq)
)


class PointView:
    """The runs at one commit or date of a trend, represented by the one with the median time."""

    def __init__(self, members: list[RunView], commit: Revision | None) -> None:
        self.run = sorted(members, key=lambda run: (run.sort_ns, run.seq))[(len(members) - 1) // 2]
        self.run_count = len(members)
        self.ns = self.run.sort_ns
        self.commit = commit.commit if commit else None
        self.subject = commit.subject if commit else None
        self.date: datetime = commit.committed_at if commit else self.run.observed_at
        self.revision = commit
        self._members = members

    @lazy
    def interval_ns(self) -> tuple[float, float] | None:
        """The run's 95% interval, if it states one."""
        ends = self.run.timing.confidence95_ns if self.run.timing else None
        return (min(ends), max(ends)) if ends else None

    @property
    def label(self) -> str:
        """The point's display name: the short commit id, or else the date and any version."""
        if self.commit:
            return self.commit[:7]
        version = self.run.implementation and self.run.implementation.revision
        return f"{self.date.isoformat(' ')[:16]}" + (f" ({version[:20]})" if version else "")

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
        self, snapshot: Snapshot, lineage: Lineage, places: list[tuple[Revision | None, list[int]]]
    ) -> None:
        self._snapshot = snapshot
        self._places = places[-MOST_POINTS:]
        self.name = lineage.name
        self.repository = lineage.repository
        self.over_commits = lineage.has_commits
        self.point_count = len(places)

    @lazy
    def _points(self) -> list[PointView]:
        found = fetch_by_seq(self._snapshot, [seq for _, seqs in self._places for seq in seqs])
        return [PointView([found[seq] for seq in seqs], commit) for commit, seqs in self._places]

    @property
    def comparison_group(self) -> GroupView:
        """The group that all its runs are in."""
        return GroupView(self._points[0].run)

    def points(self, first: int) -> list[PointView]:
        """Return the latest `first` points, oldest first."""
        return list(latest(self._snapshot, self._points, first))

    @lazy
    def shifts(self) -> list[ShiftView]:
        """Where the time moved to another level, oldest first."""
        points = self._points
        found = find_shifts([point.timed for point in points])
        return [ShiftView(points[s.at - 1], points[s.at], *s[1:]) for s in found]


def list_trends(
    snapshot: Snapshot, problem: str, group: str | None, first: int, after: str | None
) -> Page[TrendView]:
    """Return a page of a problem's trends: those over commits first, then by name and sizes."""
    rows = [r for r in snapshot.rows(_MEMBERS, problem=problem) if group in (None, r.group_id)]
    roles = ("workload", "implementation")
    wanted = {(role, getattr(row, f"{role}_digest")) for row in rows for role in roles}
    held = fetch_definitions(snapshot, wanted)
    code = {digest: view for (role, digest), view in held.items() if role == "implementation"}
    lineages = {digest: lineage_of(view.model) for digest, view in code.items()}
    commits = {digest: revision_of(view.model) for digest, view in code.items()}
    series = defaultdict(list)
    for row in _without_paired_references(
        [row for row in rows if row.implementation_digest in code], code
    ):
        if lineage := lineages[row.implementation_digest]:
            series[lineage, row.group_id, row.evaluation].append(row)
    found = []
    for (lineage, *_), members in series.items():
        if len(places := _places(members, commits)) > 1:
            one = members[0]
            workload = held["workload", one.workload_digest]
            order = (not lineage.has_commits, lineage.name, one.hardware, workload.axes, one.seq)
            found.append((order, TrendView(snapshot, lineage, places)))
    found.sort(key=lambda entry: entry[0])
    return page_of(snapshot, [trend for _, trend in found], first, after)


def _without_paired_references(
    rows: Sequence[AnyRow], code: dict[str, ImplementationView]
) -> Iterator[AnyRow]:
    """Leave out the references that were timed only beside a candidate."""
    candidates = {r.seq: r for r in rows if code[r.implementation_digest].interface in CANDIDATES}
    pair_keys = {row.pair_key for row in candidates.values()} - {None}
    return (row for row in rows if row.seq in candidates or row.pair_key not in pair_keys)


def _places(
    members: Sequence[AnyRow], commits: dict[str, Revision | None]
) -> list[tuple[Revision | None, list[int]]]:
    """Group the runs' `seq`s by commit, or else by time of measurement, in order."""
    seqs: dict[str | int, list[int]] = defaultdict(list)
    known: dict[str, Revision] = {}
    for row in members:
        commit = commits[row.implementation_digest]
        seqs[commit.commit if commit else row.observed].append(row.seq)
        if commit:
            known.setdefault(commit.commit, commit)
    if known:
        return [(c, seqs[c.commit]) for c in in_order_of_history(list(known.values()))]
    return [(None, seqs[observed]) for observed in sorted(seqs)]
