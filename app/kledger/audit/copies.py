"""Copying a whole ledger while it is in use, to either kind of database."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kledger.ledger import Ledger
from kledger.settings import Settings
from kledger.store import log, tables
from kledger.store.database import Database, Transaction, pages
from kledger.tasks import task
from kledger.views import projection
from kledger.views import tables as view_tables
from kledger_domain.errors import conflict
from kledger_domain.proofs.checkpoints import Checkpoint

_COPIED = (tables.events, tables.blobs, tables.texts, tables.tokens, *view_tables.ALL)


@contextmanager
def empty_target(target: str, settings: Settings) -> Iterator[Transaction]:
    """Open the one transaction that fills a new ledger.

    If it fails, the new file is deleted, so that it cannot be mistaken for a complete copy.
    """
    with closing(Database(target, settings.lock_timeout_seconds)) as database:
        new_file = database.path if database.path and not database.path.exists() else None
    try:
        with (
            closing(Ledger.open(target, settings)) as ledger,
            ledger.database.transaction() as transaction,
        ):
            if transaction.head.position:
                new_file = None
                message = f"{database.name} already holds a ledger. Choose a new place."
                raise conflict(message)
            yield transaction
    except BaseException:
        for suffix in ("", "-wal", "-shm", ".lock") if new_file else ():
            Path(f"{new_file}{suffix}").unlink(missing_ok=True)
        raise


def back_up(ledger: Ledger, target: str) -> Checkpoint:
    """Copy a ledger to a new path or database URL. Returns the size and root of the copy."""
    with (
        empty_target(target, ledger.settings) as copy,
        ledger.database.read_transaction() as source,
        task("Copying the ledger", "rows") as copying,
        projection.filling(copy),
    ):
        for table in _COPIED:
            for rows in pages(source, table):
                copy.insert(table, [row._asdict() for row in rows])
                copying.done += len(rows)
        copy.head = head = source.head
    return Checkpoint(head.origin, head.position, log.frontier_of(head).root)
