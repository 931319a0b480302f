"""Which files of a folder an import reads."""

from collections.abc import Iterator
from pathlib import Path

from kledger.importers.entries import Rejected, Unrecognised
from kledger.importers.kernelbench.checkout import TIMING_FOLDER, is_checkout
from kledger.importers.kernelbench.evaluation_run import CONFIG_FILE
from kledger.importers.kernelbench.timing_file import TIMING_FILE_NAME

_EVALUATION_FILES = ("eval_results.json", "eval_results.json.gz", "eval_results.json.zst")
_NEVER_DATA = frozenset((".py", ".pyc", ".cpp", ".cu", ".cuh", ".h", ".safetensors"))


def files_under(folder: Path) -> Iterator[Path | Rejected | Unrecognised]:
    """Yield a folder's data files, skipping hidden files, code, tensors and linked folders."""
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
        is_evaluation = any(map(_is_results, files))
        for path in files:
            # Any other results in an evaluation's folder are old copies, and would join its score.
            if not is_evaluation or _is_results(path) or _is_baseline(path):
                yield path
            elif path.name.lower() != CONFIG_FILE:
                yield Unrecognised(str(path), "It is not part of the evaluation run.")


def baselines_beside(file: Path) -> list[Path]:
    """The timing files beside an evaluation's results; none beside any other file."""
    if not (_is_results(file) and file.is_file()):
        return []
    return sorted(filter(_is_baseline, file.parent.glob("*")))


def results_for(file: Path) -> Path | None:
    """An evaluation's results, given that file or a timing file beside it; None for any other."""
    found = [file] if _is_results(file) else file.parent.glob("*") if _is_baseline(file) else []
    return next((path for path in sorted(found) if _is_results(path) and path.is_file()), None)


def _children(folder: Path) -> list[Path]:
    if is_checkout(folder):
        return [folder / TIMING_FOLDER, folder / "runs"]
    return sorted(folder.iterdir())


def _is_results(path: Path) -> bool:
    return path.name.lower() in _EVALUATION_FILES


def _is_baseline(path: Path) -> bool:
    name = path.name.lower()
    return bool(TIMING_FILE_NAME.match(name)) and name.endswith((".json", ".json.gz", ".json.zst"))


def _may_hold_data(path: Path) -> bool:
    return path.suffix.lower() not in _NEVER_DATA and path.stem.upper() not in ("README", "LICENSE")
