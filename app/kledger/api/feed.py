"""Waking one process's subscribers when the log grows."""

import asyncio
from collections.abc import AsyncIterator, Hashable

from kledger.api.answers import UNAVAILABLE, Answer
from kledger.api.callers import Caller
from kledger.api.streams import Stream
from kledger.api.threads import Threads
from kledger.store.database import Database
from kledger.store.wakeups import Tailer
from kledger_domain.errors import Unavailable

_RETRY_SECONDS = 0.25


class Feed:
    def __init__(self, database: Database, threads: Threads) -> None:
        self._threads = threads
        self._position = 0
        self._grown = asyncio.Event()
        self._closed = False
        self._reading: dict[Hashable, asyncio.Future[tuple[list[Answer], int]]] = {}
        self._tailer = Tailer(database, lambda at: self._loop.call_soon_threadsafe(self._reach, at))

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tailer.start()

    def close(self) -> None:
        """End every subscription, so that no open stream holds up a shutdown."""
        if not self._closed:
            self._closed = True
            self._tailer.stop()
            self._grown.set()

    def _reach(self, position: int) -> None:
        if position > self._position and not self._closed:
            self._position = position
            self._grown.set()
            self._grown = asyncio.Event()

    async def follow(self, caller: Caller, stream: Stream) -> AsyncIterator[Answer]:
        self._reach(stream.head)
        position = stream.start
        while not self._closed:
            if self._position <= position:
                await self._grown.wait()
                continue
            try:
                answers, reached = await self._page(stream, position)
                if answers and caller.private:
                    await self._threads.read(caller.admit)
            except Unavailable:
                answers, reached = [], position
            # Through an outage a subscriber waits; it must not be given an event with holes.
            if reached == position or any(answer.code == UNAVAILABLE for answer in answers):
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for answer in answers:
                yield answer
            position = reached
        raise Unavailable("The server", "The server is stopping. Resume with `after`.")

    async def _page(self, stream: Stream, after: int) -> tuple[list[Answer], int]:
        """Subscribers who want the same page at the same time wait for one reading of it."""
        key = (stream.likeness, after, self._position)
        if key not in self._reading:
            reading = self._reading[key] = self._threads.read(stream.page, after)
            reading.add_done_callback(lambda _: self._reading.pop(key))
        return await asyncio.shield(self._reading[key])
