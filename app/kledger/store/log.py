"""The append-only log, the Merkle tree that is stored with it, and noticing when it grows."""

import asyncio
import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from sqlalchemy import bindparam, select

from kledger.store.database import NOTIFY_CHANNEL, Database, Head, Reader, Transaction
from kledger.store.tables import among, events
from kledger_domain.errors import Unavailable
from kledger_domain.proofs import merkle
from kledger_domain.proofs.entries import Entry

BATCH = 1000

ENTRIES = select(*(events.c[name] for name in Entry._fields))
_RANGE = (
    ENTRIES.where(events.c.position > bindparam("after"), events.c.position <= bindparam("through"))
    .order_by(events.c.position)
    .limit(bindparam("limit"))
)
_AT = ENTRIES.where(among(events.c.position))
_HASHES = select(events.c.position, events.c.hashes).where(among(events.c.position))
_LAST_BY = (
    select(events.c.position)
    .where(events.c.time <= bindparam("time"))
    .order_by(events.c.time.desc(), events.c.position.desc())
    .limit(1)
)


def frontier_of(head: Head) -> merkle.Frontier:
    """Return the Merkle tree's right edge, which is enough to give its root and to append to it."""
    return merkle.Frontier(head.position, merkle.split_hashes(head.peaks))


def append(transaction: Transaction, entries: Sequence[Entry], actors: Iterable[str]) -> None:
    """Add entries to the log with their Merkle hashes. The first must follow the head."""
    if not entries:
        return
    frontier = frontier_of(transaction.head)
    rows = []
    for entry, actor in zip(entries, actors, strict=True):
        hashes = b"".join(frontier.append(merkle.leaf_hash(entry.leaf)))
        rows.append({**entry._asdict(), "actor": actor, "hashes": hashes})
    transaction.insert(events, rows)
    transaction.head = transaction.head._replace(
        position=frontier.size, time=entries[-1].time, peaks=b"".join(frontier.peaks)
    )


def read(reader: Reader, after: int, through: int, limit: int) -> list[Entry]:
    """Return up to `limit` entries, in order, with `after` < position <= `through`."""
    return [Entry(*row) for row in reader.rows(_RANGE, after=after, through=through, limit=limit)]


def read_at(reader: Reader, positions: Collection[int]) -> dict[int, Entry]:
    """Return the entries at these positions, by position."""
    return {row.position: Entry(*row) for row in reader.rows_for(_AT, positions)}


def batches(reader: Reader, through: int) -> Iterator[list[Entry]]:
    """Yield the log from its start through a position, `BATCH` entries at a time."""
    after = 0
    while batch := read(reader, after, through, BATCH):
        yield batch
        after = batch[-1].position


def position_at(reader: Reader, time: int) -> int:
    """Return the last position recorded at or before a time; 0 if there is none."""
    row = reader.first(_LAST_BY, time=time)
    return row.position if row else 0


def roots(reader: Reader, spans: Sequence[merkle.Span]) -> list[bytes]:
    """Return the root over each span of leaves, from O(log n) stored hashes in one statement."""
    subtrees = [merkle.perfect_subtrees(span) for span in spans]
    ends = {end for parts in subtrees for end, _ in parts}
    stored = {
        row.position: merkle.split_hashes(row.hashes) for row in reader.rows_for(_HASHES, ends)
    }
    return [merkle.fold([stored[end][height] for end, height in parts]) for parts in subtrees]


_POLL_SECONDS = 0.025
# LISTEN does not pass through every connection pooler, so the log is also polled.
_POLL_SECONDS_WHILE_LISTENING = 0.5

logger = logging.getLogger(__name__)


class LogWatcher:
    """A thread that notices when the log grows, whichever process wrote to it.

    Subscribers block in `wait_past`. `on_growth` is also called with each new position.
    """

    def __init__(
        self, database: Database, on_growth: Callable[[int], object] | None = None
    ) -> None:
        self._database = database
        self._on_growth = on_growth
        self._position = -1
        self._changed = threading.Condition()
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="log-watcher", daemon=True)
        self._database.on_append.append(self._wake.set)
        self._thread.start()

    def wait_past(self, position: int) -> bool:
        """Block until the log has events after `position`. Returns False once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._stopping or self._position > position)
        return not self._stopping

    def close(self) -> None:
        """End every wait, and give the thread a second to stop. Repeating it is harmless."""
        with self._changed:
            if not self._stopping:
                self._database.on_append.remove(self._wake.set)
            self._stopping = True
            self._changed.notify_all()
        self._wake.set()
        self._thread.join(timeout=1)

    def _run(self) -> None:
        while not self._stopping:
            if not self._database.is_sqlite:
                self._listen()
            self._poll()
            self._wake.wait(_POLL_SECONDS if self._database.is_sqlite else 0.2)
            self._wake.clear()

    def _listen(self) -> None:
        """Wait on PostgreSQL's notifications until the connection is lost or the watcher stops."""
        import psycopg

        address = self._database.url.set(drivername="postgresql").render_as_string(False)
        try:
            with psycopg.connect(address, autocommit=True, connect_timeout=5) as connection:
                connection.execute(f"LISTEN {NOTIFY_CHANNEL}")
                while not self._stopping:
                    self._poll()
                    list(connection.notifies(timeout=_POLL_SECONDS_WHILE_LISTENING, stop_after=1))
        except psycopg.Error as error:
            logger.debug("Polling in place of LISTEN: %s", error)

    def _poll(self) -> None:
        with suppress(Unavailable):
            position = self._database.head().position
            with self._changed:
                if position != self._position and not self._stopping:
                    self._position = position
                    self._changed.notify_all()
                    if self._on_growth:
                        self._on_growth(position)


class AsyncLogWatcher:
    """A `LogWatcher` for subscribers in an event loop. Create it inside that loop."""

    def __init__(self, database: Database) -> None:
        self.position = 0
        self._closed = False
        self._grown = asyncio.Event()
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
        self._watcher = LogWatcher(database, lambda position: call_soon(self.advance_to, position))

    def advance_to(self, position: int) -> None:
        """Note that the log has reached a position, and wake the subscribers."""
        if position > self.position:
            self.position = position
            self._grown.set()
            self._grown = asyncio.Event()

    async def wait_past(self, position: int) -> bool:
        """Wait until the log has events after `position`. Returns False once it is closed."""
        while self.position <= position and not self._closed:
            await self._grown.wait()
        return not self._closed

    def close(self) -> None:
        """End every wait, so that no open subscription holds up a shutdown."""
        self._closed = True
        self._watcher.close()
        self._grown.set()
