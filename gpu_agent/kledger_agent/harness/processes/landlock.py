"""Confining this process with Landlock and seccomp, which need no privilege and no namespace.

`python -m kledger_agent.harness.processes.landlock RULES COMMAND...` confines a command.
"""

import errno
import json
import os
import shutil
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import landlockpy
from landlockpy import AccessFS, Ruleset, Scope

from kledger_agent.harness.processes import system_calls
from kledger_agent.harness.processes.sandbox import drop_privileges

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
_ON_FILES = _WRITE | AccessFS.EXECUTE
_DEVICES = ("null", "zero", "full", "random", "urandom")
# No other process's folder is among them, since that has its command line.
_PROC = (
    *("self", "cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems"),
    *("devices", "modules", "driver", "sys/vm", "sys/kernel"),
)
# The versions of Landlock that first govern these.
_MOVES, _TRUNCATION, _SIGNALS = 2, 3, 6


def version() -> int:
    """The version of this kernel's Landlock, or 0 if it has none or a container forbids it."""
    try:
        return landlockpy.abi_version()
    except OSError:
        return 0


def restrict(
    readable: Sequence[str], listed: Sequence[str], devices: Sequence[str], scratch: str, abi: int
) -> None:
    """Confine this process, which must have one thread, by version `abi` of Landlock.

    It can then write only in `scratch`, and see the names under the `listed` folders.
    """
    everything = landlockpy.fs_for_abi(abi)
    scoped = landlockpy.scope_for_abi(abi) & (Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
    with Ruleset(handled_fs=everything, scoped=scoped) as rules:
        for paths, access in (
            (readable, _READ),
            (listed, AccessFS.READ_DIR),
            ([f"/proc/{name}" for name in _PROC], _READ),
            # CUDA names its threads there.
            (["/proc/self/task"], _WRITE),
            ([*devices, *(f"/dev/{name}" for name in _DEVICES)], _WRITE | AccessFS.READ_DIR),
            ([scratch], everything & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)),
        ):
            for path in paths:
                # What has gone, or is closed to the user, stays closed.
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    _allow(rules, path, access)
        drop_privileges()
        rules.restrict()
    system_calls.restrict_beside_landlock(signals=abi < _SIGNALS, truncation=abi < _TRUNCATION)
    if abi < _MOVES:
        os.rename, os.replace = _or_copy(os.rename), _or_copy(os.replace)


def _allow(rules: Ruleset, path: str, access: AccessFS) -> None:
    if path.startswith("/proc/"):
        # A rule is tied to an inode, and /proc makes a new one unless the old is kept open.
        os.set_inheritable(os.open(path, os.O_PATH), True)
    rules.allow_path(path, access if stat.S_ISDIR(os.stat(path).st_mode) else access & _ON_FILES)


def _or_copy(move: Callable[..., None]) -> Callable[..., None]:
    """The first Landlock lets nothing move to another folder, as Triton's cache needs to."""

    @wraps(move)
    def moved(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            move(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            if os.path.isdir(src):
                shutil.copytree(src, dst, symlinks=True)
                shutil.rmtree(src)
            else:
                move(shutil.copy(src, f"{dst}.{os.getpid()}"), dst)
                os.unlink(src)

    return moved


if __name__ == "__main__":
    restrict(**json.loads(Path(sys.argv[1]).read_bytes()))
    os.execvp(sys.argv[2], sys.argv[2:])
