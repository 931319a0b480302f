"""Reading a folder's git history without running any code from its repository."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from kledger_agent.git import git
from kledger_domain.errors import Refusal
from kledger_domain.manifests.fields import timestamp_of

_OBJECT_HASHES = {40: "sha1", 64: "sha256"}


@dataclass(frozen=True)
class Commit:
    """A git commit's full id, and its time as an ISO 8601 timestamp in UTC."""

    id: str
    time: str
    cut_off: bool
    """Whether a shallow clone's history ends here, so that the real change may be older."""


class GitHistory:
    """Reads the git history of a folder, to which paths are relative.

    Without git or a repository, nothing is found.
    """

    def __init__(self, folder: Path) -> None:
        self.failure: str | None = None
        """Why the last git command that failed did so."""
        self._folder = folder
        self.last_commit = cache(self._last_commit)
        self.blobs = cache(self._blobs)

    def resolve(self, abbreviated: str) -> str | None:
        """The full id of an abbreviated commit, or None if git does not know it."""
        return self._git("rev-parse", "--verify", "--quiet", f"{abbreviated}^{{commit}}") or None

    def _last_commit(self, path: str) -> Commit | None:
        found = self._git("rev-list", "-1", "--timestamp", "--parents", "HEAD", "--", path).split()
        if not found:
            return None
        seconds, commit = found[:2]
        is_root = len(self._git("rev-list", "-1", "--parents", commit, "--").split()) == 1
        shallow = is_root and self._git("rev-parse", "--is-shallow-repository") == "true"
        try:
            return Commit(commit, timestamp_of(datetime.fromtimestamp(int(seconds), UTC)), shallow)
        except (ValueError, OverflowError, OSError):
            self.failure = f"commit {commit[:7]} has an impossible date"
            return None

    def _blobs(self, commit: str, path: str) -> dict[str, str]:
        """The object ids of the files at or under `path`."""
        lines = self._git("ls-tree", "-r", "-z", commit, "--", path).split("\0")
        entries = (line.split("\t", 1) for line in lines if line)
        return {name: about.split()[2] for about, name in entries}

    def _git(self, *arguments: str) -> str:
        """Run git, and return nothing if it fails.

        Only commands that read commits and trees are used here, since those start none of the
        repository's filters, diff drivers or hooks.
        """
        try:
            return git(self._folder, *arguments, trusted=False)
        except Refusal as refusal:
            self.failure = refusal.message.splitlines()[0]
            return ""


def as_committed(content: bytes, blob: str | None) -> bytes | None:
    """Return `content` with this git blob's line ends; None if it differs in other ways too."""
    if blob is None:
        return None
    unix = content.replace(b"\r\n", b"\n")
    for candidate in (content, unix, unix.replace(b"\n", b"\r\n")):
        header = b"blob %d\0" % len(candidate)
        digest = hashlib.new(_OBJECT_HASHES[len(blob)], header + candidate, usedforsecurity=False)
        if digest.hexdigest() == blob:
            return candidate
    return None
