"""How many runs there are of each GPU, dtype, source and so on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import orjson
from sqlalchemy import Executable, bindparam, func, select

from kledger.store.database import AnyRow
from kledger.views.runs.filters import CONDITIONS, RunFilter, resolve_filter
from kledger.views.snapshot import Snapshot
from kledger.views.tables import at_position, runs, traits
from kledger.views.traits import RunDimension
from kledger_domain.errors import invalid
from kledger_domain.evidence.levels import EvidenceLevel


class RunCount(NamedTuple):
    """The number of runs that have these values, one for each dimension; None is no value."""

    values: list[str | None]
    runs: int


_OF_DIMENSION = select(traits.c.key, traits.c.value).where(
    traits.c.dimension == bindparam("dimension")
)


@lru_cache(maxsize=256)
def _statement(conditions: tuple[str, ...]) -> Executable:
    return (
        select(runs.c.traits, func.count())
        .where(at_position(runs), *(CONDITIONS[name] for name in conditions))
        .group_by(runs.c.traits)
    )


def _runs_by_set(snapshot: Snapshot, filters: Collection[bytes]) -> dict[bytes, Sequence[AnyRow]]:
    """For each filter (as JSON), count its runs by the key of their set of traits."""
    found = {}
    for resolved in filters:
        names, values = orjson.loads(resolved)
        found[resolved] = snapshot.rows(_statement(tuple(names)), **values)
    return found


def _values_by_set(snapshot: Snapshot, dimension: RunDimension) -> dict[int, list[str]]:
    found = defaultdict(list)
    for key, value in snapshot.rows(_OF_DIMENSION, dimension=dimension.value):
        found[key].append(value)
    return found


def count_runs(snapshot: Snapshot, by: Sequence[RunDimension], query: RunFilter) -> list[RunCount]:
    """Count the runs that match a filter for each combination of values, the commonest first.

    The counts in one answer that have the same filter share one pass over the runs.
    """
    sets = snapshot.load(_runs_by_set, orjson.dumps(resolve_filter(snapshot, query)), tuple)
    return count_sets(snapshot, by, sets or ())


def count_sets(
    snapshot: Snapshot, by: Sequence[RunDimension], sets: Sequence[AnyRow]
) -> list[RunCount]:
    """Turn the numbers of runs with each set of traits into counts by some dimensions."""
    if len(set(by)) < len(by):
        raise invalid("Name each dimension once.", "by")
    dimensions = [_values_by_set(snapshot, dimension) for dimension in by]
    counts: Counter[tuple[str, ...]] = Counter() if by else Counter({(): 0})
    for key, number in sets:
        for values in product(*[of_set[key] for of_set in dimensions]):
            counts[values] += number
        if len(counts) > snapshot.settings.max_query_objects:
            what = "There are too many counts. Add a filter, or count by fewer dimensions"
            raise snapshot.settings.exceeded("max_query_objects", what, ("by",))
    ordered = sorted(counts.items(), key=lambda count: (-count[1], count[0]))
    return [RunCount([value or None for value in values], number) for values, number in ordered]


def count_by_level(snapshot: Snapshot) -> dict[EvidenceLevel, int]:
    """Count the runs at each evidence level, including levels with none."""
    counted = count_runs(snapshot, [RunDimension.EVIDENCE_LEVEL], RunFilter())
    counts = {count.values[0]: count.runs for count in counted}
    return {level: counts.get(level.value, 0) for level in EvidenceLevel}
