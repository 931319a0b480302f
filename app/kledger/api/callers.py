"""Who is asking: the root value of every operation."""

from dataclasses import dataclass

from kledger.ledger import Actor, Ledger
from kledger.ledger.access import authenticate, unauthenticated
from kledger.store.tokens import Kind
from kledger.views.snapshot import Snapshot, lazy


@dataclass(frozen=True)
class Caller:
    """It keeps the secret and not its holder, so that a long connection notices revocation."""

    ledger: Ledger
    site: str | None = None
    private: bool = False
    secret: str | None = None
    kind: Kind = "bearer"
    direct: Actor | None = None
    """Who opened the database without a server."""

    def actor(self) -> Actor | None:
        if self.secret is None:
            return self.direct
        return authenticate(self.ledger.snapshot(), self.secret, self.kind)

    def admit(self) -> None:
        """Refuse a caller who may not read."""
        if self.private and self.actor() is None:
            raise unauthenticated("This ledger is private: reading it needs a token.")


class Root:
    """One operation's view of the ledger."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.ledger = caller.ledger

    @lazy
    def snapshot(self) -> Snapshot:
        return self.ledger.snapshot(self.caller.site)

    def afresh(self) -> Snapshot:
        """The ledger after a write, under the same allowance of artifact bytes."""
        return self.snapshot.adopt(self.ledger.snapshot(self.caller.site))
