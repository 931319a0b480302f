"""Principals, and the agents that runners have connected."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, func, select

from kledger.store import heartbeats
from kledger.store.database import AnyRow
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, principals
from kledger_domain.aggregates.principal import Role
from kledger_domain.manifests import Hardware
from kledger_domain.proofs.entries import from_micros
from kledger_domain.verification.hardware import card_name

_ALL = (
    select(principals)
    .where(principals.c.since <= bindparam("position"))
    .order_by(principals.c.since)
)
_BY_NAME = _ALL.where(among(principals.c.name))
_IN_ANY_CASE = _ALL.where(func.lower(principals.c.name) == bindparam("lower"))


@dataclass(frozen=True)
class AgentView:
    """One runner's device, as its agent's last heartbeat described it."""

    runner: str
    device: str
    described: Hardware
    last_seen_at: datetime
    connected: bool

    @property
    def hardware(self) -> str:
        """The device's product name and form factor, as the agent reported them."""
        return self.described.label

    @property
    def card(self) -> str:
        """The display name of the device's GPU."""
        return card_name(self.hardware)


class PrincipalView:
    """A maintainer, contributor or runner, as of the snapshot's position."""

    def __init__(self, snapshot: Snapshot, row: AnyRow) -> None:

        self.snapshot = snapshot
        self.name: str = row.name
        self.role = Role(row.role)
        self.owner: str = row.owner
        self.public_key: str | None = (
            row.public_key if snapshot.has_reached(row.key_since) else None
        )
        self.revoked = snapshot.has_reached(row.revoked_since)
        self.distrusted = snapshot.has_reached(row.distrusted_since)
        reason = row.distrusted_reason if self.distrusted else row.revoked_reason
        self.revoked_reason: str | None = reason if self.revoked else None

    @property
    def agents(self) -> list[AgentView]:
        """The agents that this runner has connected lately."""
        return [agent for agent in agents(self.snapshot) if agent.runner == self.name]


def _fetch(snapshot: Snapshot, names: Collection[str]) -> dict[str, PrincipalView]:
    return {row.name: PrincipalView(snapshot, row) for row in snapshot.rows_for(_BY_NAME, names)}


def find_principal(snapshot: Snapshot, name: str) -> PrincipalView | None:
    """Return the principal with this name, revoked or not, or None."""
    return snapshot.load(_fetch, name, tuple)


def actor_called(snapshot: Snapshot, typed: str) -> str:
    """Return an actor's name as the log spells it. No two names differ only in case."""
    lower = typed.strip().lower()
    return next((row.name for row in snapshot.rows(_IN_ANY_CASE, lower=lower)), lower)


def list_principals(snapshot: Snapshot, role: Role | None = None) -> list[PrincipalView]:
    """Return all principals, or those with one role, oldest first."""
    found = [PrincipalView(snapshot, row) for row in snapshot.rows(_ALL)]
    return [principal for principal in found if role in (None, principal.role)]


def _fetch_agents(snapshot: Snapshot, _: Collection[str]) -> dict[str, list[AgentView]]:
    recently = snapshot.now - snapshot.settings.lease_seconds * 1e6
    return {
        "all": [
            AgentView(
                row.runner,
                row.device,
                Hardware.model_validate_json(row.hardware),
                from_micros(row.seen),
                connected=row.seen > recently and not row.has_left,
            )
            for row in heartbeats.known_agents(snapshot.reader)
        ]
    }


def agents(snapshot: Snapshot) -> list[AgentView]:
    """Return the agents seen lately. Heartbeats are not in the log, so a past snapshot has none."""
    if not snapshot.live:
        return []
    snapshot.changes_at(snapshot.now)
    return snapshot.load(_fetch_agents, "all", tuple) or []
