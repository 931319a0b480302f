"""The seccomp filters, for what neither bubblewrap nor Landlock governs."""

import errno
import fcntl
import importlib
import os
import socket
from collections.abc import Iterator
from functools import cache
from typing import Any

_INT = 0xFFFFFFFF
_CLONE_NEWUSER, _PR_SET_DUMPABLE, _F_SETOWN_EX, _SOCKET_TYPE = 0x10000000, 4, 15, 0xF
_SET_FILE_FLAGS = (0x40086602, 0x401C5820, 0x40806685)  # chattr's two requests, and fs-verity's.
_SET_SIGNAL_OWNER = (0x8901, 0x8902)
# Newer than some libseccomp. Their numbers are the same on every architecture.
_NUMBERS = {"fchmodat2": 452, "setxattrat": 463, "getxattrat": 464, "listxattrat": 465}
_NUMBERS |= {"removexattrat": 466, "file_setattr": 469}

# The user's keyrings, memory that no process is charged for, and the kernel's riskiest parts.
# Programs take ENOSYS for an older kernel, and do without.
_ABSENT = """keyctl add_key request_key shmget msgget mq_open io_uring_setup bpf perf_event_open
    userfaultfd clone3 unshare setns syslog"""
_SHARED_WITH_THE_HOST = """shmat shmctl semget semop semtimedop semctl msgsnd msgrcv msgctl
    mq_unlink ipc socketcall inotify_add_watch fanotify_init ioprio_set file_setattr"""
_ATTRIBUTES = """setxattr lsetxattr fsetxattr setxattrat getxattr lgetxattr getxattrat listxattr
    llistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat"""
# A filter cannot tell which file these change, and builds call them on their own files. The last
# two would let a process leave the group by which all are killed at once.
_IGNORED = """chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat
    utimensat setsid setpgid"""


@cache
def available() -> bool:
    """Whether libseccomp is installed, and the kernel takes its filters."""
    try:
        return bool(importlib.import_module("pyseccomp").get_api() > 1)
    except (ImportError, OSError, RuntimeError):
        return False


class _Filter:
    """Lets every call through but those that it is told to answer itself."""

    def __init__(self) -> None:
        self._seccomp = seccomp = importlib.import_module("pyseccomp")
        self._filter = seccomp.SyscallFilter(seccomp.ALLOW)
        if seccomp.get_api() >= 4:
            # Before Linux 5.16 a filter would also turn on a mitigation that slows the process.
            self._filter.set_attr(seccomp.Attr.CTL_SSB, 1)
        self.answer(errno.ENOSYS, _ABSENT)
        self.answer(errno.EPERM, "clone", self.has(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
        # The parent could no longer see what the process holds.
        self.answer(errno.EPERM, "prctl", self.has(0, _PR_SET_DUMPABLE))

    def answer(self, error: int, calls: str, *conditions: Any) -> None:
        """Have calls fail with an error, or with 0 succeed and do nothing."""
        for name in calls.split():
            number = _NUMBERS.get(name) or self._seccomp.resolve_syscall(0, name)
            if number >= 0:
                self._filter.add_rule(self._seccomp.ERRNO(error), number, *conditions)

    def has(self, argument: int, value: int, mask: int = _INT) -> Any:
        return self._seccomp.Arg(argument, self._seccomp.MASKED_EQ, mask, value)

    def is_not(self, argument: int, value: int) -> Any:
        return self._seccomp.Arg(argument, self._seccomp.NE, value)

    def names_another_process(self) -> Iterator[Any]:
        """Conditions of which one holds unless the first argument is 0 or this process's id.

        A rule can test an argument only once. So: it has a bit that the id lacks, or has only
        some of the id's bits.
        """
        pid, bits = os.getpid(), [1 << n for n in range(32)]
        own = [bit for bit in bits if pid & bit]
        yield from (self.has(0, bit, bit) for bit in bits if not pid & bit)
        pairs = zip(own, own[1:] + own[:1], strict=True)
        yield from (self.has(0, one, one | other) for one, other in pairs if one != other)

    def load(self) -> None:
        self._filter.load()


def restrict_in_bubblewrap() -> None:
    """Close what namespaces leave open."""
    _Filter().load()


def restrict_beside_landlock(*, signals: bool, truncation: bool) -> None:
    """Close the network, other processes and files' metadata; and what an older Landlock cannot."""
    calls = _Filter()
    calls.answer(errno.ENOSYS, _SHARED_WITH_THE_HOST)
    calls.answer(errno.ENOTSUP, _ATTRIBUTES)
    calls.answer(0, _IGNORED)
    for request in _SET_FILE_FLAGS:
        calls.answer(errno.EPERM, "ioctl", calls.has(1, request))

    # CUDA listens on a Unix socket, and expects that of its optional daemon to be missing.
    calls.answer(errno.ENETDOWN, "socket socketpair", calls.is_not(0, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        calls.answer(errno.ENETDOWN, "socket socketpair", calls.has(1, kind, _SOCKET_TYPE))
    calls.answer(errno.ENOENT, "connect")

    # Thread libraries name their own threads by id here, and give up on an error.
    for another in calls.names_another_process():
        calls.answer(0, "sched_setaffinity", another)
    calls.answer(0, "sched_setscheduler sched_setparam sched_setattr", calls.is_not(0, 0))
    calls.answer(0, "setpriority", calls.is_not(0, os.PRIO_PROCESS))
    calls.answer(0, "setpriority", calls.is_not(1, 0))
    calls.answer(errno.EPERM, "prlimit64", calls.is_not(0, 0))

    if signals:
        for another in calls.names_another_process():
            calls.answer(errno.EPERM, "kill", another)
        to_threads = "tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
        calls.answer(errno.EPERM, to_threads, calls.is_not(0, os.getpid()))
        calls.answer(errno.ENOSYS, "pidfd_send_signal")
        for command in (fcntl.F_SETOWN, _F_SETOWN_EX):
            calls.answer(errno.EPERM, "fcntl", calls.has(1, command))
        for request in _SET_SIGNAL_OWNER:
            calls.answer(errno.EPERM, "ioctl", calls.has(1, request))
    if truncation:
        calls.answer(errno.EACCES, "truncate")
        calls.answer(errno.ENOSYS, "openat2")
        for call, flags in (("open", 1), ("openat", 2)):
            for unwritable in (os.O_RDONLY, os.O_ACCMODE):
                truncates = calls.has(flags, os.O_TRUNC | unwritable, os.O_TRUNC | os.O_ACCMODE)
                calls.answer(errno.EACCES, call, truncates)
    calls.load()
