"""The append-only log, and the Merkle tree that is stored with it."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import bindparam, select

from kledger.store.database import Head, Reader, Transaction
from kledger.store.tables import among, events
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
    return merkle.Frontier(head.position, merkle.split_hashes(head.peaks))


def append(transaction: Transaction, entries: Sequence[Entry], actors: Sequence[str]) -> None:
    """`entries` continue the log: the first has the position after the head's."""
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
    return [Entry(*row) for row in reader.rows(_RANGE, after=after, through=through, limit=limit)]


def read_at(reader: Reader, positions: Collection[int]) -> dict[int, Entry]:
    return {row.position: Entry(*row) for row in reader.rows_for(_AT, positions)}


def batches(reader: Reader, through: int) -> Iterator[list[Entry]]:
    after = 0
    while batch := read(reader, after, through, BATCH):
        yield batch
        after = batch[-1].position


def position_at(reader: Reader, time: int) -> int:
    """The last position recorded at or before a time; 0 if there is none."""
    row = reader.first(_LAST_BY, time=time)
    return row.position if row else 0


def roots(reader: Reader, spans: Sequence[merkle.Span]) -> list[bytes]:
    """The root over each span of leaves, from O(log n) stored hashes in one statement."""
    subtrees = [merkle.perfect_subtrees(span) for span in spans]
    ends = {end for parts in subtrees for end, _ in parts}
    stored = {
        row.position: merkle.split_hashes(row.hashes) for row in reader.rows_for(_HASHES, ends)
    }
    return [merkle.fold([stored[end][height] for end, height in parts]) for parts in subtrees]
