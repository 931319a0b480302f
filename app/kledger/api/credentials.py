"""From a request's headers to its caller."""

import re
from collections.abc import Mapping
from dataclasses import replace

from starlette.requests import HTTPConnection, cookie_parser
from strawberry.http.websocket_origin import is_same_origin

from kledger.api.callers import Caller
from kledger.ledger import Ledger

_HOST = re.compile(r"[A-Za-z0-9.\-]{1,253}(:[0-9]{1,5})?|\[[0-9a-fA-F:.]{2,45}\](:[0-9]{1,5})?")


def session_cookie(connection: HTTPConnection) -> str:
    """Its name. Browsers share cookies between ports, and two ledgers must not share a session."""
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"kledger_session_{port}" if port.isascii() and port.isdigit() else "kledger_session"


def from_own_pages(headers: Mapping[str, str]) -> bool:
    """False for a request that a page of another origin made a browser send."""
    if (site := headers.get("sec-fetch-site")) is not None:
        return site in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is None or is_same_origin(origin, headers.get("host"))


def with_authorization(caller: Caller, authorization: object) -> Caller:
    if not isinstance(authorization, str) or not authorization.strip():
        return caller
    return replace(caller, secret=authorization.split()[-1], kind="bearer")


def caller_of(connection: HTTPConnection, ledger: Ledger, *, private: bool) -> Caller:
    """A cookie counts for any GET, which cannot write; otherwise only from our own pages."""
    headers, scope = connection.headers, connection.scope
    host = headers.get("host", "")
    scheme = "https" if scope["scheme"] in ("https", "wss") else "http"
    caller = Caller(ledger, f"{scheme}://{host}" if _HOST.fullmatch(host) else None, private)
    if (cookies := headers.get("cookie")) and (
        scope.get("method") == "GET" or from_own_pages(headers)
    ):
        session = cookie_parser(cookies).get(session_cookie(connection))
        caller = replace(caller, secret=session or None, kind="session")
    return with_authorization(caller, headers.get("authorization"))
