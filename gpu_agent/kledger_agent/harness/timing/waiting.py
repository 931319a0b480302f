"""How much of a call's time its one thread spent waiting for a core."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kledger_agent.harness.timing.devices import Timed


def noting_waits(timing: Callable[[], Timed]) -> Timed:
    """Time a call, and add `waited_ns` to its figures. That is 0 without Linux's statistics."""
    waited, worked = _waited_ns(), time.thread_time_ns()
    result, sample = timing()
    worked, waited = time.thread_time_ns() - worked, _waited_ns() - waited
    # A wait just outside the timed window is counted too, so no more than the idle time is.
    return result, replace(sample, waited_ns=max(min(waited, sample.ns - worked), 0))


def _waited_ns() -> int:
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", 0) as statistics:
        return int(statistics.read(100).split()[1])
    return 0
