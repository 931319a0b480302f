"""Joining a sandbox that bubblewrap has made, as `nsenter` does.

bubblewrap can only start a new program, which would have to import torch again.
"""

import ctypes
import fcntl
import os

_NAMESPACES = ("pid", "net", "ipc", "uts", "cgroup", "mnt", "user")
_NS_GET_USERNS = 0xB701
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAPABILITY_VERSION = 0x20080522
_MOST_CAPABILITIES = 64
_libc = ctypes.CDLL(None, use_errno=True)


def join_sandbox(pid: int) -> None:
    """Enter a process's namespaces, and give up every privilege. Raises `OSError`.

    The caller must have one thread. Only its later children get ids inside the sandbox.
    """
    theirs = {name: os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in _NAMESPACES}
    # bubblewrap may nest two user namespaces. The outer one owns the others, so it comes first.
    owner = fcntl.ioctl(theirs["mnt"], _NS_GET_USERNS)
    own = os.open("/proc/self/ns", os.O_RDONLY)
    for name, namespace in (("user", owner), *theirs.items()):
        if not os.path.samestat(os.fstat(namespace), os.stat(name, dir_fd=own)):
            _require(_libc.setns(namespace, 0))
        os.close(namespace)
    os.close(own)
    drop_privileges()


def drop_privileges() -> None:
    """Give up every capability, and the means to gain one. Raises `OSError`."""
    for capability in range(_MOST_CAPABILITIES):
        _libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    _require(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _require(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()))


def _require(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
