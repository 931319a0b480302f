"""Definitions: the manifests, publishers and source files that runs share, each stored once."""

from typing import Any
from uuid import UUID

from eventsourcing.domain import Aggregate

from kledger_domain.digests import Json, id_from_names


def description_in(role: str, document: Json) -> Json:
    """The editable part of a definition: a manifest's metadata, or a publisher's whole record."""
    description: Json = document if role == "source" else document["metadata"]
    return description


class Definition(Aggregate):
    """A manifest, publisher or source file that runs name, and whether it is approved.

    `role` is a bundle's key for a manifest, or `source` for a publisher, or `file`. `key` is a
    digest, or `<slug>/<name>` for a publisher.
    """

    TOPIC = "kledger.Definition"

    class Event(Aggregate.Event):
        """The base class of a definition's events, which says who acted and on which definition."""

        actor: str
        role: str
        key: str

    class Created(Event, Aggregate.Created):
        """The definition was submitted to the ledger for the first time."""

        TOPIC = "kledger.DefinitionRegistered"
        document: Json
        by_maintainer: bool
        project: str | None = None

    class Annotated(Event):
        """A definition's metadata or project changed, or a maintainer submitted it as well.

        `reason` is set if the change came from `kledger mend`.
        """

        TOPIC = "kledger.DefinitionAnnotated"
        document: Json
        by_maintainer: bool
        project: str | None = None
        reason: str | None = None

        def apply(self, definition: "Definition") -> None:
            """Replace the document and the project."""
            definition.document = self.document
            definition.project = self.project
            definition.by_maintainer = definition.by_maintainer or self.by_maintainer

    class Approved(Event):
        """A maintainer allowed agents to execute the source file."""

        TOPIC = "kledger.SourceApproved"

        def apply(self, definition: "Definition") -> None:
            """Mark the file as approved."""
            definition.approved = True

    def __init__(
        self,
        actor: str,
        role: str,
        key: str,
        document: Json,
        by_maintainer: bool,
        project: str | None,
    ) -> None:
        self.submitted_by = actor
        self.role = role
        self.key = key
        self.document = document
        self.by_maintainer = by_maintainer
        self.project = project
        self.approved = False

    @staticmethod
    def id_of(role: str, key: str) -> UUID:
        """The aggregate's id, which is the same in every ledger."""
        return id_from_names(role, key)

    # The library calls this, and records `Created`, when the class is instantiated.
    create_id = id_of

    @property
    def description(self) -> Json:
        """The part that no digest covers: a manifest's metadata, or a publisher's whole record."""
        return description_in(self.role, self.document)

    def described_as(self, description: Json) -> Json:
        """A copy of the definition's document with its editable metadata replaced."""
        return description if self.role == "source" else self.document | {"metadata": description}

    def is_editable_by(self, actor: str) -> bool:
        """Whether `actor` first submitted this definition, and no maintainer has since."""
        return actor == self.submitted_by and not self.by_maintainer

    def merged(
        self, offered: Json, project: str | None, *, by_maintainer: bool, deliberate: bool
    ) -> tuple[Json, str | None]:
        """Work out the document and project after merging in a new submission, without saving.

        Missing values are filled in, and a maintainer's values also replace a contributor's. They
        replace another maintainer's only when `deliberate`: bundles often give one spec different
        names, which would otherwise be swapped by each repeat of an import.
        """
        known, given = self.description, description_in(self.role, offered)
        if by_maintainer and (deliberate or not self.by_maintainer):
            return self.described_as(known | given), project or self.project
        return self.described_as(given | known), self.project or project

    def annotate(
        self,
        actor: str,
        document: Json,
        project: str | None,
        *,
        by_maintainer: bool,
        reason: str | None = None,
    ) -> None:
        """Record a new document and project for the definition, unless nothing would change."""
        if (document, project) != (self.document, self.project) or (
            by_maintainer and not self.by_maintainer
        ):
            stated = {"document": document, "by_maintainer": by_maintainer, "project": project}
            self._record(self.Annotated, actor, reason=reason, **stated)

    def approve(self, actor: str) -> None:
        """Allow agents to execute this source file. A repeat changes nothing."""
        if not self.approved:
            self._record(self.Approved, actor)

    def _record(self, event: "type[Definition.Event]", actor: str, **fields: Any) -> None:
        self.trigger_event(event, actor=actor, role=self.role, key=self.key, **fields)
