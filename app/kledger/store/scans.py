"""Reading a whole table in the order of its key, a page at a time."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Table, select, tuple_

from kledger.store import tables
from kledger.store.database import AnyRow, Reader


def pages(reader: Reader, table: Table) -> Iterator[Sequence[AnyRow]]:
    key = table.primary_key.columns
    first = select(table).order_by(*key).limit(16 if table is tables.blobs else 1000)
    statement = first
    while rows := reader.rows(statement):
        yield rows
        statement = first.where(tuple_(*key) > tuple(rows[-1]._mapping[column] for column in key))
