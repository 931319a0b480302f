"""The eventsourcing library's recorder, writing inside the transaction that holds the write lock.

The library's own recorders leave gaps in their ids after a conflict. Positions here number the
Merkle leaves, so they must have no gaps.
"""

from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

from eventsourcing.persistence import (
    AggregateRecorder,
    IntegrityError,
    StoredEvent,
)
from sqlalchemy import bindparam, select

from kledger.store import log
from kledger.store.database import Transaction
from kledger.store.tables import among, events
from kledger_domain.proofs.entries import Entry

_OF_AGGREGATES = log.ENTRIES.where(among(events.c.aggregate)).order_by(
    events.c.aggregate, events.c.version
)


_LAST_VERSION = (
    select(events.c.version)
    .where(events.c.aggregate == bindparam("id"))
    .order_by(events.c.version.desc())
    .limit(1)
)


class Recorder(AggregateRecorder):
    """Reads and appends aggregates' events within one write transaction."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._streams: dict[str, list[StoredEvent]] = {}
        self.appended: list[Entry] = []

    def prefetch(self, ids: Collection[UUID | str]) -> None:
        """Read many aggregates' events in one statement, and cache them until the next append."""
        streams: dict[str, list[StoredEvent]] = {
            key: [] for key in map(str, ids) if key not in self._streams
        }
        for row in self._transaction.rows_for(_OF_AGGREGATES, streams):
            stored = StoredEvent(row.aggregate, row.version, row.topic, row.state)
            streams[row.aggregate].append(stored)
        self._streams.update(streams)

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        """Return an aggregate's events with `gt` < version <= `lte`, cached until an append."""
        key = str(originator_id)
        if key not in self._streams:
            self.prefetch([key])
        stream = self._streams[key][gt:lte]
        return (stream[::-1] if desc else stream)[:limit]

    def last_version(self, originator_id: UUID | str) -> int:
        """Return how many events an aggregate has, without reading them."""
        key = str(originator_id)
        if key in self._streams:
            return len(self._streams[key])
        row = self._transaction.first(_LAST_VERSION, id=key)
        return row.version if row else 0

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> list[int]:
        """Append events by the `actors` in `kwargs`, and return their positions.

        A version that is already taken raises `IntegrityError`.
        """
        transaction = self._transaction
        last = {key: self.last_version(key) for key in {e.originator_id for e in stored_events}}
        for event in stored_events:
            key, version = event.originator_id, event.originator_version
            if version <= last[key]:
                raise IntegrityError(f"Aggregate {key} already has version {version}.")
            last[key] = version
        entries = [
            Entry(at, transaction.now, e.topic, str(e.originator_id), e.originator_version, e.state)
            for at, e in enumerate(stored_events, transaction.head.position + 1)
        ]
        log.append(transaction, entries, kwargs["actors"])
        self._streams.clear()
        self.appended = entries
        return [entry.position for entry in entries]
