"""Scratch folders that do not outlast their process for long, even if that is killed."""

import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kledger_agent.measuring.errors import HostError
from kledger_domain.units import size

_PREFIX = "kledger-scratch-"
_LEAST_FREE_BYTES = 4 * 10**6
# Enough for an extension's build. With less free, a full disk is the host's fault and not a job's.
AMPLE_BYTES = 16 * 10**6
MOST_DEPTH = 64


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder, locked while it is in use. Those that nobody has locked are removed first."""
    try:
        root = Path(tempfile.gettempdir()).resolve()
        for abandoned in root.glob(f"{_PREFIX}*"):
            with suppress(OSError), _locked(abandoned):
                _remove(abandoned)
        # It takes its name only once it is locked, or another process could remove it.
        draft = Path(tempfile.mkdtemp(prefix="kledger-", dir=root))
    except OSError as error:
        raise no_room(error.strerror) from None
    with _locked(draft):
        folder = draft.rename(root / draft.name.replace("kledger-", _PREFIX, 1))
        try:
            yield folder
        finally:
            _remove(folder)


def is_scratch(path: Path) -> bool:
    """Whether a path is in a scratch folder."""
    return any(part.startswith(_PREFIX) for part in path.parts)


def contents(folder: Path) -> Generator[tuple[os.stat_result, int], None, None]:
    """The status and depth of everything in a folder, down to `MOST_DEPTH`."""
    with suppress(OSError), _opened(folder) as top:
        yield from ((status, depth) for _, _, status, depth in _walk(top))


def empty(folder: Path) -> None:
    """Remove all that user code left in a folder, however deep and whatever its permissions."""
    again = True
    while again:
        again = False
        with suppress(OSError), _opened(folder) as top:
            for parent, name, status, depth in _walk(top):
                with suppress(OSError):
                    if not stat.S_ISDIR(status.st_mode):
                        os.unlink(name, dir_fd=parent)
                    elif depth < MOST_DEPTH:
                        os.rmdir(name, dir_fd=parent)
                    else:
                        os.rename(name, secrets.token_hex(8), src_dir_fd=parent, dst_dir_fd=top)
                        again = True


def require_room(free_bytes: int = _LEAST_FREE_BYTES) -> None:
    """Raise `HostError` unless scratch files can be written, and this much is free for them."""
    with scratch_folder() as folder:
        try:
            # A quota, or a disk without free inodes, shows only on writing.
            (folder / "trial").write_bytes(bytes(4096))
        except OSError as error:
            raise no_room(error.strerror) from None
        if (free := shutil.disk_usage(folder).free) < free_bytes:
            raise no_room(f"only {size(free)} is free in {folder.parent}")


def no_room(why: str | None) -> HostError:
    """The error for a disk that is too full to measure anything."""
    cause = f"The disk has no room for scratch files ({why}). Free some space, or set TMPDIR."
    return HostError("resource_exceeded", cause)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if folder.lstat().st_uid != os.geteuid():
        raise PermissionError
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _remove(folder: Path) -> None:
    empty(folder)
    with suppress(OSError):
        folder.rmdir()


def _walk(folder: int, depth: int = 1) -> Iterator[tuple[int, str, os.stat_result, int]]:
    """Each entry down to `MOST_DEPTH`, after its contents: its folder, name, status and depth.

    It goes by descriptors, so it meets no limit on a path's length and follows no link, whatever
    a running worker swaps in.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    with suppress(OSError), _opened(entry.name, folder) as inner:
                        if depth < MOST_DEPTH:
                            yield from _walk(inner, depth + 1)
                yield folder, entry.name, status, depth


@contextmanager
def _opened(name: str | Path, parent: int | None = None) -> Iterator[int]:
    """Open a folder, and give its owner back any permission that user code took away."""
    place = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if ~os.fstat(place).st_mode & stat.S_IRWXU:
            os.chmod(f"/proc/self/fd/{place}", stat.S_IRWXU)
        folder = os.open(".", os.O_RDONLY, dir_fd=place)
    finally:
        os.close(place)
    try:
        yield folder
    finally:
        os.close(folder)
