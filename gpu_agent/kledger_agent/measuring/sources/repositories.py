"""The git repository that contains a function: its commit, and its files at other revisions."""

import os
import re
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kledger_agent.git import git
from kledger_domain.errors import Refusal, invalid
from kledger_domain.functions.revisions import Revision

_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^/]*@)?([^/:@]+\.[^/:@]+)(:\d+(?=/))?[:/]+(.+)")


class Repository:
    """A git working tree. Nothing in this class writes to the tree or to its index."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """The repository that contains a folder; None if there is none or git is missing."""
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except Refusal:
            return None

    def revision(self, files: Collection[str] = (), name: str = "HEAD") -> Revision | None:
        """The commit called `name`, or None. It is dirty if any of `files` has local changes."""
        try:
            commit = git(
                self.root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            )
        except Refusal:
            return None
        shown = git(self.root, "rev-list", "-1", "--format=%ct%n%s", commit).split("\n")
        subject = os.fsencode("".join(shown[2:])).decode(errors="replace")
        is_shallow = git(self.root, "rev-parse", "--is-shallow-repository") == "true"
        depth = 0 if is_shallow else int(git(self.root, "rev-list", "--count", commit))
        dirty = any(f"{file}/".startswith(self._changed) for file in files)
        made = datetime.fromtimestamp(int(shown[1]), UTC)
        # A manifest holds 40 digits, which also name a commit of a SHA-256 repository.
        return Revision(self._address(commit), commit[:40], made, depth, subject, dirty)

    def commits_in(self, span: str) -> list[str]:
        """The commits of a range such as `A..B`, oldest first. Raises `Refusal`.

        Only first parents are followed, so a merge stands for the branch that it merged.
        """
        start, dots, end = span.rpartition("..")
        if "..." in span or not span:
            raise invalid(f"Write a range with two dots, such as v1.0..main, not {span!r}.")
        ends = [self.require(end or "HEAD").commit]
        ends += [f"^{self.require(start or 'HEAD').commit}"] if dots else []
        return git(self.root, "rev-list", "--first-parent", "--reverse", *ends, "--").split()

    def require(self, name: str) -> Revision:
        """The commit called `name`. Raises `Refusal` if there is none."""
        if not (revision := self.revision(name=name)):
            raise invalid(
                f"{self.root} has no commit {name!r}. In a shallow clone, fetch it first."
            )
        return revision

    @cached_property
    def tracked(self) -> set[str]:
        """The files that git tracks."""
        return set(git(self.root, "ls-files", "-z", "--recurse-submodules").split("\0"))

    def export(self, commit: str, root: Path) -> list[str]:
        """Write a commit's files into a new folder, with its submodules at their own commits.

        Returns the submodules that are left empty, because this clone lacks their commits.
        """
        return _export(
            self.root, Path(git(self.root, "rev-parse", "--absolute-git-dir")), commit, root
        )

    @cached_property
    def _changed(self) -> tuple[str, ...]:
        """The paths of changed and untracked files and submodules, each ending in a slash."""
        listed = git(
            self.root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"
        )
        return tuple(f"{line[3:].rstrip('/')}/" for line in listed.split("\0") if line)

    def _address(self, commit: str) -> str:
        """A stable address for the repository: its remote's URL, or else its first commit.

        The URL has no credentials, and is the same for ssh and https remotes.
        """
        names = git(self.root, "remote").split()
        for name in sorted(names, key=lambda name: name != "origin"):
            url = git(self.root, "config", "--default=", f"remote.{name}.url").partition("?")[0]
            if not url.startswith(".") and (found := _REMOTE.fullmatch(url)):
                port = found[2] if found[2] and url.startswith("http") else ""
                return f"https://{found[1]}{port}/{found[3].rstrip('/').removesuffix('.git')}"
        return "urn:git:" + git(self.root, "rev-list", "--max-parents=0", commit).split()[-1]


class ExportedCommit(Repository):
    """A folder of a commit's exported files, made to answer as a clean checkout of it would."""

    def __init__(self, root: Path, revision: Revision) -> None:
        super().__init__(root)
        self._revision = revision
        git(root, "init", "--template=", trusted=False)
        git(root, "add", "--force", "--intent-to-add", ".", trusted=False)

    def revision(self, files: Collection[str] = (), name: str = "HEAD") -> Revision:
        """The commit that was exported."""
        return self._revision


def _export(tree: Path, git_dir: Path, commit: str, root: Path) -> list[str]:
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        # Not `git archive`, which leaves out and rewrites files as .gitattributes says.
        copy = partial(
            git, root, f"--git-dir={git_dir}", "--work-tree=.", GIT_INDEX_FILE=f"{scratch}/index"
        )
        copy("-c", "core.sparseCheckout=false", "read-tree", "--no-recurse-submodules", commit)
        copy("checkout-index", "--all")
        links = re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", copy("ls-files", "-z", "--stage"))
    lacking = []
    for inner, path in links:
        # A submodule may have been moved or removed since, and its name need not be its path.
        git_dirs = [tree / path / ".git", *_submodule_git_dirs(git_dir)]
        if found := next((one for one in git_dirs if _has_commit(one, inner)), None):
            deeper = _export(tree / path, found, inner, root / path)
            lacking += [f"{path}/{name}" for name in deeper]
        else:
            lacking.append(path)
    return lacking


def _submodule_git_dirs(git_dir: Path) -> list[Path]:
    found = []
    for folder, inner, files in os.walk(git_dir / "modules"):
        if "HEAD" in files:
            found.append(Path(folder))
            inner.clear()
    return found


def _has_commit(git_dir: Path, commit: str) -> bool:
    try:
        git(git_dir.parent, f"--git-dir={git_dir}", "--work-tree=.", "cat-file", "-e", commit)
    except Refusal:
        return False
    return True
