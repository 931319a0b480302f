"""Who recorded an event and when, for views that keep only its position."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from kledger.store.tables import among, events
from kledger.views.snapshot import Snapshot
from kledger_domain.proofs.entries import from_micros

_ACTS = select(events.c.position, events.c.actor, events.c.time).where(among(events.c.position))


class ActView(NamedTuple):
    """The actor and the time of one event."""

    actor: str
    at: datetime


def _fetch(snapshot: Snapshot, positions: Collection[int]) -> dict[int, ActView]:
    rows = snapshot.rows_for(_ACTS, positions)
    return {row.position: ActView(row.actor, from_micros(row.time)) for row in rows}


def act_at(snapshot: Snapshot, position: int | None) -> ActView | None:
    """Who recorded the event at a position, and when. Positions from `noted` load with it."""
    return snapshot.load(_fetch, position, lambda: snapshot.seen[ActView]) if position else None


def noted(snapshot: Snapshot, position: int | None) -> int | None:
    """Register a position so that `act_at` loads it in the same query as others; return it."""
    snapshot.seen[ActView].append(position)
    return position
