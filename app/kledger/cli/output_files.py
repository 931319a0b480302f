"""Writing a file atomically, compressed if its name ends in .gz or .zst."""

import gzip
import os
import secrets
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from kledger_domain.errors import conflict, invalid

PACKED_SUFFIXES = (".gz", ".zst")


def write_file(name: str, pieces: Iterable[bytes], *, private: bool = False) -> None:
    """Write the pieces to a file, replacing it only at the end. `-` is standard output.

    A `private` file is readable by its owner alone. No file is more open than the one it replaces.
    """
    if name == "-":
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
        return
    suffix, given = Path(name).suffix.lower(), Path(name)
    if given.exists() and not given.is_file():
        with given.open("wb") as device:
            _pack(pieces, device, suffix)
        return
    path = given.resolve()
    if not path.parent.is_dir():
        raise invalid("There is no such folder. Make it first.", str(given.parent))
    _refuse_database_or_key(path)
    temporary = path.with_name(f".kledger-{secrets.token_hex(8)}")
    mode = (0o600 if private else 0o666) & (path.stat().st_mode if path.exists() else 0o666)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            _pack(pieces, file, suffix)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None
    finally:
        temporary.unlink(missing_ok=True)


def _refuse_database_or_key(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if file.read(16).startswith((b"SQLite format 3", b"\x37\x7f\x06", b"-----BEGIN PRIVA")):
                message = f"{path} is a database or a key, and would be lost. Choose another name."
                raise conflict(message)


def _pack(pieces: Iterable[bytes], file: IO[bytes], suffix: str) -> None:
    from kledger.importers.text import zstd

    with ExitStack() as stack:
        write: Callable[[bytes], int] = file.write
        if suffix == ".gz":
            write = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)).write
        elif suffix == ".zst":
            checked: dict[int, int] = {zstd.CompressionParameter.checksum_flag: True}
            write = stack.enter_context(zstd.ZstdFile(file, "w", options=checked)).write
        for piece in pieces:
            write(piece)
