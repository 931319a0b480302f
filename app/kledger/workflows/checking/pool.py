"""What the two kinds of pool share: checks in progress, and their wait for a device."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from kledger.workflows.checking.results import CheckResult
from kledger_agent.measuring import Job, MeasurementError, Probe
from kledger_agent.measuring.processes.children import TimeLimit
from kledger_domain.errors import invalid

T = TypeVar("T")

POLL_SECONDS = 0.1
MOST_JOBS_FOR_A_DEVICE = 8
_CLOSED = "The Checker was closed."


def raise_if_set(cancelled: threading.Event) -> None:
    """Raise `CancelledError` if nobody wants the result any more."""
    if cancelled.is_set():
        raise CancelledError


@contextmanager
def refusing_once_closed() -> Iterator[None]:
    """Turn the cancellation of the block's work into a `Refusal`."""
    try:
        yield
    except (CancelledError, MeasurementError) as error:
        is_cancelled = not isinstance(error, MeasurementError) or error.status == "cancelled"
        raise invalid(_CLOSED if is_cancelled else str(error)) from None


class Checked(NamedTuple):
    """A result, with the device that gave it."""

    result: CheckResult
    device: Probe | None


@dataclass(eq=False)
class Check:
    """One job in progress. Its future raises `Refusal` if the host cannot measure."""

    job: Job
    time_limit: TimeLimit
    cancelled: threading.Event = field(default_factory=threading.Event)
    future: Future[Checked] = field(init=False)

    async def wait(self) -> Checked:
        """Await the result. If that is cancelled, the work ends."""
        try:
            return await asyncio.wrap_future(self.future)
        finally:
            self.cancelled.set()


class Pool(ABC):
    """Runs checks side by side, with `jobs` of them in progress at most."""

    def __init__(self, jobs: int) -> None:
        self._threads = ThreadPoolExecutor(jobs, "kledger-check")
        self._lock, self._closed = threading.Lock(), False
        self._open: set[Check] = set()
        # Python waits for a pool's threads before it calls what `atexit` has registered.
        threading._register_atexit(_cancel, self._open)  # type: ignore[attr-defined]

    @abstractmethod
    def devices(self) -> list[Probe]:
        """The devices that checks can run on."""

    def submit(self, job: Job, time_limit: TimeLimit) -> Check:
        """Start a check, or queue it. Raises `Refusal` once the pool is closed."""
        check = Check(job, time_limit)
        with self._lock:
            if self._closed:
                raise invalid(_CLOSED)
            self._open.add(check)
            check.future = self._threads.submit(self._run, check)
        # A check that is cancelled while it waits for a thread never runs.
        check.future.add_done_callback(lambda _: self._open.discard(check))
        return check

    def close(self) -> None:
        """End the checks in progress, and wait for that."""
        with self._lock:
            self._closed = True
            _cancel(self._open)
        self._threads.shutdown()

    def _run(self, check: Check) -> Checked:
        try:
            with refusing_once_closed():
                raise_if_set(check.cancelled)
                return self._check(check)
        finally:
            # Before the caller has its result, so that its next check is not taken for a second.
            self._open.discard(check)

    @abstractmethod
    def _check(self, check: Check) -> Checked:
        """Carry out a check. Raises `CancelledError` or `MeasurementError` if it is cancelled."""


def _cancel(checks: set[Check]) -> None:
    for check in list(checks):
        check.cancelled.set()


class Seats(Generic[T]):
    """The places that are free for a check, such as idle GPUs."""

    def __init__(self) -> None:
        self._free: list[T] = []
        self._changed = threading.Condition()

    def free(self, *seats: T) -> None:
        """Add seats, or give them back."""
        with self._changed:
            self._free += seats
            self._changed.notify_all()

    def take_all(self) -> list[T]:
        """Take those that are free now."""
        with self._changed:
            taken, self._free = self._free, []
        return taken

    def take(
        self, cancelled: threading.Event, choose: Callable[[list[T]], Sequence[T]]
    ) -> Sequence[T]:
        """Wait until `choose` picks some free seats, and take them. Raises `CancelledError`."""
        with self._changed:
            while not (chosen := choose(self._free)):
                raise_if_set(cancelled)
                self._changed.wait(POLL_SECONDS)
            for seat in chosen:
                self._free.remove(seat)
        return chosen
