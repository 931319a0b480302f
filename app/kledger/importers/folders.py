"""The files to read under a folder."""

from collections.abc import Iterator
from pathlib import Path

from kledger.importers.entries import Rejected
from kledger.importers.kernelbench.problem_folder import TIMING_FOLDER, is_checkout

_EVALUATION_FILES = ("eval_results.json", "eval_results.json.gz", "eval_results.json.zst")
_NEVER_DATA = frozenset((".py", ".pyc"))


def files_under(folder: Path) -> Iterator[Path | Rejected]:
    """In order of name, leaving out hidden files, Python modules and links to folders."""
    pending = [folder]
    while pending:
        current = pending.pop()
        try:
            children = [path for path in _children(current) if not path.name.startswith(".")]
            files = [path for path in children if path.is_file() and _may_hold_data(path)]
            pending += [p for p in reversed(children) if p.is_dir() and not p.is_symlink()]
        except OSError as error:
            yield Rejected(str(current), f"Cannot be read: {error.strerror}.")
            continue
        yield from files


def _children(folder: Path) -> list[Path]:
    if is_checkout(folder):
        return [folder / TIMING_FOLDER, folder / "runs"]
    children = sorted(folder.iterdir())
    # An evaluation run's other files are read along with its results.
    return [path for path in children if path.name.lower() in _EVALUATION_FILES] or children


def _may_hold_data(path: Path) -> bool:
    return path.suffix.lower() not in _NEVER_DATA and path.stem.upper() not in ("README", "LICENSE")
