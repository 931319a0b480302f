"""Stopping a read from another thread, between its steps or inside a statement."""

from collections.abc import Callable
from contextvars import ContextVar


class Interrupted(BaseException):
    """Aborts a stopped read. It is not an `Exception`, so that no resolver catches it."""


class Interruption:
    """The switch that stops one read. The reading thread finds it in `CURRENT`."""

    def __init__(self, *, possible: bool = True) -> None:
        self.possible = possible
        """Whether the read can be stopped. One that has begun to write cannot be restarted."""
        self.requested = False
        self.cancel_statement: Callable[[], None] | None = None
        """Cancels the running SQL statement. It is a new object for each, and None between them."""

    @property
    def is_due(self) -> bool:
        """Whether the read is to stop now."""
        return self.requested and self.possible


CURRENT: ContextVar[Interruption | None] = ContextVar("interruption", default=None)


def check() -> None:
    """Raise `Interrupted` if this thread's read is to stop. Call it in any long loop."""
    current = CURRENT.get()
    if current is not None and current.requested and current.possible:
        raise Interrupted


def forbid() -> None:
    """Make this thread's read uninterruptible from here on, unless it was stopped already."""
    check()
    if current := CURRENT.get():
        current.possible = False
