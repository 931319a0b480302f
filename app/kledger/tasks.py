"""Long work that is under way, in any layer, so that a terminal or a server's log can show it.

The work only counts. A thread does the showing, and so goes on during a long SQL statement.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

_TICK_SECONDS = 0.2


@dataclass(eq=False)
class Task:
    """What is being done, and how many `unit`s are done, out of a `total` if that is known."""

    what: str
    unit: str = ""
    total: int | None = None
    done: int = 0
    began: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        """How long it has been under way."""
        return time.monotonic() - self.began

    def __str__(self) -> str:
        total = "" if self.total is None else f" of {self.total:,}"
        count = f": {self.done:,}{total} {self.unit}" if self.unit else ""
        return f"{self.what}{count} ({self.seconds:.0f} s)"


Show = Callable[[Sequence[Task]], None]
"""Takes the tasks under way, the newest first, a few times a second; and no task at their end."""


class _Watcher:
    def __init__(self) -> None:
        self.running: list[Task] = []
        self.show: Show | None = None
        self.lock = threading.Lock()
        self._awake = False

    def add(self, new: Task) -> None:
        with self.lock:
            self.running.append(new)
            if self.show and not self._awake:
                self._awake = True
                threading.Thread(target=self._watch, name="tasks", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self.lock:
                running = under_way()
                if self.show:
                    self.show(running)
                if not running:
                    self._awake = False
                    return


_WATCHER = _Watcher()


def show_with(show: Show | None) -> None:
    """Choose how this process shows its tasks. By default it does not."""
    with _WATCHER.lock:
        if _WATCHER.show:
            _WATCHER.show(())
        _WATCHER.show = show


def under_way() -> list[Task]:
    """This process's tasks, the newest first."""
    return _WATCHER.running[::-1]


@contextmanager
def task(what: str, unit: str = "", total: int | None = None) -> Iterator[Task]:
    """Declare the block to be a task. The block raises its `done`."""
    _WATCHER.add(new := Task(what, unit, total))
    try:
        yield new
    finally:
        _WATCHER.running.remove(new)


def counting(
    items: Iterable[T],
    what: str,
    unit: str,
    total: int | None = None,
    size: Callable[[T], int] = lambda _: 1,
) -> Iterator[T]:
    """Yield the items as a task, in which each counts as `size` units."""
    with task(what, unit, total) as counted:
        for item in items:
            yield item
            counted.done += size(item)
