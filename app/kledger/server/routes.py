"""The routes outside GraphQL and the site: health, metrics, robots, checkpoint and downloads."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from kledger.api.callers import Caller
from kledger.api.endpoint import Endpoint
from kledger.api.responses import refused
from kledger.audit.exports import log_lines
from kledger.server.metrics import Metrics
from kledger.views.definitions import find_artifact
from kledger_domain.errors import Refusal, Unavailable, not_found

_SECURITY_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
}
_HEALTH_SECONDS = 5
_PIECE_BYTES = 256 * 1024
# Facets and past moments are in the query string, and combine without end. The longest rule wins.
_ROBOTS = """User-agent: *
Disallow: /*?
Allow: /problems?after=
Disallow: /problems?after=*&
Allow: /feed.atom
Disallow: /artifacts/
Disallow: /files/
Disallow: /graphql
Disallow: /log
Disallow: /metrics
Disallow: /search
Disallow: /sign-in
"""


def plain_routes(endpoint: Endpoint, metrics: Metrics) -> list[Route]:
    """Build the routes for health, metrics, robots.txt, the checkpoint, the log and artifacts."""
    ledger, threads = endpoint.ledger, endpoint.threads

    async def healthz(_: Request) -> Response:
        seconds = min(_HEALTH_SECONDS, ledger.settings.max_read_seconds)
        await _within(seconds, threads.read("health", ledger.snapshot), "Reads")
        await _within(seconds, threads.write(lambda: None), "Writes")
        return JSONResponse({"status": "ok"})

    async def robots(_: Request) -> Response:
        return PlainTextResponse("User-agent: *\nDisallow: /\n" if endpoint.private else _ROBOTS)

    def scrape(_: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    def checkpoint(_: Request) -> Response:
        return PlainTextResponse(ledger.signer.checkpoint()[1])

    def log(request: Request) -> Response:
        lines = on_readers(endpoint.caller(request), log_lines(ledger))
        return StreamingResponse(lines, 200, _attachment("log.jsonl"), "application/jsonl")

    async def on_readers(caller: Caller, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        while piece := await threads.read(caller.client, _next_piece, chunks, repeatable=False):
            yield piece

    def artifact(request: Request) -> Response:
        digest = request.path_params["digest"]
        found = find_artifact(ledger.snapshot(), digest) if digest.isprintable() else None
        if found is None:
            raise not_found("No artifact has this digest.")
        return Response(found.content, 200, _attachment(found.name), "application/octet-stream")

    def reading(respond: Callable[[Request], Response]) -> Callable[[Request], Awaitable[Response]]:
        def start(request: Request) -> Awaitable[Response]:
            caller = endpoint.caller(request)

            def admitted() -> Response:
                caller.admit()
                return respond(request)

            return endpoint.read(request, caller, admitted)

        return start

    return [
        _route("/healthz", healthz),
        _route("/robots.txt", robots),
        _route("/metrics", reading(scrape)),
        _route("/checkpoint", reading(checkpoint)),
        _route("/log", reading(log)),
        _route("/artifacts/{digest}", reading(artifact)),
    ]


def _route(path: str, respond: Callable[[Request], Awaitable[Response]]) -> Route:
    async def guarded(request: Request) -> Response:
        try:
            response = await respond(request)
        except (Refusal, Unavailable) as error:
            response = refused(error)
        except ClientDisconnect:
            response = Response(status_code=499)
        response.headers.update(_SECURITY_HEADERS)
        return response

    return Route(path, guarded)


async def _within(seconds: float, probe: Awaitable[object], what: str) -> None:
    try:
        await asyncio.wait_for(probe, seconds)
    except (TimeoutError, Refusal):
        raise Unavailable("The server", f"{what} have waited for over {seconds:g} s.") from None


def _next_piece(chunks: Iterator[bytes]) -> bytes:
    """Join chunks into one piece that is big enough to schedule as a read; empty at the end."""
    piece = bytearray()
    while len(piece) < _PIECE_BYTES and (chunk := next(chunks, None)) is not None:
        piece += chunk
    return bytes(piece)


def _attachment(name: str) -> dict[str, str]:
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", name.rpartition("/")[2])[-100:].lstrip(".") or "artifact"
    return {"content-disposition": f'attachment; filename="{safe}"'}
