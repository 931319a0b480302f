"""One ledger's database: reads at any time, and one write transaction at a time."""

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from sqlalchemy import (
    Connection,
    Executable,
    PoolProxiedConnection,
    Table,
    bindparam,
    inspect,
    select,
    tuple_,
    update,
)
from sqlalchemy.exc import DBAPIError

from kledger.store import interruption, tables
from kledger.store.engines import (
    LOCKED,
    cancel_statement,
    display_name,
    open_engine,
    url_of,
    user_message,
)
from kledger.store.permissions import create_private, lock_mode
from kledger.store.statements import AnyRow as AnyRow
from kledger.store.statements import Statements
from kledger_domain.errors import Unavailable
from kledger_domain.proofs.entries import FORMAT_VERSION, to_micros

Clock = Callable[[], datetime]

NOTIFY_CHANNEL = "kledger_events"
_CREATION_LOCK = 0x6B6C6472
_KEYS_PER_STATEMENT = 1024

_HEAD = select(tables.head)
_LOCKED_HEAD = _HEAD.with_for_update()
_UPDATE_HEAD = update(tables.head)


class Head(NamedTuple):
    """The one row that says where the log ends, and which format and views the ledger has."""

    format_version: int
    views_version: int
    rebuilds: int
    origin: str
    position: int
    time: int
    peaks: bytes


class Reader(ABC):
    """Something that runs SELECT statements: the database itself, or a transaction."""

    is_sqlite: bool

    @abstractmethod
    def rows(self, statement: Executable, **parameters: Any) -> Sequence[AnyRow]:
        """Run a SELECT and return all its rows as named tuples."""

    def first(self, statement: Executable, **parameters: Any) -> AnyRow | None:
        """Run a SELECT and return its first row, or None if it has none."""
        rows = self.rows(statement, **parameters)
        return rows[0] if rows else None

    def rows_for(
        self, statement: Executable, keys: Collection[Any], **parameters: Any
    ) -> list[AnyRow]:
        """Run a statement with an expanding `keys` parameter, within the drivers' limits."""
        listed = list(keys)
        return [
            row
            for start in range(0, len(listed), _KEYS_PER_STATEMENT)
            for row in self.rows(
                statement, keys=listed[start : start + _KEYS_PER_STATEMENT], **parameters
            )
        ]


class ReadTransaction(Reader):
    """A read-only transaction, which sees the database as it was at one moment."""

    def __init__(self, connection: Connection, statements: Statements, head: Head) -> None:
        self.connection = connection
        self.is_sqlite = connection.dialect.name == "sqlite"
        self.head = head
        self._statements = statements
        self._pooled = connection.connection

    def rows(self, statement: Executable, **parameters: Any) -> Sequence[AnyRow]:
        """Run a SELECT inside this transaction."""
        return self._statements.select(self._pooled, statement, parameters)


class Transaction(ReadTransaction):
    """A write transaction, which holds the ledger's write lock.

    `now` is never earlier than the last event's time. Set `keep` to False to roll back at the end.
    """

    def __init__(
        self, connection: Connection, statements: Statements, head: Head, now: int
    ) -> None:
        super().__init__(connection, statements, head)
        self.now = max(now, head.time)
        self.keep = True

    def execute(self, statement: Executable, rows: Sequence[dict[str, Any]] | None = None) -> int:
        """Run a statement once, or once for each of `rows`. Returns how many rows it touched."""
        return self.connection.execute(statement, rows).rowcount if rows != [] else 0

    def insert(self, table: Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert rows that all give the same columns. A taken primary key is an error."""
        if rows:
            self._statements.insert(self._pooled, table, rows, only_new=False)

    def insert_new(self, table: Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert the rows whose primary key is not taken."""
        if rows:
            self._statements.insert(self._pooled, table, rows, only_new=True)

    @contextmanager
    def with_pragma(self, name: str, value: object) -> Iterator[None]:
        """On SQLite, change one of the connection's settings for the block."""
        if not self.is_sqlite:
            yield
            return
        run = self.connection.exec_driver_sql
        before = run(f"PRAGMA {name}").scalar()
        run(f"PRAGMA {name}={value}")
        try:
            yield
        finally:
            run(f"PRAGMA {name}={before}")

    def note_growth(self, tables: Iterable[Table], before: int, after: int) -> None:
        """Update PostgreSQL's table statistics each time the log doubles in length.

        Autovacuum runs only once a minute, and never sees the rows of an open transaction.
        """
        if not self.is_sqlite and after.bit_length() > max(before.bit_length(), 8):
            names = ", ".join(table.name for table in tables)
            self.connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {names}")


class _Held(threading.local):
    """Whether a thread keeps its connection between statements, and that connection."""

    wanted = False
    connection: PoolProxiedConnection | None = None

    def release(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()


class Database(Reader):
    """A ledger's SQLite file or PostgreSQL database, with its connection pool and write lock."""

    def __init__(self, target: str, lock_timeout: float, clock: Clock | None = None) -> None:
        self.url = url_of(target)
        self.name = display_name(self.url)
        self.is_sqlite = self.url.drivername == "sqlite"
        self.path = Path(self.name).resolve() if self.is_sqlite else None
        self.engine = open_engine(self.url, lock_timeout)
        self._statements = Statements(self.engine.dialect)
        self.on_append: list[Callable[[], None]] = []
        self._clock = clock or (lambda: datetime.now(UTC))
        self._lock_timeout = lock_timeout
        self._thread_lock = threading.Lock()
        self._held = _Held()
        self._file_lock = (
            FileLock(f"{self.path}.lock", mode=lock_mode(self.path), thread_local=False)
            if self.path
            else None
        )

    def now(self) -> int:
        """Return the clock's time, in microseconds since the epoch."""
        return to_micros(self._clock())

    def close(self) -> None:
        """Close the pool's connections."""
        self.engine.dispose()

    @contextmanager
    def holding_connection(self) -> Iterator[None]:
        """Keep one connection for this thread's reads in the block.

        Taking one from the pool and returning it costs about as much as a lookup by key.
        """
        self._held.wanted = True
        try:
            yield
        finally:
            self._held.wanted = False
            self._held.release()

    def rows(self, statement: Executable, **parameters: Any) -> Sequence[AnyRow]:
        """Run a SELECT outside any transaction, and retry once on a new connection if it fails.

        Raises `Interrupted` if another thread stops the read that it is part of.
        """
        try:
            return self._select(statement, parameters)
        except DBAPIError:
            pass
        # PostgreSQL may have restarted since the pool's connections were last used.
        self.engine.dispose()
        with self._user_errors():
            return self._select(statement, parameters)

    def _select(self, statement: Executable, parameters: dict[str, Any]) -> Sequence[AnyRow]:
        interruption.check()
        held, read = self._held, interruption.CURRENT.get()
        try:
            pooled = held.connection = held.connection or self.engine.raw_connection()
        except self.engine.dialect.loaded_dbapi.Error as error:
            raise self._statements.wrapped(error) from error
        keep = held.wanted
        try:
            if read:
                read.cancel_statement = partial(cancel_statement, pooled.dbapi_connection)
            return self._statements.select(pooled, statement, parameters)
        except DBAPIError:
            interruption.check()
            keep = False
            raise
        finally:
            if read:
                read.cancel_statement = None
            if not keep:
                held.release()

    def head(self) -> Head:
        """Read the head row. Raises `Unavailable` if it is missing or of a newer format."""
        return self._checked_head(self.first(_HEAD))

    def exists(self) -> bool:
        """Whether the database holds a ledger. It never modifies the file, whatever that holds."""
        if self.path and not self.path.exists():
            return False
        with self._user_errors(), self.engine.connect() as connection:
            names = inspect(connection).get_table_names()
        if self.is_sqlite and names and tables.head.name not in names:
            raise Unavailable(self.name, "This database is not a ledger. Give --db another path.")
        return tables.head.name in names

    def create(self, origin: str | None = None) -> None:
        """Make the log's tables, unless another process has just made them."""
        if self.path:
            create_private(self.path)
        with self.exclusive() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self._begin(connection):
                if not self.is_sqlite:
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})")
                if not inspect(connection).has_table(tables.head.name):
                    tables.metadata.create_all(connection)
                    origin = origin or f"kernelledger/{secrets.token_hex(8)}"
                    empty = Head(FORMAT_VERSION, 0, 0, origin, 0, 0, b"")
                    connection.execute(tables.head.insert(), empty._asdict())
                connection.exec_driver_sql("COMMIT")

    def make_disposable(self) -> None:
        """Give up a SQLite file's durability. Only for a scratch file that one thread uses."""
        with self.exclusive() as connection:
            for pragma in ("synchronous=OFF", "journal_mode=MEMORY", "secure_delete=OFF"):
                connection.exec_driver_sql(f"PRAGMA {pragma}")

    @contextmanager
    def read_transaction(self) -> Iterator[ReadTransaction]:
        """Open a transaction for a long, consistent read. Writers carry on meanwhile."""
        sql = "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._user_errors(), self.engine.connect() as connection, self._begin(connection, sql):
            yield ReadTransaction(
                connection, self._statements, self._checked_head(connection.execute(_HEAD).first())
            )
            connection.exec_driver_sql("ROLLBACK")

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Open a write transaction. It commits when the block ends, and then calls `on_append`."""
        interruption.forbid()
        with self.exclusive() as connection, self._begin(connection):
            before = self._checked_head(connection.execute(_LOCKED_HEAD).first())
            transaction = Transaction(connection, self._statements, before, self.now())
            yield transaction
            if not transaction.keep:
                connection.exec_driver_sql("ROLLBACK")
                return
            if transaction.head != before:
                connection.execute(_UPDATE_HEAD, transaction.head._asdict())
                if not self.is_sqlite:
                    connection.exec_driver_sql(f"NOTIFY {NOTIFY_CHANNEL}")
            connection.exec_driver_sql("COMMIT")
        if transaction.head != before:
            for listener in list(self.on_append):
                listener()

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """Provide a connection while no other thread writes, nor on SQLite any other process.

        Before 3.51.3, SQLite can lose a commit that races another connection's checkpoint, so its
        own locks are not enough.
        """
        if not self._thread_lock.acquire(timeout=self._lock_timeout):
            raise Unavailable(self.name, LOCKED)
        try:
            try:
                file_lock: AbstractContextManager[object] = (
                    self._file_lock.acquire(self._lock_timeout, poll_interval=0.002)
                    if self._file_lock
                    else nullcontext()
                )
            except Timeout:
                raise Unavailable(self.name, LOCKED) from None
            except OSError as error:
                problem = f"Cannot write there ({error.strerror}). Make the folder writable."
                raise Unavailable(self.name, problem) from None
            with file_lock, self._user_errors(), self.engine.connect() as connection:
                yield connection
        finally:
            self._thread_lock.release()

    @contextmanager
    def _begin(self, connection: Connection, begin: str | None = None) -> Iterator[None]:
        begin = begin or ("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
        try:
            try:
                connection.exec_driver_sql(begin)
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                connection.rollback()
                connection.exec_driver_sql(begin)
            yield
        except BaseException:
            # The driver's own rollback knows whether a transaction is still open.
            with suppress(Exception):
                connection.connection.rollback()
            raise

    @contextmanager
    def _user_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            if problem := user_message(error):
                raise Unavailable(self.name, problem) from error
            raise

    def _checked_head(self, row: Any) -> Head:
        if row is None:
            raise Unavailable(self.name, "The ledger has lost its head row. Restore a backup.")
        if row.format_version > FORMAT_VERSION:
            raise Unavailable(
                self.name,
                f"This ledger has format {row.format_version}, from a newer KernelLedger; this one "
                f"reads format {FORMAT_VERSION}. Upgrade KernelLedger.",
            )
        return Head(*row)


def pages(reader: Reader, table: Table) -> Iterator[Sequence[AnyRow]]:
    """Yield a whole table in primary key order, in batches small enough to hold in memory."""
    key = table.primary_key.columns
    first = select(table).order_by(*key).limit(16 if table is tables.blobs else 1000)
    last = tuple_(*(bindparam(f"last_{column.name}", type_=column.type) for column in key))
    next_page, rows = first.where(tuple_(*key) > last), reader.rows(first)
    while rows:
        yield rows
        rows = reader.rows(next_page, **{f"last_{c.name}": getattr(rows[-1], c.name) for c in key})
