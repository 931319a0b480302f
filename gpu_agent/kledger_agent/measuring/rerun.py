"""Measuring a claim again as its plan says, from the files that came with it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kledger_agent.measuring.bundles import run_bundle
from kledger_agent.measuring.errors import HostError, MeasurementError
from kledger_agent.measuring.job import Code, Host, Job, SourceFile, builtin_path
from kledger_agent.measuring.measurement import Measurement
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.rounds import measure
from kledger_agent.measuring.sources.datasets import at_workload
from kledger_domain.bundles import Bundle
from kledger_domain.datasets.problems import DatasetProblem
from kledger_domain.digests import Json, digest_bytes
from kledger_domain.errors import Refusal
from kledger_domain.functions.definitions import Function
from kledger_domain.functions.packs import parse_pack
from kledger_domain.manifests import WorkloadCase
from kledger_domain.verification.hardware import satisfies
from kledger_domain.verification.kinds import KINDS, function, module
from kledger_domain.verification.samples import ControlResult
from kledger_domain.verification.verdicts import Plan


def rerun_claim(
    claim: Bundle,
    plan: Plan,
    device: Probe,
    *,
    hidden: Sequence[Path] = (),
    cancel: threading.Event | None = None,
    controls: Sequence[ControlResult] = (),
) -> Json:
    """Measure a claim again and return the new run's bundle. Raises `MeasurementError`.

    A wrong or cheating candidate gives a bundle too.
    """
    elsewhere = not satisfies(device.hardware, claim.environment.spec.hardware)
    job = replace(planned_job(claim, plan), count_lines=elsewhere)
    try:
        measurement = _measure(job, Host(device, hidden, cancel))
    except (Refusal, OSError) as error:
        # A setting, or something that the system would not give: no user code runs in the parent.
        raise HostError("runtime_error", str(error)) from None
    assert claim.implementation
    assert claim.operation
    subject = claim.implementation.metadata.title or claim.implementation.metadata.name
    if (problem := claim.operation.metadata.title) and problem not in subject:
        subject = f"{problem} · {subject}"
    names = {
        "workloadDigest": claim.run.spec.workload_digest,
        "implementationDigest": claim.run.spec.implementation_digest,
    }
    title = f"{subject[:120]} · rerun on {device.card}"
    return run_bundle(
        measurement, "candidate" if job.candidate else "reference", title, names, controls
    )


def _measure(job: Job, host: Host) -> Measurement:
    try:
        return measure(job, host)
    except MeasurementError as error:
        if not (job.conditions.cast_inputs and error.status == "invalid_reference"):
            raise
    # The claim has a time, so its harness cannot have cast what the reference needs as integers.
    return measure(replace(job, conditions=replace(job.conditions, cast_inputs=False)), host)


def planned_job(claim: Bundle, plan: Plan) -> Job:
    """The job that measures a claimed run again, as its plan says. Raises `MeasurementError`."""
    if plan.kind not in JOB_KINDS or plan.interface not in KINDS[plan.kind].INTERFACES:
        cause = f"This agent cannot run the interface {plan.interface!r}. Upgrade the agent."
        raise MeasurementError("runtime_error", cause)
    if plan.builtin:
        reference = SourceFile(builtin_path(plan.builtin).read_bytes())
    else:
        reference = _source(claim, plan.reference)
    job = Job(
        reference,
        candidate=_source(claim, plan.candidate) if plan.candidate else None,
        kind=plan.kind,
        interface=plan.interface,
        conditions=plan.conditions(),
        builtin=plan.builtin,
        timed=not plan.check_only,
        loose_tolerance=plan.loose_tolerance,
    )
    return JOB_KINDS[plan.kind](job, claim)


def _module_job(job: Job, claim: Bundle) -> Job:
    return replace(job, interface=module.EAGER) if job.candidate else job


def _function_job(job: Job, claim: Bundle) -> Job:
    assert claim.operation and claim.implementation and isinstance(claim.workload, WorkloadCase)
    operation, pack = claim.operation.normalised, parse_pack(job.reference.content)
    reference = SourceFile.of_function(Function(pack), operation)
    # The same bytes, whichever program wrote them.
    reference = replace(job.reference, code=reference.code)
    if candidate := job.candidate:
        project = Function(parse_pack(candidate.content)).project(operation)
        code = Code(
            claim.implementation.normalised, claim.project.normalised if claim.project else project
        )
        candidate = replace(candidate, code=code)
    job = replace(
        job,
        reference=reference,
        candidate=candidate,
        interface=function.REFERENCE,
        point=function.point_of(claim.workload),
        definitions=(operation, claim.workload.normalised),
        input_files=[_source(claim, digest) for digest in claim.workload.input_files],
    )
    return (
        at_workload(job, DatasetProblem.of_pack(pack), claim.workload) if pack.definition else job
    )


JOB_KINDS: dict[str, Callable[[Job, Bundle], Job]] = {
    module.NAME: _module_job,
    function.NAME: _function_job,
}
"""The kinds of claim that an agent offers to rerun, with what completes each one's job."""


def _source(claim: Bundle, digest: str) -> SourceFile:
    content = claim.content(digest)
    if content is None or digest_bytes(content) != digest:
        cause = f"The claim came without the source file that it names ({digest})."
        raise MeasurementError("incomplete_evidence", cause)
    return SourceFile(content, name=next(f.name for f in claim.artifacts if f.digest == digest))
