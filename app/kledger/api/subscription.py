"""The GraphQL `Subscription` type. Each subscriber keeps only a log position, and no queue."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Generator
from contextlib import closing
from dataclasses import dataclass, field

import strawberry

from kledger.api.callers import Caller, Root, RootValue
from kledger.api.types.common import Long, resolver
from kledger.api.types.events import RerunEvent
from kledger.api.types.filters import RunFilter, view_filter
from kledger.api.types.runs import Event
from kledger.store.log import AsyncLogWatcher
from kledger.views.events import RERUN_TYPES, EventFilter, EventView, list_events, of_matching_runs
from kledger.views.runs import filters
from kledger.views.runs.lookup import require_run
from kledger_domain.errors import invalid
from kledger_domain.verification.verdicts import Verdict

PAGE_SIZE = 50


@dataclass(frozen=True)
class EventSource:
    """The events that one subscription asks for. Two are equal if they select the same events.

    `schema.subscribe` iterates over it. The server instead reads it in pages, which many
    subscribers can share.
    """

    caller: Caller = field(compare=False)
    start: int = field(compare=False)
    types: tuple[str, ...] | None = None
    run: str | None = None
    verdicts: frozenset[Verdict] | None = None
    filter: filters.RunFilter | None = field(default=None, hash=False)

    def page(self, after: int, size: int = PAGE_SIZE) -> tuple[Generator[EventView], int]:
        """Return the next events after a position, and the position to continue from."""
        snapshot = self.caller.ledger.snapshot(self.caller.site)
        chosen = EventFilter(types=list(self.types)) if self.types else None
        events = list_events(snapshot, chosen, after, min(size, snapshot.settings.max_page_size))

        def each() -> Generator[EventView]:
            try:
                wanted = [
                    event
                    for event in events
                    if self.run in (None, event.run_digest)
                    and (self.verdicts is None or event.verdict in self.verdicts)
                ]
                for event in of_matching_runs(snapshot, wanted, self.filter):
                    snapshot.usage.blob_bytes = 0
                    yield event
            finally:
                snapshot.release()

        is_last = len(events) < min(size, snapshot.settings.max_page_size)
        return each(), max(snapshot.position, after) if is_last else events[-1].position

    async def __aiter__(self) -> AsyncIterator[RerunEvent]:
        position = self.start
        with closing(AsyncLogWatcher(self.caller.ledger.database)) as watcher:
            while await watcher.wait_past(position):
                await asyncio.to_thread(self.caller.admit)
                events, position = await asyncio.to_thread(self.page, position)
                for event in events:
                    yield RerunEvent.of(event)


def _start(root: Root, after: int | None) -> int:
    position = root.snapshot.position
    if after is not None and not 0 <= after <= position:
        raise invalid(f"The log's positions run from 0 to {position}.", "after")
    return position if after is None else after


@strawberry.type(description="To resume, pass the last position received as `after`.")
class Subscription:
    @resolver(
        "Every event after the position `after`, or from now on, once and in order.",
        subscription=True,
    )
    @staticmethod
    def events(root: RootValue, after: Long | None = None) -> AsyncIterable[Event]:
        return EventSource(root.caller, _start(root, after))

    @resolver(
        "Like `events`, but only rerun events: those of `run`, of runs that met `filter` just "
        "after the event, and with `verdicts` only the completions that gave one of them.",
        subscription=True,
    )
    @staticmethod
    def rerun_events(
        root: RootValue,
        after: Long | None = None,
        run: str | None = None,
        verdicts: list[Verdict] | None = None,
        filter: RunFilter | None = None,
    ) -> AsyncIterable[RerunEvent]:
        if verdicts == []:
            raise invalid("Name a verdict, or leave this out for every event.", "verdicts")
        digest = None if run is None else require_run(root.snapshot, run).digest
        chosen = view_filter(filter) if filter else None
        if chosen:
            # A filter that no run could meet is refused now, and not at the first event.
            filters.resolve_filter(root.snapshot, chosen)
        types = ("RerunCompleted",) if verdicts else tuple(RERUN_TYPES)
        wanted = frozenset(verdicts) if verdicts else None
        return EventSource(root.caller, _start(root, after), types, digest, wanted, chosen)
