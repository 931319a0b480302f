"""The stored format. Changing one of these tables takes a new format version and a migration."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
)

metadata = MetaData()

Position = BigInteger().with_variant(Integer(), "sqlite")
"""The type of a log position. On SQLite it is INTEGER, which makes a primary key the rowid."""
Key = Text().with_variant(Text(collation="C"), "postgresql")
"""Text that sorts by its bytes on both databases."""


def among(column: ColumnElement[Any], parameter: str = "keys") -> ColumnElement[bool]:
    """Build the condition `column IN (...)`, whose list is given later as the named parameter."""
    return column.in_(bindparam(parameter, expanding=True))


head = Table(
    "kl_head",
    metadata,
    Column("format_version", Integer, primary_key=True, autoincrement=False),
    Column("views_version", Integer, nullable=False),
    Column("rebuilds", Integer, nullable=False),
    Column("origin", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("peaks", LargeBinary, nullable=False),
)

events = Table(
    "kl_events",
    metadata,
    Column("position", Position, primary_key=True, autoincrement=False),
    Column("time", BigInteger, nullable=False),
    Column("topic", Key, nullable=False),
    Column("aggregate", Key, nullable=False),
    Column("version", Integer, nullable=False),
    # A copy from the state, for filtering.
    Column("actor", Key, nullable=False),
    # The leaf's hash, then the root of each perfect subtree that ends at this leaf.
    Column("hashes", LargeBinary, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Index("kl_events_aggregate", "aggregate", "version", unique=True),
    Index("kl_events_time", "time", "position"),
    Index("kl_events_topic", "topic", "position"),
    Index("kl_events_actor", "actor", "position"),
)


def _by_digest(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("digest", Key, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )


blobs = _by_digest("kl_blobs")
# Posts' text has its own table, so that it cannot be served or kept as an artifact once removed.
texts = _by_digest("kl_texts")

tokens = Table(
    "kl_tokens",
    metadata,
    Column("hash", Key, primary_key=True),
    Column("principal", Key, nullable=False),
    Column("kind", Text, nullable=False),
    Column("expires", BigInteger),
)

leases = Table(
    "kl_leases",
    metadata,
    Column("rerun", Key, primary_key=True),
    Column("expires", BigInteger, nullable=False),
)

agents = Table(
    "kl_agents",
    metadata,
    Column("runner", Key, primary_key=True),
    Column("device", Key, primary_key=True),
    Column("hardware", Text, nullable=False),
    Column("seen", BigInteger, nullable=False),
)
