"""The threads for blocking calls. Writes have their own, since they wait for the lock."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kledger.api.readers import Readers
from kledger.ledger import Ledger

T = TypeVar("T")

_WRITERS = 4


class ThreadPools:
    """Reader threads for anyone, and writer threads only for callers with a valid token."""

    def __init__(self, ledger: Ledger) -> None:
        self._readers = Readers(ledger.database, ledger.settings)
        self._writers = ThreadPoolExecutor(_WRITERS, "writer")
        self.read = self._readers.run

    def write(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Call a function on a writer thread, where waiting for the lock holds up no read."""
        return asyncio.get_running_loop().run_in_executor(self._writers, function, *arguments)

    def close(self) -> None:
        """Stop the reads, and cancel the writes that have not begun."""
        self._writers.shutdown(wait=False, cancel_futures=True)
        self._readers.close()
