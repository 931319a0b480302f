"""A run, and everything that people later say about it. The claim itself is never edited."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self
from uuid import UUID

from eventsourcing.domain import Aggregate

from kledger_domain.digests import Json, id_from_digest
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.manifests import BenchmarkRun


class AttestationType(StrEnum):
    REPRODUCED = "REPRODUCED"
    COULD_NOT_REPRODUCE = "COULD_NOT_REPRODUCE"
    ENVIRONMENT_NOTE = "ENVIRONMENT_NOTE"
    REGRESSION_OBSERVED = "REGRESSION_OBSERVED"


class IssueCategory(StrEnum):
    WRONG_RESULT = "WRONG_RESULT"
    ATTRIBUTION = "ATTRIBUTION"
    LICENSE = "LICENSE"
    COMPARABILITY = "COMPARABILITY"
    OTHER = "OTHER"


@dataclass(frozen=True)
class FileRef:
    digest: str
    name: str
    media_type: str
    size: int


@dataclass(frozen=True)
class Details:
    """What an import knows about a run besides its manifest."""

    source: str | None = None
    published_at: str | None = None
    aliases: tuple[str, ...] = ()
    artifacts: tuple[FileRef, ...] = ()


class Run(Aggregate):
    TOPIC = "kledger.Run"

    class Event(Aggregate.Event):
        actor: str
        run: str

    class Created(Event, Aggregate.Created):
        TOPIC = "kledger.RunIngested"
        manifest: Json
        details: Details

    class Annotated(Event):
        TOPIC = "kledger.RunAnnotated"
        details: Details
        metadata: Json | None = None

        def apply(self, run: "Run") -> None:
            run.metadata = self.metadata or run.metadata
            run.details = merged(run.details, self.details)

    class FindingRecorded(Event):
        TOPIC = "kledger.FindingRecorded"
        code: str
        message: str

        def apply(self, run: "Run") -> None:
            run.findings.add(self.code)

    class AttestationAdded(Event):
        TOPIC = "kledger.AttestationAdded"
        post: UUID
        type: AttestationType
        text: str
        observed_ns: int | None = None

        def apply(self, run: "Run") -> None:
            run.texts[self.post] = self.text

    class AttestationHidden(Event):
        TOPIC = "kledger.AttestationHidden"
        post: UUID
        text: str
        reason: str

        def apply(self, run: "Run") -> None:
            run.hidden.add(self.post)

    class TextErased(Event):
        TOPIC = "kledger.TextErased"
        post: UUID
        text: str
        reason: str

        def apply(self, run: "Run") -> None:
            run.erased.add(self.post)

    class IssueReported(Event):
        TOPIC = "kledger.IssueReported"
        post: UUID
        category: IssueCategory
        text: str

        def apply(self, run: "Run") -> None:
            run.texts[self.post] = self.text
            run.open_issues.add(self.post)

    class IssueResolved(Event):
        TOPIC = "kledger.IssueResolved"
        post: UUID
        reason: str

        def apply(self, run: "Run") -> None:
            run.open_issues.remove(self.post)

    class Retracted(Event):
        TOPIC = "kledger.RunRetracted"
        reason: str
        at: str | None = None

        def apply(self, run: "Run") -> None:
            run.retracted = True

    class Superseded(Event):
        TOPIC = "kledger.RunSuperseded"
        by: str
        reason: str | None = None

        def apply(self, run: "Run") -> None:
            run.superseded_by = self.by

    def __init__(self, run: str, manifest: Json, details: Details) -> None:
        self.digest = run
        self.metadata: Json = manifest["metadata"]
        self.details = details
        self.findings: set[str] = set()
        self.texts: dict[UUID, str] = {}
        self.hidden: set[UUID] = set()
        self.erased: set[UUID] = set()
        self.open_issues: set[UUID] = set()
        self.retracted = False
        self.superseded_by: str | None = None

    @classmethod
    def ingest(cls, actor: str, run: BenchmarkRun, details: Details) -> Self:
        fields = {"run": run.digest, "manifest": run.normalised, "details": details}
        return cls._create(cls.Created, id=id_from_digest(run.digest), actor=actor, **fields)

    def annotate(self, actor: str, metadata: Json, offered: Details, *, overwrite: bool) -> None:
        """Take what a later import adds. Only with `overwrite` does it replace what is known."""

        def taken(known: str | None, given: str | None) -> str | None:
            return given if given != known and (overwrite or known is None) else None

        known = self.details
        held = {artifact.digest for artifact in known.artifacts}
        news = Details(
            source=taken(known.source, offered.source),
            published_at=taken(known.published_at, offered.published_at),
            aliases=tuple(alias for alias in offered.aliases if alias not in known.aliases),
            artifacts=tuple(file for file in offered.artifacts if file.digest not in held),
        )
        revised = self.metadata | metadata if overwrite else metadata | self.metadata
        changed = revised if revised != self.metadata else None
        if changed or news != Details():
            self._record(self.Annotated, actor, details=news, metadata=changed)

    def record_finding(self, actor: str, code: str, message: str) -> None:
        if code not in self.findings:
            self._record(self.FindingRecorded, actor, code=code, message=message)

    def attest(
        self, actor: str, post: UUID, type: AttestationType, text: str, observed_ns: int | None
    ) -> None:
        fields = {"post": post, "type": type, "text": text, "observed_ns": observed_ns}
        self._record(self.AttestationAdded, actor, **fields)

    def report_issue(self, actor: str, post: UUID, category: IssueCategory, text: str) -> None:
        self._record(self.IssueReported, actor, post=post, category=category, text=text)

    def resolve_issue(self, actor: str, post: UUID, reason: str) -> None:
        if post not in self.open_issues:
            raise Refusal(ErrorCode.CONFLICT, "This issue is already resolved.")
        self._record(self.IssueResolved, actor, post=post, reason=reason)

    def hide(self, actor: str, post: UUID, reason: str) -> None:
        if post not in self.hidden | self.erased:
            text = self.texts[post]
            self._record(self.AttestationHidden, actor, post=post, text=text, reason=reason)

    def erase(self, actor: str, post: UUID, reason: str) -> None:
        if post not in self.erased:
            self._record(self.TextErased, actor, post=post, text=self.texts[post], reason=reason)

    def retract(self, actor: str, reason: str, at: str | None = None) -> None:
        if not self.retracted:
            self._record(self.Retracted, actor, reason=reason, at=at)

    def supersede(self, actor: str, successors: Sequence[str], reason: str | None) -> None:
        """`successors` is the new run, then the run that supersedes that one, and so on."""
        if self.digest in successors:
            raise invalid("A run cannot be superseded by itself or by a run that it supersedes.")
        if self.superseded_by != successors[0]:
            self._record(self.Superseded, actor, by=successors[0], reason=reason)

    def _record(self, event: "type[Run.Event]", actor: str, **fields: Any) -> None:
        self.trigger_event(event, actor=actor, run=self.digest, **fields)


def merged(known: Details, news: Details) -> Details:
    return Details(
        source=news.source or known.source,
        published_at=news.published_at or known.published_at,
        aliases=known.aliases + news.aliases,
        artifacts=known.artifacts + news.artifacts,
    )
