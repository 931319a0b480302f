"""Signals for everything that a process started, whichever group or session it moved to."""

import os
from contextlib import suppress

# Only kernels built with CONFIG_PROC_CHILDREN have these lists.
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def signal_descendants(pid: int, number: int) -> None:
    """Does nothing on a system without Linux's /proc."""
    for child in _listed_children(pid) if _LISTS_CHILDREN else _searched_children(pid):
        # Parents first: one that is stopped cannot start another behind the walk.
        with suppress(ProcessLookupError, PermissionError):
            os.kill(child, number)
        signal_descendants(child, number)


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def _searched_children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for other in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{other}/stat", "rb") as status:
                # The name before the state and the parent may itself hold spaces and brackets.
                if int(status.read().rpartition(b")")[2].split()[1]) == pid:
                    found.append(int(other))
    return found
