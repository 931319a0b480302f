"""A run, and everything that people later say about it. The claim itself is never edited."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self
from uuid import UUID

from eventsourcing.domain import Aggregate

from kledger_domain.digests import Json, id_from_digest
from kledger_domain.errors import invalid
from kledger_domain.manifests import BenchmarkRun


class AttestationType(StrEnum):
    """What a person says about a run. No attestation changes its evidence level."""

    REPRODUCED = "REPRODUCED"
    COULD_NOT_REPRODUCE = "COULD_NOT_REPRODUCE"
    ENVIRONMENT_NOTE = "ENVIRONMENT_NOTE"
    REGRESSION_OBSERVED = "REGRESSION_OBSERVED"


class IssueCategory(StrEnum):
    """What a reported issue with a run is about."""

    WRONG_RESULT = "WRONG_RESULT"
    ATTRIBUTION = "ATTRIBUTION"
    LICENSE = "LICENSE"
    COMPARABILITY = "COMPARABILITY"
    OTHER = "OTHER"


@dataclass(frozen=True)
class FileRef:
    """A reference from an event to a file, whose `size` bytes are stored as a blob."""

    digest: str
    name: str
    media_type: str
    size: int


@dataclass(frozen=True)
class Details:
    """A run's publisher, publication date, aliases and files, which are not in its manifest."""

    source: str | None = None
    published_at: str | None = None
    aliases: tuple[str, ...] = ()
    artifacts: tuple[FileRef, ...] = ()


class Run(Aggregate):
    """A run in the ledger, with its findings and corrections. `Discussion` adds its posts."""

    TOPIC = "kledger.Run"

    class Event(Aggregate.Event):
        """The base class of a run's events, which says who acted and gives the run's digest.

        A `post` is the id of an attestation or issue, and `text` is the digest of its blob.
        """

        actor: str
        run: str

    class Created(Event, Aggregate.Created):
        """The run entered the ledger, with its manifest in normal form."""

        TOPIC = "kledger.RunIngested"
        manifest: Json
        details: Details

    class Annotated(Event):
        """A later import added to the run's details, or changed its metadata."""

        TOPIC = "kledger.RunAnnotated"
        details: Details
        metadata: Json | None = None

        def apply(self, run: "Run") -> None:
            """Merge in the details, and replace the metadata if any is given."""
            run.metadata = self.metadata or run.metadata
            run.details = merged(run.details, self.details)

    class Mended(Event):
        """A maintainer removed files or metadata from the run. The log still holds them."""

        TOPIC = "kledger.RunMended"
        detached: tuple[str, ...]
        reason: str
        metadata: Json | None = None

        def apply(self, run: "Run") -> None:
            """Remove the files and metadata, and stop the submitter from adding them again."""
            run.metadata = self.metadata or run.metadata
            run.details = without_files(run.details, self.detached)
            run.editor = None

    class FindingRecorded(Event):
        """An importer attached an automatic warning to the run."""

        TOPIC = "kledger.FindingRecorded"
        code: str
        message: str

        def apply(self, run: "Run") -> None:
            """Remember the finding's code, so that it is recorded only once."""
            run.findings.add(self.code)

    class AttestationAdded(Event):
        """Someone posted their own experience of the run."""

        TOPIC = "kledger.AttestationAdded"
        post: UUID
        type: AttestationType
        text: str
        observed_ns: int | None = None

    class AttestationHidden(Event):
        """A maintainer hid an attestation. Its text is still stored."""

        TOPIC = "kledger.AttestationHidden"
        post: UUID
        text: str
        reason: str

    class TextErased(Event):
        """A maintainer deleted a post's text. Its digest stays in the log."""

        TOPIC = "kledger.TextErased"
        post: UUID
        text: str
        reason: str

    class IssueReported(Event):
        """Someone reported a problem with the run."""

        TOPIC = "kledger.IssueReported"
        post: UUID
        category: IssueCategory
        text: str

    class IssueResolved(Event):
        """A reported issue was closed."""

        TOPIC = "kledger.IssueResolved"
        post: UUID
        reason: str

    class Retracted(Event):
        """The run was withdrawn. `at` is when, if its source says so."""

        TOPIC = "kledger.RunRetracted"
        reason: str
        at: str | None = None

        def apply(self, run: "Run") -> None:
            """Mark the run as retracted."""
            run.retracted = True

    class Superseded(Event):
        """The run with the digest `by` replaced this one."""

        TOPIC = "kledger.RunSuperseded"
        by: str
        reason: str | None = None

        def apply(self, run: "Run") -> None:
            """Remember the digest of the run that replaces this one, and why."""
            run.superseded_by, run.superseded_because = self.by, self.reason

    def __init__(self, actor: str, run: str, manifest: Json, details: Details) -> None:
        self.digest = run
        self.editor: str | None = actor
        """The submitter, who may add missing details until a maintainer corrects the run."""
        self.spec: Json = manifest["spec"]
        self.metadata: Json = manifest["metadata"]
        self.details = details
        self.findings: set[str] = set()
        self.retracted = False
        self.superseded_by: str | None = None
        self.superseded_because: str | None = None

    @classmethod
    def ingest(cls, actor: str, run: BenchmarkRun, details: Details) -> Self:
        """Create the aggregate for a new run. Its id comes from the run's digest."""
        fields = {"run": run.digest, "manifest": run.normalised, "details": details}
        return cls._create(cls.Created, id=id_from_digest(run.digest), actor=actor, **fields)

    def additions(
        self, metadata: Json, offered: Details, *, overwrite: bool
    ) -> tuple[Json, Details]:
        """Work out the metadata and extra details that a later import gives, without saving.

        Values that are already known are replaced only with `overwrite`.
        """

        def taken(known: str | None, given: str | None) -> str | None:
            return given if given != known and (overwrite or known is None) else None

        known = self.details
        held = {artifact.digest for artifact in known.artifacts}
        added = Details(
            source=taken(known.source, offered.source),
            published_at=taken(known.published_at, offered.published_at),
            aliases=tuple(alias for alias in offered.aliases if alias not in known.aliases),
            artifacts=tuple(file for file in offered.artifacts if file.digest not in held),
        )
        return self.metadata | metadata if overwrite else metadata | self.metadata, added

    def annotate(self, actor: str, metadata: Json, added: Details) -> None:
        """Record the metadata and details that a later import added, if there are any."""
        changed = metadata if metadata != self.metadata else None
        if changed or added != Details():
            self._record(self.Annotated, actor, details=added, metadata=changed)

    def mend(self, actor: str, metadata: Json, detached: Sequence[str], reason: str) -> None:
        """Replace the run's metadata and detach the files with these digests, if either is new."""
        changed = metadata if metadata != self.metadata else None
        if changed or detached:
            fields = {"detached": tuple(detached), "reason": reason, "metadata": changed}
            self._record(self.Mended, actor, **fields)

    def record_finding(self, actor: str, code: str, message: str) -> None:
        """Record a finding, unless the run has one with this code."""
        if code not in self.findings:
            self._record(self.FindingRecorded, actor, code=code, message=message)

    def retract(self, actor: str, reason: str, at: str | None = None) -> None:
        """Withdraw the run. A repeat changes nothing."""
        if not self.retracted:
            self._record(self.Retracted, actor, reason=reason, at=at)

    def supersede(
        self, actor: str, successors: Sequence[str], reason: str | None, *, reword: bool = False
    ) -> None:
        """Record that another run replaces this one. Raises `Refusal` for a cycle.

        `successors` is the new run, then the run that supersedes that one, and so on.
        With `reword`, a new reason for the same successor is recorded too.
        """
        if self.digest in successors:
            raise invalid("A run cannot be superseded by itself or by a run that it supersedes.")
        if self.superseded_by != successors[0] or (reword and reason != self.superseded_because):
            self._record(self.Superseded, actor, by=successors[0], reason=reason)

    def _record(self, event: "type[Run.Event]", actor: str, **fields: Any) -> None:
        self.trigger_event(event, actor=actor, run=self.digest, **fields)


def without_files(known: Details, digests: Sequence[str]) -> Details:
    """A copy of a run's details without the files that have these digests."""
    return replace(known, artifacts=tuple(f for f in known.artifacts if f.digest not in digests))


def merged(known: Details, added: Details) -> Details:
    """Merge new details into a run's known ones: values are replaced, and lists extended."""
    return Details(
        source=added.source or known.source,
        published_at=added.published_at or known.published_at,
        aliases=known.aliases + added.aliases,
        artifacts=known.artifacts + added.artifacts,
    )
