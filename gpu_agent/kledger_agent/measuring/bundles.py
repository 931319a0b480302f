"""A measurement as a bundle: run, protocol, environment and raw samples."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Any

import orjson

from kledger_agent.measuring.errors import MeasurementError, NotChecked, without_its_words
from kledger_agent.measuring.job import Job
from kledger_agent.measuring.measurement import Measurement, Round
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.telemetry import clocks_of
from kledger_agent.protocol.messages import Role
from kledger_domain.bundles import SAMPLES_FILE_NAME, Artifact
from kledger_domain.digests import Json
from kledger_domain.evidence.memory import peak_measurement
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.envelope import artifact_ref, manifest
from kledger_domain.manifests.fields import timestamp_of
from kledger_domain.provenance import slugify
from kledger_domain.verification.checks import UNTIMED, CheckDetails
from kledger_domain.verification.kinds import KINDS
from kledger_domain.verification.methods import TIMER_LABEL, Timer
from kledger_domain.verification.protocols import (
    CPU_TIMER,
    CUDA_TIMER,
    measuring_protocol,
)
from kledger_domain.verification.samples import (
    SAMPLES_FORMAT,
    ControlResult,
    HostDetails,
    figures_of,
)


def run_bundle(
    measurement: Measurement,
    role: Role,
    title: str,
    names: Json,
    controls: Sequence[ControlResult] = (),
) -> Json:
    """One side of a measurement as a bundle of run, protocol, environment and samples.

    `names` holds the run's `workloadDigest` and `implementationDigest`.
    """
    content = orjson.dumps(_raw_samples(measurement, role, controls))
    samples = Artifact.of(SAMPLES_FILE_NAME, "application/json", content)
    spec: Json = names | {"status": measurement.status}
    if measurement.samples:
        spec |= figures_of(measurement.samples[role], artifact_ref(samples.digest))
        if role in measurement.peak_bytes:
            spec["measurements"].append(peak_measurement(measurement.peak_bytes[role]))
    else:
        spec["evidence"] = {"rawSamples": artifact_ref(samples.digest)}
        if measurement.status == "passed":
            spec["status"] = UNTIMED
    if role == "candidate":
        # This covers only the problem's own inputs, so a failure on others would be missing.
        error = None if measurement.rejection else measurement.details.maximum_absolute_error
        spec["correctness"] = _without_none(
            comparator="scaled_tolerance", maximumAbsoluteError=error
        )
    job, device = measurement.job, measurement.device
    bundle = _bundle(title, spec, samples, device, job, measurement.observed_at)
    if role == "reference" and job.candidate and not device.is_cuda:
        bundle["run"]["metadata"]["labels"] = {TIMER_LABEL: Timer.BATCHES_IN_TURNS.value}
    return bundle


def error_bundle(error: MeasurementError, device: Probe, job: Job, title: str, names: Json) -> Json:
    """The bundle of a measurement that failed: the error's status, and its cause as the log."""
    cause = without_its_words(error.cause) if error.reads_private else error.cause
    log = Artifact.of("cause.txt", "text/plain", cause.encode())
    status = UNTIMED if isinstance(error, NotChecked) else error.status
    spec = names | {"status": status, "evidence": {"logs": artifact_ref(log.digest)}}
    return _bundle(title, spec, log, device, job, datetime.now(UTC))


def setting_digests(job: Job, device: Probe) -> tuple[str, str]:
    """The digests of the protocol and the environment that a job's runs will have."""
    protocol = measuring_protocol(_timer(device), job.conditions)
    return parse_manifest(protocol).digest, parse_manifest(_environment(device)).digest


def _bundle(
    title: str, spec: Json, artifact: Artifact, device: Probe, job: Job, observed_at: datetime
) -> Json:
    protocol = measuring_protocol(_timer(device), job.conditions)
    environment = _environment(device)
    spec = spec | {
        "protocolDigest": parse_manifest(protocol).digest,
        "environmentDigest": parse_manifest(environment).digest,
        "observedAt": timestamp_of(observed_at),
    }
    name = f"{slugify(title)}-{observed_at:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    return {
        "run": manifest("BenchmarkRun", name, title, spec),
        "protocol": protocol,
        "environment": environment,
        "artifacts": [artifact.document()],
    }


def _timer(device: Probe) -> str:
    return CUDA_TIMER if device.is_cuda else CPU_TIMER


def _without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _environment(device: Probe) -> Json:
    """The environment manifest: only stable facts, so that equal machines share a group."""
    facts = device.facts
    hardware = _without_none(memoryBytes=facts.memory_bytes, count=facts.threads)
    software = _without_none(
        operatingSystem=facts.system,
        driver=facts.driver,
        cudaToolkit=facts.cuda,
        framework={"name": "pytorch", "version": facts.torch},
        libraries={"cudnn": facts.cudnn} if facts.cudnn else None,
    )
    spec = _without_none(
        hardware=device.hardware.document() | hardware,
        software=software,
        settings=_without_none(powerLimitWatts=facts.power_limit_watts) or None,
    )
    title = f"{device.card} · PyTorch {facts.torch}"
    return manifest("ExecutionEnvironment", slugify(title), title, spec)


def _telemetry(measurement: Measurement, one: Round, role: Role) -> Json:
    found, own, base = one.host_load.model_copy(), one.samples[role], one.samples["reference"]
    found.launch_ns = round(median(sample.launch_ns for sample in own))
    found.gpu_busy_ns = one.gpu_busy_ns.get(role)
    if measurement.job.hides_launch_on(measurement.device):
        found.cover_ns = round(median(sample.cover_ns for sample in own))
    if role == "candidate":
        found.reference_ns = [sample.ns for sample in base]
        found.reference_launch_ns = round(median(sample.launch_ns for sample in base))
        found.reference_gpu_busy_ns = one.gpu_busy_ns.get("reference")
    return {"readings": one.readings} | found.document()


def _check(measurement: Measurement, role: Role) -> Json:
    details, rejection = measurement.details, measurement.rejection
    check = {"outcome": "passed"}
    if role == "reference":
        check, both, details = {"outcome": "not_checked"}, details, CheckDetails()
        details.weak = both.weak
        details.tf32_set_by = "reference" if both.tf32_set_by == "reference" else None
    elif rejection:
        outcome = "loose" if rejection.within_claims_tolerance else "failed"
        check = {"outcome": outcome, "cause": rejection.cause}
    whole: Json = check | ({"details": found} if (found := details.document()) else {})
    return _without_words(whole) if measurement.reads_private else whole


def _without_words(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_words(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_words, value))
    return without_its_words(value)[:500] if isinstance(value, str) else value


def _raw_samples(measurement: Measurement, role: Role, controls: Sequence[ControlResult]) -> Json:
    job, device, loaded = measurement.job, measurement.device, measurement.loaded
    candidate = job.candidate if role == "candidate" else None
    telemetry = [_telemetry(measurement, one, role) for one in measurement.rounds]
    processes = zip(measurement.samples.get(role, []), telemetry, strict=False)
    host = HostDetails(controls=list(controls))
    host.clocks = clocks_of([r for one in measurement.rounds for r in one.readings], device.facts)
    host.default_power_limit_watts = device.facts.default_power_limit_watts
    details = host.document() | _without_none(
        device=device.device,
        architecture=device.facts.architecture,
        mig=device.facts.mig,
        readingAtStart=measurement.at_start,
        # An accusation keeps the readings that it was upheld on.
        telemetry=telemetry if telemetry and measurement.rejection else None,
    )
    return {
        "format": SAMPLES_FORMAT,
        "processes": [{"samplesNs": ns, "telemetry": read} for ns, read in processes],
        "device": {"name": device.name, "uuid": device.uuid, "details": details},
        "unhealthy": measurement.unhealthy,
        "conditions": {
            "timer": _timer(device),
            "tf32Matmul": job.conditions.tf32_matmul,
            "tf32Cudnn": job.conditions.tf32_cudnn,
            "cacheFlush": device.is_cuda,
            "confined": measurement.confined,
        },
        "ran": _without_none(
            reference=job.reference.digest,
            candidate=candidate.digest if candidate else None,
            builtin=job.builtin,
            interface=KINDS[job.kind].CANDIDATE if candidate else job.interface,
            inputs=[{"shape": tensor.shape, "dtype": tensor.dtype} for tensor in loaded.inputs],
            constants=loaded.constants,
        ),
        "check": _check(measurement, role),
    }
