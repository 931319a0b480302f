"""The routes that are neither GraphQL nor pages."""

import re
from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from kledger.api.endpoint import Endpoint, refused
from kledger.audit.exports import log_lines
from kledger.server.metrics import Metrics
from kledger.views.files import find_artifact
from kledger_domain.errors import ErrorCode, Refusal, Unavailable

_INERT = {
    "cache-control": "no-store",
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
}


def plain_routes(endpoint: Endpoint, metrics: Metrics) -> list[Route]:
    ledger = endpoint.ledger

    def healthz(_: Request) -> Response:
        ledger.snapshot()
        return JSONResponse({"status": "ok"})

    def scrape(_: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    def checkpoint(_: Request) -> Response:
        return PlainTextResponse(ledger.signer.checkpoint()[1])

    def log(_: Request) -> Response:
        headers = _attachment("log.jsonl")
        return StreamingResponse(log_lines(ledger), headers=headers, media_type="application/jsonl")

    def artifact(request: Request) -> Response:
        digest = request.path_params["digest"]
        found = find_artifact(ledger.snapshot(), digest) if digest.isprintable() else None
        if found is None:
            raise Refusal(ErrorCode.NOT_FOUND, "No artifact has this digest.")
        return Response(found.content, 200, _attachment(found.name), "application/octet-stream")

    def route(path: str, respond: Callable[[Request], Response], *, open: bool = False) -> Route:
        def guarded(request: Request) -> Response:
            try:
                if not open:
                    endpoint.caller(request).admit()
                response = respond(request)
            except (Refusal, Unavailable) as error:
                response = refused(error)
            response.headers.update(_INERT)
            return response

        return Route(path, guarded)

    return [
        route("/healthz", healthz, open=True),
        route("/metrics", scrape),
        route("/checkpoint", checkpoint),
        route("/log", log),
        route("/artifacts/{digest}", artifact),
    ]


def _attachment(name: str) -> dict[str, str]:
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", name.rpartition("/")[2])[-100:].lstrip(".") or "artifact"
    return {"content-disposition": f'attachment; filename="{safe}"'}
