"""Principals, and the agents that runners have connected."""

from datetime import datetime

import strawberry

from kledger.api.types.common import ShownFrom, about
from kledger.views.principals import AgentView, PrincipalView
from kledger_domain.aggregates.principal import Role


@strawberry.type(description="A runner's process on one device. It is not recorded in the log.")
class Agent(ShownFrom[AgentView]):
    runner: str = about("The runner that the agent acts as.")
    device: str = about("The device's UUID.")
    hardware: str = about("The device's product and form factor.")
    card: str = about("The canonical name of the agent's GPU.")
    last_seen_at: datetime = about("The time of the agent's last heartbeat.")
    connected: bool = about("Whether it is running, and sent a heartbeat within one lease period.")


@strawberry.type(description="The principal that a token belongs to.")
class Viewer:
    name: str = about("The principal's name, as it appears in events.")
    role: Role = about("The principal's role.")
    owner: str = about("The person or lab behind it. REPLICATED needs runners of two owners.")


@strawberry.type(description="Someone or something that may write to the ledger.")
class Principal(Viewer, ShownFrom[PrincipalView]):
    public_key: str | None = about("A runner's Ed25519 key, in hex.")
    revoked: bool = about("Whether the principal's access was permanently revoked.")
    distrusted: bool = about("Whether the runner's past results have stopped counting too.")
    revoked_reason: str | None = about("The maintainer's reason for revoking it.")
    agents: list[Agent] = about("A runner's agents that were heard from in the last week.")
