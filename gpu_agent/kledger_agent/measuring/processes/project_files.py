"""Which files confined code may read in a folder that may hold anything, such as a project's."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kledger_agent.git import git
from kledger_agent.measuring.processes.scratch import is_scratch
from kledger_domain.errors import Refusal

INSTALLED = re.compile(
    r"bin|lib(32|64|exec)?|include|\w+-(\w+-)?linux(-gnu)?"
    r"|nvvm|targets|extras|compute-sanitizer|(compiler_)?compat"
)
"""The folders of an installation that running and building need."""

_SOURCE = re.compile(r".*\.(py|pyi|pyx|pxd|c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|ipp|tpp|ptx)")
_BUILT = re.compile(r".*\.(so(\.\d+)*|a|cubin|fatbin)|_*(version|config__|build_meta)_*\.py")
_SECRET_CODE = re.compile(r"(.*_)?(secrets?|credentials?)\.py|local_settings\.py", re.IGNORECASE)
_SECRET_DATA = re.compile(
    r"token(?!iz)|secret|passw|credential|(?<![a-z])(api)?keys?(?![a-z])|^id_[a-z0-9]+$"
    r"|\.(env|pem|p12|pfx|db|sqlite3?)(?![a-z])",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r".*\.(pt|npy|npz|safetensors)|\.git(ignore|keep|attributes)|\.clang-\w+")
_IMPORT = re.compile(r"(?:\bfrom[ \t]+([\w.]+)[ \t]+)?\bimport[ \t]+(\([^()]*\)|[^\n#;]+)")
_QUOTED = [re.compile(text) for text in (r'"([^"\n]*)"', r"'([^'\n]*)'", r"include *<(.*)>")]
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%\d*[sd]")
_WITH_PACKAGES = (".egg-info", ".dist-info", ".libs")
_MOST_ENTRIES, _MOST_DEPTH, _MOST_SOURCE_BYTES = 200_000, 32, 2**20
# How deep a package may lie under folders that are none themselves.
_NAMESPACE_DEPTH = 3


class _Entry(NamedTuple):
    path: str
    name: str
    is_folder: bool
    is_link: bool
    ignored: bool
    """Whether git ignores it, or a folder above it."""

    @property
    def is_code(self) -> bool:
        return _is_code(self.name)

    @property
    def is_open(self) -> bool:
        """Whether nothing marks it as private. What a build wrote is ignored, but not private."""
        ignored = self.ignored and not _BUILT.fullmatch(self.name)
        return not (ignored or looks_secret(self.name, self.is_folder))


def _is_code(name: str) -> bool:
    return bool(_SOURCE.fullmatch(name) or _BUILT.fullmatch(name))


def looks_secret(name: str, is_folder: bool = False) -> bool:
    """Whether a name is hidden, or is like that of a token, a key or a database."""
    if is_folder:
        return name.startswith(".") or name.lower() in ("secrets", "credentials", "tokens", "keys")
    if _HARMLESS.fullmatch(name):
        return False
    found = _SECRET_CODE.fullmatch(name) if _is_code(name) else _SECRET_DATA.search(name)
    return name.startswith(".") or bool(found)


class _Names:
    """What some source files import, and the names of files in their strings."""

    def __init__(self) -> None:
        self.modules = {"__init__"}
        self.quoted: set[str] = set()
        self._patterns: set[str] = set()

    def read(self, source: bytes) -> None:
        text = source[:_MOST_SOURCE_BYTES].decode(errors="replace")
        for package, names in _IMPORT.findall(text):
            self.modules.update(re.findall(r"\w+", f"{package} {names}"))
        for string in {found for quoted in _QUOTED for found in quoted.findall(text)}:
            if re.fullmatch(r"[\w.]+", string):
                self.modules.update(string.split("."))
            for part in _PLACEHOLDER.sub("*", string[:1000]).split("/"):
                if "*" not in part:
                    self.quoted.add(part)
                elif re.fullmatch(r"[\w*.-]+\.\w+", part):
                    self._patterns.add(part)

    def has(self, entry: _Entry) -> bool:
        if entry.name in self.quoted:
            return True
        if entry.is_folder or entry.name.endswith((".py", ".so")):
            return entry.name.partition(".")[0] in self.modules
        return any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in self._patterns)


class ProjectFolder:
    """Selects paths under one folder. A subfolder with nothing left out comes as one path."""

    def __init__(self, top: str) -> None:
        self._top = _Entry(top, os.path.basename(top), True, False, False)
        self._listings: dict[str, list[_Entry]] = {}
        self._count = 0
        self._asks_git = True
        self.gave_private = False
        """Whether `needed_by` has selected a file that may hold a secret."""

    def importable(self, *, is_package: bool = False) -> list[str]:
        """For a folder on Python's path: its code, and the data inside its packages."""
        packages = {self._top.path} if is_package else set()

        def wanted(entry: _Entry) -> bool:
            in_package = os.path.dirname(entry.path) in packages
            if not entry.is_folder:
                return entry.is_open and (entry.is_code or in_package)
            if looks_secret(entry.name, True):
                return False
            marked = os.path.exists(f"{entry.path}/__init__.py") and not entry.ignored
            if in_package or marked or entry.name.endswith(_WITH_PACKAGES):
                packages.add(entry.path)
                return True
            near = entry.path.count("/") - self._top.path.count("/") <= _NAMESPACE_DEPTH
            return near and entry.name.isidentifier() and not entry.ignored

        return self._select(self._top, wanted)[0]

    def toolchain(self) -> list[str]:
        """For a folder that a compiler or the loader is told of: its headers and libraries."""
        self._asks_git = False
        installed = bool(INSTALLED.fullmatch(self._top.name))

        def wanted(entry: _Entry) -> bool:
            return entry.is_open and (entry.is_folder or entry.is_code or installed)

        return self._select(self._top, wanted, lambda e: bool(INSTALLED.fullmatch(e.name)))[0]

    def needed_by(
        self, file: str, source: bytes, *, is_reference: bool, roots: Iterable[str] | None = None
    ) -> list[str]:
        """What a measured file needs. A function has `roots`, the folders that it imports from.

        Any file gets the code that it names, and a function all that its repository tracks. Only
        the user's own code gets data or ignored files by naming them: that is a reference, or a
        function that git tracks. Else a kernel could simply name what it wants to read.
        """
        is_function, committed = roots is not None, self._tracks(file)
        own = is_reference or (is_function and committed)
        ways = {str(up) for path in (file, *(roots or ())) for up in (path, *Path(path).parents)}
        names = _Names()
        names.read(source)

        def named(entry: _Entry) -> bool:
            if entry.path in ways:
                return True
            if not names.has(entry):
                return False
            if entry.is_folder or entry.is_code:
                return entry.is_open or (own and not entry.name.startswith("."))
            if looks_secret(entry.name):
                unmarked = committed and is_function and not (entry.ignored or entry.name[0] == ".")
                return own and entry.name in names.quoted and (unmarked or self._tracks(entry.path))
            return own or (committed and self._tracks(entry.path))

        read = {file}
        while unread := [path for path in self._sources(self._top, named) if path not in read]:
            read.update(unread)
            for path in unread:
                with suppress(OSError), open(path, "rb") as text:
                    names.read(text.read(_MOST_SOURCE_BYTES))

        in_repository = is_function and bool(self._git[0] or is_scratch(Path(file)))
        data_folders: set[str] = set()

        def wanted(entry: _Entry) -> bool:
            parent = os.path.dirname(entry.path)
            is_data = parent in data_folders and not looks_secret(entry.name, entry.is_folder)
            quoted = own and entry.name in names.quoted and entry.path not in ways
            if entry.is_folder and (is_data or quoted) and not looks_secret(entry.name, True):
                data_folders.add(entry.path)
            if named(entry) or (is_data and not (entry.is_code and entry.ignored)):
                is_plain = entry.is_open or entry.is_folder or _HARMLESS.fullmatch(entry.name)
                self.gave_private |= not (is_plain or entry.path in ways)
                return True
            if entry.is_folder or entry.is_code:
                return entry.is_open and (in_repository or parent != self._top.path)
            return in_repository and entry.is_open and self._tracks(entry.path)

        return self._select(self._top, wanted)[0]

    def _sources(self, folder: _Entry, named: Callable[[_Entry], bool]) -> Iterator[str]:
        for entry in filter(named, self._entries(folder)):
            if entry.is_folder:
                yield from self._sources(entry, named)
            elif _SOURCE.fullmatch(entry.name):
                yield entry.path

    def _select(
        self,
        folder: _Entry,
        wanted: Callable[[_Entry], bool],
        unread: Callable[[_Entry], bool] = lambda _: False,
    ) -> tuple[list[str], bool]:
        """The wanted paths in a folder, and whether they are all of it.

        A folder that is `unread` is taken without a look inside.
        """
        entries = self._entries(folder)
        found: list[str] = []
        whole = bool(entries)
        for entry in sorted(entries, key=lambda entry: entry.name == "__pycache__"):
            if entry.name == "__pycache__":
                # It has the text of the modules beside it, so it is as private as they are.
                found += [entry.path] * (whole and not entry.is_link)
            elif not wanted(entry) or (entry.is_link and not self._may_follow(entry)):
                whole = False
            elif entry.is_folder and not unread(entry):
                inner, complete = self._select(entry, wanted, unread)
                found += [entry.path] if complete else inner
                whole = whole and complete and not entry.is_link
            else:
                found.append(entry.path)
                # What a link leads to must be listed too.
                whole = whole and not entry.is_link
        return found, whole

    def _may_follow(self, link: _Entry) -> bool:
        """Whether a link's name is no disguise for something more private."""
        real = os.path.realpath(link.path)
        name = os.path.basename(real)
        if looks_secret(name, link.is_folder) or self._top.path.startswith(f"{real}/"):
            return False
        return link.is_folder or _is_code(name) or not (link.is_code or self._tracks(link.path))

    def _entries(self, folder: _Entry) -> list[_Entry]:
        if folder.path not in self._listings:
            found = self._listings[folder.path] = []
            depth = folder.path.count("/") - self._top.path.count("/")
            is_environment = depth and os.path.exists(f"{folder.path}/pyvenv.cfg")
            is_another_jobs = depth == 1 and is_scratch(Path(folder.name))
            if is_environment or is_another_jobs or folder.path in ("/proc", "/sys", "/dev"):
                return found
            if self._count < _MOST_ENTRIES and depth < _MOST_DEPTH:
                with suppress(OSError), os.scandir(folder.path) as listing:
                    found += (self._entry(one, folder) for one in listing)
                self._count += len(found)
        return self._listings[folder.path]

    def _entry(self, one: os.DirEntry[str], folder: _Entry) -> _Entry:
        # A socket or a pipe would lead out of the sandbox. It counts as a folder with no entries.
        is_folder = not (os.path.isfile(one) if one.is_symlink() else one.is_file())
        ignored = folder.ignored or (self._asks_git and one.path in self._git[1])
        return _Entry(one.path, one.name, is_folder, one.is_symlink(), ignored)

    def _tracks(self, path: str) -> bool:
        # In scratch lies a commit's copy, which has only what git tracked.
        return is_scratch(Path(self._top.path)) or (self._asks_git and path in self._git[0])

    @cached_property
    def _git(self) -> tuple[set[str], set[str]]:
        """The paths that git tracks, and those that it ignores. None in a wholly ignored folder."""
        top = Path(self._top.path)
        if not any(os.path.exists(folder / ".git") for folder in (top, *top.parents)):
            return set(), set()

        def listed(*options: str) -> set[str]:
            # In a container, the checkout often belongs to another user.
            command = ("-c", "safe.directory=*", "ls-files", "-z", *options)
            names = git(top, *command, trusted=False).split("\0")
            return {os.path.normpath(top / name) for name in names if name}

        try:
            ignored = listed("--others", "--ignored", "--exclude-standard", "--directory")
            return listed("--recurse-submodules"), ignored - {str(top)}
        except Refusal:
            return set(), set()
