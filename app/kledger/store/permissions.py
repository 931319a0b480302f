"""Who may read a SQLite ledger's files. SQLite gives `-wal` and `-shm` the database's own mode."""

import os
from contextlib import suppress
from pathlib import Path

OWNER_ONLY = 0o600


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can read, or restrict one that is still empty.

    If the file cannot be made, opening the database says why.
    """
    with suppress(OSError):
        # Closing a file that SQLite already has open would drop this process's locks on it.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, OWNER_ONLY))
    with suppress(OSError):
        if path.is_file() and not path.stat().st_size:
            path.chmod(OWNER_ONLY)


def lock_mode(database: Path) -> int:
    """The mode of a database's lock file: open to the owner, and to whoever may write the file."""
    with suppress(OSError):
        if (found := database.stat()).st_size:
            writers = found.st_mode & 0o222
            return OWNER_ONLY | writers | writers << 1
    return OWNER_ONLY
