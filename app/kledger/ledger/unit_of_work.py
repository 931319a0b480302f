"""An open ledger: snapshots to read, and units of work that store events with their views."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self, TypeVar
from uuid import UUID

from eventsourcing.application import Repository
from eventsourcing.domain import Aggregate
from eventsourcing.persistence import EventStore, JSONTranscoder

from kledger.ledger.access import Actor, require_unrevoked
from kledger.settings import DEFAULT_SITE, Settings
from kledger.store import heartbeats
from kledger.store.database import Clock, Database, Head, Transaction
from kledger.store.keys import Signer
from kledger.store.mapper import EventMapper, Recorded
from kledger.store.recorder import Recorder
from kledger.tasks import task
from kledger.views import projection, tables
from kledger.views.memo import Memo
from kledger.views.snapshot import Snapshot
from kledger.views.standings import StandingsCache
from kledger.views.usage import bytes_added_after
from kledger_domain.aggregates import Rerun, Run
from kledger_domain.aggregates.discussion import Discussion
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.digests import id_from_digest
from kledger_domain.errors import Unavailable
from kledger_domain.proofs.entries import DAY_MICROS

A = TypeVar("A", bound=Aggregate)


class UnitOfWork:
    """The aggregates that one command loads and changes, in one write transaction."""

    def __init__(self, transaction: Transaction, settings: Settings) -> None:
        self.transaction = transaction
        self.settings = settings
        self.snapshot = self._snapshot()
        """The ledger as of the last `record`."""
        self._recorder = Recorder(transaction)
        self._events = EventStore(EventMapper(JSONTranscoder()), self._recorder)
        self._repository = Repository(self._events)
        self._touched: dict[UUID, Any] = {}

    def _snapshot(self) -> Snapshot:
        held = self.transaction
        return Snapshot(held, held.head.position, held.now, self.settings, DEFAULT_SITE)

    def prefetch(self, ids: Collection[UUID]) -> None:
        """Read many aggregates' events at once, so that `find` needs no query for each."""
        self._recorder.prefetch(ids)

    def find(self, kind: type[A], aggregate_id: UUID) -> A | None:
        """Load an aggregate and track its changes; None if none of this kind has the id."""
        if aggregate_id not in self._touched:
            if not self._recorder.select_events(aggregate_id, limit=1):
                return None
            self._touched[aggregate_id] = self._repository.get(aggregate_id)
        found = self._touched[aggregate_id]
        return found if isinstance(found, kind) else None

    def get(self, kind: type[A], aggregate_id: UUID | str) -> A:
        """Load an aggregate that the views have shown to exist, and track its changes."""
        found = self.find(kind, UUID(str(aggregate_id)))
        assert found is not None
        return found

    def run(self, digest: str) -> Run:
        """Load the run with this digest, which must exist, and track its changes."""
        return self.get(Run, id_from_digest(digest))

    def discussion(self, digest: str) -> Discussion:
        """Begin adding to the posts of a run, which must exist and must not be loaded as well."""
        run_id = id_from_digest(digest)
        assert run_id not in self._touched
        discussion = Discussion(digest, self._recorder.last_version(run_id))
        self._touched[run_id] = discussion
        return discussion

    def add(self, aggregate: A) -> A:
        """Track an aggregate, so that `record` stores its events after those tracked so far."""
        self._touched.pop(aggregate.id, None)
        self._touched[aggregate.id] = aggregate
        return aggregate

    def record(self) -> None:
        """Append the pending events, in the order in which their aggregates were tracked."""
        events = [event for touched in self._touched.values() for event in touched.collect_events()]
        self._touched.clear()
        if events:
            self._events.put(events, actors=[event.actor for event in events])
            entries = self._recorder.appended
            projection.project(self.transaction, list(map(Recorded, entries, events)))
            self.snapshot = self._snapshot()
        for event in events:
            if isinstance(event, Rerun.Event) and event.TO not in (None, RerunState.RUNNING):
                heartbeats.end_lease(self.transaction, str(event.originator_id))


def _check_quota(uow: UnitOfWork, actor: Actor) -> None:
    """Refuse a write that passes the daily quota. Call it once the write's size is known."""
    added = bytes_added_after(uow.transaction, actor.name, uow.transaction.now - DAY_MICROS)
    what = f"Send less, or wait: {actor.name} would have added {{}} bytes in 24 hours"
    uow.settings.check("contributor_daily_bytes", added, what)


class Ledger:
    """An open ledger: its database, its settings and the signer of its checkpoints."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.settings = settings
        self.signer = Signer(database, settings.signing_key)
        self._standings = StandingsCache()
        self._memo = Memo()

    @classmethod
    def open(
        cls,
        target: str,
        settings: Settings,
        *,
        clock: Clock | None = None,
        origin: str | None = None,
        upgrading: AbstractContextManager[object] | None = None,
    ) -> Self:
        """Open the ledger at a path or URL, creating it if absent and rebuilding outdated views.

        `upgrading` is entered while the views of a ledger that has events are being rebuilt.
        """
        database = Database(target, settings.lock_timeout_seconds, clock)
        try:
            if not database.exists():
                database.create(origin)
            if (head := database.head()).views_version != tables.VERSION:
                with (
                    task("Upgrading the ledger"),
                    upgrading if upgrading and head.position else nullcontext(),
                    database.transaction() as transaction,
                ):
                    if transaction.head.views_version != tables.VERSION:
                        projection.rebuild(transaction)
        except BaseException:
            database.close()
            raise
        return cls(database, settings)

    def close(self) -> None:
        """Close the database's connections."""
        self.database.close()

    def snapshot(self, site: str | None = None) -> Snapshot:
        """Take a snapshot at the log's end. Links start with `site`, unless `public_url` is set."""
        head = self._check_views_version(self.database.head())
        site = (self.settings.public_url or site or DEFAULT_SITE).rstrip("/")
        position, now = head.position, self.database.now()
        return Snapshot(
            self.database,
            position,
            now,
            self.settings,
            site,
            self._standings,
            head.rebuilds,
            memo=self._memo,
        )

    @contextmanager
    def write(self, actor: Actor) -> Iterator[UnitOfWork]:
        """Open an atomic unit of work.

        The actor's rights are checked again under the write lock.
        """
        with self.database.transaction() as transaction:
            self._check_views_version(transaction.head)
            uow = UnitOfWork(transaction, self.settings)
            require_unrevoked(uow.snapshot, actor)
            before = transaction.head.position
            yield uow
            uow.record()
            if actor.role is Role.CONTRIBUTOR and transaction.head.position > before:
                _check_quota(uow, actor)

    def rebuild(self) -> int:
        """Rebuild the views from the log. Returns the number of events replayed."""
        with self.database.transaction() as transaction:
            projection.rebuild(transaction)
        return transaction.head.position

    def _check_views_version(self, head: Head) -> Head:
        if head.views_version != tables.VERSION:
            problem = "Another version of KernelLedger has opened this ledger. Use one everywhere."
            raise Unavailable(self.database.name, problem)
        return head
