"""Finding the problem files that a user names, singly or by their folder."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kledger.workflows.progress import Progress
from kledger_agent.measuring import SourceFile
from kledger_agent.measuring.sources.private_files import private_among
from kledger_agent.measuring.sources.sweeps import DEFINES_MODEL
from kledger_agent.measuring.submissions import read_source
from kledger_domain.errors import not_found
from kledger_domain.units import counted


def problems_in(paths: Sequence[Path], progress: Progress) -> list[SourceFile]:
    """Read all the problem files at or under the paths. Raises `Refusal` if a path has none."""
    found: list[SourceFile] = []
    for path in paths:
        found += _problems_under(path, progress) if path.is_dir() else [read_source(path)]
    if paths and not found:
        raise not_found("Every problem there is hidden or git-ignored. Name a problem's file.")
    return found


def _problems_under(folder: Path, progress: Progress) -> list[SourceFile]:
    files = [read_source(path) for path in sorted(_python_files(folder), key=_by_number)]
    problems = [file for file in files if DEFINES_MODEL.search(file.content)]
    if not problems:
        lacks = "no Python file there defines class Model, and it has no definition.json"
        raise not_found(f"{folder}: {lacks}. Name a problem's file.")
    if others := len(files) - len(problems):
        progress.note(f"{folder}: left out {counted(others, 'file')} without a class Model.")
    if private := private_among(folder, [file.path for file in problems if file.path]):
        left_out = counted(len(private), "hidden or git-ignored file")
        progress.note(f"{folder}: left out {left_out}. Name one to measure it.")
    return [file for file in problems if file.path not in private]


def _python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        paths = (Path(parent, name) for name in names if name.endswith(".py"))
        yield from (path for path in paths if path.is_file())


def _by_number(path: Path) -> str:
    """A sort key that puts 2_Matmul.py before 10_Conv.py."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
