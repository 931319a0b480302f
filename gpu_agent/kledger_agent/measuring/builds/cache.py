"""The files that builds made, kept in the user's cache folder. Only the parent can reach them.

A key has two files: a list of the host's files that its build read, and the output, whose name
depends on those files' sizes and times. So a changed header is a miss. Each file appears whole or
not at all, and any may be removed at any time. A cache that cannot be written is just empty.
"""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from kledger_agent.measuring.processes.variables import build_cache_folder
from kledger_agent.measuring.settings import MeasuringSettings

_POLL_SECONDS = 0.05
_BLOCK_BYTES = 4096


def key_of(*parts: object) -> str:
    """A digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def signature(path: str) -> tuple[int, int] | None:
    """What changes when a file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


class BuildCache:
    """At most `most_bytes` of files, of which the least recently used go first."""

    def __init__(self, most_bytes: int) -> None:
        self.folder, self.most_bytes = build_cache_folder(), 0
        with suppress(OSError):
            if most_bytes:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                # Whoever else could write there could choose what this user runs.
                if self.folder.stat().st_uid == os.geteuid():
                    self.folder.chmod(0o700)
                    self.most_bytes = most_bytes

    @classmethod
    def of(cls, settings: MeasuringSettings) -> Self:
        """The cache of the size that the settings give."""
        return cls(round(settings.build_cache_gb * 1e9))

    def find(self, key: str, *, mark_used: bool) -> Path | None:
        """The key's output, if the files that it was built from are as they were."""
        with suppress(OSError, ValueError, zlib.error):
            listed = self.folder / f"{key}.inputs"
            output = self._output(key, json.loads(zlib.decompress(listed.read_bytes())))
            if self.most_bytes and output.exists():
                for path in (listed, output) * mark_used:
                    _mark_used(path)
                return output
        return None

    def store(self, key: str, inputs: Sequence[str], output: BinaryIO, began_ns: int) -> None:
        """Keep an output, unless one of its inputs has changed since its build began."""
        with suppress(OSError, ValueError):
            size, listed = output.seek(0, os.SEEK_END), json.dumps(inputs).encode()
            output.seek(0)
            place = self._output(key, inputs)
            if any(
                began_ns < at <= time.time_ns() for _, at in filter(None, map(signature, inputs))
            ):
                return
            packed = zlib.compress(listed)
            if self.most_bytes and self._make_room(_on_disk(size) + _on_disk(len(packed))):
                with self._writing(place) as file:
                    shutil.copyfileobj(output, file)
                with self._writing(self.folder / f"{key}.inputs") as file:
                    file.write(packed)
                # Others may have stored meanwhile.
                self._make_room(0)

    def count(self, key: str) -> int:
        """How often this was called for the key, as far as the cache remembers."""
        with suppress(OSError), open(self.folder / f"{key}.count", "ab", buffering=0) as file:
            file.write(b".")
            return file.tell()
        return 0

    def forget_count(self, key: str) -> None:
        """Have `count` start again."""
        with suppress(OSError):
            (self.folder / f"{key}.count").unlink()

    @contextmanager
    def lock(self, key: str, keep_waiting: Callable[[], bool]) -> Iterator[bool]:
        """Hold a key against other threads and processes. Yields False if waiting was given up."""
        path, held = self.folder / f"{key}.lock", False
        with ExitStack() as stack:
            with suppress(OSError):
                while self.most_bytes and not (held := _try_lock(path, stack)) and keep_waiting():
                    time.sleep(_POLL_SECONDS)
            yield held

    def _output(self, key: str, inputs: Sequence[str]) -> Path:
        return self.folder / key_of(key, [(path, signature(path)) for path in inputs])

    @contextmanager
    def _writing(self, place: Path) -> Iterator[BinaryIO]:
        """A draft that a killed process leaves is evicted like any other file."""
        descriptor, draft = tempfile.mkstemp(".draft", dir=self.folder)
        try:
            with open(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            _mark_used(Path(draft))
            os.replace(draft, place)
        finally:
            Path(draft).unlink(missing_ok=True)

    def _make_room(self, wanted: int) -> bool:
        """Evict files until so many more bytes fit. The cache leaves as much free as it takes."""
        files = []
        for path in self.folder.iterdir():
            if found := signature(str(path)):
                files.append((found[1], _on_disk(found[0]), path))
        used = sum(size for _, size, _ in files)
        most = min(self.most_bytes, (used + shutil.disk_usage(self.folder).free) // 2)
        if wanted > most:
            return False
        for _, size, path in sorted(files):
            if used + wanted <= most:
                break
            if path.suffix == ".lock":
                with ExitStack() as stack:
                    _try_lock(path, stack)
            else:
                path.unlink(missing_ok=True)
            used -= size
        return True


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _mark_used(path: Path) -> None:
    # The file system's own clock is too coarse to order uses.
    os.utime(path, ns=(time.time_ns(),) * 2)


def _try_lock(path: Path, stack: ExitStack) -> bool:
    """Lock a file until the stack closes, and remove it then. A killed holder's lock is free."""
    while True:
        with ExitStack() as opened:
            file = opened.enter_context(open(path, "ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            # Its last holder may have removed it since it was opened.
            if os.fstat(file.fileno()).st_nlink:
                opened.callback(path.unlink, missing_ok=True)
                stack.push(opened.pop_all())
                return True
