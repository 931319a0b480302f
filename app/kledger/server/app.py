"""Which request goes where, and what runs beside the requests."""

import asyncio
import signal
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.routing import Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kledger.api.endpoint import Endpoint
from kledger.ledger import Ledger
from kledger.server.housekeeping import keep_house
from kledger.server.logs import log_request
from kledger.server.metrics import Metrics
from kledger.server.routes import plain_routes

_OWN_ROUTES = {"graphql", "healthz", "metrics", "checkpoint", "log", "artifacts"}


class App:
    def __init__(self, ledger: Ledger, *, private: bool = False) -> None:
        self.endpoint = Endpoint(ledger, private=private)
        self._metrics = Metrics(self.endpoint)
        routes = [*plain_routes(self.endpoint, self._metrics), Mount("", self._pages)]
        self._routed = Starlette(routes=routes, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._routed(scope, receive, send)
        if scope["type"] == "websocket":
            if scope["path"] == "/graphql":
                return await self.endpoint(scope, receive, send)
            return await send({"type": "websocket.close"})
        began, path = time.perf_counter(), scope["path"]

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds, route = time.perf_counter() - began, path[1:].partition("/")[0]
                self._metrics.observe(route if route in _OWN_ROUTES else "site", seconds)
                log_request(scope["method"], route, message["status"], seconds)
            await send(message)

        asked = path == "/graphql" and (scope["method"] == "POST" or _is_query(scope))
        return await (self.endpoint if asked else self._routed)(scope, receive, timed)

    async def _pages(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._site(scope, receive, send)

    @cached_property
    def _site(self) -> ASGIApp:
        # Templates cost start-up time that a server of agents and scripts never needs.
        from kledger.web import site

        return site(self.endpoint)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        self.endpoint.feed.start()
        self._end_streams_on_signals()
        housekeeping = asyncio.create_task(keep_house(self.endpoint))
        try:
            yield
        finally:
            housekeeping.cancel()
            with suppress(asyncio.CancelledError):
                await housekeeping
            self.endpoint.feed.close()
            self.endpoint.threads.close()

    def _end_streams_on_signals(self) -> None:
        """Uvicorn waits for open responses before it tells the app, and a stream never ends."""
        if threading.current_thread() is not threading.main_thread():
            return
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):

            def handle(*given: Any, then: Any = signal.getsignal(number)) -> None:  # noqa: B008
                loop.call_soon_threadsafe(self.endpoint.feed.close)
                if callable(then):
                    then(*given)

            signal.signal(number, handle)


def _is_query(scope: Scope) -> bool:
    """A browser that opens /graphql gets the console."""
    return scope["method"] == "GET" and "text/html" not in Headers(scope=scope).get("accept", "")
