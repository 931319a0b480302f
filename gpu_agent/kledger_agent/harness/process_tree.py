"""Signals for everything that a process started, whichever group or session it moved to."""

import os
from contextlib import suppress


def signal_descendants(pid: int, number: int) -> None:
    """Does nothing on a system without Linux's /proc."""
    for child in _children(pid):
        # Parents first: one that is stopped cannot start another behind the walk.
        with suppress(ProcessLookupError, PermissionError):
            os.kill(child, number)
        signal_descendants(child, number)


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found
