"""A subscription to rerun events, kept up in the background."""

import threading
from contextlib import suppress

from kledger_agent.calls import Connection, pauses
from kledger_domain.errors import Refusal, Unavailable

_EVENTS = "subscription($after: Long) { rerunEvents(after: $after) { position } }"


class Listener:
    """Sets `news` whenever the queue may have changed. It ends at the first event after `close`."""

    def __init__(self, connection: Connection) -> None:
        self.news = threading.Event()
        self._connection = connection
        self._stopping = threading.Event()
        threading.Thread(target=self._listen, name="listener", daemon=True).start()

    def wait(self, seconds: float) -> None:
        self.news.wait(seconds)
        self.news.clear()

    def close(self) -> None:
        self._stopping.set()
        self.news.set()

    def _listen(self) -> None:
        waits = pauses()
        while not self._stopping.is_set():
            # The owner's next call meets the same trouble, and reports it.
            with suppress(Unavailable, Refusal):
                after = self._connection.query("{ position }")["position"]
                # One look at the queue makes up for all that happened before this position.
                self.news.set()
                for _ in self._connection.subscribe(_EVENTS, {"after": after}):
                    if self._stopping.is_set():
                        return
                    self.news.set()
                    waits = pauses()
            self._stopping.wait(next(waits))
