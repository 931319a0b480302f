"""A KernelBench checkout: its modules, and the commit, time and timer of a results file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kledger.importers.entries import Note, Options, Source
from kledger.importers.kernelbench.git_history import Commit, GitHistory, as_committed
from kledger.importers.kernelbench.tables import LEVEL
from kledger_domain.bundles import Artifact
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.evidence.findings import SOURCE_CHANGED_SINCE_MEASURED
from kledger_domain.kernelbench.definitions import (
    PYTHON,
    KernelBenchProblem,
    ModuleFile,
    ProblemShape,
)
from kledger_domain.kernelbench.module_reader import MAX_MODULE_BYTES, read_module
from kledger_domain.limits import Limits
from kledger_domain.manifests import BenchmarkRun
from kledger_domain.manifests.fields import parse
from kledger_domain.verification.methods import TIMER_LABEL, Timer, kernelbench_timer

MODULES_FOLDER = "KernelBench"
TIMING_FOLDER = "results/timing"

_NUMBERED = re.compile(r"([0-9]{1,6})_")


@dataclass(frozen=True)
class Module:
    """One problem's Python file in a checkout, with the shapes that were read from it."""

    level: int
    file: ModuleFile
    content: bytes
    shape: ProblemShape
    edited: bool
    """Whether this module differs from its committed version, in a checkout that git tracks."""

    @property
    def path(self) -> str:
        """Its path in the folder of levels, such as `level1/19_ReLU.py`."""
        return f"level{self.level}/{self.file.file_name}"


def _has_levels(folder: Path) -> bool:
    return any(LEVEL.fullmatch(path.name) and path.is_dir() for path in folder.glob("level*"))


def is_checkout(folder: Path) -> bool:
    """Whether a folder is a KernelBench checkout: it has `KernelBench/levelN`."""
    return _has_levels(folder / MODULES_FOLDER)


def checkout_around(file: Path) -> Path | None:
    """The nearest checkout that contains a file, or None."""
    return next(filter(is_checkout, file.parents), None)


def modules_folder(given: Path) -> Path:
    """The folder of levels, given that folder, one of its levels or the checkout around it."""
    given = given.resolve()
    parent = [given.parent] if LEVEL.fullmatch(given.name) else []
    if found := next(filter(_has_levels, [given / MODULES_FOLDER, given, *parent]), None):
        return found
    raise invalid(
        f"{given} has no level1 folder, nor KernelBench/level1. Name a KernelBench checkout.",
        "--problems",
    )


def read_inside(path: Path, folders: Sequence[Path], most_bytes: int) -> bytes:
    """Read a file of up to `most_bytes`.

    A link that leads out of `folders`, or to a hidden file in them, is refused, since the bytes are
    published in the ledger.
    """
    try:
        target = path.resolve()
        places = [target.relative_to(f).parts for f in folders if target.is_relative_to(f)]
        if all(any(part.startswith(".") for part in parts) for parts in places):
            raise invalid(
                f"{path} is a link that leads out of what was named, or to a hidden file. "
                "Copy the file there, or name a folder that holds both."
            )
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise invalid(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > most_bytes:
        raise invalid(f"{path} has too many bytes; the limit is {most_bytes:,}.")
    return content


class ProblemFolder:
    """A checkout's folder of levels, whose modules are each read once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.history = GitHistory(path)
        self.names = cache(self._names)
        self.module = cache(self._module)

    def numbered(self, level: int) -> dict[int, list[str]]:
        """A level's file names, by the problem number that they begin with."""
        found: dict[int, list[str]] = {}
        for name in sorted(self.names(level)):
            if number := _NUMBERED.match(name):
                found.setdefault(int(number[1]), []).append(name)
        return found

    def _names(self, level: int) -> frozenset[str]:
        """A level's file names.

        Names from a results file are looked up here, never used as paths.
        """
        files = (self.path / f"level{level}").glob("*.py")
        return frozenset(path.name for path in files if path.is_file() and path.name.isprintable())

    def _module(self, level: int, name: str) -> Module:
        relative = f"level{level}/{name}"
        content = read_inside(self.path / relative, [self.path], MAX_MODULE_BYTES)
        blobs = self.history.blobs("HEAD", ".")
        committed = as_committed(content, blobs.get(relative))
        content = committed or content.replace(b"\r\n", b"\n")
        try:
            shape = read_module(content)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{self.path / relative}: {refusal}") from None
        edited = bool(blobs) and committed is None
        return Module(level, ModuleFile.of(name, content), content, shape, edited)


# The folders that hold /dev/stdin and similar descriptors. /dev/shm has ordinary files.
_DESCRIPTORS = re.compile(r"/dev(/fd)?|/proc/\d+/fd")


@dataclass
class Origin:
    """Where a results file comes from: its problems, and its commit, time and timer."""

    name: str
    """The name of the timing host, or of the evaluation run."""
    problems: ProblemFolder
    commit: str | None = None
    observed_at: str = ""
    measured_blobs: dict[str, str] | None = None
    """The modules' git blob ids when the file last changed; None if it is not committed."""
    timer: Timer | None = None
    """The timer that the checkout had when the file last changed, if git shows that."""
    local: bool = False
    """Whether the results file is in a git checkout, but is uncommitted or modified."""
    notes: list[Note] = field(default_factory=list)

    def problem(self, module: Module, precision: str | None = None) -> KernelBenchProblem:
        """The problem that a module defines. An edited module is cited without a commit."""
        commit = None if module.edited else self.commit
        return KernelBenchProblem(module.level, module.file, module.shape, commit, precision)

    def with_timer(self, bundle: Json) -> Json:
        """Label the bundle's run with its timer, unless the timer follows from the run's spec."""
        run = bundle["run"]
        if self.timer and kernelbench_timer(parse(BenchmarkRun, run)) == Timer.KERNELBENCH_UNKNOWN:
            run["metadata"]["labels"] = {TIMER_LABEL: self.timer.value}
        return bundle

    def findings(self, module: Module) -> list[Json]:
        """A finding if the module has changed since the results were committed; else none."""
        if not self.measured_blobs:
            return []
        if as_committed(module.content, self.measured_blobs.get(f"{MODULES_FOLDER}/{module.path}")):
            return []
        message = (
            f"{module.path} changed after the file with this result last did, "
            "so the figure may be of an earlier version."
        )
        return [{"code": SOURCE_CHANGED_SINCE_MEASURED, "message": message}]


def module_artifact(module: Module) -> Json:
    """A module's source as an entry of a bundle's `artifacts`."""
    return Artifact.of(module.file.file_name, PYTHON, module.content).document()


class Origins:
    """Finds each results file's origin, sharing modules and git's answers across one import."""

    def __init__(self, options: Options, limits: Limits, named: Sequence[Path]) -> None:
        self.options = options
        self.named = named
        self.limits = limits
        self._folder = cache(ProblemFolder)
        self._history = cache(GitHistory)
        self._given = self._folder(modules_folder(options.problems)) if options.problems else None

    def of(self, source: Source, what: str) -> Origin:
        """Find a results file's origin. `what` is what its folder is named after, for messages."""
        path = located(source)
        checkout = checkout_around(path) if path else None
        problems = self._given or (checkout and self._folder(checkout / MODULES_FOLDER))
        if not problems:
            raise invalid(
                "The problems that it names are in a KernelBench checkout, and the file is outside "
                "one. Add --problems DIR."
            )
        origin = Origin(self.options.name_or(path.parent.name if path else "", what), problems)
        if path and not checkout and (original := self._original_of(path, origin)):
            origin.notes.append(Note(f"{source.name} is read as {original}, which it equals."))
            path, checkout = original, problems.path.parent
        if not (path and checkout and self._date_by_history(origin, path, checkout)):
            self._date_by_fallback(origin, source)
        return origin

    def _original_of(self, path: Path, origin: Origin) -> Path | None:
        """The committed timing file of which this is a copy, unless the user has dated it."""
        if self.options.commit or self.options.observed_at:
            return None
        checkout = origin.problems.path.parent
        relative = f"{TIMING_FOLDER}/{origin.name}/{path.name}"
        blob = self._history(checkout).blobs("HEAD", relative).get(relative)
        files = (path, checkout / relative)
        same = blob and all(f.is_file() and as_committed(f.read_bytes(), blob) for f in files)
        return checkout / relative if same else None

    def _date_by_history(self, origin: Origin, path: Path, checkout: Path) -> bool:
        history, relative = self._history(checkout), path.relative_to(checkout).as_posix()
        blob = history.blobs("HEAD", relative).get(relative)
        if blob is None or as_committed(path.read_bytes(), blob) is None:
            origin.local = bool(history.blobs("HEAD", MODULES_FOLDER))
            return False
        is_timing = relative.startswith(f"{TIMING_FOLDER}/")
        own = history.last_commit(relative)
        dated = history.last_commit(TIMING_FOLDER) if is_timing else own
        if own is None or dated is None:
            return False
        named = dated if is_timing else self._problems_commit(origin.problems)
        origin.commit, origin.observed_at = named.id if named else None, dated.time
        origin.measured_blobs = history.blobs(own.id, MODULES_FOLDER)
        origin.timer = None if own.cut_off else _timer_at(history, own)
        if own.cut_off:
            origin.notes.append(
                Note(
                    f"{checkout} is a shallow clone whose history ends at {own.id[:7]}, so older "
                    "changes to its modules go unnoticed, and the commit and time may be too "
                    "late. To have them exact, run git fetch --unshallow before importing."
                )
            )
        if dated.cut_off:
            origin.commit = self._stated_commit(origin.problems) or origin.commit
            origin.observed_at = self.options.observed_at or origin.observed_at
        elif self.options.commit or self.options.observed_at:
            note = f"Files committed in {checkout} take their commit and time from git."
            origin.notes.append(Note(note))
        return True

    def _date_by_fallback(self, origin: Origin, source: Source) -> None:
        assumed = []
        origin.commit = self._stated_commit(origin.problems)
        if origin.commit is None and (found := self._problems_commit(origin.problems)):
            origin.commit = found.id
            assumed.append(f"its modules are cited at commit {found.id[:7]} (or give --commit)")
        elif origin.commit is None:
            failure = origin.problems.history.failure or "git does not hold them"
            assumed.append(f"its modules are cited by digest alone ({failure}; give --commit)")
        origin.observed_at = self.options.observed_at or source.written_at
        if not self.options.observed_at:
            assumed.append(source.how_dated)
        if assumed:
            note = f"{source.name} is not committed in a checkout, so {', and '.join(assumed)}."
            origin.notes.append(Note(note))

    def _stated_commit(self, problems: ProblemFolder) -> str | None:
        stated = self.options.commit
        if stated is None or re.fullmatch(r"[0-9a-f]{40}", stated):
            return stated
        if found := problems.history.resolve(stated):
            return found
        raise invalid(
            f"git does not know {stated} in {problems.path}. Give all 40 digits.", "--commit"
        )

    def _problems_commit(self, problems: ProblemFolder) -> Commit | None:
        """The commit that the checkout's baselines cite, so that new results match them."""
        timings = self._history(problems.path.parent).last_commit(TIMING_FOLDER)
        return timings or problems.history.last_commit(".")


def _timer_at(history: GitHistory, commit: Commit) -> Timer | None:
    """The timer that KernelBench had at a commit, judged by its files; None if that is unclear.

    The new timer came with `timing.py`. The date is no guide, since forks may lag by years.
    """
    files = {path.rpartition("/")[2] for path in history.blobs(commit.id, "src")}
    if "timing.py" in files:
        return Timer.KERNELBENCH_FLUSHED
    return Timer.KERNELBENCH_UNFLUSHED if "eval.py" in files else None


def located(source: Source) -> Path | None:
    """A file's absolute path, with its own name kept even if it is a link. None for a pipe."""
    path = source.path
    if path is None or not path.is_file():
        return None
    folder = path.parent.resolve()
    return None if _DESCRIPTORS.fullmatch(str(folder)) else folder / path.name
