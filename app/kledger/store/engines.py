"""How each database is reached, and what its failures mean to a user."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from kledger_domain.errors import invalid

_PRAGMAS = (
    "synchronous=FULL",
    "secure_delete=ON",
    "cache_size=-8000",
    # A large batch touches thousands of pages; checkpointing less often writes each one once.
    "wal_autocheckpoint=16000",
    "journal_size_limit=134217728",
)
# Every statement can use an index, and planning costs more than running it, so plans are reused.
# Sequential scans are off, or a plan prepared while a table was empty would always scan it.
_PLANNING = (
    "SET enable_seqscan=off; SET jit=off; SET random_page_cost=1.1; "
    "SET plan_cache_mode=force_generic_plan"
)
# Psycopg would drop all prepared statements at a rollback, ours with its own.
_POSTGRES = {"connect_timeout": 5, "prepare_threshold": None, "client_encoding": "UTF8"}
LOCKED = "Another write holds the ledger. Try again when it has finished."
_NO_LEDGER = "This is not a ledger. Give --db the path of one, or a new path to start one."
_DAMAGED = "The database is damaged. Restore a backup, or a log export with `kledger log restore`."
_FULL = "The disk is full, so the write was not made. Free some space and try again."
_READ_ONLY = "The ledger is read-only. Make its file and folder writable, or work on a copy."
_MESSAGES = {
    "SQLITE_NOTADB": _NO_LEDGER,
    "SQLITE_CORRUPT": _DAMAGED,
    "SQLITE_FULL": _FULL,
    "SQLITE_READONLY": _READ_ONLY,
    "SQLITE_CANTOPEN": "The file cannot be opened. Check that its folder exists and is writable.",
    "SQLITE_IOERR": "The disk refused a read or write. Check that it is not full, and try again.",
    "SQLITE_BUSY": "Another program holds the database. Try again when it has finished.",
    "53100": _FULL,
    "25006": "The database is read-only. Point --db at the primary server.",
    "42501": "The database user lacks a privilege. Make it the owner of the database.",
    "55P03": LOCKED,
    "XX001": _DAMAGED,
    "XX002": _DAMAGED,
}


def url_of(target: str) -> URL:
    """Turn a path, or a `sqlite://` or `postgresql://` URL, into SQLAlchemy's URL."""
    if "://" not in target:
        return URL.create("sqlite", database=str(Path(target).expanduser()))
    try:
        url = make_url(target)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database:
        return URL.create("sqlite", database=url.database)
    raise invalid("--db takes a file's path or a postgresql:// URL. For a server, use --url.")


def display_name(url: URL) -> str:
    """Return the path or URL to show in messages, without any password."""
    if url.drivername == "sqlite":
        return str(url.database)
    return url.set(drivername="postgresql").difference_update_query(["password"]).render_as_string()


def _is_archived(path: Path) -> bool:
    """Whether a SQLite file and its folder are read-only, so it must be opened as immutable.

    Reading in WAL mode otherwise needs to create a file beside the database.
    """
    if not path.is_file() or os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
        return False
    return not path.stat().st_mode & 0o222 or bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def open_engine(url: URL, lock_timeout: float) -> Engine:
    """Create an engine in autocommit mode; a write begins and ends its own transaction."""
    sqlite = url.drivername == "sqlite"
    if sqlite and _is_archived(path := Path(str(url.database)).resolve()):
        url = url.set(database=path.as_uri(), query={"uri": "true", "immutable": "1"})
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        pool_reset_on_return=None,
        pool_use_lifo=True,
        pool_size=16,
        max_overflow=24,
        hide_parameters=True,
        connect_args={"timeout": lock_timeout} if sqlite else _POSTGRES,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        if sqlite:
            connection.executescript("".join(f"PRAGMA {pragma};" for pragma in _PRAGMAS))
        else:
            connection.execute(f"SET lock_timeout={int(lock_timeout * 1000)}; {_PLANNING}")

    return engine


def cancel_statement(connection: Any) -> None:
    """Make the statement that a driver's connection is running fail. Any thread may call it."""
    # The connection may have closed meanwhile, or the database be out of reach.
    with suppress(Exception):
        if hasattr(connection, "interrupt"):
            connection.interrupt()
        else:
            connection.cancel_safe(timeout=1)


def user_message(error: DBAPIError) -> str | None:
    """Return what to tell the user about a failure, or None if it is a fault in this program."""
    cause = error.orig
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")
    if problem := _MESSAGES.get("_".join(code.split("_")[:2])):
        return problem
    if code == "42P01" or "no such table" in str(cause):
        return "A table is missing. Run `kledger rebuild`; if that fails, restore a backup."
    if type(cause).__module__.startswith("psycopg") and (
        error.connection_invalidated or isinstance(error, OperationalError)
    ):
        detail = str(cause).strip().splitlines()[0]
        return f"The database cannot be reached ({detail}). Check that it is running, and --db."
    return None
