"""Uvicorn's protocols, with bounds on what a connection can make the process hold."""

import asyncio
from functools import partial
from typing import Any

from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from kledger.api.sockets import HAS_TOKEN
from kledger.server.logs import logger
from kledger.settings import Settings

# Twice the longest URL that the parser takes.
_LONGEST_HEAD = 128 * 1024
_HEAD_SECONDS = 30
_MOST_PIPELINED = 100
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)
# Room for the frames' own headers, and for pings between the parts of a message.
_FRAMING_BYTES = 1024


class _Backlog:
    """The connections whose clients are slow to read their responses, longest waiting first."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.held: dict[asyncio.Transport, int] = {}
        """For each connection, the bytes that are waiting to enter its write buffer."""

    def trim(self) -> None:
        """Drop the connections that have waited longest, until the rest are within the limit."""
        sizes = {each: each.get_write_buffer_size() + more for each, more in self.held.items()}
        total = sum(sizes.values())
        # Closing a connection that holds little would free little.
        small = self._capacity // max(len(sizes), 100)
        for transport, size in sizes.items():
            # A single response may exceed the limit by itself.
            if total <= self._capacity or size >= total - small:
                break
            if size >= small:
                logger.warning("dropped a slow client", extra={"unsent": size})
                del self.held[transport]
                transport.abort()
                total -= size


class _Bounded(asyncio.Protocol):
    """A mixin for both protocols, which tracks a connection while its write buffer is full."""

    transport: asyncio.Transport
    app: Any

    def __init__(self, settings: Settings, backlog: _Backlog, **given: Any) -> None:
        super().__init__(**given)
        self.settings, self.backlog = settings, backlog
        self._app, self.app = self.app, self._counting_app

    async def _counting_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        held, transport = self.backlog.held, self.transport

        async def counted(message: Message) -> None:
            if transport not in held:
                return await send(message)
            size = len(message.get("body") or message.get("text") or "")
            held[transport] += size
            self.backlog.trim()
            return await send(message)

        await self._app(scope, receive, counted)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.backlog.held[self.transport] = 0
        # Not from inside the write that filled the buffer.
        asyncio.get_running_loop().call_soon(self.backlog.trim)

    def resume_writing(self) -> None:
        self.backlog.held.pop(self.transport, None)
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.backlog.held.pop(self.transport, None)
        super().connection_lost(exc)


class _Http(_Bounded, HttpToolsProtocol):
    """HTTP, with limits on the size and time of a request's head, and on pipelined requests."""

    _head_bytes = 0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self not in self.connections or self.transport.is_closing():
            return
        if self._head_bytes > _LONGEST_HEAD:
            self.transport.write(_HEAD_TOO_LARGE)
            self.transport.close()
        elif self.cycle is None or self.cycle.response_complete:
            self._await_head()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_timer()
        if len(self.pipeline) >= _MOST_PIPELINED:
            # The parser takes any error here for a bad request, and closes the connection.
            raise OverflowError
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _await_head(self) -> None:
        if self._head_timer is None:
            self._head_timer = self.loop.call_later(_HEAD_SECONDS, self.transport.close)

    def _stop_timer(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None


class _WebSocket(_Bounded, WebSocketsSansIOProtocol):
    """A WebSocket whose messages must be small until it has sent a valid token."""

    _message_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._message_bytes += len(data)
        super().data_received(data)
        if self.transport in self.backlog.held:
            # A ping is answered whether or not its sender reads.
            self.backlog.trim()
        limit = self.settings.max_anonymous_bytes
        if self._message_bytes > limit + _FRAMING_BYTES and not self._has_token():
            what = "A message without a token has too many bytes"
            self.conn.fail(1009, self.settings.exceeded("max_anonymous_bytes", what).message)
            self.handle_parser_exception()

    def _has_token(self) -> bool:
        return self.transport.is_closing() or bool(self.scope["state"].get(HAS_TOKEN))

    def send_receive_event_to_app(self) -> None:
        size = sum(map(len, self.frames))
        if size > self.settings.max_anonymous_bytes and not self._has_token():
            self._message_bytes = size + _FRAMING_BYTES
        else:
            self._message_bytes = 0
            super().send_receive_event_to_app()

    def handle_ping(self) -> None:
        self._note_control_frame()
        super().handle_ping()

    def handle_pong(self, event: Any) -> None:
        self._note_control_frame()
        super().handle_pong(event)

    def _note_control_frame(self) -> None:
        """Reset the byte count between messages, so that pings do not add up to the limit."""
        if not self.frames:
            self._message_bytes = 0


def protocols(settings: Settings) -> dict[str, Any]:
    """Uvicorn's `http` and `ws` options. They can be pickled, to reach each worker process."""
    shared = settings, _Backlog(settings.max_unsent_bytes)
    return {"http": partial(_Http, *shared), "ws": partial(_WebSocket, *shared)}
