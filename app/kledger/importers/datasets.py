"""The records of FlashInfer-Bench and SOL-ExecBench, gathered from their files and joined."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Generic, TypeVar

from kledger.importers.disk_buffer import DiskBuffer
from kledger.importers.entries import Entry, Note, Record, Rejected, Run, Source
from kledger_domain.bundles import Artifact
from kledger_domain.datasets.problems import DatasetProblem
from kledger_domain.datasets.records import Definition, Harness, Solution, Trace, Workload
from kledger_domain.datasets.solutions import implementation_of, pack_of, project_of
from kledger_domain.datasets.traces import trace_bundle
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, at_field, invalid
from kledger_domain.functions.definitions import artifact_of
from kledger_domain.limits import Limits
from kledger_domain.manifests.fields import parse
from kledger_domain.units import counted, listed
from kledger_domain.verification.kinds.function import INPUT_MEDIA_TYPE

T = TypeVar("T")

_KEYS = (
    {"definition", "workload"},
    {"definition", "sources"},
    {"reference", "inputs"},
    {"axes", "inputs"},
    {"axes", "uuid"},
)
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid (sha256:[0-9a-f]{64})\s")
_MOST_NAMED = 5


def is_dataset_record(value: Json) -> bool:
    """Whether a record is a dataset's trace, solution, definition or workload."""
    return "apiVersion" not in value and any(value.keys() >= keys for keys in _KEYS)


@dataclass(frozen=True)
class Found(Generic[T]):
    """A record, with where it was read and the folder of its file."""

    item: T
    where: str
    folder: Path


@dataclass(frozen=True)
class InputFile:
    """A workload's tensor file. `path` is None if only its Git LFS pointer is present."""

    digest: str
    path: Path | None


class Datasets:
    """Collects one import's dataset records, and joins traces with them once all are read."""

    def __init__(self, buffer: DiskBuffer, limits: Limits) -> None:
        self._buffer, self._limits = buffer, limits
        self.problems: dict[str, list[Found[DatasetProblem]]] = defaultdict(list)
        self.solutions: dict[tuple[str, str], list[Found[Solution]]] = defaultdict(list)
        self.workloads: list[Found[tuple[str | None, Workload]]] = []
        """Each workload with its definition's name, or None where SOL-ExecBench omits that."""
        self._named: set[tuple[str, str, Path]] = set()
        self._absent: set[str] = set()
        self.input_file = cache(_input_file)

    def add(self, record: Record, source: Source) -> None:
        """Keep a record. Raises `Refusal` for a malformed one."""
        value, where = record.value, record.where
        folder = Path(os.path.abspath(source.path)).parent if source.path else Path.cwd()
        if "sources" in value:
            solution = _with_contents(parse(Solution, value), folder, self._limits)
            pack_of(solution)
            self.solutions[solution.definition, solution.name].append(
                Found(solution, where, folder)
            )
        elif "reference" in value:
            problem = DatasetProblem(parse(Definition, value))
            self.problems[problem.definition.name].append(Found(problem, where, folder))
        elif "workload" not in value:
            self.workloads.append(Found((None, parse(Workload, value)), where, folder))
        elif (trace := parse(Trace, value)).evaluation is None:
            self.workloads.append(Found((trace.definition, trace.workload), where, folder))
        elif trace.solution is None:
            raise invalid("A trace with an evaluation must name its solution.", "solution")
        else:
            self._buffer.put("trace", "", [where, str(folder), trace.model_dump(mode="json")])
            self._named.add((trace.definition, trace.solution, folder))

    def traces(self) -> Iterator[Found[Trace]]:
        """The traces that have an evaluation, in the order in which they were read."""
        for where, folder, value in self._buffer.unused("trace"):
            yield Found(parse(Trace, value), where, Path(folder))

    def files_wanted(self) -> list[Path]:
        """The nearby files that may hold the definitions and solutions that traces still lack."""
        lacking = {
            folder
            for definition, solution, folder in self._named
            if definition not in self.problems or (definition, solution) not in self.solutions
        }
        found = {
            path
            for folder in lacking
            for pattern in ("definition*.json", "solution*.json")
            for path in folder.glob(pattern)
        }
        for root in set(filter(None, map(root_of, lacking))):
            found |= {*root.glob("definitions/**/*.json"), *root.glob("solutions/**/*.json")}
        return sorted(found)

    def entries(self) -> Iterator[Entry]:
        """Yield a run for each trace, and what the report should say. Call it last."""
        for trace in self.traces():
            try:
                yield Run(trace.where, self._bundle(trace))
            except Refusal as refusal:
                yield Rejected(trace.where, str(refusal))
        if self._named:
            yield Note("A trace's time has no zone unless it states one, and is taken as UTC.")
        if self._absent:
            files, names = counted(len(self._absent), "input file"), sorted(self._absent)
            yield Note(
                f"Some traces cannot be rerun, as they lack {files}: {listed(names, _MOST_NAMED)}. "
                "Each must be in the dataset, not just a Git LFS pointer, and be no larger than "
                "KLEDGER_MAX_BLOB_BYTES."
            )
        if not self._named and (self.problems or self.solutions or self.workloads):
            yield Note(
                "The dataset's files hold no trace with an evaluation, so they add no run. "
                "To time its solutions here: kledger measure FOLDER --submit"
            )

    def workload(
        self, problem: DatasetProblem, stated: Workload, harness: Harness, folder: Path
    ) -> Json:
        """A workload's manifest, which names its input files by digest. Raises `Refusal`."""

        def digest_of(name: str) -> str | None:
            file = self.input_file(folder, name)
            return file.digest if file else None

        return problem.workload(stated, harness, digest_of)

    def _bundle(self, found: Found[Trace]) -> Json:
        trace, folder = found.item, found.folder
        problem = nearest(self.problems.get(trace.definition, ()), folder, trace.definition)
        named = trace.definition, trace.solution or ""
        solution = nearest(self.solutions.get(named, ()), folder, named[1])
        if problem is None or solution is None:
            lacking = f"solution {named[1]}" if problem else f"definition {named[0]}"
            advice = "Import the dataset's whole folder, or name that file in the same command."
            raise invalid(f"The trace names the {lacking}, which this import lacks. {advice}")
        pack, operation = pack_of(solution), problem.operation
        with at_field("workload"):
            workload = self.workload(problem, trace.workload, solution.harness, folder)
        definitions = {
            "workload": workload,
            "implementation": implementation_of(solution, pack, operation),
        }
        files = [artifact_of(problem.pack), artifact_of(pack), *self._inputs(trace, folder)]
        return trace_bundle(trace, solution.harness, definitions, files) | {
            "operation": operation,
            "project": project_of(solution),
        }

    def _inputs(self, trace: Trace, folder: Path) -> Iterator[Artifact]:
        for name in trace.workload.files:
            file = self.input_file(folder, name)
            if file and file.path and file.path.stat().st_size <= self._limits.max_blob_bytes:
                yield Artifact.of(file.path.name, INPUT_MEDIA_TYPE, file.path.read_bytes())
            else:
                self._absent.add(name)


def nearest(options: Sequence[Found[T]], folder: Path, name: str) -> T | None:
    """Pick the record nearest to `folder` among those with one name. Refuses an ambiguous tie."""
    closeness = partial(_closeness, folder)
    best = max(map(closeness, options), default=None)
    near = [option for option in options if closeness(option) == best]
    if other := next((one for one in near if one.item != near[0].item), None):
        raise invalid(f"{near[0].where} and {other.where} are both {name}. Keep one of them.")
    return near[0].item if near else None


def _closeness(folder: Path, found: Found[T]) -> tuple[int, int]:
    """How many folders two paths share, first as a prefix and then anywhere.

    FlashInfer-Bench files a trace and its solution under the same author's name.
    """
    shared = Path(os.path.commonpath([folder, found.folder])).parts
    return len(shared), len(set(folder.parts) & set(found.folder.parts))


def root_of(folder: Path) -> Path | None:
    """The root of the FlashInfer-Bench dataset that contains this folder, or None."""
    return next((p for p in (folder, *folder.parents) if (p / "definitions").is_dir()), None)


def _inside(folder: Path, name: str) -> Path | None:
    """Resolve a file that a record names, but only inside `folder`: its bytes get published."""
    try:
        path = (folder / name).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def _input_file(folder: Path, name: str) -> InputFile | None:
    """Find an input file under its dataset's root or `folder`, by any suffix of its path."""
    parts = Path(name).parts
    for base in filter(None, (root_of(folder), folder)):
        for start in range(len(parts)) if name.endswith(".safetensors") else ():
            if path := _inside(base, os.path.join(*parts[start:])):
                try:
                    with path.open("rb") as file:
                        if pointer := _LFS_POINTER.match(file.read(200)):
                            return InputFile(pointer[1].decode(), None)
                        file.seek(0)
                        digest = hashlib.file_digest(file, "sha256").hexdigest()
                except OSError as error:
                    raise invalid(f"{path} cannot be read: {error.strerror}.") from None
                return InputFile(f"sha256:{digest}", path)
    return None


def _with_contents(solution: Solution, folder: Path, limits: Limits) -> Solution:
    sources = []
    for index, source in enumerate(solution.sources):
        content = source.content
        if not content and (path := _inside(folder, source.path)):
            if any(part.startswith(".") for part in path.relative_to(folder.resolve()).parts):
                message = f"{source.path} is a hidden file, and would be published."
                raise invalid(f"{message} Rename it, or give its content.", "sources", index)
            limits.check("max_blob_bytes", path.stat().st_size, f"{path.name} has {{}} bytes")
            content = path.read_text(encoding="utf-8-sig", errors="replace")
        if content is None:
            message = f"It has no content, and {source.path} is not beside the solution."
            raise invalid(message, "sources", index)
        sources.append(source.model_copy(update={"content": content}))
    return solution.model_copy(update={"sources": sources})
