"""One result of a KernelBench evaluation run as a bundle."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from kledger_domain.bundles import Artifact
from kledger_domain.digests import Json
from kledger_domain.evidence.findings import EXCESSIVE_SPEEDUP
from kledger_domain.evidence.scores import KERNELBENCH_RESULTS
from kledger_domain.kernelbench.definitions import (
    REPOSITORY,
    KernelBenchProblem,
    ModuleFile,
    implementation_of,
)
from kledger_domain.kernelbench.timings import (
    MOST_MS,
    RuntimeStats,
    card_name,
    digests_of,
    environment_of,
    nanoseconds,
)
from kledger_domain.manifests.envelope import artifact_ref, manifest
from kledger_domain.manifests.fields import Natural, Strict
from kledger_domain.manifests.run import Status
from kledger_domain.provenance import slugify
from kledger_domain.verification.kinds.module import CANDIDATE
from kledger_domain.verification.protocols import CUDA_TIMER

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED", re.IGNORECASE)
_TIMED_OUT = re.compile(r"timed out|TimeoutError", re.IGNORECASE)
_DIAGNOSTIC = re.compile(r"\d\)?: error: ")
_FAULT_KEY = re.compile(r"error|issue|difference")
_MOST_LOG_CHARACTERS = 1_000_000


def _as_metadata(value: object) -> object:
    # Some versions write the metadata as text when it will not serialise.
    return {"error": value} if isinstance(value, str) else value or {}


class EvalResult(Strict):
    """One kernel's entry in KernelBench's `eval_results.json`. Times are in milliseconds."""

    model_config = ConfigDict(extra="ignore", alias_generator=None)

    sample_id: Natural = 0
    compiled: bool
    correctness: bool
    metadata: Annotated[dict[str, Any], BeforeValidator(_as_metadata)] = Field(default_factory=dict)
    runtime: Annotated[float, Field(le=MOST_MS)] | None = None
    runtime_stats: Annotated[RuntimeStats | None, BeforeValidator(lambda stats: stats or None)] = (
        None
    )

    @property
    def device_name(self) -> str | None:
        """The GPU that the result names in its metadata or timings; None if it names none."""
        timed_on = self.runtime_stats.hardware if self.runtime_stats else None
        return card_name(self.metadata.get("hardware")) or card_name(timed_on)

    @property
    def log(self) -> bytes:
        """The error messages that KernelBench recorded for this kernel; empty if there are none."""
        faults = sorted(item for item in self.metadata.items() if _FAULT_KEY.search(item[0]))
        text = "".join(f"{key}: {value}\n" for key, value in faults)
        return text[:_MOST_LOG_CHARACTERS].encode(errors="replace")

    @property
    def status(self) -> Status:
        """The run's status, worked out from the result's flags and error messages.

        The flags are not enough: KernelBench calls a kernel that ran out of memory or time wrong,
        or not compiled.
        """
        if self.compiled and self.correctness and self.run_fields():
            return "passed"
        log = self.log.decode()
        # Compiler errors quote the kernel's source, which may itself say "out of memory".
        if not self.compiled and _DIAGNOSTIC.search(str(self.metadata.get("compilation_error"))):
            return "compile_error"
        if _OUT_OF_MEMORY.search(log):
            return "resource_exceeded"
        if _TIMED_OUT.search(log):
            return "timeout"
        if self.correctness or "Kernel not found" in log:
            return "incomplete_evidence"
        if self.metadata.keys() & {"runtime_error", "cuda_error", "other_error", "error"}:
            return "runtime_error"
        if not self.compiled:
            return "compile_error"
        issue = str(self.metadata.get("correctness_issue")).lower()
        if "shape" in issue:
            return "incorrect_shape"
        return "incorrect_dtype" if "dtype" in issue else "incorrect_numerical"

    def run_fields(self) -> Json:
        """The fields of a run's spec that hold the result's times; empty if it has none."""
        if self.runtime_stats:
            return self.runtime_stats.run_fields()
        if self.runtime is None or self.runtime <= 0:
            return {}
        latency = {"mean": nanoseconds(self.runtime)}
        return {"timing": {"primaryStatistic": "mean", "latencyNs": latency}}


_UNKNOWN_GPU = "unknown"
_TOO_FAST = {
    "code": EXCESSIVE_SPEEDUP,
    "message": "KernelBench flagged the speed-up as excessive: the kernel may skip work.",
}


@dataclass(frozen=True)
class Evaluation:
    """What the results of one evaluation have in common."""

    name: str
    level_problems: int
    observed_at: str
    gpu: str | None = None
    """The GPU to assume for a result that does not name one."""
    model: str | None = None


def evaluation_bundle(
    run: Evaluation,
    problem: KernelBenchProblem,
    number: int,
    outcome: EvalResult,
    kernel: Artifact | None,
    findings: list[Json],
) -> Json:
    """One result as a bundle, with the kernel and the harness's error log as its artifacts."""
    definitions = {
        "protocol": _protocol(run.name),
        "environment": environment_of(outcome.device_name or run.gpu or _UNKNOWN_GPU),
        "workload": problem.workload,
        "implementation": _implementation(run, problem, outcome.sample_id, kernel),
    }
    status = outcome.status
    place = f"level{problem.level}/{number}/{outcome.sample_id}"
    metrics = {
        "level": problem.level,
        "problem": number,
        "sample": outcome.sample_id,
        "level_problems": run.level_problems,
        "compiled": int(outcome.compiled),
        "correct": int(outcome.correctness),
    }
    if status == "passed" and outcome.runtime_stats:
        metrics |= outcome.runtime_stats.metrics()
    if outcome.device_name is None and run.gpu:
        metrics["hardware_assumed"] = 1
    spec = {
        **digests_of(definitions),
        "status": status,
        **(outcome.run_fields() if status == "passed" else {}),
        "sourceNative": {
            "source": KERNELBENCH_RESULTS,
            "benchmark": run.name,
            "externalId": f"{run.name}/{place}",
            "metrics": metrics,
        },
        "observedAt": run.observed_at,
    }
    artifacts = [kernel] if kernel else []
    if outcome.log:
        artifacts.append(Artifact.of("evaluation.log", "text/plain", outcome.log))
        spec["evidence"] = {"logs": artifact_ref(artifacts[-1].digest)}
    findings = [*findings, _TOO_FAST] if outcome.metadata.get("excessive_speedup") else findings
    slug = slugify(f"{KERNELBENCH_RESULTS}-{run.name}")
    source = {"slug": slug, "name": f"KernelBench evaluation run {run.name}"}
    title = f"{problem.module.title} · {definitions['implementation']['metadata']['title']}"
    return {
        "run": manifest("BenchmarkRun", f"{slug}-{slugify(place)}", title, spec),
        **definitions,
        "operation": problem.operation,
        "project": manifest("SoftwareProject", slug, run.name, {"name": run.name}),
        "artifacts": [artifact.document() for artifact in artifacts],
        "provenance": {"source": source} | ({"findings": findings} if findings else {}),
    }


def _implementation(
    run: Evaluation, problem: KernelBenchProblem, sample: int, kernel: Artifact | None
) -> Json:
    implementation = implementation_of(
        problem.operation,
        ModuleFile.of(kernel.name, kernel.content) if kernel else None,
        interface=CANDIDATE,
        title=f"{run.name} sample {sample}",
        version=f"{run.name[-75:]} sample {sample}",
    )
    if run.model:
        implementation["metadata"]["labels"] = {"model": run.model}
    return implementation


def _protocol(name: str) -> Json:
    notes = (
        "Mean of timed forward passes (CUDA events, warm-up excluded) of a generated kernel that "
        "passed KernelBench's check against the reference module. The results record no host, "
        "tolerance, torch or CUDA version, so they are comparable only within one problem and one "
        f"evaluation run. Run: {name}."
    )
    spec = {
        "harness": {"name": "KernelBench evaluation scripts", "repository": REPOSITORY},
        "measurement": {"timer": CUDA_TIMER, "primaryStatistic": "mean"},
        "comparability": {"family": "kernelbench_evaluation", "notes": notes},
    }
    title = f"KernelBench evaluation · {name}"
    return manifest(
        "BenchmarkProtocol", f"{slugify(f'{KERNELBENCH_RESULTS}-{name}')}-v1", title, spec
    )
