"""Finding one run by what people call it."""

import re
from collections.abc import Collection

from sqlalchemy import bindparam, select

from kledger.views.runs.view import RUNS, RunView
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, refs, runs
from kledger_domain.digests import short
from kledger_domain.errors import at_field, invalid, not_found

_CANDIDATES_SHOWN = 8
_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-8[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{8,64})…?")

_BY_PREFIX = RUNS.where(
    runs.c.digest >= bindparam("prefix"), runs.c.digest < bindparam("beyond")
).limit(_CANDIDATES_SHOWN + 1)
_NAMED = (
    select(runs, refs.c.ref, refs.c.is_alias)
    .join_from(refs, runs, refs.c.seq == runs.c.seq)
    .where(refs.c.since <= bindparam("position"), at_position(runs))
)
_BY_REF = _NAMED.where(refs.c.ref == bindparam("ref"))
_BY_ALIAS = _BY_REF.where(refs.c.is_alias).limit(_CANDIDATES_SHOWN + 1)
_BY_NAME = _BY_REF.limit(_CANDIDATES_SHOWN + 1)
_BY_EXTERNAL_IDS = _NAMED.where(among(refs.c.ref), refs.c.ref == runs.c.external_id)


def _by_prefix(snapshot: Snapshot, digits: str) -> list[RunView]:
    rows = snapshot.rows(_BY_PREFIX, prefix=f"sha256:{digits}", beyond=f"sha256:{digits}g")
    return [RunView(snapshot, row) for row in rows]


def matching_runs(snapshot: Snapshot, ref: str) -> list[RunView]:
    """Find the runs that an id, digest prefix, alias, name or external id could mean.

    Anyone may choose a run's name, so ids and digests come first, then aliases, then names.
    """
    ref = ref.strip()
    if (as_id := _ID.fullmatch(ref.lower())) and (
        found := [r for r in _by_prefix(snapshot, as_id[1] + as_id[2]) if r.id == as_id[0]]
    ):
        return found
    as_digest = _DIGEST.fullmatch(ref.lower())
    found = _by_prefix(snapshot, as_digest[1]) if as_digest else []
    if found or (as_digest and len(as_digest[1]) == 64 and ref.startswith("sha256:")):
        return found
    named = snapshot.rows(_BY_NAME, ref=ref)
    if len(named) > 1:
        named = snapshot.rows(_BY_ALIAS, ref=ref) or named
    return [RunView(snapshot, row) for row in {row.seq: row for row in named}.values()]


def find_run(snapshot: Snapshot, ref: str) -> RunView | None:
    """Return the run that `ref` names, or None. Raises `Refusal` if it names several."""
    found = matching_runs(snapshot, ref)
    if len(found) > 1:
        listed = "; ".join(
            f"{short(run.digest)} ({run.title or run.name}, {run.observed_at:%Y-%m-%d})"
            for run in found[:_CANDIDATES_SHOWN]
        )
        more = "; and more" if len(found) > _CANDIDATES_SHOWN else ""
        raise invalid(f"{ref!r} names several runs. Use one of these digests: {listed}{more}.")
    return found[0] if found else None


def require_run(snapshot: Snapshot, ref: str, field: str = "run") -> RunView:
    """Return the one run that `ref` names, or raise a `Refusal` that points at `field`."""
    with at_field(field):
        run = find_run(snapshot, ref)
    if run is None:
        raise not_found(
            f"No run is called {ref[:200]!r}. Find one with `kledger search` or `kledger runs`.",
            field,
        )
    return run


def with_external_ids(snapshot: Snapshot, external_ids: Collection[str]) -> list[RunView]:
    """Return the runs that have any of these ids at the source they were imported from."""
    return [RunView(snapshot, row) for row in snapshot.rows_for(_BY_EXTERNAL_IDS, external_ids)]
