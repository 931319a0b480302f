"""From an operation's result to an HTTP response, in either of the two JSON media types."""

import orjson
from starlette.responses import Response

from kledger.api.execution import (
    INTERNAL,
    UNAVAILABLE,
    NeedsPost,
    OperationResult,
    failure,
    too_large,
)
from kledger.api.media_types import GRAPHQL_RESPONSE, JSON
from kledger_domain.errors import ErrorCode, Refusal, Unavailable
from kledger_domain.limits import Limits

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_STATUS = {ErrorCode.UNAUTHENTICATED.value: 401, UNAVAILABLE: 503}
_REFUSAL_STATUS = {
    ErrorCode.LIMIT_EXCEEDED: 413,
    ErrorCode.UNAUTHENTICATED: 401,
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.NOT_FOUND: 404,
}


def json_response(content: bytes, json_type: str, status: int = 200) -> Response:
    """A response with JSON that is encoded already."""
    stated = json_type if json_type == JSON else f"{json_type}; charset=utf-8"
    return Response(content, status, _HEADERS, stated)


def answered(result: OperationResult, json_type: str, limits: Limits) -> Response:
    """Build the HTTP response for an operation's result.

    In plain JSON an operation that could not start has status 200 and null `data`. In
    `application/graphql-response+json` it has an error status and no `data`.
    """
    status = _STATUS.get(result.code or "", 200) if result.data is None else 200
    if json_type == GRAPHQL_RESPONSE and result.request_error and status == 200:
        status = 500 if result.code == INTERNAL else 400
        if result.request_error is NeedsPost:
            response = json_response(_encoded(result, json_type), json_type, 405)
            response.headers["allow"] = "POST"
            return response
    content = _encoded(result, json_type)
    if result.data is not None and len(content) > limits.max_answer_bytes:
        content = _encoded(too_large(limits, wrote=result.wrote), json_type)
        result.snapshot = None
    return json_response(content, json_type, status)


def refused(
    error: Refusal | Unavailable, json_type: str = JSON, status: int | None = None
) -> Response:
    """The response for an error on any route, with a body in GraphQL's shape."""
    usual = _REFUSAL_STATUS.get(error.code, 400) if isinstance(error, Refusal) else 503
    return json_response(_encoded(failure(error), json_type), json_type, status or usual)


def _encoded(result: OperationResult, json_type: str) -> bytes:
    document = result.document()
    if result.request_error and json_type == GRAPHQL_RESPONSE:
        del document["data"]
    return orjson.dumps(document)
