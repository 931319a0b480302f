"""Attestations and issue reports, which are added to a run without loading its earlier events."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from kledger_domain.aggregates.run import AttestationType, IssueCategory, Run
from kledger_domain.digests import id_from_digest


@dataclass(frozen=True)
class Post:
    """An attestation or issue report with its moderation state. `text` is its blob's digest."""

    id: UUID
    text: str
    hidden: bool
    erased: bool
    resolved: bool


class Discussion:
    """Appends attestations, issue reports and their moderation to a run's events.

    It needs only the number of the run's events, so posting is no slower on a run with many posts.
    """

    def __init__(self, run: str, version: int) -> None:
        self.id = id_from_digest(run)
        self._run = run
        self._version = version
        self._pending: list[Run.Event] = []

    def attest(
        self, actor: str, post: UUID, type: AttestationType, text: str, observed_ns: int | None
    ) -> None:
        """Add an attestation. `text` is the digest of its blob."""
        fields = {"post": post, "type": type, "text": text, "observed_ns": observed_ns}
        self._record(Run.AttestationAdded, actor, **fields)

    def report_issue(self, actor: str, post: UUID, category: IssueCategory, text: str) -> None:
        """Open an issue. `text` is the digest of its blob."""
        self._record(Run.IssueReported, actor, post=post, category=category, text=text)

    def resolve_issue(self, actor: str, post: Post, reason: str) -> None:
        """Close an issue, unless it is closed already."""
        if not post.resolved:
            self._record(Run.IssueResolved, actor, post=post.id, reason=reason)

    def hide(self, actor: str, post: Post, reason: str) -> None:
        """Hide an attestation, unless it is hidden or erased already."""
        if not (post.hidden or post.erased):
            self._record(Run.AttestationHidden, actor, post=post.id, text=post.text, reason=reason)

    def erase(self, actor: str, post: Post, reason: str) -> None:
        """Record that a post's text is erased. The caller deletes the blob."""
        if not post.erased:
            self._record(Run.TextErased, actor, post=post.id, text=post.text, reason=reason)

    def collect_events(self) -> list[Run.Event]:
        """Return and clear the events that are not stored yet, as an aggregate does."""
        pending, self._pending = self._pending, []
        return pending

    def _record(self, event: type[Run.Event], actor: str, **fields: Any) -> None:
        self._version += 1
        fields |= {"actor": actor, "run": self._run, "timestamp": event.create_timestamp()}
        self._pending.append(
            event(originator_id=self.id, originator_version=self._version, **fields)
        )
