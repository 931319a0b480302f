"""Serving subscriptions a page of events at a time, shared by all who want the same page."""

import asyncio
import time
from collections.abc import AsyncGenerator, Hashable
from contextlib import closing
from dataclasses import dataclass

from graphql import ExecutionResult, Executor, OperationType, create_source_event_stream

from kledger.api.callers import Caller, Root
from kledger.api.execution import UNAVAILABLE, OperationResult, Request, show_event
from kledger.api.operations import Malformed, prepare
from kledger.api.schema import graphql_schema
from kledger.api.subscription import PAGE_SIZE, EventSource
from kledger.api.threads import ThreadPools
from kledger.store.log import AsyncLogWatcher
from kledger_domain.errors import Unavailable, invalid

# A page of large events ends early, since it stays in memory until its slowest subscriber has it.
_PAGE_BYTES = 512 * 1024
_PAGE_SECONDS = 0.25


class Stream:
    """A running subscription. Streams with equal `sharing_key`s can share pages of events."""

    def __init__(self, caller: Caller, request: Request) -> None:
        settings, self._root, self._request = caller.ledger.settings, Root(caller), request
        self._operation = operation = prepare(request.query, request.operation_name, settings)
        if operation.kind is not OperationType.SUBSCRIPTION:
            raise invalid("This is not a subscription.")
        self._variables, objects = operation.bind(request.variables, settings)
        self._size = max(1, min(PAGE_SIZE, settings.max_query_objects // (objects + 1)))
        self._source = self._subscribe()
        self.start, self.head = self._source.start, self._root.snapshot.position
        # A permission may answer each caller differently.
        shown = self if operation.hooked else operation.shape(request.variables)
        self.sharing_key = (shown, self._source, caller.site)

    def _subscribe(self) -> EventSource:
        operation, root, variables = self._operation, self._root, self._request.variables
        executor = Executor.build(
            graphql_schema, operation.document, root, root, variables, operation.name
        )
        if isinstance(executor, list):
            raise Malformed(executor)
        source = create_source_event_stream(executor)
        if isinstance(source, ExecutionResult) and source.errors:
            raise source.errors[0].original_error or source.errors[0]
        assert isinstance(source, EventSource)
        return source

    def page(self, after: int) -> tuple[list[OperationResult], int]:
        """Render the next events, and return them with the position to continue from."""
        events, reached = self._source.page(after, self._size)
        given = (self._root, self._request.variables, self._variables)
        shown, size, until = [], 0, time.monotonic() + _PAGE_SECONDS
        with closing(events):
            for event in events:
                shown.append(show_event(self._operation, event, *given))
                size += shown[-1].size
                if size > _PAGE_BYTES or time.monotonic() > until:
                    return shown, event.position
        return shown, reached


_RETRY_SECONDS = 0.25


@dataclass
class _SharedRead:
    page: "asyncio.Future[tuple[list[OperationResult], int]]"
    subscribers: int = 0


class SubscriptionFeed:
    """Delivers events to all of a process's subscribers, with one watcher of the log."""

    watcher: AsyncLogWatcher
    """Set by the server once its event loop runs. Closing it ends every subscription."""

    def __init__(self, threads: ThreadPools) -> None:
        self._threads = threads
        self._reading: dict[Hashable, _SharedRead] = {}

    async def follow(
        self, caller: Caller, stream: Stream, turn: asyncio.Lock
    ) -> AsyncGenerator[OperationResult]:
        """Yield a result for each event, waiting for more. Raises `Unavailable` at shutdown.

        It holds the connection's `turn` lock from reading a page until that page has been sent.
        """
        self.watcher.advance_to(stream.head)
        position = stream.start
        while await self.watcher.wait_past(position):
            async with turn:
                answers, reached = await self._whole_page(caller, stream, position)
                for answer in answers:
                    yield answer
            if reached == position:
                await asyncio.sleep(_RETRY_SECONDS)
            answers, position = [], reached
        raise Unavailable("The server", "The server is stopping. Resume with `after`.")

    async def _whole_page(
        self, caller: Caller, stream: Stream, after: int
    ) -> tuple[list[OperationResult], int]:
        """Read the next page. In an outage it is empty, so that no event is sent incomplete."""
        try:
            answers, reached = await self._shared_page(caller, stream, after)
            if answers and caller.private:
                await self._threads.read(caller.client, caller.admit)
        except Unavailable:
            return [], after
        has_holes = any(answer.code == UNAVAILABLE for answer in answers)
        return ([], after) if has_holes else (answers, reached)

    async def _shared_page(
        self, caller: Caller, stream: Stream, after: int
    ) -> tuple[list[OperationResult], int]:
        """Read the next page once for all subscribers waiting on it, and cancel if all leave."""
        key = (stream.sharing_key, after, self.watcher.position)
        if key not in self._reading:
            self._reading[key] = _SharedRead(self._threads.read(caller.client, stream.page, after))
        shared = self._reading[key]
        shared.subscribers += 1
        try:
            return await asyncio.shield(shared.page)
        finally:
            shared.subscribers -= 1
            if not shared.subscribers:
                del self._reading[key]
                shared.page.cancel()
