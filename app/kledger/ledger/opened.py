"""An open ledger: snapshots to read, and units of work to write."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from kledger.ledger.access import Actor, check_standing
from kledger.ledger.work import Work
from kledger.settings import DEFAULT_SITE, Settings
from kledger.store.database import Clock, Database, Head
from kledger.store.signing import Signer
from kledger.views import projection, tables
from kledger.views.snapshot import Snapshot
from kledger_domain.errors import Unavailable


class Ledger:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.settings = settings
        self.signer = Signer(database, settings.signing_key)

    @classmethod
    def open(
        cls,
        target: str,
        settings: Settings,
        *,
        clock: Clock | None = None,
        origin: str | None = None,
    ) -> Self:
        """Starts a ledger where there is none, and remakes views that another version left."""
        database = Database(target, settings.lock_timeout_seconds, clock)
        try:
            if not database.exists():
                database.create(origin)
            if database.head().views_version != tables.VERSION:
                with database.transaction() as transaction:
                    if transaction.head.views_version != tables.VERSION:
                        projection.rebuild(transaction)
        except BaseException:
            database.close()
            raise
        return cls(database, settings)

    def close(self) -> None:
        self.database.close()

    def snapshot(self, site: str | None = None) -> Snapshot:
        head = self._usable(self.database.head())
        site = (self.settings.public_url or site or DEFAULT_SITE).rstrip("/")
        snapshot = Snapshot(self.database, head.position, self.database.now(), self.settings, site)
        snapshot.generation = head.rebuilds
        return snapshot

    @contextmanager
    def write(self, actor: Actor) -> Iterator[Work]:
        """All of the block's changes are kept, or none. The actor is checked under the lock."""
        with self.database.transaction() as transaction:
            self._usable(transaction.head)
            work = Work(transaction, self.settings)
            check_standing(work.snapshot, actor)
            yield work
            work.record()

    def rebuild(self) -> int:
        """Remake the views from the log. Returns how many events that took."""
        with self.database.transaction() as transaction:
            projection.rebuild(transaction)
        return transaction.head.position

    def _usable(self, head: Head) -> Head:
        if head.views_version != tables.VERSION:
            problem = "Another version of KernelLedger has opened this ledger. Use one everywhere."
            raise Unavailable(self.database.name, problem)
        return head
