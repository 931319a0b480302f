"""Reading the `Content-Type` and `Accept` headers, as RFC 9110 defines them."""

import re
from functools import lru_cache
from typing import NamedTuple

JSON = "application/json"
GRAPHQL_RESPONSE = "application/graphql-response+json"
_EVENT_STREAM = "text/event-stream"
_HTML = "text/html"

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_WEIGHT = re.compile(r";\s*q\s*=\s*([01]?(?:\.[0-9]+)?)\.?\s*(?:;|$)")
_LONGEST_ACCEPT = 2000


class Accepted(NamedTuple):
    """What a request's `Accept` header asks for."""

    json_type: str
    """The media type for a single response. Plain JSON is the fallback."""
    allows_stream: bool
    prefers_stream: bool
    prefers_page: bool


def media_type(header: str) -> str:
    """The type and subtype of a header's value, in lower case and without parameters."""
    return header.partition(";")[0].strip().lower()


def accepted(values: list[str]) -> Accepted:
    """Parse a request's `Accept` headers. A wildcard alone selects plain JSON."""
    return _accepted(",".join(values)[:_LONGEST_ACCEPT])


@lru_cache(maxsize=64)
def _accepted(header: str) -> Accepted:
    weights: dict[str, float] = {}
    for item in _QUOTED.sub("x", header.lower()).split(","):
        stated = _WEIGHT.search(item)
        weights.setdefault(media_type(item), float(stated[1] or 1) if stated else 1)
    wildcard = weights.get("application/*", weights.get("*/*", 0))
    plain = weights.get(JSON, wildcard)
    newer = weights.get(GRAPHQL_RESPONSE, 0 if plain else wildcard)
    # If the two types have the same weight, the one that is listed first wins.
    first = next((name for name in weights if name in (JSON, GRAPHQL_RESPONSE)), JSON)
    is_newer = newer > plain or (newer == plain > 0 and first == GRAPHQL_RESPONSE)
    stream, page = weights.get(_EVENT_STREAM, 0), weights.get(_HTML, 0)
    return Accepted(
        GRAPHQL_RESPONSE if is_newer else JSON,
        allows_stream=stream > 0,
        prefers_stream=stream > 0 and stream >= max(plain, newer),
        prefers_page=page > 0 and page >= max(plain, newer, stream),
    )
