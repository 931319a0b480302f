"""Watching what one child uses, and saying which limit it has met."""

import os
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from kledger_agent.measuring.errors import MeasurementError, NotChecked
from kledger_agent.measuring.processes.confinement import Landlock, Mechanism
from kledger_agent.measuring.processes.limits import ResourceLimits
from kledger_agent.measuring.processes.scratch import AMPLE_BYTES, empty, is_scratch, no_room
from kledger_agent.protocol.messages import Role
from kledger_domain.units import size

_INTERVAL_SECONDS = 0.1
# The parent spends at most a fifth of its time looking.
_REST_FOR_A_LOOK = 4
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")
_LARGE_FILE = re.compile("File too large|File size limit exceeded")
_FULL_BYTES = 2**20
_UNREADABLE = re.compile(r"(?:No such file or directory|Permission denied): '(/[^']+)")
_IN_SHARED_FOLDER = re.compile(r"Permission denied: '((?:/tmp|/var/tmp|/dev/shm)/[^/']+)")
_SEMAPHORE_OR_PROGRAM = re.compile(r"\[Errno 13\] Permission denied($|: '\./)|exit status 126")
_LANDLOCKS_LACK = (
    "This host confines code by Landlock, which has no /tmp or /dev/shm for it, and cannot make a "
    "file executable. It needs a host on which bubblewrap works."
)


class Watchdog:
    """One child's account. `mechanism` is what confines it."""

    def __init__(
        self,
        role: Role,
        limits: ResourceLimits,
        scratch: Path,
        temporary: Path,
        shared: int,
        *,
        on_gpu: bool,
        mechanism: Mechanism | None,
    ) -> None:
        self._role, self._limits, self._on_gpu, self._mechanism = role, limits, on_gpu, mechanism
        self.scratch, self._temporary = scratch, temporary
        self.share(shared)
        self._free_at_start = shutil.disk_usage(scratch).free
        self._due = time.monotonic() + _INTERVAL_SECONDS

    def share(self, shared: int) -> None:
        """Name the shared memory, which a candidate could fill to get its reference charged."""
        self._unowned = os.fstat(shared).st_ino if self._role == "reference" else None

    def excess(self, roots: Sequence[int], *, at_once: bool) -> MeasurementError | None:
        """The error for a limit that the child is over. It looks only when due, or `at_once`."""
        began = time.monotonic()
        if began < self._due and not at_once:
            return None
        found = self._limits.exceeded(roots, (self.scratch, self._temporary), self._unowned)
        now = time.monotonic()
        self._due = now + max(_INTERVAL_SECONDS, _REST_FOR_A_LOOK * (now - began))
        return self._charge(found) if found else None

    def explain(self, error: MeasurementError) -> MeasurementError:
        """The error to give for a child's failure, which may be how it met a limit."""
        cause, limits = error.cause, self._limits
        if _FULL_DISK.search(cause) and self._disk_is_full():
            return NotChecked(f"This host's disk is full. {cause}", self._role)
        if limits.disk_bytes and (_FULL_DISK.search(cause) or _LARGE_FILE.search(cause)):
            return self._charge(limits.over_disk)
        if limits.memory_bytes and error.status == "resource_exceeded" and not self._on_gpu:
            return MeasurementError(error.status, f"{cause} {limits.on_memory}", self._role)
        if isinstance(self._mechanism, Landlock) and _needs_namespaces(cause):
            return NotChecked(f"{_LANDLOCKS_LACK} {cause}", self._role)
        if self._mechanism and cause.endswith("is not installed. Install it."):
            advice = "If it is a hidden or git-ignored file of yours, name it in KLEDGER_READABLE."
            return MeasurementError(error.status, f"{cause} {advice}", self._role)
        file = _UNREADABLE.search(cause)
        if self._mechanism and file and not is_scratch(Path(file[1])):
            advice = "Confined code reads only what its job needs, and what KLEDGER_READABLE names."
            return MeasurementError(error.status, f"{cause.rstrip('.')}. {advice}", self._role)
        return error

    def clean_up(self, *, everything: bool) -> None:
        """Remove an ended child's temporary files, or `everything` that its side wrote."""
        for folder in (self._temporary, *[self.scratch] * everything):
            empty(folder)

    def _charge(self, excess: str) -> MeasurementError:
        if excess == self._limits.over_disk and self._free_at_start < AMPLE_BYTES:
            return no_room(f"only {size(self._free_at_start)} was free")
        return MeasurementError("resource_exceeded", f"The {self._role} {excess}", self._role)

    def _disk_is_full(self) -> bool:
        free = os.statvfs(self.scratch)
        no_inodes = bool(free.f_files and not free.f_favail)
        return no_inodes or free.f_bavail * free.f_frsize < _FULL_BYTES


def _needs_namespaces(cause: str) -> bool:
    """Whether code failed on something harmless, which bubblewrap allows and Landlock cannot."""
    if written := _IN_SHARED_FOLDER.search(cause):
        return not os.path.lexists(written[1]) or is_scratch(Path(written[1]))
    return bool(_SEMAPHORE_OR_PROGRAM.search(cause))
