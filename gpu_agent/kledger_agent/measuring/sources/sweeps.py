"""Turning a sweep and its candidates into jobs, one for each point.

A dry run comes first. It finds the points, the inputs at each, and the files that each side
needs, so that every run of the sweep names the same source.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from kledger_agent.measuring.job import Batch, Host, Job, SourceFile, batches_from
from kledger_agent.measuring.sources.dry_run import DryRun, dry_run
from kledger_agent.measuring.sources.locating import Located, locate_sweep
from kledger_agent.protocol.messages import NO_GRADIENT, Axis, Loaded
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.conditions import Conditions, Pass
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
    """Makes the jobs of sweeps. `builds` gives an empty folder that lasts as long as they do.

    A side that reads an `included` file gets it into its pack, even if it is private.
    """

    def __init__(
        self, host: Host, builds: Callable[[], Path], included: Sequence[Path] = ()
    ) -> None:
        self._host, self._builds = replace(host, shown=included), builds
        self._included = {file.resolve() for file in included}
        self.left_out: set[Path] = set()
        """The files that a side read, and that are not in its pack."""

    def batches(
        self,
        file: Path,
        candidates: Mapping[str, Located],
        narrowing: Narrowing,
        conditions: Conditions,
    ) -> list[Batch]:
        """The jobs of a sweep's file. `candidates` are by the user's words. Raises `Refusal`."""
        sweep = locate_sweep(file)
        first = Job(
            self._source(sweep),
            interface=function.REFERENCE,
            kind=function.NAME,
            conditions=conditions,
        )
        with dry_run(first, self._host, "reference") as run:
            if run.error:
                raise invalid(run.error.cause, str(file))
            axes, parameters = run.child.ask("load", EitherSide.describe_sweep)
            points = points_of(axes, narrowing)
            inputs = [_try_point(run, point, conditions.passes) for point in points]
        problem = self._packed(sweep, run)
        needs_no_module = run.imported <= {sweep.pack.entry}
        if needs_no_module and len(problem.pack.files) + len(problem.pack.binary_files) == 1:
            sweep = sweep.on_its_own()
            problem, _ = sweep.with_files((), ())
        sizes = [axis.key for axis in axes if axis.type == SIZE]
        operation = sweep_operation(problem.pack, sizes, parameters)
        reference = SourceFile.of_function(
            Function(problem.pack), operation, root=sweep.root, builds=first.reference.builds
        )
        jobs = []
        for point, (loaded, passes) in zip(points, inputs, strict=True):
            words = [str(file), *(f"--axis={value.axis}={value.label}" for value in point)]
            own = replace(
                first,
                reference=replace(reference, words=tuple(words)),
                conditions=replace(conditions, passes=passes),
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
        first = replace(jobs[0], candidate=self._source(located), point=None, input_files=files)
        with dry_run(first, self._host, "candidate") as run:
            for job in jobs:
                run.call_at(job.point, job.conditions.passes)
        found = self._packed(located, run, without=sweep)
        assert first.candidate and first.definitions
        operation, builds = first.definitions[0], first.candidate.builds
        source = SourceFile.of_function(found, operation, located.root, builds)
        return replace(source, words=("--candidate", text))

    def _packed(self, located: Located, run: DryRun, without: Path | None = None) -> Function:
        root = located.root or Path()
        imported, opened = (
            [name for name in sorted(names) if root / name != without]
            for names in (run.imported, run.opened)
        )
        found, left_out = located.with_files(imported, opened, self._included)
        self.left_out.update(left_out)
        return found

    def _source(self, located: Located) -> SourceFile:
        return SourceFile(located.pack.content, root=located.root, builds=self._builds())


def _try_point(run: DryRun, point: Point, passes: Pass | None) -> tuple[Loaded | None, Pass | None]:
    """The reference's inputs at a point, and the pass to measure there.

    Unless one is named, it is `full` where inputs require gradients and the reference gives them.
    """
    loaded = run.call_at(_told(point), passes)
    if passes or not (loaded and loaded.requires_grad):
        return loaded, passes
    run.error = None
    run.call_at(_told(point), "full")
    return loaded, None if NO_GRADIENT in str(run.error) else "full"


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
