"""A cache of query responses, which never serves a stale one.

A response depends on the log's position, on how often the views were rebuilt, and sometimes on the
clock. The log's head is read again for every hit, so a write by any process invalidates it at once.
"""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache

from kledger.api.threads import ThreadPools
from kledger.store.database import Database, Head
from kledger.views.snapshot import Snapshot

_ENTRY_OVERHEAD = 400


class _Entry(NamedTuple):
    version: tuple[int, int]
    valid_until: int
    content: bytes
    cost: int


class AnswerCache:
    """An LRU cache of response bodies, up to `capacity` bytes in all."""

    def __init__(self, database: Database, threads: ThreadPools, capacity: int) -> None:
        self._database = database
        self._threads = threads
        self._entries: LRUCache[Hashable, _Entry] = LRUCache(capacity, lambda entry: entry.cost)
        self._next_head: asyncio.Task[Head] | None = None
        self._head_lock = asyncio.Lock()

    async def get(self, key: Hashable) -> bytes | None:
        """The cached body; None if there is none, or a write or the passing of time outdated it."""
        try:
            entry = self._entries[key]
        except KeyError:
            return None
        head = await self._head()
        is_current = entry.version == (head.position, head.rebuilds)
        return entry.content if is_current and entry.valid_until > self._database.now() else None

    def put(self, key: Hashable, key_bytes: int, snapshot: Snapshot, content: bytes) -> None:
        """Keep a body read from `snapshot`, unless it is expired or over 1/8 of the capacity."""
        cost = key_bytes + len(content) + _ENTRY_OVERHEAD
        valid_until = snapshot.usage.valid_until
        self._entries.pop(key, None)
        if cost * 8 <= self._entries.maxsize and valid_until > snapshot.now:
            version = snapshot.position, snapshot.generation
            self._entries[key] = _Entry(version, valid_until, content, cost)

    async def _head(self) -> Head:
        """Read the log's head, starting after this call began.

        Concurrent callers share one read.
        """
        if self._next_head is None:
            self._next_head = asyncio.create_task(self._read_head())
        return await asyncio.shield(self._next_head)

    async def _read_head(self) -> Head:
        async with self._head_lock:
            self._next_head = None
            return await self._threads.read("the cache", self._database.head)
