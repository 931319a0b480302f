"""Principals: the people and runners that may write to the ledger. Tokens stay out of the log."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Self
from uuid import UUID

from eventsourcing.domain import Aggregate

from kledger_domain.digests import id_from_names
from kledger_domain.errors import conflict, invalid

LOCAL = "local"
"""The actor name of whoever opens the database directly, without a token."""
LEDGER = "ledger"
"""The actor name for what the ledger does by itself, such as expiring a lease."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")


class Role(StrEnum):
    """What a principal may do: submit and post, measure reruns, or run the ledger."""

    CONTRIBUTOR = "CONTRIBUTOR"
    RUNNER = "RUNNER"
    MAINTAINER = "MAINTAINER"


class Principal(Aggregate):
    """A person or runner that may write to the ledger, with its role and owner."""

    TOPIC = "kledger.Principal"

    class Event(Aggregate.Event):
        """The base class of a principal's events, which says who acted and on which principal."""

        actor: str
        name: str

    class Created(Event, Aggregate.Created):
        """The principal was given its name, role and owner."""

        TOPIC = "kledger.PrincipalCreated"
        role: Role
        owner: str

    class KeyRegistered(Event):
        """The public key that verifies a runner's results was registered."""

        TOPIC = "kledger.RunnerKeyRegistered"
        public_key: str

        def apply(self, principal: "Principal") -> None:
            """Store the key."""
            principal.public_key = self.public_key

    class Revoked(Event):
        """The principal lost its access. If `distrusted`, its past results stop counting."""

        TOPIC = "kledger.PrincipalRevoked"
        reason: str
        distrusted: bool

        def apply(self, principal: "Principal") -> None:
            """Mark the principal as revoked, and perhaps as distrusted."""
            principal.revoked = True
            principal.distrusted = self.distrusted
            principal.revocations[self.distrusted] = (self.actor, self.timestamp, self.reason)

    def __init__(self, name: str, role: Role, owner: str) -> None:
        self.name = name
        self.role = role
        self.owner = owner
        self.public_key: str | None = None
        self.revoked = False
        self.distrusted = False
        self.revocations: dict[bool, tuple[str, datetime, str]] = {}
        """Who revoked it, when and why, by whether that distrusted it."""

    @staticmethod
    def id_of(name: str) -> UUID:
        """The aggregate's id for a name, whatever its case."""
        # Two names that differ only in case could be used to impersonate each other.
        return id_from_names("principal", name.lower())

    @classmethod
    def create(cls, actor: str, name: str, role: Role, owner: str) -> Self:
        """Create a principal. Raises `Refusal` for a bad or reserved name, or a bad owner."""
        if not _NAME.fullmatch(name):
            raise invalid("Use up to 64 letters, digits and . _ @ -, such as gpu-01.", "name")
        if name.lower() in (LOCAL, LEDGER):
            raise invalid(f"The name {name} is reserved. Choose another.", "name")
        if not (0 < len(owner.strip()) <= 100 and owner.isprintable()):
            raise invalid("Name the owner in up to 100 printable characters.", "owner")
        fields = {"name": name, "role": role, "owner": owner.strip()}
        return cls._create(cls.Created, id=cls.id_of(name), actor=actor, **fields)

    def register_key(self, actor: str, public_key: str) -> None:
        """Record the runner's key. A repeat changes nothing, and another key is refused."""
        if self.role is not Role.RUNNER:
            raise invalid("Only a runner has a signing key. Give --role runner.", "publicKey")
        if self.public_key is None:
            self.trigger_event(
                self.KeyRegistered, actor=actor, name=self.name, public_key=public_key
            )
        elif self.public_key != public_key:
            raise conflict(
                f"The runner {self.name} has already registered another key. Start the agent with "
                "the --state-dir that holds that key, or create a new runner for this host.",
                "publicKey",
            )

    def revoke(self, actor: str, reason: str, *, distrusted: bool) -> None:
        """End the principal's access. A revoked runner can still be marked as distrusted later."""
        if distrusted and self.role is not Role.RUNNER:
            raise invalid("Only a runner has results to distrust.", "distrusted")
        if not self.revoked or (distrusted and not self.distrusted):
            self.trigger_event(
                self.Revoked, actor=actor, name=self.name, reason=reason, distrusted=distrusted
            )
