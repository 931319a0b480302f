"""Replaying a log into an empty ledger, checking each event on the way."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

from sqlalchemy import bindparam, func, select
from sqlalchemy.exc import DataError, IntegrityError

from kledger.audit.checks import ResultChecker, check_succession, checked
from kledger.ledger import Ledger
from kledger.settings import Settings
from kledger.store import blobs, log
from kledger.store.database import Reader, ReadTransaction, Transaction
from kledger.store.mapper import Recorded, decode
from kledger.store.tables import among, events
from kledger.views import projection
from kledger.views.tables import files, posts
from kledger_domain.aggregates import Rerun, Run
from kledger_domain.digests import digest_bytes
from kledger_domain.errors import Refusal, VerificationError, verifying
from kledger_domain.proofs import merkle
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey
from kledger_domain.proofs.entries import Entry


@dataclass(frozen=True)
class TrustAnchors:
    """The key and earlier checkpoint that an auditor got from somewhere other than the log."""

    key: VerifierKey | None = None
    since: str | None = None
    """An earlier signed checkpoint."""

    def open(self, stated_key: object, note: object) -> tuple[VerifierKey, Checkpoint]:
        """Verify a signed checkpoint with the trusted key, or else the stated one. Returns both."""
        if not (isinstance(stated_key, str) and isinstance(note, str)):
            raise VerificationError("The key or the checkpoint is missing.")
        with verifying(None):
            key = self.key or VerifierKey.parse(stated_key)
            return key, Checkpoint.open(note, key)

    def earlier(self, key: VerifierKey) -> Checkpoint | None:
        """Verify and return the auditor's earlier checkpoint, or None if none was given."""
        try:
            with verifying(None):
                return None if self.since is None else Checkpoint.open(self.since, key)
        except VerificationError as error:
            raise VerificationError(f"The earlier checkpoint does not verify. {error}") from None


@dataclass(frozen=True)
class Verified:
    """The report of a verification that passed: what was checked, and against which checkpoint."""

    kind: str
    checkpoint: Checkpoint
    key: VerifierKey | None
    """The key that verified the checkpoint; None for a database whose key is kept elsewhere."""
    since: Checkpoint | None
    events: int
    blobs: int
    reruns: int
    shows: list[str] = field(default_factory=list)
    """What a receipt proves, in words."""


def check_growth(replayed: ReadTransaction, earlier: Checkpoint | None, name: str) -> None:
    """Raise `VerificationError` unless the log extends `earlier`, which messages call `name`."""
    if earlier is None:
        return
    size = replayed.head.position
    if earlier.size > size:
        problem = f"The log ends, but {name} covers {earlier.size:,} events."
        raise VerificationError(problem, size + 1)
    if log.roots(replayed, [(0, earlier.size)]) != [earlier.root]:
        problem = f"The first {earlier.size:,} events are not those that {name} covers."
        raise VerificationError(problem)


_STREAM = log.ENTRIES.where(events.c.aggregate == bindparam("id")).order_by(events.c.version)
_VERSIONS = (
    select(events.c.aggregate, func.max(events.c.version))
    .where(among(events.c.aggregate))
    .group_by(events.c.aggregate)
)
_UNREFERENCED = [
    select(stored).except_(select(named)).limit(1)
    for stored, named in (
        (blobs.artifacts.table.c.digest, files.c.digest),
        (blobs.texts.table.c.digest, posts.c.text),
    )
]
_BATCH_BYTES = 16 * 1024 * 1024
_PROJECTION_ERRORS = (
    LookupError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    TypeError,
    ValueError,
)


class StoredRecords:
    """The events and blobs in a database, as the checks read them."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def stream(self, aggregate: UUID) -> list[Recorded]:
        """Return one aggregate's events, oldest first."""
        return [decode(Entry(*row)) for row in self._reader.rows(_STREAM, id=str(aggregate))]

    def blob(self, digest: str) -> bytes | None:
        """Return the artifact with this digest, or None if it is absent."""
        return blobs.artifacts.get(self._reader, digest)


class Replay:
    """Checks events and blobs, and writes them into an empty ledger. Raises `VerificationError`."""

    def __init__(self, transaction: Transaction, origin: str) -> None:
        self.transaction = transaction
        transaction.head = transaction.head._replace(origin=origin)
        self.blobs = 0
        self.results = ResultChecker(origin)
        self.erased: dict[str, int] = {}
        """The position at which each text was erased."""
        self._last = Entry(0, 0, "", "", 0, b"")
        self._batch: list[Recorded] = []
        self._batch_bytes = 0
        self._contents: defaultdict[blobs.BlobStore, dict[str, bytes]] = defaultdict(dict)
        self._content_bytes = 0
        self._absent_texts: dict[str, int] = {}
        self._altered: str | None = None

    def take_content(self, store: blobs.BlobStore, digest: str, content: bytes) -> None:
        """Store a blob or a text if it matches its digest.

        One that does not match is left out, so that the error is reported at the event that refers
        to it.
        """
        if digest_bytes(content) == digest:
            self._contents[store][digest] = content
            self._content_bytes += len(content) + len(digest)
            self.blobs += 1
            if self._content_bytes >= _BATCH_BYTES:
                self._store_contents()
        else:
            self._altered = self._altered or digest

    def take_event(self, entry: Entry, stated_hash: bytes) -> None:
        """Check the next event's position, hash and time, and queue it for the checks by batch."""
        position = self.next_position
        if entry.position != position:
            problem = f"The event found here says that its position is {entry.position}"
            raise VerificationError(f"{problem}. One was removed, inserted or moved.", position)
        if merkle.leaf_hash(entry.leaf) != stated_hash:
            problem = "The event does not match its hash. It was changed or moved."
            raise VerificationError(problem, position)
        if entry.time < self._last.time:
            raise VerificationError("The event is dated before the one that precedes it.", position)
        self._last = entry
        self._batch.append(checked(entry))
        self._batch_bytes += len(entry.state)
        if len(self._batch) >= log.BATCH or self._batch_bytes >= _BATCH_BYTES:
            self._flush()

    @property
    def next_position(self) -> int:
        """The position that the next event must have."""
        return self._last.position + 1

    def finish(self, size: int, source: str) -> None:
        """Run the last checks. `source` names what says that the log has `size` events."""
        if self._last.position != size:
            problem = f"The log has {self._last.position:,} events, but {source} covers {size:,}."
            raise VerificationError(problem, min(self._last.position, size) + 1)
        self._flush()
        for digest, position in self._absent_texts.items():
            problem = f"The text {digest} is missing or was changed, and no event hides it."
            raise VerificationError(problem, position)
        if self._altered is not None:
            problem = f"The content of {self._altered[:80]} does not match that digest."
            raise VerificationError(problem)
        for statement in _UNREFERENCED:
            for (digest,) in self.transaction.rows(statement):
                problem = f"No event names the blob {digest}. It was added, or events removed."
                raise VerificationError(problem)

    def _store_contents(self) -> None:
        for store, contents in self._contents.items():
            store.put(self.transaction, contents)
        self._contents.clear()
        self._content_bytes = 0

    def _flush(self) -> None:
        self._store_contents()
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if not batch:
            return
        self._check_versions(batch)
        self._check_contents(batch)
        log.append(self.transaction, [r.entry for r in batch], [r.event.actor for r in batch])
        records = StoredRecords(self.transaction)
        for recorded in batch:
            check_succession(records, recorded)
            if isinstance(recorded.event, Rerun.Completed):
                self.results.check(records, recorded.entry.position, recorded.event)
        try:
            projection.project(self.transaction, batch)
        except (*_PROJECTION_ERRORS, Refusal, IntegrityError, DataError):
            span = f"{batch[0].entry.position} to {batch[-1].entry.position}"
            problem = f"One of the events {span} does not follow from those before it."
            raise VerificationError(problem) from None

    def _check_versions(self, batch: list[Recorded]) -> None:
        rows = self.transaction.rows_for(_VERSIONS, {entry.aggregate for entry, _ in batch})
        versions = {row[0]: row[1] for row in rows}
        for entry, event in batch:
            expected = versions[entry.aggregate] = versions.get(entry.aggregate, 0) + 1
            if entry.version != expected or (type(event).__name__ == "Created") != (expected == 1):
                problem = f"The event cannot be number {expected} of its aggregate."
                raise VerificationError(problem, entry.position)

    def _check_contents(self, batch: list[Recorded]) -> None:
        named = [
            (entry.position, file)
            for entry, event in batch
            if isinstance(event, Run.Created | Run.Annotated)
            for file in event.details.artifacts
        ]
        sizes = blobs.artifacts.sizes(self.transaction, {file.digest for _, file in named})
        for position, file in named:
            if sizes.get(file.digest) != file.size:
                problem = f"The blob {file.digest} is missing or was changed."
                raise VerificationError(problem, position)
        for entry, event in batch:
            if isinstance(event, Run.AttestationAdded | Run.IssueReported):
                if event.text == self._altered:
                    raise VerificationError(f"The text {event.text} was changed.", entry.position)
                if not blobs.texts.sizes(self.transaction, [event.text]):
                    self._absent_texts[event.text] = entry.position
            elif isinstance(event, Run.AttestationHidden | Run.TextErased):
                self._absent_texts.pop(event.text, None)
                if isinstance(event, Run.TextErased):
                    self.erased[event.text] = entry.position
                    blobs.texts.remove(self.transaction, event.text)


@contextmanager
def scratch_replay(settings: Settings, origin: str) -> Iterator[Replay]:
    """Open a replay into a temporary file, so that a log of any size takes little memory."""
    with TemporaryDirectory(prefix="kledger-verify-") as folder:
        scratch = Ledger.open(str(Path(folder, "replay.db")), settings)
        with closing(scratch):
            scratch.database.make_disposable()
            with (
                scratch.database.transaction() as transaction,
                projection.filling(transaction, for_readers=False),
            ):
                transaction.keep = False
                for index in events.indexes:
                    # The others serve the API's filters, and no check.
                    if not index.unique:
                        index.drop(transaction.connection)
                yield Replay(transaction, origin)
