"""How a workflow tells its caller what it is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Receives a workflow's messages. This one drops them, and the command line's prints them."""

    def note(self, text: str) -> None:
        """Take a sentence that the user should read."""

    @contextmanager
    def activity(self, text: str) -> Iterator[Callable[[str], None]]:
        """Show what is going on while the block runs. Yields a function that changes the text."""
        yield lambda text: None


class Notes(Progress):
    """Keeps the notes, for a caller that prints nothing."""

    def __init__(self) -> None:
        self.kept: list[str] = []

    def note(self, text: str) -> None:
        """Keep a sentence."""
        self.kept.append(text)


SILENT = Progress()
