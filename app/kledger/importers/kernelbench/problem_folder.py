"""KernelBench's modules on disk: `level<N>/<number>_<Name>.py` under one folder."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kledger.importers.kernelbench.git_history import GitHistory, as_committed
from kledger.importers.kernelbench.module_reader import MAX_MODULE_BYTES, read_module
from kledger.importers.kernelbench.tables import LEVEL
from kledger_domain.errors import Refusal, invalid
from kledger_domain.kernelbench.definitions import ModuleFile, ProblemShape

MODULES_FOLDER = "KernelBench"
TIMING_FOLDER = "results/timing"

_NUMBERED = re.compile(r"([0-9]{1,6})_")


@dataclass(frozen=True)
class Module:
    level: int
    file: ModuleFile
    content: bytes
    shape: ProblemShape
    edited: bool
    """Git holds the other modules, but not this one as it now is."""

    @property
    def path(self) -> str:
        return f"level{self.level}/{self.file.file_name}"


def _has_levels(folder: Path) -> bool:
    return any(LEVEL.fullmatch(path.name) and path.is_dir() for path in folder.glob("level*"))


def is_checkout(folder: Path) -> bool:
    return _has_levels(folder / MODULES_FOLDER)


def checkout_around(file: Path) -> Path | None:
    return next(filter(is_checkout, file.parents), None)


def modules_folder(given: Path) -> Path:
    """The folder of levels, given that folder, one of its levels or the checkout around it."""
    given = given.resolve()
    candidates = [given / MODULES_FOLDER, given] + [given.parent] * bool(
        LEVEL.fullmatch(given.name)
    )
    if found := next(filter(_has_levels, candidates), None):
        return found
    raise invalid(
        f"{given} has no level1 folder, nor KernelBench/level1. Name a KernelBench checkout.",
        "--problems",
    )


def read_inside(path: Path, folder: Path, most_bytes: int) -> bytes:
    """A file's bytes, unless a link leads out of `folder`: they are published in the ledger."""
    try:
        if not path.resolve().is_relative_to(folder):
            raise invalid(f"{path} is a link that leads out of {folder}. Copy the file there.")
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise invalid(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > most_bytes:
        raise invalid(f"{path} has too many bytes; the limit is {most_bytes:,}.")
    return content


class ProblemFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.history = GitHistory(path)
        self.names = cache(self._names)
        self.module = cache(self._module)

    def numbered(self, level: int) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for name in sorted(self.names(level)):
            if number := _NUMBERED.match(name):
                found.setdefault(int(number[1]), []).append(name)
        return found

    def _names(self, level: int) -> frozenset[str]:
        """Names from a results file are looked up here, never joined to a path."""
        files = (self.path / f"level{level}").glob("*.py")
        return frozenset(path.name for path in files if path.is_file() and path.name.isprintable())

    def _module(self, level: int, name: str) -> Module:
        relative = f"level{level}/{name}"
        content = read_inside(self.path / relative, self.path, MAX_MODULE_BYTES)
        blobs = self.history.blobs("HEAD", ".")
        committed = as_committed(content, blobs.get(relative))
        content = committed or content.replace(b"\r\n", b"\n")
        try:
            shape = read_module(content)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{self.path / relative}: {refusal}") from None
        edited = bool(blobs) and committed is None
        return Module(level, ModuleFile.of(name, content), content, shape, edited)
