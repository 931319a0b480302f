"""The aggregates, whose events are everything that the ledger stores.

An event's topic and fields are part of the stored format. Add topics and optional fields freely;
never rename or remove one.
"""

from eventsourcing.domain import Aggregate

from kledger_domain.aggregates.definition import Definition
from kledger_domain.aggregates.principal import Principal
from kledger_domain.aggregates.rerun import Rerun
from kledger_domain.aggregates.run import Run

__all__ = ["EVENTS", "TOPIC_PREFIX", "Definition", "DomainEvent", "Principal", "Rerun", "Run"]

TOPIC_PREFIX = "kledger."

DomainEvent = Run.Event | Rerun.Event | Definition.Event | Principal.Event

EVENTS: dict[str, tuple[type[Aggregate], type[DomainEvent]]] = {
    vars(member)["TOPIC"]: (aggregate, member)
    for aggregate in (Run, Rerun, Definition, Principal)
    for member in vars(aggregate).values()
    if isinstance(member, type) and "TOPIC" in vars(member)
}
"""Each event's aggregate and class, by topic."""
