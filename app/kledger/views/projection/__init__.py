"""Projections, which turn a batch of events into view rows.

The rows do not depend on how the log is split into batches, so a rebuild equals the live views.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from kledger.store import log
from kledger.store.database import Transaction
from kledger.store.mapper import Recorded, decode
from kledger.store.tables import blobs, events
from kledger.tasks import counting, task
from kledger.views import tables
from kledger.views.projection.definitions import DefinitionProjection, project_operations
from kledger.views.projection.people import PostProjection, project_principal, project_usage
from kledger.views.projection.reruns import RerunProjection
from kledger.views.projection.runs import LOOKUPS, RunProjection
from kledger_domain.aggregates import Definition, Principal, Rerun, Run
from kledger_domain.proofs.entries import FORMAT_VERSION

__all__ = ["filling", "project", "rebuild"]

_GROWING = (events, blobs, *tables.ALL)
_READERS_INDEXES = [
    index
    for index in sorted(tables.runs.indexes, key=lambda index: str(index.name))
    if not (index.unique or index.columns[0].name in LOOKUPS)
]
_FILLING_CACHE_KIB = 96_000


def project(transaction: Transaction, batch: Sequence[Recorded]) -> None:
    """Update every view table for a batch of consecutive events."""
    catalog = DefinitionProjection(transaction, batch)
    runs = RunProjection(transaction, catalog, batch)
    reruns = RerunProjection(transaction, runs)
    posts = PostProjection(transaction)
    for entry, event in batch:
        if isinstance(event, Run.Event):
            posts.apply(entry, event, runs.apply(entry, event))
        elif isinstance(event, Definition.Event):
            catalog.apply(entry, event)
            runs.definition_changed(entry, event)
        elif isinstance(event, Rerun.Event):
            reruns.apply(entry, event)
        else:
            project_principal(transaction, entry, event)
            if isinstance(event, Principal.Revoked) and event.distrusted:
                reruns.withdraw(entry, event.name)
    for projection in (catalog, runs, reruns, posts):
        projection.flush()
    project_operations(transaction, batch)
    project_usage(transaction, batch, catalog.file_bytes)
    if batch:
        transaction.note_growth(_GROWING, batch[0].entry.position - 1, batch[-1].entry.position)


@contextmanager
def filling(transaction: Transaction, *, for_readers: bool = True) -> Iterator[None]:
    """Prepare empty views for a whole log, which the block projects.

    Indexes that only readers use are made at the end, by sorting, or without `for_readers` never.
    """
    with transaction.with_pragma("cache_size", -_FILLING_CACHE_KIB):
        for index in _READERS_INDEXES:
            index.drop(transaction.connection)
        yield
        tables.share_conditions(transaction)
        wanted = _READERS_INDEXES if for_readers else []
        for index in counting(wanted, "Indexing the views", "indexes", len(wanted)):
            index.create(transaction.connection)


def rebuild(transaction: Transaction) -> None:
    """Recreate the view tables from the whole log, and note their version in the head."""
    size = transaction.head.position
    # No view holds text that can be erased, so their old pages need not be overwritten.
    with task("Dropping the old views"), transaction.with_pragma("secure_delete", "FAST"):
        tables.recreate(transaction)
    with filling(transaction) if size else nullcontext():
        batches = log.batches(transaction, size)
        for entries in counting(batches, "Rebuilding the views", "events", size, len):
            project(transaction, [decode(entry) for entry in entries])
    head = transaction.head
    # Older formats are valid as the current one. Raising the number locks out older releases.
    transaction.head = head._replace(
        format_version=FORMAT_VERSION, views_version=tables.VERSION, rebuilds=head.rebuilds + 1
    )
