"""The ASGI application: routing, other hosts and origins, and the task that expires leases."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.routing import Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kledger.api import media_types
from kledger.api.endpoint import Endpoint
from kledger.api.origins import AllowedOrigins
from kledger.api.responses import refused
from kledger.ledger import Ledger
from kledger.ledger.reruns import release_expired, renew_all_leases
from kledger.server.hosts import AllowedHosts
from kledger.server.logs import log_request
from kledger.server.metrics import Metrics
from kledger.server.routes import plain_routes
from kledger.store.log import AsyncLogWatcher
from kledger_domain.errors import Unavailable

_OWN_ROUTES = {"graphql", "healthz", "metrics", "checkpoint", "log", "artifacts"}
_SHARED_ROUTES = _OWN_ROUTES - {"metrics"}


class App:
    """The server's ASGI application. With `private`, reading takes a token too."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        private: bool = False,
        origins: AllowedOrigins | None = None,
        hosts: AllowedHosts | None = None,
    ) -> None:
        self._hosts = hosts or AllowedHosts(public_url=ledger.settings.public_url)
        self._origins = origins or AllowedOrigins()
        self.endpoint = Endpoint(ledger, private=private, origins=self._origins)
        self._metrics = Metrics(self.endpoint)
        routes = [*plain_routes(self.endpoint, self._metrics), Mount("", self._pages)]
        self._router = Starlette(routes=routes, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._router(scope, receive, send)
        misdirected = self._hosts.refusal(scope)
        if scope["type"] == "websocket":
            if scope["path"] == "/graphql" and not misdirected:
                return await self.endpoint(scope, receive, send)
            return await send({"type": "websocket.close"})
        began, path = time.perf_counter(), scope["path"]
        route = path[1:].partition("/")[0]
        app: ASGIApp = self.endpoint if path == "/graphql" and _is_api(scope) else self._router
        added: dict[str, str] = {}
        if misdirected:
            app = refused(misdirected, status=421)
        elif self._origins.values and route in _SHARED_ROUTES:
            preflight, origin = scope["method"] == "OPTIONS", Headers(scope=scope).get("origin")
            added["vary"] = "origin"
            # The console has the API's URL, but as a page it gets no CORS headers.
            if origin and (preflight or route != "graphql" or app is self.endpoint):
                added |= self._origins.headers(origin, preflight=preflight)
                app = Response(status_code=204) if preflight else app

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - began
                self._metrics.observe(route if route in _OWN_ROUTES else "site", seconds)
                log_request(scope["method"], route, message["status"], seconds)
                if added:
                    MutableHeaders(scope=message).update(added)
            await send(message)

        return await app(scope, receive, timed)

    async def _pages(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._site(scope, receive, send)

    @cached_property
    def _site(self) -> ASGIApp:
        # Templates cost start-up time that a server of agents and scripts never needs.
        from kledger.web import site

        return site(self.endpoint)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        self.endpoint.feed.watcher = watcher = AsyncLogWatcher(self.endpoint.ledger.database)
        self._end_streams_on_signals(watcher)
        housekeeping = asyncio.create_task(expire_leases(self.endpoint))
        try:
            yield
        finally:
            housekeeping.cancel()
            with suppress(asyncio.CancelledError):
                await housekeeping
            watcher.close()
            self.endpoint.threads.close()

    def _end_streams_on_signals(self, watcher: AsyncLogWatcher) -> None:
        """End subscriptions on SIGINT and SIGTERM.

        Uvicorn waits for open responses before it tells the app, and a stream never ends.
        """
        if threading.current_thread() is not threading.main_thread():
            return
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):

            def handle(*args: Any, previous: Any = signal.getsignal(number)) -> None:  # noqa: B008
                loop.call_soon_threadsafe(watcher.close)
                if callable(previous):
                    previous(*args)

            signal.signal(number, handle)


def _is_api(scope: Scope) -> bool:
    """Whether a request to /graphql is for the API. A browser that opens it gets the console."""
    if scope["method"] != "GET":
        return bool(scope["method"] == "POST")
    return not media_types.accepted(Headers(scope=scope).getlist("accept")).prefers_page


logger = logging.getLogger(__name__)


async def expire_leases(endpoint: Endpoint) -> None:
    """Keep requeuing reruns whose lease ran out. After a start or an outage, renew all first."""
    ledger, was_down = endpoint.ledger, True
    while True:
        try:
            await endpoint.threads.write(renew_all_leases if was_down else release_expired, ledger)
            was_down = False
        except Unavailable as error:
            if not was_down:
                logger.warning(
                    "unavailable", extra={"where": error.where, "problem": error.problem}
                )
            was_down = True
        except Exception:
            logger.exception("housekeeping failed")
        await asyncio.sleep(min(1, ledger.settings.lease_seconds / 4))
