"""One event as the log holds it, and the Merkle leaf that covers it."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.manifests.fields import Natural, Strict, parse

FORMAT_VERSION = 3
DAY_MICROS = 24 * 3600 * 10**6

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_micros(moment: datetime) -> int:
    """A time with a zone, as microseconds since 1970 in UTC."""
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    """The time, in UTC, that lies this many microseconds after the start of 1970."""
    return _EPOCH + micros * _MICROSECOND


class _EntryDocument(Strict):
    position: Natural
    time: Natural
    topic: str
    aggregate: str
    version: Natural
    state: str


class Entry(NamedTuple):
    """One event as the log stores it. `state` holds the event's fields as JSON."""

    position: int
    time: int
    """When the event was recorded, in microseconds since 1970 in UTC."""
    topic: str
    aggregate: str
    version: int
    state: bytes

    @property
    def leaf(self) -> bytes:
        """The bytes that the Merkle tree hashes: five lines of header, then the stored state."""
        header = f"{self.position}\n{self.time}\n{self.topic}\n{self.aggregate}\n{self.version}\n"
        return header.encode() + self.state

    def document(self) -> Json:
        """The entry as JSON, with its state as text so that the exact bytes survive."""
        return self._asdict() | {"state": self.state.decode()}

    @classmethod
    def from_document(cls, document: object) -> "Entry":
        """Read an entry back from its `document`. Raises `Refusal`."""
        try:
            entry = parse(_EntryDocument, document)
            state = entry.state.encode()
        except (Refusal, UnicodeError) as error:
            raise invalid(f"Not an event: {error}") from None
        if not (entry.topic + entry.aggregate).isprintable():
            raise invalid("Not an event: its topic or aggregate is not one line of text.")
        return cls(entry.position, entry.time, entry.topic, entry.aggregate, entry.version, state)
