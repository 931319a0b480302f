"""Content addressed by digest: artifacts, and people's salted text, which can be erased."""

from collections.abc import Collection, Mapping

from sqlalchemy import Table, delete, func, select

from kledger.store import tables
from kledger.store.database import Database, Reader, Transaction
from kledger.store.tables import among
from kledger_domain.errors import Unavailable


class BlobStore:
    """A table of byte strings, each stored once under its digest."""

    def __init__(self, table: Table) -> None:
        self.table = table
        wanted = among(table.c.digest)
        self._contents = select(table).where(wanted)
        self._sizes = select(table.c.digest, func.length(table.c.content)).where(wanted)

    def get_many(self, reader: Reader, digests: Collection[str]) -> dict[str, bytes]:
        """Return the contents by digest, leaving out digests that are not stored."""
        return {row.digest: row.content for row in reader.rows_for(self._contents, digests)}

    def get(self, reader: Reader, digest: str) -> bytes | None:
        """Return the content with this digest, or None if it is not stored."""
        return self.get_many(reader, [digest]).get(digest)

    def sizes(self, reader: Reader, digests: Collection[str]) -> dict[str, int]:
        """Return the sizes in bytes by digest, leaving out digests that are not stored."""
        return {row[0]: row[1] for row in reader.rows_for(self._sizes, digests)}

    def put(self, transaction: Transaction, contents: Mapping[str, bytes]) -> None:
        """Store the contents that are new. The digests are trusted, not checked."""
        stored = self.sizes(transaction, contents)
        new = [{"digest": d, "content": c} for d, c in contents.items() if d not in stored]
        transaction.insert(self.table, new)

    def remove(self, transaction: Transaction, digest: str) -> None:
        """Delete the content with this digest, if it is stored."""
        transaction.execute(delete(self.table).where(self.table.c.digest == digest))


artifacts = BlobStore(tables.blobs)
texts = BlobStore(tables.texts)


# `secure_delete` zeroes a row where it is, but not where it was before SQLite moved it to balance
# its pages. Emptying the table zeroes every page, and costs far less than a VACUUM.
_REWRITE = (
    "CREATE TEMP TABLE kept_texts AS SELECT * FROM kl_texts",
    "DELETE FROM kl_texts",
    "INSERT INTO kl_texts SELECT * FROM kept_texts",
    "DROP TABLE kept_texts",
)


def remove_text(transaction: Transaction, digest: str) -> None:
    """Delete a post's text and, on SQLite, the copies of it left in the table's pages."""
    texts.remove(transaction, digest)
    for statement in _REWRITE if transaction.is_sqlite else ():
        transaction.connection.exec_driver_sql(statement)


def drop_old_pages(database: Database) -> None:
    """Remove erased text from SQLite's files. Call it after `remove_text` has committed.

    A truncating WAL checkpoint overwrites the old pages with the zeroed ones.
    """
    if not database.is_sqlite:
        return
    with database.exclusive() as connection:
        busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    if busy:
        raise Unavailable(
            database.name,
            "The text is erased, but a long read kept an old copy in the write-ahead log. "
            "Erase it again when that read has finished.",
        )
