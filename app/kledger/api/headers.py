"""Who sent an HTTP request, as its headers and its address tell."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from starlette.requests import HTTPConnection, cookie_parser
from strawberry.http.websocket_origin import is_same_origin

from kledger.api.callers import Caller
from kledger.ledger import Ledger

_HOST = re.compile(r"[A-Za-z0-9.\-]{1,253}(:[0-9]{1,5})?|\[[0-9a-fA-F:.]{2,45}\](:[0-9]{1,5})?")


def session_cookie(connection: HTTPConnection) -> str:
    """The name of the session cookie, which includes the server's port.

    Browsers share cookies between ports, and two ledgers must not share a session.
    """
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"kledger_session_{port}" if port.isascii() and port.isdigit() else "kledger_session"


def from_own_pages(headers: Mapping[str, str]) -> bool:
    """Whether a request is same-origin: False if another site's page made a browser send it."""
    if (site := headers.get("sec-fetch-site")) is not None:
        return site in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is None or is_same_origin(origin, headers.get("host"))


def with_authorization(caller: Caller, authorization: object) -> Caller:
    """The caller with the token of an Authorization header; unchanged if there is none.

    Basic holds none here: a browser that has sent it for the feed sends it with every request.
    """
    if not isinstance(authorization, str) or re.match(r"\s*($|basic )", authorization, re.I):
        return caller
    return replace(caller, secret=authorization.split()[-1], kind="bearer")


def _network(host: str) -> str:
    """The part of an IP address that identifies one client: for IPv6, its /64 prefix."""
    if ":" in host:
        with suppress(ValueError):
            address = ipaddress.IPv6Address(host)
            return str(address.ipv4_mapped or address.packed[:8].hex())
    return host


def caller_of(connection: HTTPConnection, ledger: Ledger, *, private: bool) -> Caller:
    """Build the caller from a request's token or session cookie.

    The cookie is accepted only from our own pages, and for a GET that follows a link. Such a GET
    cannot write, and unlike a request by another site's script it has no `Origin` header.
    """
    headers, scope = connection.headers, connection.scope
    host = headers.get("host", "")
    scheme = "https" if scope["scheme"] in ("https", "wss") else "http"
    site = f"{scheme}://{host}" if _HOST.fullmatch(host) else None
    caller = Caller(ledger, site, private, address=_network((scope.get("client") or [""])[0]))
    if (cookies := headers.get("cookie")) and (
        (scope.get("method") == "GET" and "origin" not in headers) or from_own_pages(headers)
    ):
        session = cookie_parser(cookies).get(session_cookie(connection))
        caller = replace(caller, secret=session or None, kind="session")
    return with_authorization(caller, headers.get("authorization"))
