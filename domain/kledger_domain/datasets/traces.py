"""A trace as a bundle, with the protocol of the harness that made it."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from kledger_domain.bundles import Artifact
from kledger_domain.datasets.records import Evaluation, Harness, Trace
from kledger_domain.digests import MAX_SAFE_INTEGER, Json
from kledger_domain.errors import invalid
from kledger_domain.functions.definitions import token_of
from kledger_domain.harnesses.definitions import TERMS
from kledger_domain.kernelbench.timings import digests_of
from kledger_domain.manifests.envelope import artifact_ref, manifest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.manifests.fields import quoted, timestamp_of
from kledger_domain.provenance import slugify
from kledger_domain.verification.protocols import CUDA_TIMER, CUPTI_TIMER

_SOURCES = {
    Harness.FLASHINFER: {
        "name": "FlashInfer-Bench",
        "attribution": "Measured with FlashInfer-Bench, by the FlashInfer team",
        "url": "https://github.com/flashinfer-ai/flashinfer-bench",
    },
    Harness.SOL: {
        "name": "SOL-ExecBench",
        "attribution": "Measured with SOL-ExecBench, NVIDIA Corporation",
        "url": "https://github.com/NVIDIA/SOL-ExecBench",
    },
}
_FLASHINFER_TIMER_CHANGED = "2026-02-24"
"""The day of FlashInfer-Bench's commit 0cd5b6e, which brought its CUPTI timer."""
_BY_DATE = (
    "A trace states no version or settings, so the timer is the one that the harness had on the "
    "trace's date, and the tolerance is its default."
)
_EVENTS = (
    "The mean of calls timed by CUDA events, each after a flush of the L2 cache, over 3 trials by "
    f"default. {_BY_DATE}"
)
_SPAN = "Each is the span of its kernels as CUPTI traces them, after a flush of the L2 cache."
_CUPTI = {
    Harness.FLASHINFER: f"The median of calls, averaged over 3 trials by default. {_SPAN} "
    f"Without CUPTI the harness uses CUDA events. {_BY_DATE}",
    Harness.SOL: f"The median of 50 calls by default. {_SPAN} A trace states no version or "
    "settings, nor whether clocks were locked.",
}
_MOST_LOG_CHARS = 100_000


def trace_bundle(
    trace: Trace, harness: Harness, definitions: dict[str, Json], files: Sequence[Artifact]
) -> Json:
    """Build the bundle of an evaluated trace, given its manifests by role. Raises `Refusal`."""
    found, source = trace.evaluation, _SOURCES[harness]
    assert found
    observed_at = _observed_at(found.timestamp)
    protocol = _protocol(harness, observed_at)
    definitions = definitions | {"protocol": protocol, "environment": _environment(found)}
    place = f"{trace.definition}/{trace.solution}/{trace.workload.uuid}".rstrip("/")
    native: Json = {"source": harness.value, "benchmark": trace.definition, "externalId": place}
    status = "suspected_reward_hack" if found.status == "REWARD_HACK" else found.status.lower()
    spec = digests_of(definitions) | {"status": status, "observedAt": observed_at}
    if status == "passed":
        if not (found.performance and (ns := math.floor(found.performance.latency_ms * 1e6 + 0.5))):
            raise invalid("A passed trace needs a latency_ms above 0.", "evaluation", "performance")
        statistic = protocol["spec"]["measurement"]["primaryStatistic"]
        spec["timing"] = {"primaryStatistic": statistic, "latencyNs": {statistic: ns}}
        native["metrics"] = {name: value for name, value in found.performance if value}
    if errors := found.correctness:
        stated = {
            "maximumAbsoluteError": errors.max_absolute_error,
            "maximumRelativeError": errors.max_relative_error,
        }
        # A wrong kernel's errors may be infinite, which no manifest can hold.
        spec["correctness"] = {
            "comparator": definitions["workload"]["spec"]["correctness"]["comparator"],
            **{key: n for key, n in stated.items() if n is not None and 0 <= n <= MAX_SAFE_INTEGER},
        }
    if text := found.log.strip()[-_MOST_LOG_CHARS:]:
        log = Artifact.of("log.txt", "text/plain", text.encode(errors="replace"))
        spec["evidence"], files = {"logs": artifact_ref(log.digest)}, [*files, log]
    title = f"{trace.definition} · {trace.solution}"
    name = f"{slugify(title)}-{spec['workloadDigest'][7:15]}"
    credit = {"slug": harness.value, "license": "Apache-2.0", "terms": TERMS}
    return definitions | {
        "run": manifest("BenchmarkRun", name, title, spec | {"sourceNative": native}),
        "artifacts": [file.document() for file in files],
        "provenance": {"source": source | credit | {"name": f"{source['name']} traces"}},
    }


def _observed_at(timestamp: str) -> str:
    """Parse a trace's timestamp. Both harnesses omit the time zone, so UTC is assumed."""
    try:
        moment = datetime.fromisoformat(timestamp.strip())
        return timestamp_of(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        message = f'{quoted(timestamp)} is not a time. Write one such as "2025-10-16T12:04:12".'
        raise invalid(message, "evaluation", "timestamp") from None


def _protocol(harness: Harness, observed_at: str) -> Json:
    timer, statistic, notes = CUPTI_TIMER, "median", _CUPTI[harness]
    if harness is Harness.FLASHINFER and observed_at < _FLASHINFER_TIMER_CHANGED:
        timer, statistic, notes = CUDA_TIMER, "mean", _EVENTS
    source = _SOURCES[harness]
    spec = {
        "harness": {"name": source["name"], "repository": source["url"]},
        "measurement": {"timer": timer, "primaryStatistic": statistic},
        "comparability": {"family": token_of(harness), "notes": notes},
    }
    title = f"{source['name']} · {timer}"
    return manifest("BenchmarkProtocol", slugify(title), title, spec)


def _environment(found: Evaluation) -> Json:
    stated = {token_of(name): version for name, version in found.environment.libs.items()}
    hardware = hardware_named(found.environment.hardware)
    software: Json = {}
    if torch := stated.pop("torch", None):
        software["framework"] = {"name": "pytorch", "version": torch}
    if cuda := stated.pop("cuda", None):
        software["cudaToolkit"] = cuda
    spec = {"hardware": hardware.document(), "software": software | {"libraries": stated}}
    title = hardware.label + (f" · PyTorch {torch}" if torch else "")
    return manifest("ExecutionEnvironment", slugify(title), title, spec)
