"""Versioned view rows, each of which records the log positions between which it was true."""

from typing import Any

from sqlalchemy import Table, bindparam, update

from kledger.store.database import Transaction
from kledger.views.tables import OPEN

RowValues = dict[str, Any]


class Versions:
    """Collects a batch's changes to one table, to write them in two statements."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._key = [column.name for column in table.primary_key]
        self._new: dict[int, RowValues] = {}
        self._ended: list[RowValues] = []

    def replace(self, old: RowValues | None, new: RowValues, position: int) -> RowValues:
        """Return the row that is true from `position`: `new`, or `old` if nothing changed."""
        if old is not None:
            if all(old[name] == value for name, value in new.items()):
                return old
            if id(old) not in self._new:
                self._ended.append({f"old_{name}": old[name] for name in self._key})
                self._ended[-1]["until"] = position
            elif old["since"] == position:
                del self._new[id(old)]
            else:
                old["until"] = position
        new["since"], new["until"] = position, OPEN
        self._new[id(new)] = new
        return new

    def flush(self, transaction: Transaction) -> None:
        """End the stored rows that were replaced, and insert the new ones."""
        if self._ended:
            same = (self._table.c[name] == bindparam(f"old_{name}") for name in self._key)
            transaction.execute(update(self._table).where(*same), self._ended)
        transaction.insert(self._table, list(self._new.values()))
