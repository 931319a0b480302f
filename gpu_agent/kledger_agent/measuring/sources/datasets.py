"""Turning a dataset's definition into jobs, one for each workload that this host can run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kledger_agent.measuring.errors import NotChecked
from kledger_agent.measuring.job import Code, Host, Job, SourceFile
from kledger_agent.measuring.sources.dry_run import dry_run
from kledger_agent.protocol.messages import Role
from kledger_domain.conditions import Conditions
from kledger_domain.datasets.problems import DatasetProblem
from kledger_domain.datasets.records import Solution
from kledger_domain.datasets.solutions import (
    foreign_binding,
    implementation_of,
    pack_of,
    project_of,
)
from kledger_domain.functions.definitions import Function
from kledger_domain.manifests import WorkloadCase
from kledger_domain.verification.checks import stated_share, stated_tolerance
from kledger_domain.verification.kinds import function


@dataclass(frozen=True)
class DatasetCase:
    """One workload, with its input files and the words by which `kledger measure` finds it."""

    workload: WorkloadCase
    files: Sequence[Path]
    words: tuple[str, ...]


def at_workload(job: Job, problem: DatasetProblem, workload: WorkloadCase) -> Job:
    """The job at one of a dataset's workloads, with what that dataset's own check allows."""
    return replace(
        job,
        point=problem.point(workload),
        loose_tolerance=stated_tolerance(workload),
        loose_share=stated_share(workload),
    )


@dataclass(frozen=True)
class DatasetPlanner:
    """Makes the jobs of definitions. `refuse` is told of what this host cannot run."""

    host: Host
    builds: Callable[[], Path]
    refuse: Callable[[str], None]

    def jobs(
        self, problem: DatasetProblem, cases: Sequence[DatasetCase], conditions: Conditions
    ) -> Iterator[Job]:
        """The reference's job at each workload whose inputs can be made."""
        reference = SourceFile.of_function(
            Function(problem.pack), problem.operation, builds=self.builds()
        )
        plain = Job(
            reference, interface=function.REFERENCE, kind=function.NAME, conditions=conditions
        )
        read = cache(lambda path: SourceFile(path.read_bytes(), path, path.name))
        for case in cases:
            job = replace(
                at_workload(plain, problem, case.workload),
                reference=replace(reference, words=case.words),
                definitions=(problem.operation, case.workload.normalised),
                input_files=list(map(read, case.files)),
            )
            if lack := self._lack(job, "reference"):
                name = f"{problem.definition.name} at {case.workload.metadata.title}"
                self.refuse(f"{name} was not measured: {lack}")
            else:
                yield job

    def solutions(self, job: Job, solutions: Mapping[str, Solution]) -> Iterator[SourceFile]:
        """The solutions that this host can build and call. Each is given under its argument."""
        assert job.definitions
        for text, solution in solutions.items():
            pack = pack_of(solution)
            code = Code(implementation_of(solution, pack, job.definitions[0]), project_of(solution))
            source = SourceFile(pack.content, name=solution.name, builds=self.builds(), code=code)
            if binding := foreign_binding(solution):
                lack: str | None = f"Its binding is {binding}, and only torch's can be built."
            else:
                lack = self._lack(replace(job, candidate=source), "candidate")
            if lack:
                self.refuse(f"{solution.name} was not measured: {lack}")
            else:
                yield replace(source, words=("--candidate", text))

    def _lack(self, job: Job, role: Role) -> str | None:
        """What a side needs and the host lacks. Any other fault is left for the measurement."""
        with dry_run(job, self.host, role) as run:
            if role == "candidate":
                # A package may be imported only when it is needed.
                run.call_at(job.point, job.conditions.passes)
        return run.error.cause if isinstance(run.error, NotChecked) else None
