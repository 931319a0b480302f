"""Reading a request's body, within the limits."""

import json
from typing import Any

from starlette.requests import Request

from kledger_domain import strict_json
from kledger_domain.errors import invalid
from kledger_domain.limits import Limits

# A bundle lies this deep in a WebSocket message: payload, variables, input and a list.
_ENVELOPE_DEPTH = 4
# NaN gets through to the bundle that holds it, so that the others beside it are kept.
_DECODER = json.JSONDecoder(object_pairs_hook=strict_json.DECODER.object_pairs_hook)


async def read_body(request: Request, limits: Limits) -> bytes:
    stated = request.headers.get("content-length", "")
    if stated.isascii() and stated.isdigit():
        limits.check("max_request_bytes", int(stated[:18]), "The request has {} bytes")
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        limits.check("max_request_bytes", size, "The request has at least {} bytes")
        chunks.append(chunk)
    return b"".join(chunks)


def decode_body(body: bytes | str, limits: Limits) -> Any:
    try:
        text = body if isinstance(body, str) else body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid("The request is not UTF-8. Send it as UTF-8 JSON.") from None
    return strict_json.loads(text, limits, _DECODER, _ENVELOPE_DEPTH)
