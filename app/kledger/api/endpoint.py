"""The `/graphql` endpoint, which identifies the caller, picks the protocol and assigns a thread.

Only a mutation with a valid token runs on the writer threads. Everything else runs on the readers.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from functools import partial
from typing import TypeVar

from graphql import OperationType
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from strawberry.types.execution import ExecutionResult, PreExecutionError

from kledger.api import bodies, media_types
from kledger.api.cache import AnswerCache
from kledger.api.callers import Caller, identified
from kledger.api.execution import NeedsStream, OperationResult, Request, execute, failure
from kledger.api.headers import caller_of
from kledger.api.media_types import GRAPHQL_RESPONSE, JSON, Accepted
from kledger.api.operations import is_mutation, prepare
from kledger.api.origins import AllowedOrigins
from kledger.api.readers import Overrun
from kledger.api.responses import answered, json_response, refused
from kledger.api.sockets import StreamingView
from kledger.api.streams import Stream, SubscriptionFeed
from kledger.api.threads import ThreadPools
from kledger.ledger import Ledger
from kledger_domain.errors import Refusal, Unavailable, invalid

T = TypeVar("T")


class Endpoint:
    """The ASGI application for GraphQL over HTTP, server-sent events and WebSockets."""

    def __init__(self, ledger: Ledger, *, private: bool, origins: AllowedOrigins) -> None:
        self.ledger = ledger
        self.private = private
        self.threads = ThreadPools(ledger)
        self.feed = SubscriptionFeed(self.threads)
        self._cache = AnswerCache(
            ledger.database, self.threads, ledger.settings.response_cache_bytes
        )
        self._streaming = StreamingView(self.caller, self.results, self.threads, origins)
        self._large_requests: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def caller(self, connection: HTTPConnection) -> Caller:
        """The sender of a request, by its token or session cookie."""
        return caller_of(connection, self.ledger, private=self.private)

    async def read(
        self, request: HttpRequest, caller: Caller, call: Callable[[], T], size: int = 0
    ) -> T:
        """Schedule a read for a caller. Raises `ClientDisconnect` if the client leaves first."""
        read = self.threads.read(
            caller.client, call, size=size or len(request.scope["query_string"])
        )
        return await bodies.while_connected(request, read)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await self._streaming(scope, receive, send)
        request = HttpRequest(scope, receive)
        accepted = media_types.accepted(request.headers.getlist("accept"))
        try:
            response = await self._respond(request, accepted)
        except ClientDisconnect:
            return None
        except (Refusal, Unavailable) as error:
            response = refused(error, accepted.json_type)
        return await response(scope, receive, send)

    async def _respond(self, request: HttpRequest, accepted: Accepted) -> Response:
        caller, settings = await identified(self.caller(request)), self.ledger.settings
        if self.private and caller.principal is None:
            caller.check_secret()
            caller.admit()
        if request.method != "POST":
            body = bodies.query_string_as_body(request, settings)
            return await self._answer(request, accepted, caller, body)
        if media_types.media_type(request.headers.get("content-type", "")) != JSON:
            # Requiring this type also stops forms on other sites, which cannot send it.
            refusal = invalid("Send JSON, with the header Content-Type: application/json.")
            return refused(refusal, accepted.json_type, 400 if accepted.json_type == JSON else 415)
        async with self._upload_lock(request, caller):
            body = await bodies.read_body(request, caller)
            return await self._answer(request, accepted, caller, body)

    def _upload_lock(
        self, request: HttpRequest, caller: Caller
    ) -> AbstractAsyncContextManager[None]:
        """A lock that lets each principal upload only one large request at a time."""
        if caller.principal is not None:
            size = bodies.stated_size(request)
            if size is None or size > self.ledger.settings.max_anonymous_bytes:
                return self._large_requests[caller.principal]
        return nullcontext()

    async def _answer(
        self, request: HttpRequest, accepted: Accepted, caller: Caller, body: bytes
    ) -> Response:
        settings, json_type = self.ledger.settings, accepted.json_type
        posted, strict = request.method == "POST", json_type == GRAPHQL_RESPONSE
        parse: Callable[[], Request] = partial(bodies.request_in, body, settings, strict=strict)

        async def stream() -> Response:
            asked = await self.read(request, caller, parse, len(body))
            results = self.results(caller, asked, writes=posted)
            return await self._streaming.events(request, results)

        def answer(asked: Request | None = None) -> tuple[OperationResult, Response]:
            result = execute(caller, asked or parse(), writes=posted)
            return result, answered(result, json_type, settings)

        if accepted.prefers_stream:
            return await stream()
        key = (body, caller.site, strict)
        if (content := await self._cache.get(key)) is not None:
            return json_response(content, json_type)
        asked = await asyncio.to_thread(parse) if posted and caller.principal else None
        if asked and await self._is_write(caller, asked):
            return (await self.threads.write(answer, asked))[1]
        try:
            result, response = await self.read(request, caller, partial(answer, asked), len(body))
        except Overrun as overrun:
            return answered(OperationResult(None, failure(overrun).errors), json_type, settings)
        if accepted.allows_stream and result.request_error is NeedsStream:
            return await stream()
        if result.snapshot and not result.errors:
            self._cache.put(key, len(body), result.snapshot, bytes(response.body))
        return response

    async def _is_write(self, caller: Caller, request: Request) -> bool:
        if caller.principal is None or "mutation" not in request.query:
            return False
        given = (request.query, request.operation_name, self.ledger.settings)
        return await asyncio.to_thread(is_mutation, *given)

    async def results(
        self,
        caller: Caller,
        request: Request,
        turn: asyncio.Lock | None = None,
        *,
        writes: bool = True,
    ) -> AsyncGenerator[ExecutionResult]:
        """Run any operation for a streaming protocol, and yield its results.

        Each operation on a connection is authorised separately. It holds the connection's `turn`
        lock until its result is sent, so at most one result is buffered for a client that does not
        read.
        """
        turn, run = turn or asyncio.Lock(), partial(execute, caller, request, writes=writes)

        def start() -> Stream | OperationResult:
            kind = prepare(request.query, request.operation_name, self.ledger.settings).kind
            return Stream(caller, request) if kind is OperationType.SUBSCRIPTION else run()

        try:
            async with turn:
                started: Stream | OperationResult
                if writes and await self._is_write(caller, request):
                    started = await self.threads.write(start)
                else:
                    started = await self.threads.read(caller.client, start, size=len(request.query))
                if isinstance(started, OperationResult):
                    yield ExecutionResult(started.data, started.errors or None)
                    return
            async with aclosing(self.feed.follow(caller, started, turn)) as events:
                async for result in events:
                    yield ExecutionResult(result.data, result.errors or None)
        except Exception as error:
            yield PreExecutionError(None, failure(error).errors)
