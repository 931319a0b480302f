"""A measurement as a bundle: run, protocol, environment and raw samples."""

import secrets
from datetime import UTC, datetime

import orjson

from kledger_agent.measuring.errors import MeasurementError, NotChecked, Role
from kledger_agent.measuring.job import Job, Measurement
from kledger_agent.measuring.probing import Probe
from kledger_domain.bundles import SAMPLES_FILE_NAME, Artifact
from kledger_domain.digests import Json
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.envelope import artifact_ref, manifest
from kledger_domain.manifests.fields import timestamp_of
from kledger_domain.provenance import slugify
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.kinds import KINDS
from kledger_domain.verification.methods import TIMER_LABEL, Timer
from kledger_domain.verification.protocols import (
    CPU_TIMER,
    CUDA_TIMER,
    measuring_protocol,
)
from kledger_domain.verification.samples import SAMPLES_FORMAT, figures_of


def run_bundle(measurement: Measurement, role: Role, title: str, names: Json) -> Json:
    """One side of a measurement as a bundle of run, protocol, environment and samples.

    `names` holds the run's `workloadDigest` and `implementationDigest`.
    """
    content = orjson.dumps(_raw_samples(measurement, role))
    samples = Artifact.of(SAMPLES_FILE_NAME, "application/json", content)
    spec = names | {"status": measurement.status}
    if measurement.samples:
        spec |= figures_of(measurement.samples[role], artifact_ref(samples.digest))
    else:
        spec["evidence"] = {"rawSamples": artifact_ref(samples.digest)}
        if measurement.status == "passed":
            spec["status"] = UNTIMED
    if role == "candidate":
        error = measurement.check["details"].get("maximumAbsoluteError")
        spec["correctness"] = _without_none(
            comparator="scaled_tolerance", maximumAbsoluteError=error
        )
    job, device = measurement.job, measurement.device
    bundle = _bundle(title, spec, samples, device, job, measurement.observed_at)
    if role == "reference" and job.candidate and not device.is_cuda:
        bundle["run"]["metadata"]["labels"] = {TIMER_LABEL: Timer.IN_TURNS.value}
    return bundle


def error_bundle(error: MeasurementError, device: Probe, job: Job, title: str, names: Json) -> Json:
    """The bundle of a measurement that failed: the error's status, and its cause as the log."""
    log = Artifact.of("cause.txt", "text/plain", error.cause.encode())
    status = UNTIMED if isinstance(error, NotChecked) else error.status
    spec = names | {"status": status, "evidence": {"logs": artifact_ref(log.digest)}}
    return _bundle(title, spec, log, device, job, datetime.now(UTC))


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


def _raw_samples(measurement: Measurement, role: Role) -> Json:
    job, device, loaded = measurement.job, measurement.device, measurement.loaded
    candidate = job.candidate if role == "candidate" else None
    processes = zip(measurement.samples.get(role, []), measurement.telemetry, strict=False)
    # An accusation keeps the readings that it was upheld on.
    untimed = None if measurement.samples else [read[role] for read in measurement.telemetry]
    details = _without_none(
        device=device.device,
        architecture=device.facts.architecture,
        mig=device.facts.mig,
        readingAtStart=measurement.at_start,
        telemetry=untimed or None,
        clocks=measurement.clocks and measurement.clocks.document(),
        defaultPowerLimitWatts=device.facts.default_power_limit_watts,
        controls=[control.document() for control in measurement.controls] or None,
    )
    check, found = measurement.check, dict(measurement.check.get("details", {}))
    if not candidate:
        check, found = {"outcome": "not_checked"}, _without_none(weak=found.get("weak"))
    if measurement.tf32_set_by in (role, "reference"):
        found["tf32SetBy"] = measurement.tf32_set_by
    return {
        "format": SAMPLES_FORMAT,
        "processes": [{"samplesNs": ns, "telemetry": read[role]} for ns, read in processes],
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
        "check": check | ({"details": found} if found else {}),
    }
