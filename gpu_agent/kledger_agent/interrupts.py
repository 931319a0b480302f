"""Ctrl-C and SIGTERM for work that must not be cut off between two of its steps."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

# Slurm and Kubernetes follow SIGTERM with SIGKILL after 30 seconds, by default.
_WIND_UP_SECONDS = 25
# A signal that comes just as a wait begins does not end the wait.
_POLL_SECONDS = 0.5


def shielded(work: Callable[[], T], stop: Callable[[], None]) -> T:
    """Do `work` on a thread, which KeyboardInterrupt never reaches.

    An interrupt calls `stop`, and is raised once the work has wound up. A second one ends the wait.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="agent", daemon=True).start()
        while not outcome.done():
            wait([outcome], _POLL_SECONDS)
    except KeyboardInterrupt:
        stop()
        if not outcome.cancel():
            wait([outcome], _WIND_UP_SECONDS)
        raise
    return outcome.result()
