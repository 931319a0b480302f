"""Deleting a text so that a SQLite file and its write-ahead log keep no copy."""

from kledger.store import blobs
from kledger.store.database import Database, Transaction
from kledger_domain.errors import Unavailable

# `secure_delete` zeroes a row where it is, but not where it was before SQLite moved it to balance
# its pages. Emptying the table zeroes every page, and costs far less than a VACUUM.
_REWRITE = (
    "CREATE TEMP TABLE kept_texts AS SELECT * FROM kl_texts",
    "DELETE FROM kl_texts",
    "INSERT INTO kl_texts SELECT * FROM kept_texts",
    "DROP TABLE kept_texts",
)


def remove_text(transaction: Transaction, digest: str) -> None:
    blobs.texts.remove(transaction, digest)
    for statement in _REWRITE if transaction.is_sqlite else ():
        transaction.connection.exec_driver_sql(statement)


def drop_old_pages(database: Database) -> None:
    """After the commit: a truncating checkpoint puts the zeroed pages in the old ones' place."""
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
