"""What to measure, and where."""

import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.processes.children import TimeLimit
from kledger_agent.measuring.processes.kept_references import KeptReferences
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json, digest_bytes
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.functions.definitions import Function
from kledger_domain.verification.checks import LOOSE_TOLERANCE
from kledger_domain.verification.kinds import module
from kledger_domain.verification.rules.common import PROCESSES

_PROBLEMS = Path(__file__).resolve().parent.parent / "problems"


def builtin_path(name: str) -> Path:
    """The file of a built-in problem, such as `layernorm` or `demo`."""
    known = {path.stem: path for path in _PROBLEMS.glob("[a-z]*.py")}
    if name not in known:
        message = f"There is no built-in problem {name!r}. There are {', '.join(sorted(known))}."
        raise Refusal(ErrorCode.NOT_FOUND, message)
    return known[name]


def is_builtin(source: bytes) -> bool:
    """Whether a file is one of the built-in problems."""
    return any(path.read_bytes() == source for path in _PROBLEMS.glob("[a-z]*.py"))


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
    """Its implementation's and project's manifests, unless they follow from its content."""
    words: tuple[str, ...] = ()
    """The arguments that name it to `kledger measure`, where its path does not."""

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
    """The seed of every trial, to repeat a mismatch. By default each trial has a fresh one."""
    loose_tolerance: float = LOOSE_TOLERANCE
    """The tolerance of the harness that first passed the candidate."""
    loose_share: float = 0
    """The share of an output's elements that that harness allows to be wrong."""
    find_weakness: bool = False
    """Whether to find out if the problem is weak even where there is no candidate."""
    profile: bool = True
    """Whether to find out for how much of a call a GPU is busy. It takes a second or two."""
    strict: bool = False
    """Whether a wrong answer beyond the problem as stated is a failure."""
    sanitize: bool = False
    """Whether one call runs under compute-sanitizer's memcheck and racecheck."""
    count_lines: bool = False
    """Whether to count the candidate's lines that a call runs."""
    stops_early: bool = False
    """Whether timing ends once the speed-up's interval is narrow. A rerun takes every sample."""
    one_thread: bool = False
    """Whether torch is kept to one thread. No bundle states that, so no such time is recorded."""
    kind: str = module.NAME
    point: Json | None = None
    """Which of a function's workloads to run, as the harness is told it."""
    input_files: Sequence[SourceFile] = ()
    """The files of tensors that the point names by digest."""
    definitions: tuple[Json, Json] | None = None
    """The operation and the workload, where they do not follow from the reference's text."""

    @property
    def may_build(self) -> bool:
        """Whether the candidate may have a C++ or CUDA extension, which builds without a GPU."""
        content = self.candidate.content if self.candidate else b""
        is_pack = bool(content) and self.kind != module.NAME
        return b"cpp_extension" in content or (is_pack and "build" in json.loads(content))

    def hides_launch_on(self, device: Probe) -> bool:
        """Whether cache flushes will hide the launch latency, which only a GPU's timer can do."""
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


@dataclass(frozen=True)
class Host:
    """Where jobs run: the device, the paths that their code must not see, and the limits."""

    device: Probe
    hidden: Sequence[Path] = ()
    cancel: threading.Event | None = None
    """Setting it ends every job in progress."""
    settings: MeasuringSettings = field(default_factory=MeasuringSettings.read)
    shown: Sequence[Path] = ()
    """Files that the user has named for jobs to read."""
    own_code: bool = False
    """Whether the jobs run the user's own files, which may run where nothing can confine them."""
    references: KeptReferences | None = None
    """Where a module's reference is kept from one job to the next."""
    time_limit: TimeLimit | None = None
    """What bounds the work of the one candidate that this host is given."""
