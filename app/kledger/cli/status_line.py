"""Showing long tasks on stderr: on one line of a terminal, or in a log now and then."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from kledger.tasks import Task

_ERASE = "\r\x1b[K"
_TERMINAL_SECONDS = 1
_LOG_SECONDS = 30


class StatusLine:
    """Shows the newest task that is not brief. `fit` makes its text safe, and of a given width."""

    def __init__(self, fit: Callable[[str, int], str]) -> None:
        self._fit = fit
        self._lock = threading.RLock()
        self._drawn = False
        self._logged = -math.inf
        self._pauses = 0

    def show(self, running: Sequence[Task]) -> None:
        """Show the present state of the tasks, unless something else is being printed."""
        # Once the tasks end, whoever holds the lock has erased the line already.
        if self._lock.acquire(blocking=False):
            with suppress(OSError, ValueError):
                redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
                (self._draw if redraws else self._log)(() if self._pauses else running)
            self._lock.release()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Keep the line off the terminal while the block prints."""
        with self._lock:
            self._draw(())
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Show no task while the block, in which any thread may print, shows its own progress."""
        with self.hidden():
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1

    def _draw(self, running: Sequence[Task]) -> None:
        shown = next((task for task in running if task.seconds >= _TERMINAL_SECONDS), None)
        if shown or self._drawn:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            _write(_ERASE + (self._fit(str(shown), width - 1) if shown else ""))
        self._drawn = shown is not None

    def _log(self, running: Sequence[Task]) -> None:
        shown = next((task for task in running if task.seconds >= _LOG_SECONDS), None)
        if shown and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            _write(self._fit(str(shown), 1000) + "\n")


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
