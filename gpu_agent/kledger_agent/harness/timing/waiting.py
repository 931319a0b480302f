"""How much of a call's time its one thread spent waiting for a core."""

import time
from collections.abc import Callable
from dataclasses import replace

from kledger_agent.harness.timing.devices import Timed
from kledger_agent.harness.timing.threads import own_waited_ns


def noting_waits(timing: Callable[[], Timed]) -> Timed:
    """Time a call, and add `waited_ns` to its figures. That is 0 without Linux's statistics."""
    waited, worked = own_waited_ns(), time.thread_time_ns()
    result, sample = timing()
    worked, waited = time.thread_time_ns() - worked, own_waited_ns() - waited
    # A wait just outside the timed window is counted too, so no more than the idle time is.
    return result, replace(sample, waited_ns=max(min(waited, sample.ns - worked), 0))
