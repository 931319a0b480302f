"""The commit that an implementation is from, and how its manifest records that."""

from dataclasses import dataclass
from datetime import datetime

from kledger_domain.digests import Json
from kledger_domain.manifests import ImplementationRevision
from kledger_domain.manifests.fields import instant, timestamp_of

_DIRTY = "-dirty"


@dataclass(frozen=True)
class Revision:
    """A git commit, and whether the measured files had uncommitted changes."""

    repository: str
    commit: str
    committed_at: datetime
    depth: int
    """The number of commits in its history, itself included; 0 if the clone was shallow."""
    subject: str
    dirty: bool
    """Whether a file of the implementation differed from the commit's."""

    @property
    def version(self) -> str:
        """The commit as `git describe --always --dirty` writes it."""
        return self.commit[:7] + _DIRTY * self.dirty

    def project_revision(self) -> Json:
        """The implementation's `projectRevision`, which is inside its digest."""
        return {"repository": self.repository, "commit": self.commit, "version": self.version}

    def labels(self) -> Json:
        """The commit's date, depth and subject as labels. These stay outside the digest.

        A shallow clone does not know the depth, and must still give the same digest.
        """
        return {
            "committed_at": timestamp_of(self.committed_at),
            "commit_depth": str(self.depth),
            "commit_subject": self.subject[:200],
        }


def revision_of(implementation: ImplementationRevision) -> Revision | None:
    """The commit that an implementation's manifest records; None if it has no commit date."""
    stated, labels = implementation.spec.project_revision, implementation.metadata.labels or {}
    try:
        committed_at, depth = instant(labels["committed_at"]), int(labels["commit_depth"])
    except (KeyError, ValueError):
        return None
    if not (stated.repository and stated.commit and committed_at.tzinfo and 0 <= depth < 2**31):
        return None
    subject, dirty = labels.get("commit_subject", ""), is_dirty(implementation)
    return Revision(stated.repository, stated.commit, committed_at, depth, subject, dirty)


def is_dirty(implementation: ImplementationRevision) -> bool:
    """Whether an implementation is marked as having uncommitted changes."""
    return (implementation.spec.project_revision.version or "").endswith(_DIRTY)
