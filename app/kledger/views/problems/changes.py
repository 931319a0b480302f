"""Where times have changed: which problems have trends, and the latest records and regressions."""

from typing import NamedTuple

from sqlalchemy import Double, Integer, bindparam, func, literal_column, select

from kledger.views.paging import check_size
from kledger.views.problems.groups import fetch_by_seq
from kledger.views.problems.trends import ShiftView, TrendView, list_trends, trends_of
from kledger.views.runs.view import RunView
from kledger.views.snapshot import Snapshot
from kledger.views.tables import NO_TIME, at_position, runs
from kledger_domain.evidence.comparison import DEFAULT_MARGIN

# These bound the work, whatever the ledger's size.
_RECENT_RUNS, _RECENT_GROUPS, _RECENT_SERIES = 5000, 100, 30
# Trends that are too short or too level to have a shift would crowd out the others.
_FEWEST_POINTS, _MARGIN = 3, literal_column(str(1 + DEFAULT_MARGIN), Double)

_LAST_CHANGE = select(func.max(runs.c.since).label("since")).where(
    runs.c.problem == bindparam("problem"), runs.c.since <= bindparam("position")
)
_REPEATED = (
    select(runs.c.series)
    .where(runs.c.problem == bindparam("problem"), runs.c.series.is_not(None), at_position(runs))
    .group_by(runs.c.series)
    .having(func.count() > literal_column("1"))
    .limit(literal_column("1", Integer))
)
_RECENT = (
    select(runs.c.problem, runs.c.group_id, runs.c.series, runs.c.observed, runs.c.sort_ns)
    .where(at_position(runs), runs.c.ranked, runs.c.problem.is_not(None))
    .order_by(runs.c.observed.desc(), runs.c.seq.desc())
    .limit(literal_column(str(_RECENT_RUNS), Integer))
    .subquery()
)
_CHANGING = (
    select(_RECENT.c.problem, _RECENT.c.group_id)
    .group_by(_RECENT.c.problem, _RECENT.c.group_id)
    .having(func.min(_RECENT.c.observed) < func.max(_RECENT.c.observed))
    .order_by(func.max(_RECENT.c.observed).desc(), _RECENT.c.group_id)
)
_CHANGING_GROUPS = _CHANGING.limit(literal_column(str(_RECENT_GROUPS), Integer))
_CHANGING_SERIES = (
    _CHANGING.where(_RECENT.c.series.is_not(None))
    .group_by(_RECENT.c.series)
    .having(func.count(_RECENT.c.observed.distinct()) >= literal_column(str(_FEWEST_POINTS)))
    .having(func.max(_RECENT.c.sort_ns) / _MARGIN > func.min(_RECENT.c.sort_ns))
    .limit(literal_column(str(_RECENT_SERIES), Integer))
)


class NewRecord(NamedTuple):
    """A group's standing record, and the run of other code that held it before."""

    run: RunView
    previous: RunView


class Regression(NamedTuple):
    """A trend whose last shift made it slower."""

    trend: TrendView
    shift: ShiftView


def has_trends(snapshot: Snapshot, problem: str | None, group: str | None = None) -> bool:
    """Whether a problem has a trend, or has one in a group."""
    if problem is None:
        return False
    (last,) = snapshot.rows(_LAST_CHANGE, problem=problem)
    groups = snapshot.memo.get(
        (_groups_with_trends, snapshot.generation, problem, last.since),
        lambda: _groups_with_trends(snapshot, problem),
    )
    return bool(groups) if group is None else group in groups


def _groups_with_trends(snapshot: Snapshot, problem: str) -> frozenset[str]:
    """An index rules most problems out. For the others, this reads all their runs."""
    if not snapshot.rows(_REPEATED, problem=problem):
        return frozenset()
    return frozenset(trend.group_id for trend in trends_of(snapshot, problem))


def recent_records(snapshot: Snapshot, first: int) -> list[NewRecord]:
    """Return the latest record of each problem, newest first, among the latest runs.

    It must be other code than the last holder's, outrank it, and be faster by the usual margin.
    """
    check_size(snapshot, first)
    problems = {row.group_id: row.problem for row in snapshot.rows(_CHANGING_GROUPS)}
    beaten = []
    for group, standings in snapshot.standings_of(problems).items():
        if len(standings.records_by_date) > 1:
            old, new = standings.records_by_date[-2:]
            if (
                old.implementation_digest != new.implementation_digest
                and standings.rank_at(old.sort_ns) > standings.rank_at(new.sort_ns)
                and new.sort_ns * (1 + DEFAULT_MARGIN) < old.sort_ns < NO_TIME
            ):
                beaten.append((new.observed, new.seq, old.seq, problems[group]))
    latest: dict[str, tuple[int, int]] = {}
    for _, seq, previous, problem in sorted(beaten, reverse=True):
        latest.setdefault(problem, (seq, previous))
    pairs = list(latest.values())[:first]
    found = fetch_by_seq(snapshot, [seq for pair in pairs for seq in pair])
    return [NewRecord(found[seq], found[previous]) for seq, previous in pairs]


def recent_regressions(snapshot: Snapshot, first: int) -> list[Regression]:
    """Return the regressions that stand in the trends that changed last, newest first."""
    check_size(snapshot, first)
    found, most = [], min(_RECENT_SERIES, snapshot.settings.max_page_size)
    for problem, group in dict.fromkeys(map(tuple, snapshot.rows(_CHANGING_SERIES))):
        for trend in list_trends(snapshot, problem, group, most, None).nodes:
            if trend.shifts and trend.shifts[-1].ratio > 1:
                found.append(Regression(trend, trend.shifts[-1]))
    return sorted(found, key=lambda one: one.shift.after.date, reverse=True)[:first]
