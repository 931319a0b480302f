"""What Linux's scheduler reports about the threads of some processes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple


class Schedule(NamedTuple):
    """How long a thread has run and has waited for a core, and how often it was given one."""

    ran_ns: int = 0
    waited_ns: int = 0
    turns: int = 0


Schedules = dict[str, Schedule]
"""By the threads' ids. It is empty on a kernel that keeps no such figures."""


def schedules(pids: Iterable[int]) -> Schedules:
    """The figures of every thread of some processes."""
    return {id: Schedule(*map(int, content.split())) for id, content in _files(pids, "schedstat")}


def own_waited_ns() -> int:
    """How long this thread has waited for a core."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", 0) as statistics:
        return int(statistics.read(100).split()[1])
    return 0


def since(before: Schedules, after: Schedules) -> list[Schedule]:
    """What was added to each thread's figures."""
    pairs = ((now, before.get(thread, Schedule())) for thread, now in after.items())
    return [Schedule(*(a - b for a, b in zip(*pair, strict=True))) for pair in pairs]


def thread_states(pids: Iterable[int]) -> str:
    """A letter for each thread, as `ps` shows it: R if it wants a core, T if it is stopped."""
    return "".join(stat.rpartition(b") ")[2][:1].decode() for _, stat in _files(pids, "stat"))


def _files(pids: Iterable[int], name: str) -> Iterator[tuple[str, bytes]]:
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/{name}", "rb", 0) as file:
                    yield thread, file.read(500)
