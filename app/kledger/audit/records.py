"""Checks of single events, and finding an aggregate's events in whatever holds them."""

from typing import Any, Protocol, TypeVar
from uuid import UUID

from pydantic import ValidationError

from kledger.audit.breaches import Breach, blaming
from kledger.store.mapper import Recorded, decode
from kledger_domain.aggregates import EVENTS, Definition, Principal, Run
from kledger_domain.bundles import DEFINITION_ROLES, Artifact, Bundle
from kledger_domain.digests import id_from_digest
from kledger_domain.manifests import KINDS, parse_manifest
from kledger_domain.proofs.entries import Entry

E = TypeVar("E")


class Records(Protocol):
    """A whole log, or the part of one that a receipt holds."""

    def stream(self, aggregate: UUID) -> list[Recorded]: ...
    def blob(self, digest: str) -> bytes | None: ...


def checked(entry: Entry) -> Recorded:
    """The event, once what it holds is shown to match the names that it goes by."""
    if entry.topic not in EVENTS:
        problem = (
            f"The event type {entry.topic[:80]!r} is unknown. A newer KernelLedger may know it."
        )
        raise Breach(problem, entry.position)
    try:
        recorded = decode(entry)
    except (ValidationError, ValueError, TypeError, OverflowError):
        raise Breach(f"The event is not a valid {entry.topic}.", entry.position) from None
    with blaming(entry.position):
        _check_names(recorded)
    return recorded


def _check_names(recorded: Recorded) -> None:
    entry, event = recorded
    expected, document, role, digest = event.originator_id, None, "run", ""
    if isinstance(event, Run.Created):
        document, digest = event.manifest, event.run
    elif isinstance(event, Definition.Created | Definition.Annotated):
        role, digest = event.role, event.key
        document = event.document if role in DEFINITION_ROLES else None
    if document is not None:
        manifest = parse_manifest(document)
        if (KINDS[document["kind"]][0], manifest.digest) != (role, digest):
            raise Breach(f"The manifest is not the {role} with digest {digest}.", entry.position)
    if isinstance(event, Run.Event):
        whole = len(event.run) == 71 and not event.run[7:].strip("0123456789abcdef")
        expected = id_from_digest(event.run) if whole else UUID(int=0)
    elif isinstance(event, Definition.Event):
        expected = Definition.id_of(event.role, event.key)
    elif isinstance(event, Principal.Event):
        expected = Principal.id_of(event.name)
    if entry.aggregate != str(expected):
        raise Breach("The event is filed under another aggregate than its own.", entry.position)


class Past:
    """The records as they were before a position."""

    def __init__(self, records: Records, position: int) -> None:
        self._records = records
        self._position = position

    def events(self, aggregate: UUID, kind: type[E]) -> list[E]:
        found = self._records.stream(aggregate)
        return [e for at, e in found if at.position < self._position and isinstance(e, kind)]

    def bundle(self, digest: str) -> Bundle:
        """A run with the definitions that it names."""
        for created in self.events(id_from_digest(digest), Run.Created):
            parts: dict[str, Any] = {"run": parse_manifest(created.manifest)}
            for role in ("protocol", "environment", "workload", "implementation"):
                parts[role] = self._definition(role, created.manifest["spec"][f"{role}Digest"])
            if workload := parts["workload"]:
                operation = workload.spec.operation_spec_digest
                parts["operation"] = self._definition("operation", operation)
            if parts["protocol"] and parts["environment"]:
                return Bundle(**parts)
        raise Breach(f"The run {digest}, its protocol or its environment is missing.")

    def artifact(self, digest: str) -> Artifact:
        content = self._records.blob(digest)
        if content is None:
            raise Breach(f"The blob {digest} is missing.")
        return Artifact.of("", "", content)

    def _definition(self, role: str, digest: str) -> object:
        found = self.events(Definition.id_of(role, digest), Definition.Created)
        return parse_manifest(found[0].document) if found else None
