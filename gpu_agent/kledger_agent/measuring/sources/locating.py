"""From a function's name, as a user gives it, to its file, its repository and its pack."""

import posixpath
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from kledger_agent.harness.loading import PACKAGE_FOLDERS
from kledger_agent.measuring.processes.project_files import looks_secret
from kledger_agent.measuring.sources.private_files import PrivateFiles
from kledger_agent.measuring.sources.repositories import Repository
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.functions.definitions import Function
from kledger_domain.functions.packs import SourcePack

CPP = (".c", ".cc", ".cpp", ".cu", ".cxx", ".cuh", ".h", ".hpp", ".inc", ".inl")
"""The endings of C++ and CUDA sources and headers."""

_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
_SCRIPT = "kledger_reference"
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)
_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Located:
    """A function whose files are not known yet."""

    pack: SourcePack
    root: Path | None = None
    """The folder that the pack's paths start from; None for an installed package."""
    repository: Repository | None = None

    def with_files(
        self, imported: Collection[str], opened: Collection[str], named: Collection[Path] = ()
    ) -> tuple[Function, list[Path]]:
        """The function with the files that it was seen to read, and those that were left out.

        A pack is published. It takes modules, C++ and what git tracks, and nothing private. The
        entry and the `named` files, which are resolved paths, are taken whatever they are.
        """
        root, entry = self.root, self.pack.entry
        if root is None or entry is None:
            return Function(self.pack), []
        tracked = self.repository.tracked if self.repository else set()
        private, wanted = PrivateFiles(root), [entry, *imported, *opened]
        contents: dict[str, bytes] = {}
        left_out: list[str] = []
        for name in wanted:
            file = (root / name).resolve()
            if name in contents or name in left_out or not file.is_relative_to(root):
                continue
            is_source = name in imported or name in tracked or name.endswith(CPP)
            is_private = private.holds(name) or (name not in imported and looks_secret(file.name))
            if name == entry or file in named or (is_source and not is_private):
                contents[name] = _read(file)
                if name.endswith(CPP):
                    wanted += _headers(root, name, contents[name], tracked)
            else:
                left_out.append(name)
        versioned = [*contents, *tracked.intersection(left_out)]
        revision = self.repository.revision(versioned) if self.repository else None
        folders = dict.fromkeys([*self.pack.folders, *_installed_from(root, imported)])
        pack = self.pack.model_copy(update={"folders": list(folders)}).with_files(contents)
        return Function(pack, revision), [root / name for name in left_out]

    def on_its_own(self) -> "Located":
        """A script that needs no other file, and so is the same wherever it lies."""
        assert self.root and self.pack.entry
        file = self.root / self.pack.entry
        return Located(
            self.pack.model_copy(update={"entry": file.name, "folders": []}), file.parent
        )


def names_a_function(text: str) -> bool:
    """Whether a candidate is written as `FILE.py:NAME` or `package.module:NAME`."""
    return bool(_DOTTED.fullmatch(text.rpartition(":")[2])) and ":" in text and not _is_file(text)


def locate(text: str) -> Located:
    """Find a candidate without importing it. Raises `Refusal`."""
    if not names_a_function(text):
        example = "mylib/ops.py:rms_norm or mylib.ops:rms_norm"
        if text.endswith(".py"):
            example = f"{text}:NAME"
        raise invalid(f"{text} names no function. A sweep's candidate is written {example}.")
    where, _, function = text.rpartition(":")
    where = where.removesuffix(":")
    if where.endswith(".py") or not _DOTTED.fullmatch(where):
        return locate_in(Path(where), function)
    file = _file_of(where)
    if PACKAGE_FOLDERS.isdisjoint(file.parts):
        return locate_in(file, function)
    providers = metadata.packages_distributions().get(where.partition(".")[0], ())
    installed = {name: metadata.version(name) for name in sorted(providers)}
    return Located(SourcePack.of({"module": where, "function": function, "installed": installed}))


def locate_sweep(file: Path) -> Located:
    """A sweep's reference. Its file runs as a script, unless it imports relative to a package."""
    found = locate_in(file, "reference")
    if _RELATIVE_IMPORT.search(_read(file)):
        return found
    beside = posixpath.dirname(found.pack.entry or "") or "."
    folders = list(dict.fromkeys([beside, *found.pack.folders]))
    return replace(
        found, pack=found.pack.model_copy(update={"module": _SCRIPT, "folders": folders})
    )


def locate_in(file: Path, function: str) -> Located:
    """A function in a Python file, which is imported as a part of any package around it."""
    _read(file)
    file = file.resolve()
    base, repository = file.parent, Repository.around(file.parent)
    while _is_file(base / "__init__.py") and base not in (
        base.parent,
        repository and repository.root,
    ):
        base = base.parent
    root = repository.root if repository else _root_without_git(base)
    folders = [base, *[root / "src"] * file.is_relative_to(root / "src"), root]
    # A folder without __init__.py is a package too, and its modules may import each other so.
    start = folders[1] if base == file.parent else base
    parts = file.relative_to(start).with_suffix("").parts
    if not all(map(str.isidentifier, parts[:-1])):
        parts = file.relative_to(base).with_suffix("").parts
    if (root / "src").is_dir():
        folders.append(root / "src")
    fields = {
        "function": function,
        "module": ".".join(parts).removesuffix(".__init__"),
        "entry": file.relative_to(root).as_posix(),
        "folders": list(dict.fromkeys(folder.relative_to(root).as_posix() for folder in folders)),
    }
    return Located(SourcePack.of(fields), root, repository)


def _root_without_git(base: Path) -> Path:
    """The working folder, if the file is under it and it is not one that holds everything."""
    here = Path.cwd().resolve()
    too_wide = len(here.parts) <= 2 or Path.home().resolve().is_relative_to(here)
    return here if base.is_relative_to(here) and not too_wide else base


def _file_of(module: str) -> Path:
    top, *inner = module.split(".")
    repository = Repository.around(Path.cwd())
    bases = [Path.cwd(), *([repository.root] if repository else [])]
    places = [folder / top for base in bases for folder in (base, base / "src")]
    if top not in sys.stdlib_module_names and (spec := find_spec(top)):
        places += map(Path, spec.submodule_search_locations or [spec.origin or top])
    for place in places:
        path = place.with_suffix("").joinpath(*inner)
        for file in (path / "__init__.py", path.with_suffix(".py")):
            if _is_file(file):
                return file
    if installed := [place for place in places if not PACKAGE_FOLDERS.isdisjoint(place.parts)]:
        return installed[0]
    advice = "Run this from its repository, install it, or give its file, as in mylib/ops.py:NAME."
    raise Refusal(ErrorCode.NOT_FOUND, f"There is no module {module}. {advice}")


def _installed_from(root: Path, imported: Collection[str]) -> list[str]:
    """The folders under `root` from which Python's own path provides imported modules.

    An editable install does that. A copy of the tree must provide those modules itself.
    """
    files, found = [root / name for name in imported], set()
    for path in {path for file in files for path in (file, *file.parents) if root in path.parents}:
        name = path.name.partition(".")[0]
        with suppress(ValueError):
            spec = find_spec(name) if name.isidentifier() else None
            places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
            if any(Path(place).resolve() == path for place in places):
                found.add(path.parent.relative_to(root).as_posix())
    return sorted(found)


def _headers(root: Path, name: str, content: bytes, tracked: Collection[str]) -> list[str]:
    """The headers that a C++ file includes. The compiler opens them where no hook sees it."""
    found = []
    for included in (match.decode(errors="replace") for match in _INCLUDE.findall(content)):
        beside = (root / name).parent.joinpath(included).resolve()
        if _is_file(beside) and beside.is_relative_to(root):
            found.append(beside.relative_to(root).as_posix())
        else:
            found += [file for file in tracked if f"/{file}".endswith(f"/{included}")]
    return found


def _is_file(path: str | Path) -> bool:
    try:
        return Path(path).is_file()
    except OSError:
        return False


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        message = f"{path}: {error.strerror}. Give the path of a Python file."
        raise Refusal(ErrorCode.NOT_FOUND, message) from None
