"""Grouping runs of different versions of the same code, and putting those versions in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from kledger_domain.functions.revisions import Revision, is_dirty, revision_of
from kledger_domain.manifests import ImplementationRevision
from kledger_domain.verification.kinds.function import REFERENCE


@dataclass(frozen=True)
class Lineage:
    """The identity of a piece of code across its versions: its name, repository and entry point."""

    name: str
    """The implementation's title, without its version."""
    repository: str | None
    path: str | None
    symbol: str | None
    interface: str | None
    has_commits: bool
    """Whether the versions record a commit, and so can be ordered by git history."""


def lineage_of(implementation: ImplementationRevision) -> Lineage | None:
    """An implementation's lineage; None if it has uncommitted changes or is a sweep's reference.

    A reference has no history, since an edit of it makes another problem.
    """
    if is_dirty(implementation) or implementation.spec.callable.interface == REFERENCE:
        return None
    stated, entry = implementation.spec.project_revision, implementation.spec.callable
    name = implementation.metadata.title or implementation.metadata.name
    has_commits = revision_of(implementation) is not None
    if stated.version and f" {name}".endswith(f" {stated.version}"):
        # A dataset's rival solutions have only their names for versions, and share an entry point.
        by_entry = entry.symbol if has_commits else None
        name = name.removesuffix(stated.version).rstrip(" @") or by_entry or name
    return Lineage(name, stated.repository, entry.path, entry.symbol, entry.interface, has_commits)


def in_order_of_history(commits: Sequence[Revision]) -> list[Revision]:
    """Sort commits so that ancestors come first, whatever their dates say.

    If a shallow clone left any commit's depth unknown, all are sorted by date instead. Commits
    that neither tells apart, as after a rebase, keep the order in which they are given.
    """
    by_depth = all(commit.depth for commit in commits)
    return sorted(commits, key=lambda c: (c.depth * by_depth, c.committed_at, c.depth))


def commits_between(before: Revision, after: Revision) -> int | None:
    """How many commits came between two of one branch; None if their depths do not tell."""
    return after.depth - before.depth - 1 if 0 < before.depth < after.depth else None
