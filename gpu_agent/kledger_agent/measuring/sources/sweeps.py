"""Turning a sweep and its candidates into jobs, one for each point.

A trial run comes first. It finds the points, the inputs at each, and the files that each side
needs, so that every run of the sweep names the same source.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from kledger_agent.measuring.errors import CandidateRejected, MeasurementError, Role
from kledger_agent.measuring.job import Batch, Job, SourceFile, batches_from
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.sides import Sides, sides_for
from kledger_agent.measuring.sources.locating import Located, locate_sweep
from kledger_agent.protocol.replies import Axis, Call, FilesRead, Loaded, SweepForm
from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.functions.definitions import (
    SIZE,
    AxisValue,
    Function,
    Point,
    sweep_operation,
    sweep_workload,
    token_of,
)
from kledger_domain.units import listed
from kledger_domain.verification.kinds import function

Narrowing = Mapping[str, Sequence[str]]
"""The values to keep, as the user wrote them, by axis."""

DEFINES_MODEL = re.compile(rb"^(\xef\xbb\xbf)?(class\s+Model\b|Model\s*=)", re.MULTILINE)

_SWEEP = re.compile(rb"^(\xef\xbb\xbf)?(AXES\s*[:=]|def\s+reference\b|reference\s*=)", re.MULTILINE)
_MOST_POINTS = 10_000
_ALIASES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}


def is_sweep(source: bytes) -> bool:
    """Whether a file is meant as a sweep. By its text, so that a syntax error is reported."""
    return bool(_SWEEP.search(source)) and not DEFINES_MODEL.search(source)


class SweepPlanner:
    """Makes the jobs of sweeps. `builds` gives an empty folder that lasts as long as they do."""

    def __init__(self, device: Probe, hidden: Sequence[Path], builds: Callable[[], Path]) -> None:
        self._device, self._hidden, self._builds = device, hidden, builds

    def batches(
        self,
        file: Path,
        candidates: Mapping[str, Located],
        narrowing: Narrowing,
        conditions: Conditions,
    ) -> list[Batch]:
        """The jobs of a sweep's file. `candidates` are by the user's words. Raises `Refusal`."""
        sweep = locate_sweep(file)
        trial = Job(
            self._source(sweep),
            interface=function.REFERENCE,
            kind=function.NAME,
            conditions=conditions,
        )
        with self._trial(trial, "reference") as run:
            if run.error:
                raise invalid(run.error, str(file))
            form = run.child.ask(run.sides.phase("load"), "describe_sweep", SweepForm)
            points = points_of(form.axes, narrowing)
            inputs = [run.call_at(replace(trial, point=_told(point))) for point in points]
        problem = sweep.with_files(run.files.imported, run.files.opened)
        if len(problem.pack.files) + len(problem.pack.binary_files) == 1:
            sweep = sweep.on_its_own()
            problem = sweep.with_files((), ())
        sizes = [axis.key for axis in form.axes if axis.type == SIZE]
        operation = sweep_operation(problem.pack, sizes, form.parameters)
        reference = SourceFile.of_function(
            Function(problem.pack), operation, root=sweep.root, builds=trial.reference.builds
        )
        jobs = []
        for point, loaded in zip(points, inputs, strict=True):
            words = [str(file), *(f"--axis={value.axis}={value.label}" for value in point)]
            own = replace(
                trial,
                reference=replace(reference, words=tuple(words)),
                point=_told(point),
                definitions=(operation, sweep_workload(operation, point, _tensors(loaded))),
            )
            jobs.append(own)
        sources = [
            self.candidate(jobs, located, text, sweep=file.resolve())
            for text, located in candidates.items()
        ]
        return list(batches_from(jobs, sources))

    def candidate(
        self, jobs: Sequence[Job], located: Located, text: str, sweep: Path | None = None
    ) -> SourceFile:
        """A function with the files that it reads in these jobs, other than the sweep's own."""
        files = [file for job in jobs for file in job.input_files]
        trial = replace(jobs[0], candidate=self._source(located), point=None, input_files=files)
        with self._trial(trial, "candidate") as run:
            for job in jobs:
                run.call_at(job)
        root = located.root or Path()
        found = located.with_files(
            *(
                [n for n in names if root / n != sweep]
                for names in (run.files.imported, run.files.opened)
            )
        )
        assert trial.candidate and trial.definitions
        operation, builds = trial.definitions[0], trial.candidate.builds
        source = SourceFile.of_function(found, operation, located.root, builds)
        return replace(source, words=("--candidate", text))

    def _source(self, located: Located) -> SourceFile:
        return SourceFile(located.pack.content, root=located.root, builds=self._builds())

    @contextmanager
    def _trial(self, job: Job, role: Role) -> Iterator["_TrialRun"]:
        try:
            with sides_for(job, self._device, self._hidden) as sides:
                yield _TrialRun(sides, role)
        except MeasurementError as error:
            raise invalid(error.cause) from None


class _TrialRun:
    """One side, called once at each point. A fault is left for the measurement to meet again."""

    def __init__(self, sides: Sides, role: Role) -> None:
        self.sides, self._role = sides, role
        self.files = FilesRead(imported=[], opened=[])
        self.error: str | None = None
        """Why its source cannot be loaded."""
        self._start()

    def call_at(self, job: Job) -> Loaded | None:
        """Call the side at a job's point, and return the inputs there if they could be made."""
        if self.error:
            return None
        if self.child.closed:
            self._start()
        loaded = None
        with self._noting_files():
            phase = self.sides.phase
            loaded = self.child.ask(phase("load"), "move_to", Loaded, point=job.point)
            self.child.ask(phase("compile"), "call", Call, flushes=1)
        return loaded

    def _start(self) -> None:
        (self.child,) = self.sides.start([self._role])
        with self._noting_files(loading=True):
            self.sides.load(self.child)

    @contextmanager
    def _noting_files(self, *, loading: bool = False) -> Iterator[None]:
        failed = False
        try:
            yield
        except (MeasurementError, CandidateRejected) as error:
            self.error, failed = error.cause if loading else None, True
            if error.status == "timeout":
                self.child.close()
        if not self.child.closed:
            with suppress(MeasurementError, CandidateRejected):
                found = self.child.ask(self.sides.phase("check"), "files_read", FilesRead)
                self.files = FilesRead(
                    imported=sorted({*self.files.imported, *found.imported}),
                    opened=sorted({*self.files.opened, *found.opened}),
                )
        if failed and self.sides.device.is_cuda:
            # A failed kernel spoils the card for the rest of its process.
            self.child.close()


def points_of(axes: Sequence[Axis], narrowing: Narrowing) -> list[Point]:
    """Every combination of the axes' values that the narrowing keeps. Raises `Refusal`."""
    values = {
        axis.name: [
            AxisValue(axis.name, label, axis.key, axis.type, number)
            for number, label in dict(zip(axis.numbers, axis.labels, strict=True)).items()
        ]
        for axis in axes
    }
    for name, wanted in narrowing.items():
        labels = {axis: [value.label for value in found] for axis, found in values.items()}
        axis, kept = narrowed(labels, name, wanted)
        values[axis] = [value for value in values[axis] if value.label in kept]
    if math.prod(map(len, values.values())) > _MOST_POINTS:
        raise invalid(f"The sweep has over {_MOST_POINTS:,} points. Narrow it with --axis.")
    return list(product(*values.values()))


def narrowed(
    labels: Mapping[str, Sequence[str]], name: str, wanted: Sequence[str]
) -> tuple[str, set[str]]:
    """The axis that `--axis` names, and those of its `labels` that it keeps. Raises `Refusal`."""
    axis = next((axis for axis in labels if axis.lower() == name.lower()), None)
    if axis is None:
        raise invalid(
            f"There is no axis {name}. There are: {listed(list(labels), 20) or 'none'}.", "--axis"
        )
    kept = set()
    for text in wanted:
        found = {label for label in labels[axis] if _plain(label) == _plain(text)}
        if not found:
            values = listed(list(labels[axis]), 20)
            raise invalid(f"{axis} is never {text}. Its values are {values}.", "--axis")
        kept |= found
    return axis, kept


def _plain(label: str) -> str | float:
    text = label.strip().lower().removeprefix("torch.")
    try:
        return float(text)
    except ValueError:
        return _ALIASES.get(text, text)


def _told(point: Point) -> Json:
    return {"numbers": {value.key: value.number for value in point}}


def _tensors(loaded: Loaded | None) -> Json:
    found: Json = {}
    named = zip(loaded.input_names, loaded.inputs, strict=True) if loaded else ()
    for number, (name, tensor) in enumerate(named, 1):
        key = token_of(name)
        if tensor.shape:
            key += f"_{number}" * (key in found)
            found[key] = {"shape": tensor.shape, "dtype": tensor.dtype}
    return found
