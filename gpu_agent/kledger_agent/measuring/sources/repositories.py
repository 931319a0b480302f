"""The git repository that a function lies in: its commit, and its files at another revision."""

import os
import re
import subprocess
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.functions.revisions import Revision

_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^/]*@)?([^/:@]+\.[^/:@]+)(:\d+(?=/))?[:/]+(.+)")


class Repository:
    """A working tree. Nothing here writes to it, nor to its index."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """The repository that holds a folder; None without one, or without git."""
        try:
            return cls(Path(cls(folder)._git("rev-parse", "--show-toplevel")).resolve())
        except Refusal:
            return None

    def revision(self, files: Collection[str] = (), name: str = "HEAD") -> Revision | None:
        """A commit, dirty if one of `files` has uncommitted changes; None if there is no such."""
        try:
            commit = self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except Refusal:
            return None
        shown = self._git("rev-list", "-1", "--format=%ct%n%s", commit).split("\n")
        subject = os.fsencode("".join(shown[2:])).decode(errors="replace")
        is_shallow = self._git("rev-parse", "--is-shallow-repository") == "true"
        depth = 0 if is_shallow else int(self._git("rev-list", "--count", commit))
        dirty = any(f"{file}/".startswith(self._changed) for file in files)
        made = datetime.fromtimestamp(int(shown[1]), UTC)
        # A manifest holds 40 digits, which also name a commit of a SHA-256 repository.
        return Revision(self._address(commit), commit[:40], made, depth, subject, dirty)

    @cached_property
    def tracked(self) -> set[str]:
        """The files that git tracks."""
        return set(self._git("ls-files", "-z", "--recurse-submodules").split("\0"))

    def ignores(self, file: str) -> bool:
        """Whether git is told to ignore a file, such as one that a build writes."""
        return bool(self._git("ls-files", "-oi", "--exclude-standard", "--", f":(literal){file}"))

    def export(self, commit: str, folder: Path) -> Path:
        """Write a commit's files under an empty folder, and return their root."""
        # Not `git archive`, which leaves out and rewrites files as .gitattributes says.
        index, root = {"GIT_INDEX_FILE": str(folder / "index")}, folder / "tree"
        self._git("-c", "core.sparseCheckout=false", "read-tree", commit, **index)
        self._git("checkout-index", "--all", f"--prefix={root}/", **index)
        return root

    @cached_property
    def _changed(self) -> tuple[str, ...]:
        """Changed and untracked files and submodules, each with a slash at its end."""
        listed = self._git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        return tuple(f"{line[3:].rstrip('/')}/" for line in listed.split("\0") if line)

    def _address(self, commit: str) -> str:
        """Its remote, without credentials and alike for ssh and https; or else its first commit."""
        names = self._git("remote").split()
        for name in sorted(names, key=lambda name: name != "origin"):
            url = self._git("config", "--default=", f"remote.{name}.url").partition("?")[0]
            if not url.startswith(".") and (found := _REMOTE.fullmatch(url)):
                port = found[2] if found[2] and url.startswith("http") else ""
                return f"https://{found[1]}{port}/{found[3].rstrip('/').removesuffix('.git')}"
        return "urn:git:" + self._git("rev-list", "--max-parents=0", commit).split()[-1]

    def _git(self, *arguments: str, **variables: str) -> str:
        # In a hook, git's own variables would point to another tree or index.
        outer = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        inherited = {name: value for name, value in os.environ.items() if name not in outer}
        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", "-C", str(self.root), *arguments],
                env=inherited | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except OSError:
            raise Refusal(ErrorCode.NOT_FOUND, "git cannot be run. Install it.") from None
        if done.returncode:
            raise invalid(f"git failed in {self.root}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")
