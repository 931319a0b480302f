"""One thread a process that notices when the log grows, whoever wrote to it."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from kledger.store.database import NOTIFY_CHANNEL, Database
from kledger_domain.errors import Unavailable

_POLL_SECONDS = 0.025
# LISTEN does not pass through every connection pooler, so the log is also polled.
_POLL_SECONDS_WHILE_LISTENING = 0.5

logger = logging.getLogger(__name__)


class Tailer:
    """Calls `on_growth` with the log's position, from its own thread, whenever that has grown."""

    def __init__(self, database: Database, on_growth: Callable[[int], object]) -> None:
        self._database = database
        self._on_growth = on_growth
        self._position = -1
        self._nudge = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="tailer", daemon=True)

    def start(self) -> None:
        self._database.on_append.append(self._nudge.set)
        self._thread.start()

    def stop(self) -> None:
        self._database.on_append.remove(self._nudge.set)
        self._stopping = True
        self._nudge.set()
        self._thread.join(timeout=1)

    def _run(self) -> None:
        while not self._stopping:
            if not self._database.is_sqlite:
                self._listen()
            self._nudge.wait(_POLL_SECONDS if self._database.is_sqlite else 0.2)
            self._nudge.clear()
            self._look()

    def _listen(self) -> None:
        """Until the connection is lost."""
        import psycopg

        address = self._database.url.set(drivername="postgresql").render_as_string(False)
        try:
            with psycopg.connect(address, autocommit=True, connect_timeout=5) as connection:
                connection.execute(f"LISTEN {NOTIFY_CHANNEL}")
                while not self._stopping:
                    self._look()
                    list(connection.notifies(timeout=_POLL_SECONDS_WHILE_LISTENING, stop_after=1))
        except psycopg.Error as error:
            logger.debug("Polling in place of LISTEN: %s", error)

    def _look(self) -> None:
        with suppress(Unavailable):
            position = self._database.head().position
            if position > self._position and not self._stopping:
                self._position = position
                self._on_growth(position)
