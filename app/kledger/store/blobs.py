"""Content addressed by digest: artifacts, and the salted text of attestations and reports."""

from collections.abc import Collection, Mapping

from sqlalchemy import Table, delete, func, select

from kledger.store import tables
from kledger.store.database import Reader, Transaction
from kledger.store.tables import among


class Shelf:
    def __init__(self, table: Table) -> None:
        self.table = table
        wanted = among(table.c.digest)
        self._contents = select(table).where(wanted)
        self._sizes = select(table.c.digest, func.length(table.c.content)).where(wanted)

    def get_many(self, reader: Reader, digests: Collection[str]) -> dict[str, bytes]:
        return {row.digest: row.content for row in reader.rows_for(self._contents, digests)}

    def get(self, reader: Reader, digest: str) -> bytes | None:
        return self.get_many(reader, [digest]).get(digest)

    def sizes(self, reader: Reader, digests: Collection[str]) -> dict[str, int]:
        """Of those that are held."""
        return {row[0]: row[1] for row in reader.rows_for(self._sizes, digests)}

    def put(self, transaction: Transaction, contents: Mapping[str, bytes]) -> None:
        held = self.sizes(transaction, contents)
        new = [{"digest": d, "content": c} for d, c in contents.items() if d not in held]
        transaction.insert(self.table, new)

    def remove(self, transaction: Transaction, digest: str) -> None:
        transaction.execute(delete(self.table).where(self.table.c.digest == digest))


artifacts = Shelf(tables.blobs)
texts = Shelf(tables.texts)
