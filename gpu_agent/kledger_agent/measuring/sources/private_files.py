"""Which files are private: hidden, or ignored by git. They are published only when named."""

import os
from collections.abc import Collection
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from kledger_agent.git import git
from kledger_domain.errors import Refusal

_LISTING = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


class PrivateFiles:
    """Tells which files under a folder are private. It asks git once for each repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder = folder.resolve()
        self._top = next(filter(_is_repository, (folder, *folder.parents)), folder)
        self._unignored = cache(_unignored)

    def holds(self, name: str) -> bool:
        """Whether a file is private, or links to one that is. `name` starts from the folder."""
        return self.is_hidden(name) or self.is_ignored(name)

    def is_hidden(self, name: str) -> bool:
        """Whether a file's path has a part that starts with a dot."""
        target = os.path.relpath((self._folder / name).resolve(), self._folder)
        parts = (*Path(name).parts, *Path(target).parts)
        return any(part.startswith(".") and part != ".." for part in parts)

    def is_ignored(self, name: str) -> bool:
        """Whether git ignores a file, or the repository inside the folder that holds it."""
        inner, has_rules = (self._folder / name).resolve(), False
        for folder in inner.parents if inner.is_relative_to(self._top) else ():
            is_repository = _is_repository(folder)
            has_rules = has_rules or is_repository or (folder / ".gitignore").exists()
            if has_rules and (is_repository or folder == self._top):
                if inner.relative_to(folder).as_posix() not in self._unignored(folder):
                    return True
                inner = folder
            if folder == self._top:
                break
        return False


def private_among(folder: Path, files: Collection[Path]) -> set[Path]:
    """The private ones among the files found in a folder that the user named.

    If git ignores them all, it ignores the folder, and naming that has named them.
    """
    private, names = PrivateFiles(folder), {file: os.path.relpath(file, folder) for file in files}
    ignored = {file for file, name in names.items() if private.is_ignored(name)}
    hidden = {file for file, name in names.items() if private.is_hidden(name)}
    return hidden if ignored == names.keys() else hidden | ignored


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _unignored(folder: Path) -> set[str]:
    """The files and inner repositories that git does not ignore; none if git cannot be run."""
    try:
        listed = git(folder, *_LISTING)
    except Refusal:
        listed = _listed_by_rules_alone(folder)
    return {name.rstrip("/") for name in listed.split("\0")}


def _listed_by_rules_alone(folder: Path) -> str:
    """For a copy without `.git`, or a repository that git refuses because another user owns it."""
    local = folder / ".git/info/exclude"
    more = [f"--exclude-from={local}"] if os.path.isfile(local) else []
    try:
        with TemporaryDirectory() as empty:
            git(Path(empty), "init", "--bare")
            return git(folder, f"--git-dir={empty}", f"--work-tree={folder}", *_LISTING, *more)
    except Refusal:
        return ""
