"""Reading a whole table in the order of its key, a page at a time."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Table, bindparam, select, tuple_

from kledger.store import tables
from kledger.store.database import AnyRow, Reader


def pages(reader: Reader, table: Table) -> Iterator[Sequence[AnyRow]]:
    key = table.primary_key.columns
    first = select(table).order_by(*key).limit(16 if table is tables.blobs else 1000)
    last = tuple_(*(bindparam(f"last_{column.name}", type_=column.type) for column in key))
    further, rows = first.where(tuple_(*key) > last), reader.rows(first)
    while rows:
        yield rows
        rows = reader.rows(further, **{f"last_{c.name}": getattr(rows[-1], c.name) for c in key})
