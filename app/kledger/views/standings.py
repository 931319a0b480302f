"""A comparison group's order, ranks and records, kept in memory until the group changes."""

import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from cachetools import LRUCache
from sqlalchemy import Integer, bindparam, cast, select

from kledger.store.database import Reader
from kledger.views.tables import among, runs
from kledger_domain.evidence.ranking import rank_starts

# Some 45 MB. A group costs about as much as `_GROUP_WEIGHT` of its runs.
_MOST_CACHED_RUNS = 100_000
_GROUP_WEIGHT = 4


class Member(NamedTuple):
    """One version of a run, reduced to what ranking needs. Members sort in rank order."""

    unranked: int
    sort_ns: float
    seq: int
    since: int
    eager: int
    tie_low: float | None
    tie_high: float | None
    pair_key: str | None
    implementation_digest: str
    observed: int


class Record(NamedTuple):
    """The period during which one run was the fastest ranked run of its group."""

    holder: Member
    since: int
    until: int | None = None
    beaten_by: Member | None = None
    """The run that took the record; None while it stands, or if its holder became unranked."""


_CHANGES = select(
    runs.c.group_id,
    1 - cast(runs.c.ranked, Integer),
    *(runs.c[name] for name in ("sort_ns", "seq", "since")),
    cast(runs.c.eager, Integer),
    *(runs.c[name] for name in ("tie_low", "tie_high", "pair_key", "implementation_digest")),
    runs.c.observed,
).where(
    among(runs.c.group_id), runs.c.since > bindparam("after"), runs.c.since <= bindparam("position")
)
_SINCE = attrgetter("since")
_ENTRANT = attrgetter("sort_ns", "tie_low", "tie_high")
_UNRANKED = (1,)
"""A search key that sorts after the ranked members and before the unranked ones."""


@dataclass(frozen=True)
class Standings:
    """A comparison group's order, ranks and records. It is immutable, since threads share it."""

    members: dict[int, Member]
    """The latest version of each run, by `seq`."""
    order: list[Member]
    """All members: the ranked ones first, fastest first."""
    eager: list[Member]
    """The ranked eager runs, fastest first."""
    starts: list[float]
    """The best time of each rank."""
    records: list[Record]
    changed: int
    """The position of the last change."""

    def after(self, changes: Iterable[Member]) -> "Standings":
        """Return the standings after newer versions of runs. A run never leaves its group.

        Apart from copying, the work follows the number of changes and not the group's size.
        """
        members, records, changed = self.members.copy(), self.records.copy(), self.changed
        latest: dict[int, Member] = {}
        for changed, together in groupby(sorted(changes, key=_SINCE), key=_SINCE):
            versions = {version.seq: version for version in together}
            members.update(versions)
            latest.update(versions)
            _update_records(records, members, versions.values(), changed)
        old = [self.members[seq] for seq in latest if seq in self.members]
        new = sorted(latest.values())
        order = _replaced(self.order, old, new)
        eager = _replaced(self.eager, filter(_is_eager, old), filter(_is_eager, new))
        times = [member.sort_ns for member in (*old, *new) if not member.unranked]
        starts = _reranked(self.starts, order, min(times), max(times)) if times else self.starts
        return Standings(members, order, eager, starts, records, changed)

    def rank_at(self, sort_ns: float) -> int:
        """Return the rank of the ranked runs with this time."""
        return bisect_right(self.starts, sort_ns)

    @property
    def ranked_count(self) -> int:
        """The number of ranked runs."""
        return bisect_left(self.order, _UNRANKED)

    def best_of_each(self) -> Iterator[Member]:
        """Yield the best run of each implementation, in the group's order."""
        seen = set()
        for member in self.order:
            if member.implementation_digest not in seen:
                seen.add(member.implementation_digest)
                yield member

    @cached_property
    def implementation_count(self) -> int:
        """The number of implementations that have a run."""
        return len({member.implementation_digest for member in self.order})

    @cached_property
    def records_by_date(self) -> list[Member]:
        """The ranked runs that are faster than all observed before or with them, oldest first."""
        holders: list[Member] = []
        ranked = self.order[: self.ranked_count]
        for member in sorted(ranked, key=attrgetter("observed", "sort_ns", "seq")):
            if not holders or member.sort_ns < holders[-1].sort_ns:
                holders.append(member)
        return holders

    @cached_property
    def eager_ns(self) -> dict[str | None, float]:
        """The fastest ranked eager time for each `pair_key`, and under None for the whole group."""
        fastest: dict[str | None, float] = {}
        for member in self.eager:
            fastest.setdefault(None, member.sort_ns)
            fastest.setdefault(member.pair_key, member.sort_ns)
        return fastest


NO_STANDINGS = Standings({}, [], [], [], [], 0)


def _is_eager(member: Member) -> bool:
    return bool(member.eager and not member.unranked)


def _replaced(order: list[Member], old: Iterable[Member], new: Iterable[Member]) -> list[Member]:
    """A copy of a sorted list, without the `old` members and with the `new`."""
    order = order.copy()
    for member in old:
        del order[bisect_left(order, member)]
    for member in new:
        insort(order, member)
    return order


def _reranked(starts: list[float], order: list[Member], low: float, high: float) -> list[float]:
    """Update the best time of each rank after changes to runs with times from `low` to `high`.

    Ties are recomputed from the last rank before that range, until a later rank is unchanged.
    """
    kept = max(bisect_left(starts, low) - 1, 0)
    first = bisect_left(order, (0, starts[kept])) if kept else 0
    ranked = map(order.__getitem__, range(first, bisect_left(order, _UNRANKED)))
    found = starts[:kept]
    for start in rank_starts(map(_ENTRANT, ranked)):
        if (
            start > high
            and (at := bisect_left(starts, start)) < len(starts)
            and starts[at] == start
        ):
            return found + starts[at:]
        found.append(start)
    return found


def _update_records(
    records: list[Record], members: dict[int, Member], changed: Iterable[Member], position: int
) -> None:
    """End the standing record and begin another, if the changes at `position` call for it."""
    standing = records[-1] if records and records[-1].until is None else None
    lost_rank = standing is not None and members[standing.holder.seq].unranked
    # A holder keeps the record against an equal time, and against all who did not change.
    best = min(members.values() if lost_rank else changed)
    if standing and lost_rank:
        records[-1] = standing._replace(until=position)
    elif standing:
        if best.unranked or best.sort_ns >= standing.holder.sort_ns:
            return
        records[-1] = standing._replace(until=position, beaten_by=best)
    if not best.unranked:
        records.append(Record(best, position))


class _Known(NamedTuple):
    """Cached standings, which are known to be valid up to the log position `checked`."""

    standings: Standings
    checked: int


_UNKNOWN = _Known(NO_STANDINGS, 0)


class StandingsCache:
    """An LRU cache of comparison groups' standings.

    When the log has grown, one indexed query fetches the changes to the requested groups. So no
    answer is stale, whichever process wrote, and a write to one group does not evict the others.
    """

    def __init__(self) -> None:
        self._known: LRUCache[tuple[Hashable, str], _Known] = LRUCache(_MOST_CACHED_RUNS, _weight)
        self._lock = threading.Lock()

    def at(
        self, reader: Reader, position: int, groups: Collection[str], namespace: Hashable
    ) -> dict[str, Standings]:
        """Return each group's standings at a position. Each `namespace` is cached separately."""
        found: dict[str, Standings] = {}
        behind: dict[str, _Known] = {}
        unknown: dict[str, _Known] = {}
        with self._lock:
            for group in groups:
                try:
                    # `get` would look it up three times, for each run of a page.
                    known = self._known[namespace, group]
                except KeyError:
                    known = _UNKNOWN
                if known is _UNKNOWN or position < known.standings.changed:
                    unknown[group] = _UNKNOWN
                elif position > known.checked:
                    behind[group] = known
                else:
                    found[group] = known.standings
        for bases in filter(None, (behind, unknown)):
            fresh = _caught_up(reader, position, bases)
            with self._lock:
                for group, standings in fresh.items():
                    self._known[namespace, group] = _Known(standings, position)
            found |= fresh
        return found


def _weight(known: _Known) -> int:
    """A group's cost in the cache. It is capped, since the largest groups most need caching."""
    runs = len(known.standings.members) + len(known.standings.records) // 4
    return min(_GROUP_WEIGHT + runs, _MOST_CACHED_RUNS)


def _caught_up(reader: Reader, position: int, bases: dict[str, _Known]) -> dict[str, Standings]:
    changes: defaultdict[str, list[Member]] = defaultdict(list)
    after = min(known.checked for known in bases.values())
    for row in reader.rows_for(_CHANGES, bases, after=after, position=position):
        member = Member._make(row[1:])
        if member.since > bases[row[0]].checked:
            changes[row[0]].append(member)
    return {
        group: known.standings.after(changes[group]) if group in changes else known.standings
        for group, known in bases.items()
    }
