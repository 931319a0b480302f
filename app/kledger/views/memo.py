"""What a process keeps of many rows between answers."""

import threading
from collections.abc import Callable, Hashable, Sized
from typing import Any, TypeVar

from cachetools import LRUCache

T = TypeVar("T", bound=Sized)

_MOST_ROWS = 250_000


class Memo:
    """An LRU cache of values that weigh their length. A key must change whenever its value does."""

    def __init__(self) -> None:
        self._kept: LRUCache[Hashable, Any] = LRUCache(_MOST_ROWS, _weight)
        self._lock = threading.Lock()

    def get(self, key: Hashable, read: Callable[[], T]) -> T:
        """Return the value that is kept under a key, or else read and keep it."""
        with self._lock:
            value: T | None = self._kept.get(key)
        if value is None:
            value = read()
            with self._lock:
                self._kept[key] = value
        return value


def _weight(value: Sized) -> int:
    return min(len(value) + 10, _MOST_ROWS)
