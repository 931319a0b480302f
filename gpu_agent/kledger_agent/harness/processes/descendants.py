"""Finding, pausing and ending every process that a worker started, whatever session it joined."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

# Only kernels built with CONFIG_PROC_CHILDREN have these lists.
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def descendants(roots: Iterable[int]) -> list[int]:
    """The processes under some others, parents first. Empty on a system without Linux's /proc."""
    children_of = _listed_children if _LISTS_CHILDREN else _all_children().__getitem__
    found = [child for root in roots for child in children_of(root)]
    for pid in found:
        found += children_of(pid)
    return found


def signal_descendants(roots: Iterable[int], number: int) -> set[int]:
    """Stop or kill all descendants, also those that start meanwhile. Returns their ids."""
    signalled: set[int] = set()
    while new := [pid for pid in descendants(roots) if pid not in signalled]:
        signal_each(new, number)
        signalled.update(new)
    return signalled


def signal_each(pids: Iterable[int], number: int) -> None:
    """Send a signal to those of the processes that are still there."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as listing:
                found += map(int, listing.read().split())
    return found


def _all_children() -> defaultdict[int, list[int]]:
    children: defaultdict[int, list[int]] = defaultdict(list)
    with suppress(OSError):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", 0) as status:
                # The name before the state and the parent may itself hold spaces and brackets.
                children[int(status.read(200).rpartition(b")")[2].split()[1])].append(int(pid))
    return children
