"""Jobs measured on this machine, as complete bundles that an agent can rerun."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kledger_agent.measuring.bundles import error_bundle, run_bundle
from kledger_agent.measuring.errors import HostError, MeasurementError, NotChecked
from kledger_agent.measuring.job import Code, Host, Job, SourceFile
from kledger_agent.measuring.measurement import Measurement
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.rounds import measure, precompile
from kledger_agent.protocol.messages import Role
from kledger_domain.bundles import Artifact, parse_bundle
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.evidence.comparison import Speedup
from kledger_domain.evidence.findings import findings_in
from kledger_domain.evidence.memory import peak_in
from kledger_domain.evidence.speedups import speedup_in
from kledger_domain.kernelbench.definitions import (
    OUTPUT_AXIS,
    Input,
    ModuleFile,
    ProblemShape,
    implementation_of,
    operation_of,
    pytorch_project,
    workload_of,
)
from kledger_domain.kernelbench.module_reader import read_module
from kledger_domain.limits import Limits
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.envelope import manifest
from kledger_domain.verification.kinds import KINDS
from kledger_domain.verification.kinds.function import INPUT_MEDIA_TYPE
from kledger_domain.verification.kinds.module import CANDIDATE
from kledger_domain.verification.rules.common import workload_mismatch
from kledger_domain.verification.samples import RawSamples, parse_samples, samples_of

R = TypeVar("R")
SOURCE = {"slug": "kernelledger", "name": "Measured with KernelLedger"}

# An operation must have an input, also where none is known.
_UNKNOWN_INPUTS = ProblemShape((Input("unspecified", (OUTPUT_AXIS,), "unspecified"),))
Outcome = Measurement | MeasurementError


@dataclass(frozen=True)
class MeasuredRun:
    """One side of a job: its bundle, and the measurement or the error behind it."""

    role: Role
    file_name: str
    outcome: Outcome
    bundle: Json = field(repr=False)
    neighbours: Sequence[str] = ()
    """What the measured files import from beside them. The bundle then carries no source."""

    @property
    def status(self) -> str:
        """The run's status, such as `passed` or `compile_error`."""
        return self.outcome.status

    @cached_property
    def samples(self) -> RawSamples | None:
        """The run's raw samples; None where an error ended the measurement."""
        return samples_of(parse_bundle(self.bundle, Limits()))

    @property
    def speedup(self) -> Speedup | None:
        """A candidate's speed-up over its reference, with its interval, if it has one."""
        return speedup_in(self.samples)

    @property
    def peak_bytes(self) -> int | None:
        """One call's peak memory beyond its inputs, if the run passed and was timed."""
        return peak_in(self.bundle["run"]["spec"].get("measurements", ()))

    @property
    def findings(self) -> dict[str, str]:
        """Each warning that follows from its samples, by its code."""
        return {f.code: f.message for f in findings_in(self.samples)} if self.samples else {}

    @property
    def cause(self) -> str | None:
        """Why the run did not pass; None if it did."""
        return self.outcome.cause


def read_source(path: Path) -> SourceFile:
    """Read a Python file to be measured. Raises `Refusal` if it cannot be read."""
    try:
        return SourceFile(path.read_bytes(), path)
    except OSError as error:
        message = f"{path}: {error.strerror}. Give the path of a Python file."
        raise Refusal(ErrorCode.NOT_FOUND, message) from None


def measure_job(job: Job, host: Host, others: Sequence[SourceFile] = ()) -> list[MeasuredRun]:
    """Measure a job, and `others` as further candidates. Returns the reference's run, then theirs.

    A failure gives a run too, unless the host cannot measure at all: that raises `Refusal`.
    """
    jobs = [job, *(replace(job, candidate=other) for other in others)]
    outcomes = [_attempt(one, host, measure) for one in jobs]
    # Times taken beside a failing candidate are not to be trusted.
    usable = (found for found in outcomes if found.status == "passed" or _of_reference(found))
    alone = replace(job, candidate=None, find_weakness=True)
    reference, device = next(usable, None) or _attempt(alone, host, measure), host.device
    definitions = _describe(job, device, reference)
    return [_result(job, device, "reference", reference, *definitions)] + [
        _result(one, device, "candidate", outcome, *definitions)
        for one, outcome in zip(jobs, outcomes, strict=True)
        if one.candidate
    ]


def measure_candidate(job: Job, host: Host) -> list[MeasuredRun]:
    """Like `measure_job`, but with the reference's run only if it was timed with the candidate."""
    return _runs_of(job, host, _attempt(job, host, measure))


def build_candidate(job: Job, host: Host) -> list[MeasuredRun]:
    """Build a candidate's extension without the GPU. Returns its run only if that fails."""
    failure = _attempt(job, host, precompile)
    return _runs_of(job, host, failure) if failure else []


def _runs_of(job: Job, host: Host, outcome: Outcome) -> list[MeasuredRun]:
    definitions = _describe(job, host.device, outcome)
    timed = isinstance(outcome, Measurement) and outcome.samples
    roles: list[Role] = ["reference", "candidate"] if timed else ["candidate"]
    return [_result(job, host.device, role, outcome, *definitions) for role in roles]


def _attempt(job: Job, host: Host, step: Callable[[Job, Host], R]) -> R | MeasurementError:
    try:
        return step(job, host)
    except HostError as error:
        raise invalid(error.cause) from None
    except MeasurementError as error:
        if error.status == "cancelled":
            raise
        return error


def _of_reference(outcome: Outcome) -> bool:
    return isinstance(outcome, MeasurementError) and outcome.role == "reference"


def _file(source: SourceFile) -> ModuleFile:
    name = source.path.name if source.path else source.name
    # A file's name may hold bytes that are no text.
    return ModuleFile.of(name.encode(errors="replace").decode(), source.content)


def _describe(job: Job, device: Probe, outcome: Outcome) -> tuple[Json, Json]:
    """The operation and workload, read from the module's text, or else from the inputs it made."""
    if job.definitions:
        return job.definitions
    ran = None if isinstance(outcome, MeasurementError) else outcome.loaded
    try:
        shape = read_module(job.reference.content)
        as_read = _definitions(job, shape, ran.precision if ran else job.conditions.precision)
        bundle = parse_bundle(_result(job, device, "reference", outcome, *as_read).bundle, Limits())
        samples = bundle.content(bundle.run.spec.samples_digest)
        if samples is None or not workload_mismatch(bundle, parse_samples(samples).ran):
            return as_read
    except Refusal:
        pass
    tensors = [tensor for tensor in ran.inputs if tensor.shape] if ran else []
    inputs = (Input(f"input_{n}", tuple(t.shape), t.dtype) for n, t in enumerate(tensors, 1))
    return _definitions(job, ProblemShape(tuple(inputs)), None)


def _definitions(job: Job, shape: ProblemShape, precision: str | None) -> tuple[Json, Json]:
    stated = shape if shape.inputs else _UNKNOWN_INPUTS
    operation = operation_of(stated, _file(job.reference), precision=precision)
    return operation, workload_of(shape, operation)


def _module_code(job: Job, role: Role, operation: Json, file: ModuleFile) -> Code:
    if role == "reference":
        return Code(implementation_of(operation, file, interface=job.interface), pytorch_project())
    project = manifest("SoftwareProject", "custom-kernels", None, {"name": "Custom kernels"})
    return Code(implementation_of(operation, file, interface=CANDIDATE), project)


def _result(
    job: Job,
    device: Probe,
    role: Role,
    outcome: Outcome,
    operation: Json,
    workload: Json,
) -> MeasuredRun:
    unchecked = isinstance(outcome, NotChecked)
    if (
        isinstance(outcome, MeasurementError)
        and outcome.role == "reference" != role
        and not unchecked
    ):
        outcome = MeasurementError("invalid_reference", outcome.cause)
    imported = outcome.neighbours if isinstance(outcome, Measurement) else {}
    neighbours = sorted({*imported.get("reference", ()), *imported.get(role, ())})
    sources = [job.reference, *([job.candidate] if role == "candidate" and job.candidate else [])]
    own = _file(sources[-1])
    implementation, project = sources[-1].code or _module_code(job, role, operation, own)
    names = {
        "workloadDigest": parse_manifest(workload).digest,
        "implementationDigest": parse_manifest(implementation).digest,
    }
    subjects = (operation["metadata"]["title"], implementation["metadata"]["title"])
    title = " · ".join((*subjects, device.card))
    if isinstance(outcome, MeasurementError):
        bundle = error_bundle(outcome, device, job, title, names)
    else:
        bundle = run_bundle(outcome, role, title, names)
    # A part of the source would make the run REPRODUCIBLE, though nobody could run it from that.
    whole = [] if neighbours else sources
    media_type = KINDS[job.kind].MEDIA_TYPE
    files = {s.digest: Artifact.of(_file(s).file_name, media_type, s.content) for s in whole}
    files |= {
        file.digest: Artifact.of(file.name, INPUT_MEDIA_TYPE, file.content)
        for file in job.input_files
        if len(file.content) <= Limits().max_blob_bytes
    }
    bundle |= {
        "project": project,
        "operation": operation,
        "workload": workload,
        "implementation": implementation,
        "artifacts": [file.document() for file in files.values()] + bundle["artifacts"],
        "provenance": {"source": dict(SOURCE)},
    }
    return MeasuredRun(role, own.file_name, outcome, bundle, neighbours)
