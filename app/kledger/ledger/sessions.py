"""Browser sessions. A cookie holds a secret of its own, never the token that was typed."""

from kledger.ledger.access import OPERATOR, authenticate
from kledger.ledger.opened import Ledger
from kledger.store import tokens

LIFETIME = tokens.LIFETIMES["session"]


def sign_in(ledger: Ledger, token: str, *, link: bool = False) -> str:
    """Trade a token, or the secret of a one-time link, for a session's secret."""
    kind: tokens.Kind = "link" if link else "bearer"
    with ledger.write(authenticate(ledger.snapshot(), token, kind)) as work:
        # Again under the lock, so that two visitors cannot share one link.
        actor = authenticate(work.snapshot, token, kind)
        if link:
            tokens.discard(work.transaction, token)
        return tokens.issue(work.transaction, actor.name, "session")


def sign_out(ledger: Ledger, session: str) -> None:
    with ledger.write(authenticate(ledger.snapshot(), session, "session")) as work:
        tokens.discard(work.transaction, session)


def operator_link(ledger: Ledger) -> str:
    """The secret of a link that signs its first visitor in as the ledger's operator."""
    with ledger.write(OPERATOR) as work:
        return tokens.issue(work.transaction, OPERATOR.name, "link")
