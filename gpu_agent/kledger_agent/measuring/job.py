"""What to measure, and what came of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from kledger_agent.measuring.errors import Role
from kledger_agent.measuring.probing import Probe
from kledger_agent.protocol.replies import Loaded, WorkCounts
from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json, digest_bytes
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.functions.definitions import Function
from kledger_domain.manifests.run import Status
from kledger_domain.verification.checks import LOOSE_TOLERANCE
from kledger_domain.verification.kinds import module
from kledger_domain.verification.rules.common import PROCESSES
from kledger_domain.verification.samples import Clocks, ControlResult

_PROBLEMS = Path(__file__).resolve().parent.parent / "problems"


def builtin_path(name: str) -> Path:
    """The file of a built-in problem, such as `layernorm` or `demo`."""
    known = {path.stem: path for path in _PROBLEMS.glob("[a-z]*.py")}
    if name not in known:
        message = f"There is no built-in problem {name!r}. There are {', '.join(sorted(known))}."
        raise Refusal(ErrorCode.NOT_FOUND, message)
    return known[name]


class Code(NamedTuple):
    """The manifests that say what a source is, and whose."""

    implementation: Json
    project: Json


@dataclass(frozen=True)
class SourceFile:
    """A Python file to be measured, or a function's source pack."""

    content: bytes = field(repr=False)
    path: Path | None = None
    """Where it lies, if it may import its neighbours. The content is what runs."""
    name: str = "module.py"
    """What it is called where it has no path."""
    root: Path | None = None
    """The folder in which a pack's files lie, if they are to run there."""
    builds: Path | None = None
    """A scratch folder that outlasts one job, so that the next finds the source compiled."""
    code: Code | None = None
    """Its manifests, where they do not follow from the content."""
    words: tuple[str, ...] = ()
    """How `kledger measure` is told of it, where that is not by its path."""

    @classmethod
    def of_function(
        cls,
        function: Function,
        operation: Json,
        root: Path | None = None,
        builds: Path | None = None,
    ) -> "SourceFile":
        """A function, as a way to compute an operation or as that operation's reference."""
        pack, code = (
            function.pack,
            Code(function.implementation(operation), function.project(operation)),
        )
        return cls(pack.content, name=pack.name, root=root, builds=builds, code=code)

    @property
    def digest(self) -> str:
        """The content's digest, as `sha256:...`."""
        return digest_bytes(self.content)


@dataclass(frozen=True)
class Job:
    """What to measure: a reference, perhaps a candidate, and the conditions to run them under."""

    reference: SourceFile
    candidate: SourceFile | None = None
    interface: str = module.EAGER
    """How the reference is run. A candidate is always run as it is."""
    conditions: Conditions = field(default_factory=Conditions)
    processes: int = PROCESSES
    builtin: str | None = None
    count_work: bool = False
    """Whether to count the reference's bytes and FLOPs too."""
    timed: bool = True
    """Without it, a candidate is only checked."""
    seed: int | None = None
    """For the trials of whole outputs, to repeat a miss. By default each has a fresh one."""
    loose_tolerance: float = LOOSE_TOLERANCE
    """That of the harness which first passed the candidate. A miss within it is `loose`."""
    loose_share: float = 0
    """The share of elements which that harness lets miss. So few misses are `loose` too."""
    find_weakness: bool = False
    """Whether to find out if the problem is weak even where there is no candidate."""
    profile: bool = True
    """Whether to find out for how much of a call a GPU is busy. It takes a second or two."""
    count_lines: bool = False
    """Whether to count the candidate's lines that a call runs."""

    one_thread: bool = False
    """Whether torch is kept to one thread. No bundle states that, so no such time is recorded."""
    kind: str = module.NAME
    point: Json | None = None
    """Which of a function's workloads to run, as the harness is told it."""
    input_files: Sequence[SourceFile] = ()
    """The files of tensors that the point names by digest."""
    definitions: tuple[Json, Json] | None = None
    """The operation and the workload, where they do not follow from the reference's text."""

    def covers_launch_on(self, device: Probe) -> bool:
        """Whether flushes will hide the launch delay on this device. Only a card's timer can."""
        return self.conditions.cover_launch and device.is_cuda


@dataclass(frozen=True)
class Batch:
    """One workload's job, with its further candidates."""

    title: str
    job: Job
    others: Sequence[SourceFile] = ()


def batches_from(
    jobs: Sequence[Job], candidates: Sequence[SourceFile], prefix: str = ""
) -> Iterator[Batch]:
    """Each job with all the candidates, titled by its workload."""
    for job in jobs:
        assert job.definitions
        title = prefix + job.definitions[1]["metadata"]["title"]
        yield Batch(title, replace(job, candidate=next(iter(candidates), None)), candidates[1:])


@dataclass
class Measurement:
    """The times and checks that a job gave. `status` and `check` are any candidate's."""

    job: Job
    device: Probe
    confined: bool
    loaded: Loaded
    observed_at: datetime
    at_start: Json
    """The device's reading before any child had opened it."""
    status: Status = "passed"
    check: Json = field(default_factory=lambda: {"outcome": "not_checked"})
    samples: dict[Role, list[list[int]]] = field(default_factory=dict)
    """Nanoseconds by role and process; empty if the candidate was rejected."""
    telemetry: list[dict[Role, Json]] = field(default_factory=list)
    """What each process's raw samples say beside the times. A rejection leaves it in place."""
    clocks: Clocks | None = None
    controls: Sequence[ControlResult] = ()
    tf32_set_by: Role | None = None
    unhealthy: list[str] = field(default_factory=list)
    neighbours: dict[Role, list[str]] = field(default_factory=dict)
    work: WorkCounts | None = None
