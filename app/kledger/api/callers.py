"""The sender of a request, as its headers identify it, and the root value of every operation."""

import asyncio
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import strawberry
from starlette.requests import HTTPConnection, cookie_parser
from strawberry.http.websocket_origin import is_same_origin

from kledger.ledger import Actor, Ledger
from kledger.ledger.access import authenticate, unauthenticated
from kledger.store.tokens import Kind
from kledger.views.snapshot import Snapshot, lazy
from kledger_domain.errors import Refusal


@dataclass(frozen=True)
class Caller:
    """The sender of a request: its credentials, and the ledger that it addresses.

    It keeps the token and not the principal, so that a long-lived connection notices revocation.
    """

    ledger: Ledger
    site: str | None = None
    private: bool = False
    secret: str | None = None
    kind: Kind = "bearer"
    direct: Actor | None = None
    """The actor, if the caller opened the database directly and so has no token."""
    address: str = ""
    principal: str | None = None
    """The token's owner when the request arrived. It selects threads and limits, not rights."""
    bad_secret: Refusal | None = None

    @property
    def client(self) -> tuple[str, str]:
        """The key by which reads are scheduled fairly: the principal, or the network address."""
        return ("principal", self.principal) if self.principal else ("address", self.address)

    def check_secret(self) -> None:
        """Raise `Refusal` if the caller's token was found to be invalid."""
        if self.bad_secret:
            raise self.bad_secret

    def actor(self) -> Actor | None:
        """Who the caller is now; None if anonymous. Raises `Refusal` for an invalid secret."""
        if self.secret is None:
            return self.direct
        return authenticate(self.ledger.snapshot(), self.secret, self.kind)

    def admit(self) -> None:
        """Raise `Refusal` if the ledger is private and the caller has no valid token."""
        if self.private and self.actor() is None:
            raise unauthenticated("This ledger is private: reading it needs a token.")


async def identified(caller: Caller) -> Caller:
    """Look up the caller's token outside the read queue, and set `principal` or `bad_secret`."""
    if caller.secret is None:
        return caller
    try:
        actor = await asyncio.to_thread(caller.actor)
    except Refusal as refusal:
        return replace(caller, bad_secret=refusal)
    return replace(caller, principal=actor.name if actor else None)


class Root:
    """The `root_value` of an operation: a caller who may read, and its snapshot of the ledger."""

    def __init__(self, caller: Caller) -> None:
        caller.admit()
        self.caller = caller
        self.ledger = caller.ledger

    @property
    def actor(self) -> Actor | None:
        """The caller's identity, checked again at each access; None if anonymous."""
        return self.caller.actor()

    @lazy
    def snapshot(self) -> Snapshot:
        """The ledger at one position, which all the fields of the operation read."""
        return self.ledger.snapshot(self.caller.site)

    def after_write(self) -> Snapshot:
        """A new snapshot, to read after a write. It shares the first one's limit on file bytes."""
        return self.snapshot.adopt(self.ledger.snapshot(self.caller.site))


RootValue = strawberry.Parent[Root]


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
