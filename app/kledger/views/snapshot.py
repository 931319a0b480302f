"""The ledger at one position. Every read goes through one, so an answer is never half-updated."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Generic, Self, TypeVar, overload

from sqlalchemy import Executable

from kledger.settings import Settings
from kledger.store import log
from kledger.store.database import AnyRow, Reader
from kledger.views.memo import Memo
from kledger.views.standings import Standings, StandingsCache
from kledger_domain.errors import invalid
from kledger_domain.proofs.entries import to_micros

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

FOREVER = 2**62
_FIRST_TIME, _LAST_TIME = (to_micros(t.replace(tzinfo=UTC)) for t in (datetime.min, datetime.max))


class lazy(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, which all instances share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> "T | Self":
        if instance is None:
            return self
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


@dataclass
class ReadUsage:
    """What one answer has used and depends on, shared by its snapshots."""

    valid_until: int = FOREVER
    """The time at which the response goes stale even if nothing is written."""
    blob_bytes: int = 0


@dataclass(eq=False)
class Snapshot:
    """A reader of the views at one log position, with the cache of what one answer has loaded."""

    reader: Reader
    position: int
    now: int
    settings: Settings
    site: str
    standings: StandingsCache = field(default_factory=StandingsCache)
    """A write's snapshot gets its own, since its positions may be rolled back and used again."""
    generation: int = 0
    """How many times the views had been rebuilt."""
    live: bool = True
    """False for a snapshot of the past."""
    memo: Memo = field(default_factory=Memo)
    """As with `standings`, a write's snapshot gets its own."""

    def __post_init__(self) -> None:
        self.usage = ReadUsage()
        self.seen: defaultdict[type, list[Any]] = defaultdict(list)
        """The views made so far, by class. A loader fetches for all of them at once."""
        self.named_runs: list[str | None] = []
        """The digests of runs that those views name, to be fetched together if one is wanted."""
        self._loaded: defaultdict[Hashable, dict[Any, Any]] = defaultdict(dict)
        self._adopted: list[Snapshot] = []

    def adopt(self, other: "Snapshot") -> "Snapshot":
        """Tie a snapshot to this response: it shares `usage`, and is released with this one."""
        other.usage = self.usage
        self._adopted.append(other)
        return other

    def release(self) -> None:
        """Drop the cached views, whose reference cycles would otherwise wait for the collector."""
        self.seen.clear()
        self._loaded.clear()
        while self._adopted:
            self._adopted.pop().release()

    def as_of(self, position: int | None, time: datetime | None) -> "Snapshot":
        """Return a snapshot of the past, at exactly one of a position and a time."""
        if (position is None) == (time is None):
            raise invalid("Give exactly one of position and time.", "asOf")
        if time is not None:
            now = given_micros(time, "asOf", "time")
            if not _FIRST_TIME <= now <= _LAST_TIME:
                raise invalid("In UTC, the time must lie in the years 1 to 9999.", "asOf", "time")
            position = min(log.position_at(self.reader, now), self.position)
        elif position is not None and 0 <= position <= self.position:
            now = log.read_at(self.reader, [position])[position].time if position else 0
        else:
            raise invalid(f"The log's positions run from 0 to {self.position}.", "asOf", "position")
        return self.adopt(replace(self, position=position, now=now, live=False))

    def has_reached(self, position: int | None) -> bool:
        """Whether the event at `position` had happened by this snapshot. False for None."""
        return position is not None and position <= self.position

    def rows(self, statement: Executable, **parameters: Any) -> Sequence[AnyRow]:
        """Run a SELECT, with this snapshot's position as its `position` parameter."""
        return self.reader.rows(statement, position=self.position, **parameters)

    def rows_for(
        self, statement: Executable, keys: Collection[Any], **parameters: Any
    ) -> list[AnyRow]:
        """Run a SELECT as `rows` does, for a list of `keys` of any length."""
        return self.reader.rows_for(statement, keys, position=self.position, **parameters)

    def load(
        self,
        fetch: Callable[..., Mapping[K, T]],
        key: K,
        others: Callable[[], Iterable[K | None]],
        *arguments: Hashable,
    ) -> T | None:
        """Return `fetch(snapshot, keys, *arguments)[key]`, or None, and cache it.

        The `others` are fetched in the same statement, so a list costs one query and not one each.
        """
        loaded = self._loaded[fetch, arguments]
        if key not in loaded:
            keys = {key, *others()}.difference(loaded, [None])
            found = fetch(self, keys, *arguments)
            loaded.update({wanted: found.get(wanted) for wanted in keys})  # type: ignore[arg-type]
        value: T | None = loaded[key]
        return value

    def standings_of(self, groups: Collection[str]) -> dict[str, Standings]:
        """Return comparison groups' standings. Past and present ones are cached separately."""
        return self.standings.at(self.reader, self.position, groups, (self.generation, self.live))

    def changes_at(self, time: int) -> None:
        """Note that this response goes stale at the given time, even if nothing is written."""
        if self.live:
            self.usage.valid_until = min(self.usage.valid_until, time)

    def count_blob_bytes(self, blob_bytes: int) -> None:
        """Count artifact bytes against the response's limit, which object limits would not do."""
        self.usage.blob_bytes += blob_bytes
        what = "The answer would hold {} bytes of artifacts; ask for fewer at a time"
        self.settings.check("max_request_bytes", self.usage.blob_bytes, what)


def given_micros(time: datetime, *path: str) -> int:
    """A time from a request, in microseconds. One without a zone is refused at `path`."""
    if time.utcoffset() is None:
        raise invalid(f"The time has no zone. For UTC, write {time.isoformat()}Z.", *path)
    return to_micros(time)
