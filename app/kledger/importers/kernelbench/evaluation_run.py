"""A KernelBench evaluation run: `eval_results.json` and the folder around it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kledger.importers.entries import Entry, Note, Progress, Rejected, Run, Skipped, Source
from kledger.importers.kernelbench.checkout import (
    Origin,
    Origins,
    located,
    module_artifact,
    read_inside,
)
from kledger.importers.kernelbench.tables import PROBLEM_NUMBER, as_object
from kledger.importers.text import Text, checked_size
from kledger.importers.yaml_records import load_yaml
from kledger_domain.bundles import Artifact
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, at_field, invalid
from kledger_domain.kernelbench.definitions import PRECISIONS, PYTHON
from kledger_domain.kernelbench.evaluations import EvalResult, Evaluation, evaluation_bundle
from kledger_domain.limits import Limits
from kledger_domain.manifests.fields import parse
from kledger_domain.units import counted, listed

_MOST_NAMED = 50


CONFIG_FILE = "generation_config.yaml"

_KERNEL = re.compile(r"level_([0-9]{1,4})_problem_([0-9]{1,6})_sample_([0-9]{1,9})_kernel\.py")


def kernel_numbers(name: str) -> tuple[int, ...] | None:
    """The level, problem and sample in a kernel file's name; None for any other name."""
    numbers = _KERNEL.fullmatch(name.lower())
    return tuple(map(int, numbers.groups())) if numbers else None


@dataclass(frozen=True)
class EvaluationFolder:
    """The configuration and kernel files that lie beside an evaluation's results."""

    config: Json = field(default_factory=dict)
    kernels: dict[tuple[int, ...], Path] = field(default_factory=dict)
    """The kernel files, by level, problem and sample."""
    faults: list[str] = field(default_factory=list)
    """The error messages for kernel files that could not be read."""

    @classmethod
    def read(cls, folder: Path, limits: Limits) -> "EvaluationFolder":
        """Parse a folder's configuration, if it has one, and list its kernel files."""
        files = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file()}
        kernels = {place: path for name, path in files.items() if (place := kernel_numbers(name))}
        return cls(_config(files[CONFIG_FILE], limits) if CONFIG_FILE in files else {}, kernels)

    @property
    def level(self) -> int | None:
        """The configured level, or else the one that all kernels share; None if neither tells."""
        stated = self.config.get("level")
        if stated is None:
            levels = {level for level, _, _ in self.kernels}
            return levels.pop() if len(levels) == 1 else None
        if not re.fullmatch(r"[0-9]{1,4}", str(stated)):
            raise invalid("Expected a level's number, such as 1.", CONFIG_FILE, "level")
        return int(stated)

    @property
    def precision(self) -> str | None:
        """The configured precision, such as `fp16`, or None. An unknown one is refused."""
        stated = self.config.get("precision")
        if stated is None:
            return None
        if str(stated).lower() not in PRECISIONS:
            raise invalid(f"Expected one of {', '.join(PRECISIONS)}.", CONFIG_FILE, "precision")
        return str(stated).lower()

    @property
    def model(self) -> str | None:
        """The name of the model that wrote the kernels; None without a printable one."""
        stated = self.config.get("model_name")
        return stated[:200] if isinstance(stated, str) and stated.isprintable() else None

    def asked_for(self, problem: int) -> bool:
        """Whether the configuration includes the problem; most runs take a whole level."""
        match self.config:
            case {"problem_ids": [_, *_] as numbers}:
                return problem in numbers
            case {"subset": [int() as first, int() as last]}:
                return first <= problem <= last
        return True

    def kernel(self, place: tuple[int, int, int], origins: Origins) -> Artifact | None:
        """Read the kernel of a level, problem and sample, with Unix line ends; or None.

        If the file cannot be read, the result is kept without it, and the reason is added to
        `faults`.
        """
        path = self.kernels.get(place)
        if path is None:
            return None
        try:
            content = read_inside(
                path, [path.parent, *origins.named], origins.limits.max_blob_bytes
            )
        except Refusal as refusal:
            self.faults.append(refusal.message)
            return None
        return Artifact.of(path.name.lower(), PYTHON, content.replace(b"\r\n", b"\n"))


def _config(path: Path, limits: Limits) -> Json:
    with at_field(CONFIG_FILE):
        with path.open("rb") as file:
            text = (source := Text(file, limits)).start(limits.max_manifest_bytes)
        if source.fault:
            raise source.fault
        limits.check("max_manifest_bytes", checked_size(text), "It has {} bytes or more")
        config = load_yaml(text, limits)
    if config is not None and not isinstance(config, dict):
        raise invalid("Expected settings such as level: 1.", CONFIG_FILE)
    return config or {}


@dataclass(frozen=True)
class _Row:
    where: str
    problem: int
    outcome: EvalResult


def read_evaluation(
    document: Json, source: Source, origins: Origins, progress: Progress
) -> Iterator[Entry]:
    """Yield a run for each result in `eval_results.json`, and say which problems have none."""
    path = located(source)
    folder = EvaluationFolder.read(path.parent, origins.limits) if path else EvaluationFolder()
    origin = origins.of(source, "evaluation run")
    level = _level(folder, origins.options.level)
    modules = origin.problems.numbered(level)
    if not modules:
        raise invalid(f"{origin.problems.path} has no problems of level {level}. Check --problems.")
    precision = folder.precision
    yield from origin.notes
    if origins.options.level not in (None, level):
        yield Note(f"{source.name} is of level {level}, as its folder says; --level was not used.")

    rows = []
    for item in _rows(document, source.name):
        if isinstance(item, _Row):
            rows.append(item)
        else:
            yield item
    gpus = {row.outcome.device_name for row in rows} - {None}
    gpu = gpus.pop() if len(gpus) == 1 else None
    run = Evaluation(origin.name, len(modules), origin.observed_at, gpu, folder.model)
    for done, row in enumerate(rows, 1):
        progress(source.name, done / len(rows))
        try:
            name = _module_name(modules, row.problem, level, origin)
            module = origin.problems.module(level, name)
            kernel = folder.kernel((level, row.problem, row.outcome.sample_id), origins)
            problem, findings = origin.problem(module, precision), origin.findings(module)
            bundle = evaluation_bundle(run, problem, row.problem, row.outcome, kernel, findings)
            bundle["artifacts"].insert(0, module_artifact(module))
            yield Run(row.where, origin.with_timer(bundle), match_figures=True)
        except Refusal as refusal:
            yield Rejected(row.where, str(refusal))

    present = {int(key) for key in document if PROBLEM_NUMBER.fullmatch(key)}
    absent = sorted(modules.keys() - present)
    for number in filter(folder.asked_for, absent):
        yield Skipped(f"{source.name}: problem {number}", "Missing: the file has no entry for it.")
    yield from map(Note, _notes(run, level, rows, absent, folder))


def _level(folder: EvaluationFolder, stated: int | None) -> int:
    level = stated if folder.level is None else folder.level
    if level is None:
        raise invalid(
            f"The results do not say their level, and no {CONFIG_FILE} or kernel beside them "
            "does. Add --level N."
        )
    return level


def _rows(document: Json, name: str) -> Iterator[_Row | Skipped | Rejected]:
    for key, entries in document.items():
        where = f"{name}: problem {key}"
        if not PROBLEM_NUMBER.fullmatch(key):
            yield Rejected(where, "Expected a problem's number as the key.")
            continue
        samples = (entries or [None]) if isinstance(entries, list) else [entries]
        for position, entry in enumerate(samples, 1):
            place = f"{where}, entry {position}" if len(samples) > 1 else where
            if entry is None:
                yield Skipped(place, "Missing: the entry is empty.")
                continue
            try:
                yield _Row(place, int(key), parse(EvalResult, as_object(entry)))
            except Refusal as refusal:
                yield Rejected(place, str(refusal))


def _module_name(modules: dict[int, list[str]], number: int, level: int, origin: Origin) -> str:
    names = modules.get(number, [])
    if len(names) != 1:
        found = " and ".join(names) or "no module"
        raise invalid(
            f"{origin.problems.path}/level{level} has {found} with this number. "
            "Check the level and --problems."
        )
    return names[0]


def _notes(
    run: Evaluation, level: int, rows: list[_Row], absent: list[int], folder: EvaluationFolder
) -> Iterator[str]:
    if absent:
        yield (
            f"{run.name} is missing {len(absent)} of the {run.level_problems} problems of level "
            f"{level}, which count as failures in its score: {listed(absent, _MOST_NAMED)}."
        )
    if unplaced := [row.problem for row in rows if row.outcome.device_name is None]:
        gpu = f"{run.gpu}, the GPU of all its other rows" if run.gpu else "unknown hardware"
        yield (
            f"{run.name} has {counted(len(unplaced), 'row')} without hardware "
            f"(problems {listed(unplaced, _MOST_NAMED)}), recorded on {gpu}."
        )
    if lacking := sum((level, r.problem, r.outcome.sample_id) not in folder.kernels for r in rows):
        yield f"{run.name} has {counted(lacking, 'result')} without a kernel file to rerun."
    if folder.faults:
        yield (
            f"{run.name} has {counted(len(folder.faults), 'result')} kept without a kernel, which "
            f"could not be read. The first: {folder.faults[0]}"
        )
    yield f"For its score: kledger score {shlex.quote(run.name)}"
