"""Strawberry's view for WebSockets and server-sent events, fitted to the endpoint."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
from starlette.requests import HTTPConnection
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect
from strawberry.asgi import ASGIWebSocketAdapter, GraphQL
from strawberry.http.exceptions import NonJsonMessageReceived, NonTextMessageReceived
from strawberry.subscriptions import GRAPHQL_SSE_PROTOCOL, GRAPHQL_TRANSPORT_WS_PROTOCOL
from strawberry.types.execution import ExecutionResult, PreExecutionError
from strawberry.types.unset import UNSET, UnsetType

from kledger.api.bodies import decode_body
from kledger.api.callers import Caller, identified
from kledger.api.execution import Request, failure
from kledger.api.headers import from_own_pages, with_authorization
from kledger.api.origins import AllowedOrigins
from kledger.api.schema import schema
from kledger.api.threads import ThreadPools
from kledger_domain.errors import ErrorCode, Refusal, Unavailable

Results = Callable[[Caller, Request, asyncio.Lock], AsyncGenerator[ExecutionResult]]

HAS_TOKEN = "has_token"
"""The key in a socket's ASGI state that is true once the socket has sent a valid token."""

# RFC 6455 allows a close frame 125 bytes, of which its code takes two.
_LONGEST_REASON = 123
_LONGEST_DECODED_IN_LOOP = 8192
_GONE = (WebSocketDisconnect, RuntimeError, OSError)


@dataclass
class _Context:
    """What the operations of one socket share."""

    socket: HTTPConnection
    caller: Caller
    threads: ThreadPools
    may_send_token: bool
    connection_params: dict[str, object] | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    open_bytes: int = 0
    """The total size of the socket's unfinished requests."""


class _Socket(ASGIWebSocketAdapter):
    """A WebSocket that parses long messages on a thread, and ignores sends after it has closed."""

    async def iter_json(self, *, ignore_parsing_errors: bool = False) -> AsyncGenerator[object]:
        while self.ws.application_state.name == "CONNECTED":
            message = await self.ws.receive()
            if message["type"] == "websocket.disconnect":
                return
            if message.get("text") is None:
                raise NonTextMessageReceived
            try:
                yield _well_formed(await self._decode(message.pop("text")))
            except Unavailable as error:
                await self.close(1013, error.problem)
            except Refusal as refusal:
                if refusal.code is not ErrorCode.LIMIT_EXCEEDED:
                    raise NonJsonMessageReceived from None
                await self.close(4400, refusal.message)

    async def _decode(self, text: str) -> object:
        context: _Context = self.ws.state.context
        settings = context.caller.ledger.settings
        if len(text) > _LONGEST_DECODED_IN_LOOP:
            client = context.caller.client
            return await context.threads.read(client, decode_body, text, settings, size=len(text))
        # Yield to the event loop, or a backlog of messages would starve other connections.
        await asyncio.sleep(0)
        return decode_body(text, settings)

    async def send_json(self, message: Mapping[str, object]) -> None:
        with suppress(*_GONE):
            await self.ws.send_text(self.view.encode_json_string(message))

    async def close(self, code: int, reason: str) -> None:
        fitting = reason.encode(errors="replace")[:_LONGEST_REASON].decode(errors="ignore")
        with suppress(*_GONE):
            await self.ws.close(code, fitting)


def _well_formed(message: object) -> object:
    """Replace a malformed message with an empty one, which Strawberry rejects with code 4400."""
    if not isinstance(message, dict) or not isinstance(message.get("id", ""), str):
        return {}
    if message.get("payload") is None:
        message.pop("payload", None)
    return message if isinstance(message.get("payload", {}), dict) else {}


class _SchemaAdapter:
    """A stand-in for the schema in Strawberry's view, so that the endpoint starts operations."""

    config = schema.config

    def __init__(self, results: Results) -> None:
        self._results = results

    async def stream(
        self, query: object, *, context_value: _Context, **given: object
    ) -> AsyncGenerator[ExecutionResult]:
        asked = query, given.get("variable_values"), given.get("operation_name")
        return self._run(context_value, asked)

    async def _run(
        self, context: _Context, asked: tuple[object, object, object]
    ) -> AsyncGenerator[ExecutionResult]:
        caller = context.caller
        size = 0 if caller.principal else len(json.dumps(asked, separators=(",", ":")))
        context.open_bytes += size
        try:
            if caller.secret and not context.may_send_token:
                message = "Pages of this origin may only read, without a token (--allow-origin)."
                raise Refusal(ErrorCode.FORBIDDEN, message)
            what = "This socket's open operations have {} bytes and no token"
            caller.ledger.settings.check("max_anonymous_bytes", context.open_bytes, what)
            async with aclosing(self._results(caller, Request.of(*asked), context.turn)) as results:
                async for result in results:
                    yield result
        except Refusal as refusal:
            yield PreExecutionError(None, failure(refusal).errors)
        finally:
            context.open_bytes -= size


class StreamingView(GraphQL[Any, None]):
    """Speaks `graphql-transport-ws` and server-sent events. The operations run in `results`."""

    websocket_adapter_class = _Socket

    def __init__(
        self,
        caller: Callable[[HTTPConnection], Caller],
        results: Results,
        threads: ThreadPools,
        origins: AllowedOrigins,
    ) -> None:
        adapter: Any = _SchemaAdapter(results)
        protocols = (GRAPHQL_TRANSPORT_WS_PROTOCOL, GRAPHQL_SSE_PROTOCOL)
        super().__init__(adapter, graphql_ide=None, subscription_protocols=protocols)
        self._caller = caller
        self._threads = threads
        self._origins = origins

    def is_websocket_origin_allowed(self, request: WebSocket, origin: str) -> bool:
        """Whether a page of another origin may open a socket."""
        return self._origins.allows(origin)

    async def get_context(self, request: HTTPConnection, response: object) -> _Context:
        """Make a new socket's context, which its adapter finds in the socket's state."""
        origin = request.headers.get("origin", "")
        trusted = from_own_pages(request.headers) or self._origins.allows_token(origin)
        # Without `*`, no other origin's socket gets this far.
        may_send_token = trusted or not self._origins.allows(origin)
        context = _Context(request, self._caller(request), self._threads, may_send_token)
        request.state.context = context
        return context

    async def on_ws_connect(self, context: _Context) -> UnsetType:
        """Take the token from `connection_init`. A bad one is refused in each operation."""
        stated = {name.lower(): value for name, value in (context.connection_params or {}).items()}
        context.connection_params = None
        context.caller = with_authorization(context.caller, stated.get("authorization"))
        with suppress(Unavailable):
            context.caller = await identified(context.caller)
        context.socket.scope["state"][HAS_TOKEN] = context.caller.principal is not None
        unset: UnsetType = UNSET
        return unset

    def encode_json(self, data: object) -> str:
        """Encode a message, falling back to `json` for lone surrogates, which orjson rejects."""
        try:
            return orjson.dumps(data).decode()
        except TypeError:
            return json.dumps(data)

    async def events(self, request: HttpRequest, results: Any) -> Response:
        """The response that sends results as server-sent events."""
        sub_response = await self.get_sub_response(request)
        return await self._create_streaming_response(request, results, "sse", sub_response)
