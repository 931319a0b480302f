"""The API run in this process, on a database."""

from collections.abc import Generator, Iterator
from typing import Self

from kledger.api.callers import Caller
from kledger.api.execution import OperationResult, Request, execute, failure
from kledger.api.streams import Stream
from kledger.audit.exports import log_lines
from kledger.ledger import OPERATOR, Actor, Ledger
from kledger.settings import read_settings
from kledger.store.log import LogWatcher
from kledger_domain.digests import Json
from kledger_domain.errors import Unavailable


class DatabaseTransport:
    """A `Transport` that runs operations in this process, as one actor and with no token."""

    def __init__(self, ledger: Ledger, actor: Actor = OPERATOR) -> None:
        self._ledger = ledger
        self._caller = Caller(ledger, direct=actor)
        self._watchers: set[LogWatcher] = set()
        self._closed = False

    @classmethod
    def open(cls, db: str) -> Self:
        """Open the ledger at a path or URL as its operator, creating it if need be."""
        return cls(Ledger.open(db, read_settings()))

    def execute(self, document: str, variables: Json) -> Json:
        """Run a query or a mutation. `Unavailable` is raised; other errors are in the response."""
        return _document(execute(self._caller, Request(document, variables)))

    def subscribe(self, document: str, variables: Json) -> Generator[Json]:
        """Yield a response for each event, blocking between them, until the transport closes."""
        try:
            stream = Stream(self._caller, Request(document, variables))
        except Exception as error:
            yield _document(failure(error))
            return
        watcher, position = LogWatcher(self._ledger.database), stream.start
        self._watchers.add(watcher)
        try:
            while not self._closed and watcher.wait_past(position):
                answers, position = stream.page(position)
                yield from map(_document, answers)
        finally:
            self._watchers.discard(watcher)
            watcher.close()

    def log_export(self) -> Iterator[bytes]:
        """The log as JSON Lines, read from the database."""
        return log_lines(self._ledger)

    def close(self) -> None:
        """End every subscription, and close the ledger."""
        self._closed = True
        for watcher in list(self._watchers):
            watcher.close()
        self._ledger.close()


def _document(result: OperationResult) -> Json:
    # A server hides the database's name, but a direct caller should see it in the error.
    for error in result.errors:
        if isinstance(error.original_error, Unavailable):
            raise error.original_error
    return result.document()
