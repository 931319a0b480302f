"""The sender of a request, and the root value of every operation."""

import asyncio
from dataclasses import dataclass, replace

import strawberry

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
