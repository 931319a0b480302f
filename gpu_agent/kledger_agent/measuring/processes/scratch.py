"""Scratch folders that do not outlast their process for long, even if that is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kledger_agent.measuring.errors import HostError
from kledger_domain.units import size

_PREFIX = "kledger-scratch-"
_LEAST_FREE_BYTES = 4 * 10**6
# Far more than any honest build writes. With this much free, a job that fills the disk is at fault.
AMPLE_BYTES = 10**9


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
        raise _no_room(error.strerror) from None
    with _locked(draft):
        folder = draft.rename(root / draft.name.replace("kledger-", _PREFIX, 1))
        try:
            yield folder
        finally:
            _remove(folder)


def require_room(free_bytes: int = _LEAST_FREE_BYTES) -> None:
    """Raise `HostError` unless scratch files can be written, and this much is free for them."""
    with scratch_folder() as folder:
        try:
            # A quota, or a disk without free inodes, shows only on writing.
            (folder / "trial").write_bytes(bytes(4096))
        except OSError as error:
            raise _no_room(error.strerror) from None
        if (free := shutil.disk_usage(folder).free) < free_bytes:
            raise _no_room(f"only {size(free)} is free in {folder.parent}")


def _no_room(why: str | None) -> HostError:
    cause = f"The disk has no room for scratch files ({why}). Free some space, or set TMPDIR."
    return HostError("resource_exceeded", cause)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    # User code may have left folders that cannot be listed or changed.
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
