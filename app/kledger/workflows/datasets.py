"""Planning the jobs of datasets: which workloads and solutions each definition has."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from kledger.importers.datasets import Datasets, Found, nearest, root_of
from kledger.importers.entries import Options, Rejected, Source, Unrecognised
from kledger.importers.folders import files_under
from kledger.importers.reader import Reader
from kledger.settings import read_settings
from kledger.workflows.session import Session
from kledger.workflows.sweep import note_left_out
from kledger_agent.measuring.job import Batch, batches_from
from kledger_agent.measuring.sources.datasets import DatasetCase, DatasetPlanner
from kledger_agent.measuring.sources.locating import locate, names_a_function
from kledger_agent.measuring.sources.private_files import private_among
from kledger_agent.measuring.sources.sweeps import Narrowing, SweepPlanner, narrowed
from kledger_domain.conditions import Conditions
from kledger_domain.datasets.problems import DatasetProblem
from kledger_domain.datasets.records import Harness, Solution, Workload
from kledger_domain.errors import Refusal, invalid
from kledger_domain.manifests import WorkloadCase
from kledger_domain.manifests.fields import parse
from kledger_domain.units import listed

_Listed = Found[tuple[Workload, Harness]]


def is_dataset(path: Path) -> bool:
    """Whether a path is a definition's file, or a folder of FlashInfer-Bench or SOL-ExecBench."""
    if not os.path.isdir(path):
        return path.suffix.lower() == ".json"
    listing = (file.parent.glob("workload*") for file in path.glob("**/definition.json*"))
    return any(path.glob("definitions/**/*.json*")) or any(map(any, listing))


class DatasetFolders:
    """The datasets that were named. `candidates` are solutions, by name or file, or functions."""

    def __init__(
        self,
        paths: Sequence[Path],
        candidates: Sequence[str],
        narrowing: Narrowing,
        included: Sequence[Path] = (),
    ) -> None:
        self._words, self._included = tuple(map(str, paths)), included
        self._functions = {text: locate(text) for text in candidates if names_a_function(text)}
        named = [text for text in candidates if text not in self._functions]
        self._faults: list[str] = []
        self._private: list[Path] = []
        with closing(Reader(Options(), read_settings(), lambda name, share: None)) as reader:
            self._read = read = reader.datasets
            files = [Path(os.path.abspath(path)) for path in paths if not os.path.isdir(path)]
            self._faults += _faults_in(reader, files)
            self._only = set(read.problems)
            if files and (self._faults or not self._only or len(files) < len(paths)):
                advice = "Name the files of definitions, or else the folders of datasets."
                raise invalid(" ".join(self._faults) or advice, *self._words[:1])
            for folder in {root_of(file.parent) or file.parent for file in files} or paths:
                found = list(files_under(folder))
                private = private_among(folder, [f for f in found if isinstance(f, Path)])
                self._private += private.difference(files)
                self._faults += _faults_in(
                    reader, (f for f in found if not (isinstance(f, Path) and f in private))
                )
            self._workloads = self._workloads_by_problem()
            chosen = [self._solution(reader, text) for text in named]
        if not candidates:
            chosen = [(one.item.name, one) for same in read.solutions.values() for one in same]
        self._solutions: dict[DatasetProblem, dict[str, Solution]] = defaultdict(dict)
        for text, one in chosen:
            if problem := self._problem(one.item.definition, one):
                own = self._solutions[problem]
                if one.item not in own.values():
                    own[one.where.rpartition(":")[0] if text in own else text] = one.item
        if named:
            self._workloads = {p: w for p, w in self._workloads.items() if p in self._solutions}
        for name, wanted in narrowing.items() if self._workloads else ():
            self._narrow(name, wanted)
        if not any(self._workloads.values()):
            why = " ".join(self._faults) or "It needs a definition and a workload of it"
            why += "" if self._faults else " with those axes." if narrowing else "."
            why += f" git ignores {listed(self._private, 5)}." if self._private else ""
            raise invalid(f"There is nothing to measure. {why}", *self._words[:1])
        if self._functions and len(self._workloads) > 1:
            raise invalid("A function computes one definition, and there are several here.")

    def batches(self, session: Session, conditions: Conditions) -> list[Batch]:
        """The jobs of all that can run here. The session is told of what cannot."""
        for fault in self._faults:
            session.leave_out(fault)
        if names := listed(sorted(map(os.path.relpath, self._private)), 10):
            advice = "To measure such a definition or solution, name its file."
            session.progress.note(f"Left out, as git ignores them: {names}. {advice}")
        functions = SweepPlanner(session.host, session.new_folder, self._included)
        planner = DatasetPlanner(session.host, session.new_folder, session.leave_out)
        batches: list[Batch] = []
        with session.progress.activity("Building the solutions"):
            for problem, workloads in self._workloads.items():
                cases = list(self._cases(problem, workloads, session))
                if not (jobs := list(planner.jobs(problem, cases, conditions))):
                    continue
                sources = list(planner.solutions(jobs[0], self._solutions[problem]))
                sources += [
                    functions.candidate(jobs, located, text)
                    for text, located in self._functions.items()
                ]
                if sources or not self._solutions[problem]:
                    prefix = f"{problem.definition.name}: " * (len(self._workloads) > 1)
                    batches += batches_from(jobs, sources, prefix)
        note_left_out(session, functions)
        if not batches:
            raise invalid("Nothing was measured.")
        return batches

    def _problem(self, name: str | None, found: Found[Any]) -> DatasetProblem | None:
        """A record's definition: that of its name or, for a workload without one, of its folder."""
        problems = self._read.problems
        if name and self._only and name not in self._only:
            return None
        beside = [one for same in problems.values() for one in same if one.folder == found.folder]
        try:
            options = problems.get(name, ()) if name else beside
            if problem := nearest(options, found.folder, name or "definitions in its folder"):
                return problem if problem.definition.name in (self._only or problems) else None
            self._faults.append(f"{found.where}: Its definition {name or 'file'} was not found.")
        except Refusal as refusal:
            self._faults.append(f"{found.where}: {refusal}")
        return None

    def _workloads_by_problem(self) -> dict[DatasetProblem, list[_Listed]]:
        """Each definition's listed workloads, or else those of its traces."""
        found: dict[DatasetProblem, list[_Listed]] = defaultdict(list)
        for one in self._read.workloads:
            name, workload = one.item
            harness = Harness.SOL if workload.tolerance or not name else Harness.FLASHINFER
            if problem := self._problem(name, one):
                found[problem].append(Found((workload, harness), one.where, one.folder))
        listed_already = set(found)
        for trace in self._read.traces():
            workload, problem = trace.item.workload, self._problem(trace.item.definition, trace)
            harness = Harness.SOL if workload.tolerance else Harness.FLASHINFER
            if problem and problem not in listed_already:
                found[problem].append(Found((workload, harness), trace.where, trace.folder))
        return dict(found)

    def _solution(self, reader: Reader, text: str) -> tuple[str, Found[Solution]]:
        if os.path.isfile(text) and (faults := list(_faults_in(reader, [Path(text)]))):
            raise invalid(" ".join(faults))
        known = [one for same in self._read.solutions.values() for one in same]
        for one in known:
            if text == one.item.name or one.where.startswith(f"{Path(text)}:"):
                return text, one
        names = listed(sorted({one.item.name for one in known}), 20) or "none"
        advice = "Give a solution's name or file, or FILE.py:FUNCTION."
        raise invalid(f"{text} is not a solution. {advice} There are: {names}.", "--candidate")

    def _narrow(self, name: str, wanted: Sequence[str]) -> None:
        labels: dict[str, dict[str, None]] = defaultdict(dict)
        for one in (one for workloads in self._workloads.values() for one in workloads):
            for axis, size in one.item[0].axes.items():
                labels[axis.lower()][str(size)] = None
        axis, kept = narrowed({axis: list(sizes) for axis, sizes in labels.items()}, name, wanted)

        def is_kept(one: _Listed) -> bool:
            return any(a.lower() == axis and str(n) in kept for a, n in one.item[0].axes.items())

        narrow = {p: list(filter(is_kept, workloads)) for p, workloads in self._workloads.items()}
        self._workloads = {problem: kept for problem, kept in narrow.items() if kept}

    def _cases(
        self, problem: DatasetProblem, workloads: Sequence[_Listed], session: Session
    ) -> Iterator[DatasetCase]:
        seen: set[str] = set()
        for one in workloads:
            stated, harness = one.item
            try:
                case = parse(
                    WorkloadCase, self._read.workload(problem, stated, harness, one.folder)
                )
                files = _paths(self._read, stated, one.folder)
            except Refusal as refusal:
                session.leave_out(f"{one.where} was not measured: {refusal}")
                continue
            if case.digest not in seen:
                seen.add(case.digest)
                axes = (f"--axis={axis}={size}" for axis, size in stated.axes.items())
                yield DatasetCase(case, files, (*self._words, *axes))


def _paths(read: Datasets, workload: Workload, folder: Path) -> list[Path]:
    files: Mapping[str, Path | None] = {
        name: file.path if (file := read.input_file(folder, name)) else None
        for name in workload.files
    }
    if lacking := [name for name, path in files.items() if path is None]:
        advice = "Put it in the dataset's folder, or fetch it with `git lfs pull`."
        raise invalid(f"Its input file {lacking[0]} is missing. {advice}")
    return list(filter(None, files.values()))


def _faults_in(reader: Reader, files: Iterable[Path | Rejected | Unrecognised]) -> Iterator[str]:
    for file in files:
        found = reader.read(Source(str(file), file, True)) if isinstance(file, Path) else [file]
        for entry in found:
            if isinstance(entry, Rejected):
                yield f"{entry.where}: {entry.reason}"
