"""The ranks within comparison groups, worked out when they are read."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Integer, select, type_coerce

from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, runs
from kledger_domain.ranking import Entrant, dense_ranks

_ENTRANTS = select(
    runs.c.group_id,
    type_coerce(runs.c.eager, Integer),
    runs.c.seq,
    runs.c.sort_ns,
    runs.c.tie_low,
    runs.c.tie_high,
).where(among(runs.c.group_id), at_position(runs), runs.c.ranked)


class Ranking(NamedTuple):
    ranks: dict[int, int]
    eager_ns: float | None


def fetch_rankings(snapshot: Snapshot, groups: Collection[str]) -> dict[str, Ranking]:
    entrants: defaultdict[str, list[Entrant]] = defaultdict(list)
    eager: dict[str, float] = {}
    for group, is_eager, seq, time, low, high in snapshot.rows_for(_ENTRANTS, groups):
        entrants[group].append((seq, time, low, high))
        if is_eager:
            eager[group] = min(time, eager.get(group, time))
    return {
        group: Ranking(dense_ranks(found), eager.get(group)) for group, found in entrants.items()
    }
