"""A candidate at each commit of a range, and which of those the ledger has measured already."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kledger.client import Client
from kledger.workflows.queries import runs_matching
from kledger.workflows.session import Session
from kledger_agent.measuring import SourceFile
from kledger_agent.measuring.bundles import setting_digests
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.sources.old_versions import OldVersion, home_of
from kledger_agent.measuring.submissions import measure_candidate
from kledger_domain.errors import Misuse, Refusal, at_field, invalid
from kledger_domain.functions.packs import parse_pack
from kledger_domain.functions.revisions import Revision, is_dirty
from kledger_domain.manifests import ImplementationRevision, parse_manifest
from kledger_domain.units import counted
from kledger_domain.verification.checks import UNTIMED

_RECORDED = """status retraction { at } supersession { at } implementation { manifest }
workload { digest } protocol { digest } environment { digest }"""
# These may be the host's fault or the sweep's, so they do not settle a commit.
_WORTH_ANOTHER_TRY = ("timeout", "resource_exceeded", "invalid_reference", UNTIMED)


class History:
    """The batches' candidate over a range of commits. Raises `Refusal` for a bad range.

    Each version runs in a copy of its commit. The problem is the working tree's for all of them.
    """

    def __init__(
        self, session: Session, batches: Sequence[Batch], span: str, included: Sequence[Path]
    ) -> None:
        self.session, self.batches, self._included = session, batches, included
        candidate = batches[0].job.candidate
        assert candidate
        self.candidate = candidate
        self.name = candidate.path.name if candidate.path else candidate.name
        with at_field("--commits"):
            if len({batch.job.reference.digest for batch in batches}) > 1:
                raise invalid("It follows one problem. Name just that one.")
            _, self.repository = home_of(candidate)
            self.commits = self.repository.commits_in(span)
            if not self.commits:
                raise invalid(f"{span} holds no commit. Write the older one first: v1.0..main.")
        self._folders: dict[str, list[Path]] = {}
        self.failed_before: list[str] = []
        """The versions that `unmeasured` has found recorded as failures."""

    def version(self, revision: Revision) -> SourceFile | None:
        """The candidate at a commit; None, with a note that says why, if it cannot be had."""
        session, jobs = self.session, [batch.job for batch in self.batches]
        folders = self._folders.setdefault(revision.commit, [])

        def new_folder() -> Path:
            folders.append(session.new_folder())
            return folders[-1]

        try:
            old = OldVersion(self.candidate, revision.commit, new_folder)
            if self.candidate.path:
                found = old.source(jobs, session.host, self._neighbours)
            else:
                found = old.as_committed(jobs, session.host, self._included)
        except Refusal as refusal:
            session.leave_out(f"Skipped {revision.version}: {refusal.message}")
            return None
        if not found:
            session.progress.note(f"Skipped {revision.version}: it has no {self.name}.")
        return found

    @cached_property
    def _neighbours(self) -> Sequence[str]:
        """What a module imports from beside it, which only a check of it tells."""
        job = replace(self.batches[0].job, timed=False)
        return measure_candidate(job, self.session.host)[-1].neighbours

    def discard(self, revision: Revision) -> None:
        """Remove a commit's copy, so that a long range does not fill the disk."""
        for folder in self._folders.pop(revision.commit, ()):
            shutil.rmtree(folder, ignore_errors=True)

    def unmeasured(self, client: Client | None) -> Iterator[tuple[Revision, list[Batch]]]:
        """Yield each commit, oldest first, with its batches that the ledger has no run of."""
        if self.candidate.path:
            message = "A module's run names no commit. Give a sweep and a function, or --bisect."
            raise Misuse(message, "--commits")
        held, skipped = self._recorded(client) if client else {}, 0
        for commit in self.commits:
            revision = self.repository.require(commit)
            place = (revision.repository, revision.commit)
            failed = [held.get((*place, *self._setting(batch))) for batch in self.batches]
            if any(failed):
                self.failed_before.append(revision.version)
            if not (wanted := [b for b, f in zip(self.batches, failed, strict=True) if f is None]):
                skipped += 1
            elif version := self.version(revision):
                version = replace(
                    version, words=(*version.words, "--commits", self._only(revision))
                )
                yield revision, [replace(b, job=replace(b.job, candidate=version)) for b in wanted]
            self.discard(revision)
        if skipped:
            self.session.progress.note(f"Skipped {counted(skipped, 'commit')} measured already.")

    def _only(self, revision: Revision) -> str:
        """The range that holds just this commit."""
        has_parent = self.repository.revision(name=f"{revision.commit}~")
        return f"{revision.version}~..{revision.version}" if has_parent else revision.version

    def _setting(self, batch: Batch) -> tuple[str, str, str]:
        """The digests of a batch's workload, protocol and environment."""
        assert batch.job.definitions
        workload = parse_manifest(batch.job.definitions[1]).digest
        return workload, *setting_digests(batch.job, self.session.host.device)

    def _recorded(self, client: Client) -> dict[tuple[str | None, ...], bool]:
        """Whether this function failed, by each repository, commit and setting that is settled."""
        pack = parse_pack(self.candidate.content)
        found: dict[tuple[str | None, ...], bool] = {}
        for run in runs_matching(
            client, {"operation": self.batches[0].job.reference.digest}, _RECORDED
        ):
            if run["retraction"] or run["status"] in _WORTH_ANOTHER_TRY:
                continue
            if not (run["implementation"] and run["workload"]):
                continue
            code = ImplementationRevision.model_validate(run["implementation"]["manifest"])
            entry, stated = code.spec.callable, code.spec.project_revision
            if (entry.path, entry.symbol) == (pack.entry, pack.function) and not is_dirty(code):
                setting = (run[role]["digest"] for role in ("workload", "protocol", "environment"))
                key = (stated.repository, stated.commit, *setting)
                failed = run["status"] != "passed" and not run["supersession"]
                found[key] = failed or found.get(key, False)
        return found
