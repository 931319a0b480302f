"""Storing the tokens that identify principals. Only their hashes are kept, never in the log."""

import secrets
from datetime import timedelta
from hashlib import sha256
from typing import Literal

from sqlalchemy import bindparam, delete, or_, select

from kledger.store.database import Reader, Transaction
from kledger.store.tables import tokens

Kind = Literal["bearer", "session", "link"]

LIFETIMES: dict[Kind, timedelta] = {"session": timedelta(days=14), "link": timedelta(hours=1)}

_HOLDER = select(tokens.c.principal).where(
    tokens.c.hash == bindparam("hash"),
    tokens.c.kind == bindparam("kind"),
    or_(tokens.c.expires.is_(None), tokens.c.expires > bindparam("now")),
)


def _hash(token: str) -> str:
    # A token has 256 random bits, so a slow hash would add nothing.
    return sha256(token.encode(errors="replace")).hexdigest()


def issue(transaction: Transaction, principal: str, kind: Kind) -> str:
    """Create a token for a principal and return it, deleting any that have expired."""
    token = "kl_" + secrets.token_urlsafe(32)
    lifetime = LIFETIMES.get(kind)
    expires = transaction.now + int(lifetime.total_seconds() * 1e6) if lifetime else None
    transaction.execute(delete(tokens).where(tokens.c.expires <= transaction.now))
    row = {"hash": _hash(token), "principal": principal, "kind": kind, "expires": expires}
    transaction.insert(tokens, [row])
    return token


def holder(reader: Reader, token: str, kind: Kind, now: int) -> str | None:
    """Return the name of a token's principal; None if it is unknown, expired or of another kind."""
    row = reader.first(_HOLDER, hash=_hash(token), kind=kind, now=now)
    return row.principal if row else None


def discard(transaction: Transaction, token: str) -> None:
    """Delete one token, if it exists."""
    transaction.execute(delete(tokens).where(tokens.c.hash == _hash(token)))


def discard_all(transaction: Transaction, principal: str) -> None:
    """Delete all of a principal's tokens, sessions and sign-in links."""
    transaction.execute(delete(tokens).where(tokens.c.principal == principal))
