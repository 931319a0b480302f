"""Receiving and parsing a request's body, within the limits on its bytes and values."""

import asyncio
import json
import re
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest

from kledger.api.callers import Caller
from kledger.api.execution import Request
from kledger_domain import strict_json
from kledger_domain.errors import invalid
from kledger_domain.limits import Limits

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 60
# A bundle is nested this deep in a WebSocket message: payload, variables, input and a list.
_ENVELOPE_DEPTH = 4
# NaN is allowed here, so that only the bundle that holds it is refused, not the whole request.
_DECODER = json.JSONDecoder(object_pairs_hook=strict_json.DECODER.object_pairs_hook)
_STRING = re.compile(rb'"[^"]*+"?')
_NOT_MARKS = bytes(set(range(256)) - set(b'",[{'))


def stated_size(request: HttpRequest) -> int | None:
    """The request's Content-Length, if it has one."""
    stated = request.headers.get("content-length", "")
    return int(stated.lstrip("0")[:18] or 0) if stated.isascii() and stated.isdigit() else None


async def read_body(request: HttpRequest, caller: Caller) -> bytes:
    """A request's body. Raises `Refusal` as soon as it is known to be too large for its caller."""
    limits = caller.ledger.settings

    def check(size: int, amount: str) -> None:
        limits.check("max_request_bytes", size, f"The request has {amount} bytes")
        if caller.principal is None and size > limits.max_anonymous_bytes:
            caller.check_secret()
            what = f"The request has {amount} bytes and no token"
            limits.check("max_anonymous_bytes", size, what)

    check(stated_size(request) or 0, "{}")
    chunks, size, more = [], 0, True
    while more:
        try:
            async with asyncio.timeout(_LONGEST_PAUSE_SECONDS):
                message = await request.receive()
        except TimeoutError:
            raise invalid("The rest of the request did not arrive. Send it again.") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size, more = size + len(chunks[-1]), message.get("more_body", False)
        check(size, "at least {}")
    return b"".join(chunks)


async def while_connected(request: HttpRequest, read: "asyncio.Future[T]") -> T:
    """Await a read, and cancel it if the client leaves. Any body must have been read before."""

    async def cancel_on_leaving() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        read.cancel()

    watching = asyncio.create_task(cancel_on_leaving())
    try:
        return await read
    except asyncio.CancelledError:
        if watching.done():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()


def decode_body(body: bytes | str, limits: Limits) -> Any:
    """Parse a request's JSON. Refuses bad UTF-8, repeated keys and deep nesting, but not NaN."""
    if len(body) > limits.max_request_values:
        _check_values(body.encode(errors="replace") if isinstance(body, str) else body, limits)
    try:
        text = body if isinstance(body, str) else body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid("The request is not UTF-8. Send it as UTF-8 JSON.") from None
    return strict_json.loads(text, limits, _DECODER, _ENVELOPE_DEPTH)


def _check_values(body: bytes, limits: Limits) -> None:
    """Limit the number of JSON values before parsing, which can use 30 times their size in memory.

    Values are counted by commas and opening brackets, so an empty list or object counts twice.
    """
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS)
    if len(marks) > limits.max_request_values:
        # Removing two adjacent quotes does not change which commas and brackets are inside strings.
        outside = _STRING.sub(b"", marks.replace(b'""', b""), limits.max_request_values)
        limits.check("max_request_values", len(outside), "The request has about {} JSON values")


def request_in(body: bytes, limits: Limits, *, strict: bool = False) -> Request:
    """Parse the GraphQL request in a body. `strict` also checks the unused `extensions` field."""
    sent = decode_body(body, limits)
    if not isinstance(sent, dict):
        raise invalid('Send one JSON object: {"query": "...", "variables": {...}}.')
    if strict and not isinstance(sent.get("extensions"), dict | None):
        raise invalid("Give the extensions as a JSON object.", "extensions")
    return Request.of(sent.get("query"), sent.get("variables"), sent.get("operationName"))


def query_string_as_body(request: HttpRequest, limits: Limits) -> bytes:
    """Convert a GET request's query string to the JSON body of the equivalent POST."""
    names = ("query", "variables", "operationName")
    given: dict[str, Any] = {name: request.query_params.get(name) for name in names}
    if given["variables"]:
        given["variables"] = decode_body(given["variables"], limits)
    return json.dumps({name: value for name, value in given.items() if value}).encode()
