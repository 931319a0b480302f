"""Who is asking, and what each role may do."""

from dataclasses import dataclass

from kledger.store import tokens
from kledger.views.principals import find_principal
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates.principal import LEDGER, LOCAL, Role
from kledger_domain.errors import ErrorCode, Refusal


@dataclass(frozen=True)
class Actor:
    """The authenticated principal on whose behalf a command runs."""

    name: str
    role: Role
    owner: str

    @property
    def is_maintainer(self) -> bool:
        """Whether the actor has the maintainer's role."""
        return self.role is Role.MAINTAINER


OPERATOR = Actor(LOCAL, Role.MAINTAINER, LOCAL)
"""Whoever opens the database directly."""
THE_LEDGER = Actor(LEDGER, Role.MAINTAINER, LOCAL)


def unauthenticated(why: str) -> Refusal:
    """Build the refusal for a missing or bad token, with advice on getting one."""
    advice = "A maintainer makes one with `kledger token create NAME --role ROLE`."
    return Refusal(ErrorCode.UNAUTHENTICATED, f"{why} {advice}")


def authenticate(snapshot: Snapshot, token: str, kind: tokens.Kind = "bearer") -> Actor:
    """Return a token's actor. Raises `Refusal` if the token is unknown, expired or revoked."""
    name = tokens.holder(snapshot.reader, token, kind, snapshot.now)
    if name == LOCAL:
        return OPERATOR
    principal = find_principal(snapshot, name) if name else None
    if principal is None or principal.revoked:
        raise unauthenticated("The token is unknown, expired or revoked.")
    return Actor(principal.name, principal.role, principal.owner)


def require(actor: Actor | None, role: Role, action: str) -> Actor:
    """Return the actor if it may act in this role, or raise a `Refusal` that names the action.

    A maintainer may do what a contributor may, but not what a runner may.
    """
    if actor is None:
        raise unauthenticated(f"To {action}, send a {role.lower()}'s token.")
    if actor.role is not role and not (actor.is_maintainer and role is Role.CONTRIBUTOR):
        raise Refusal(
            ErrorCode.FORBIDDEN,
            f"{actor.name} is a {actor.role.lower()}. To {action}, use a {role.lower()}'s token.",
        )
    return actor


def require_unrevoked(snapshot: Snapshot, actor: Actor) -> None:
    """Raise `Refusal` if the actor has been revoked since it was authenticated."""
    if actor not in (OPERATOR, THE_LEDGER):
        principal = find_principal(snapshot, actor.name)
        if principal is None or principal.revoked:
            raise unauthenticated("The token was revoked.")
