"""Timing a child from outside: stopping it, letting it run, and reading outputs from its memory."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from kledger_agent.harness.processes.descendants import descendants, signal_each
from kledger_agent.harness.timing.threads import (
    Schedule,
    own_waited_ns,
    schedules,
    since,
    thread_states,
)
from kledger_agent.measuring.processes.children import Child
from kledger_agent.protocol.messages import Elements, OutputForm

T = TypeVar("T")

_STOP_SECONDS = 5
# Threads that only wake and go back to sleep take less than this share of the busiest one's time.
_IDLE_THREADS_SHARE = 0.05


@dataclass(frozen=True)
class Window:
    """What the parent saw while a child was let run, in nanoseconds."""

    wall_ns: int
    ran_ns: int
    """How long the busiest thread ran."""
    waited_ns: int
    """The longest that a thread waited for a core."""
    parent_waited_ns: int
    parent_late_ns: int
    """As much of the parent's wait as can have come after the child's main thread was done."""
    serial: bool
    """Whether one thread did all the work. Only then is it known what its waits cost."""


class Stopped:
    """A child none of whose threads can run, as Linux has confirmed."""

    def __init__(self, child: Child) -> None:
        self._is_trusted = child.role == "reference"
        self._roots, self._began = child.process.pids, time.perf_counter_ns()
        self._pids, give_up = descendants(self._roots), time.monotonic() + _STOP_SECONDS
        while not self._all_stopped() and time.monotonic() < give_up:
            time.sleep(1e-5)
        self._schedules = schedules(self._pids)

    def stolen_ns(self) -> int:
        """The whole time since it was stopped if it has run meanwhile, as by a timer, or else 0."""
        same = self._all_stopped() and descendants(self._roots) == self._pids
        after = schedules(self._pids)
        same = same and after.keys() == self._schedules.keys()
        ran = any(span.turns for span in since(self._schedules, after))
        return 0 if same and not ran else time.perf_counter_ns() - self._began

    def run_until(self, done: Callable[[], T]) -> tuple[T, Window]:
        """Let it run, and time that until `done` returns its result."""
        newest, waited, ran = _newest_pid(), own_waited_ns(), time.thread_time_ns()
        began = time.perf_counter_ns()
        signal_each(reversed(self._pids), signal.SIGCONT)
        result = done()
        wall, ran = time.perf_counter_ns() - began, time.thread_time_ns() - ran
        waited, after = own_waited_ns() - waited, schedules(self._pids)
        *others, busiest = sorted(since(self._schedules, after)) or [Schedule()]
        # A process that came and went has left no figures, and a candidate could hide work in one.
        none_passed = self._is_trusted or _newest_pid() == newest
        complete = after.keys() == self._schedules.keys() and none_passed
        serial = complete and sum(one.ran_ns for one in others) <= _IDLE_THREADS_SHARE * wall
        working = [one for one in others if one.ran_ns > _IDLE_THREADS_SHARE * busiest.ran_ns]
        longest = max(one.waited_ns for one in (busiest, *(() if serial else working)))
        mains = {thread: after[thread] for thread in after if int(thread) in self._pids}
        idle = wall - ran - max(since(self._schedules, mains), default=Schedule()).ran_ns
        late = min(waited, max(idle, 0))
        return result, Window(wall, busiest.ran_ns, longest, waited, late, serial)

    def _all_stopped(self) -> bool:
        return not thread_states(self._pids).strip("TZX")


@contextmanager
def stopped(child: Child, core: int) -> Iterator[Stopped]:
    """Stop a child for the block, or until it is let run. Its main thread is to run on `core`."""
    with ExitStack() as stack:
        with _helpers_off(core, descendants(child.process.pids)):
            stack.enter_context(child.paused())
            halted = Stopped(child)
        yield halted


@contextmanager
def _helpers_off(core: int, pids: list[int]) -> Iterator[None]:
    """Keep all but the processes' main threads off a core, so that they stop and wake elsewhere.

    An OpenMP thread that woke beside the main one would spin there until the scheduler's next tick.
    """
    had = {}
    for thread in set(map(int, schedules(pids))).difference(pids):
        with suppress(OSError):
            had[thread] = cores = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, cores - {core} or cores)
    try:
        yield
    finally:
        for thread, cores in had.items():
            with suppress(OSError):
                os.sched_setaffinity(thread, cores)


def _newest_pid() -> bytes:
    return Path("/proc/loadavg").read_bytes().split()[-1]


class ChildMemory:
    """Reads a child's memory. The child cannot tell which parts are read."""

    def __init__(self, child: Child, own_pid: int) -> None:
        """`own_pid` is the process's id as it knows it, which differs inside a sandbox."""
        self._descriptor = -1
        for pid in descendants(child.process.pids):
            with suppress(OSError):
                ids = re.findall(rb"(?m)^(?:NSp|P)id:.*", Path(f"/proc/{pid}/status").read_bytes())
                if self._descriptor < 0 and int(ids[-1].split()[-1]) == own_pid:
                    self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def read(self, outputs: list[tuple[OutputForm, int]], part: Elements) -> bytes | None:
        """Some elements of the outputs at these addresses. None if they cannot be read."""
        try:
            return b"".join(
                os.pread(self._descriptor, form.itemsize, address + _offset(form, position))
                for form, address in outputs
                for position in part.positions(form.tensor.size)
            )
        except (OSError, OverflowError):
            return None

    def close(self) -> None:
        """Let go of the child's memory."""
        if self._descriptor >= 0:
            os.close(self._descriptor)


def last_offset(form: OutputForm) -> int:
    """How many bytes a non-empty output's last element lies behind its first."""
    return _offset(form, form.tensor.size - 1)


def _offset(form: OutputForm, position: int) -> int:
    elements = 0
    for length, stride in zip(reversed(form.tensor.shape), reversed(form.strides), strict=False):
        position, index = divmod(position, length)
        elements += index * stride
    return elements * form.itemsize
