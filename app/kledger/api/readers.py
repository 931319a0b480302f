"""The scheduler for reader threads, under which long reads delay only other long reads.

A read starts in the first of three lanes (priority levels), and moves to the next when it has used
up that lane's time. If the next lane is full, the read is interrupted and later restarted there.
Within a lane, clients are served round-robin. A client's shorter requests go first, since several
people can share one address.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from kledger.settings import Settings
from kledger.store.database import Database
from kledger.store.interruption import CURRENT, Interrupted, Interruption
from kledger_domain.errors import ErrorCode, Refusal, Unavailable

T = TypeVar("T")

_TICK_SECONDS = 0.01
# Time in which a read is neither computing nor in the database is mostly other threads' work.
_IDLE_WEIGHT = 0.1
# On a busy host, a read's wall time and its wait to start may each be this multiple of its limit.
_PATIENCE = 3
_MOST_OVERTAKEN = 4
_MOST_HELD = 8
_BUSY = "The server is too busy to answer this read. Try again later, or ask for less."


class Overrun(Refusal):
    """The refusal for a read that was stopped at its deadline."""


class _Attempt:
    """One run of a read on a thread, and the work that it has cost so far."""

    def __init__(self, interruption: Interruption) -> None:
        self.interruption = interruption
        self.began = self._looked = time.monotonic()
        self._thread = threading.get_ident()
        self._work = 0.0
        self._cpu: float | None = None
        self._statement: object = None

    def work(self, now: float, *, remote: bool) -> float:
        """The read's cost so far in seconds: CPU time, plus time in a `remote` database."""
        cpu, statement = _cpu_seconds(self._thread), self.interruption.cancel_statement
        if self._cpu is not None:
            in_database = remote and statement is not None and statement is self._statement
            waited = (now - self._looked) * (1 if in_database else _IDLE_WEIGHT)
            self._work += max(cpu - self._cpu, waited)
        self._cpu, self._statement, self._looked = cpu, statement, now
        return self._work


def _cpu_seconds(thread: int) -> float:
    if hasattr(time, "pthread_getcpuclockid"):
        return time.clock_gettime(time.pthread_getcpuclockid(thread))
    return time.monotonic()


@dataclass(eq=False)
class _Read:
    call: Callable[[], Any]
    client: Hashable
    future: "asyncio.Future[Any]"
    repeatable: bool
    lane: int
    size: int
    overtaken: int = 0
    asked: float = field(default_factory=time.monotonic)
    attempt: _Attempt | None = None

    def settle(self, result: object = None, error: BaseException | None = None) -> None:
        """Give the waiting task its answer, from any thread. Only the first answer counts."""
        with suppress(RuntimeError):  # The loop has closed.
            self.future.get_loop().call_soon_threadsafe(_settle, self.future, result, error)


def _settle(future: "asyncio.Future[Any]", result: object, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


@dataclass
class _Lane:
    seconds: float
    """The seconds of work after which a read must move to the next lane."""
    places: int
    places_for_one: int
    running: list[_Read] = field(default_factory=list)
    waiting: dict[Hashable, deque[_Read]] = field(default_factory=dict)
    """The queue of each client, in round-robin order."""

    def has_place(self, client: Hashable) -> bool:
        held = [read.client for read in self.running]
        return len(held) < self.places and held.count(client) < self.places_for_one

    def add(self, read: _Read) -> None:
        self.waiting.setdefault(read.client, deque()).append(read)

    def start_next(self) -> _Read | None:
        """Start the next client's read if a place is free, skipping abandoned reads."""
        while self.waiting and len(self.running) < self.places:
            client = next(filter(self.has_place, self.waiting), None)
            if client is None:
                break
            queue = self.waiting.pop(client)
            read = oldest = queue[0]
            if oldest.overtaken < _MOST_OVERTAKEN:
                read = min(queue, key=lambda waiting: waiting.size)
                oldest.overtaken += 1
            queue.remove(read)
            if queue:
                self.waiting[client] = queue
            if not read.future.done():
                self.running.append(read)
                return read
        return None

    def drop_waiting(self, asked_before: float) -> None:
        """Refuse the reads at the head of each queue that have waited too long."""
        for client, queue in list(self.waiting.items()):
            while queue and (queue[0].asked < asked_before or queue[0].future.done()):
                queue.popleft().settle(error=Unavailable("The server", _BUSY))
            if not queue:
                del self.waiting[client]


class Readers:
    """Runs blocking reads on threads, each until it ends, its time is up or nobody awaits it."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        # Reads are mostly Python, so more threads would only fight over the interpreter's lock.
        # SQLite's driver drops that lock for each row, which makes even two slower than one.
        quick = 1 if database.is_sqlite else 2
        self._lanes = (_Lane(0.05, quick, quick), _Lane(0.25, 2, 1), _Lane(math.inf, 2, 1))
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[_Read | None]] = []
        self._threads: list[threading.Thread] = []
        self._answered: list[tuple[_Read, object]] = []
        """Answers that the event loop has not been told of yet."""
        self._active = threading.Event()
        self._closed = False

    def run(
        self,
        client: Hashable,
        call: Callable[..., T],
        *arguments: Any,
        size: int = 0,
        repeatable: bool = True,
    ) -> "asyncio.Future[T]":
        """Run a function on a reader thread for a client. Cancelling the future stops it.

        `size` is the length of the request. The call may be interrupted and restarted. One that is
        not `repeatable` always runs to its end, and so starts in the second lane. The future raises
        `Overrun` after `max_read_seconds`, and `Unavailable` if the read never gets to start.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        read = _Read(
            partial(call, *arguments), client, future, repeatable, 0 if repeatable else 1, size
        )
        with self._lock:
            if self._closed:
                raise Unavailable("The server", "The server is stopping.")
            if not self._threads:
                self._spawn(self._watch)
            self._lanes[read.lane].add(read)
            self._dispatch()
            if not self._active.is_set():
                self._active.set()
        return future

    def close(self) -> None:
        """Stop every read, and give the threads a second to return their connections."""
        with self._lock:
            self._closed = True
            for lane in self._lanes:
                lane.drop_waiting(math.inf)
            while self._idle:
                self._idle.pop().put(None)
            self._active.set()
        deadline = time.monotonic() + 1
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _spawn(self, target: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, name="reader", daemon=True)
        self._threads.append(thread)
        thread.start()

    def _dispatch(self) -> None:
        """Hand each read that can start to the thread that worked last, whose caches are warm."""
        for lane in self._lanes:
            while read := lane.start_next():
                if not self._idle:
                    self._idle.append(SimpleQueue())
                    self._spawn(self._work, self._idle[-1])
                self._idle.pop().put(read)

    def _work(self, inbox: "SimpleQueue[_Read | None]") -> None:
        with self._database.holding_connection():
            while self._attempt(inbox.get(), inbox):
                pass

    def _attempt(self, read: _Read | None, inbox: "SimpleQueue[_Read | None]") -> bool:
        """Run a read and free its place. Returns whether the thread is still needed."""
        if read is None:
            return False
        interruption, interrupted, answered = Interruption(possible=read.repeatable), False, []
        CURRENT.set(interruption)
        read.attempt = _Attempt(interruption)
        try:
            answered = [(read, read.call())]
        except Interrupted:
            interrupted = True
        except Exception as error:
            read.settle(error=error)
        with self._lock:
            self._lanes[read.lane].running.remove(read)
            read.attempt = None
            self._answered += answered
            if self._closed:
                self._hand_over()
                read.settle(error=Unavailable("The server", "The server is stopping."))
                return False
            if interrupted and read.lane + 1 < len(self._lanes):
                read.lane, read.overtaken = read.lane + 1, 0
                self._lanes[read.lane].add(read)
            self._idle.append(inbox)
            self._dispatch()
            if inbox.empty() or len(self._answered) >= _MOST_HELD:
                self._hand_over()
        return True

    def _hand_over(self) -> None:
        """Give the event loop its answers. While reads queue up, that waits for up to one tick.

        Waking the loop for each answer would pass the GIL between cores at every SQL statement.
        """
        for read, result in self._answered:
            read.settle(result)
        self._answered.clear()

    def _watch(self) -> None:
        while self._active.wait():
            time.sleep(_TICK_SECONDS)
            with self._lock:
                self._hand_over()
                now = time.monotonic()
                for lane in self._lanes:
                    lane.drop_waiting(now - _PATIENCE * self._settings.max_read_seconds)
                due = self._review_running(now)
                self._dispatch()
                if not any(lane.running for lane in self._lanes):
                    if self._closed:
                        return
                    self._active.clear()
            # Cancel at every tick, since a statement that has not quite begun ignores a cancel.
            for interruption in due:
                if cancel := interruption.cancel_statement:
                    cancel()

    def _review_running(self, now: float) -> list[Interruption]:
        """Move reads that have run too long to a slower lane, and return those that must stop."""
        due, remote = [], not self._database.is_sqlite
        for read in [read for lane in self._lanes for read in lane.running]:
            if (attempt := read.attempt) is None:
                continue
            interruption, work = attempt.interruption, attempt.work(now, remote=remote)
            spent = max(work, (now - attempt.began) / _PATIENCE)
            if interruption.is_due or read.future.done() or self._closed:
                interruption.requested = True
            elif interruption.possible and spent > self._settings.max_read_seconds:
                what = "The read took too long, so ask for less at a time"
                message = self._settings.exceeded("max_read_seconds", what).message
                read.settle(error=Overrun(ErrorCode.LIMIT_EXCEEDED, message))
                interruption.requested = True
            elif work > self._lanes[read.lane].seconds:
                self._move_on(read, interruption)
            if interruption.is_due:
                due.append(interruption)
        return due

    def _move_on(self, read: _Read, interruption: Interruption) -> None:
        here, slower = self._lanes[read.lane : read.lane + 2]
        # A sign-in that waits for the write lock cannot be stopped, and must not block the way.
        if slower.has_place(read.client) or (read.lane == 0 and not interruption.possible):
            here.running.remove(read)
            slower.running.append(read)
            read.lane += 1
        else:
            interruption.requested = True
