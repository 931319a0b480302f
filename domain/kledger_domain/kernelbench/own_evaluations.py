"""A sample that KernelLedger measured, as a result of an evaluation and in KernelBench's terms."""

from typing import NamedTuple

from kledger_domain.bundles import Bundle
from kledger_domain.digests import Json
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.evidence.speedups import doubt_on_times, speedup_in
from kledger_domain.provenance import slugify
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.samples import samples_of

INPUTS_LABEL = "evaluated"
"""The run's label that holds the digest of all that its result depends on."""
PATH_LABEL, _HOST_LABEL = "folder_digest", "host_digest"

# KernelBench's own keys, and the words by which its readers and ours know two of the causes.
_FAULTS = {
    "compile_error": ("compilation_error", ""),
    "timeout": ("error", "Timed out. "),
    "resource_exceeded": ("runtime_error", "Out of memory. "),
    "runtime_error": ("runtime_error", ""),
    "invalid_reference": ("other_error", ""),
    UNTIMED: ("other_error", "Not checked. "),
}


class Place(NamedTuple):
    """Which sample of which problem a result is of."""

    level: int
    problem: int
    sample: int


class Origin(NamedTuple):
    """The folder that a sample was read from, as digests, since results are published."""

    path: str
    host: str


def origin_of(result: Json) -> Origin | None:
    """The folder that a result's bundle names, if it names one."""
    labels = result["run"]["metadata"].get("labels", {})
    found = labels.get(PATH_LABEL), labels.get(_HOST_LABEL)
    return Origin(*found) if all(found) else None


def as_result(
    bundle: Json, name: str, place: Place, level_problems: int, inputs: str, origin: Origin
) -> Json:
    """A candidate's bundle as one result of the evaluation `name`."""
    run, status = bundle["run"], bundle["run"]["spec"]["status"]
    metrics = place._asdict() | {
        "level_problems": level_problems,
        "compiled": int(status not in ("compile_error", "invalid_reference", UNTIMED)),
        "correct": int(status == "passed"),
    }
    native = {
        "source": OWN_RESULTS,
        "benchmark": name,
        "externalId": f"{name}/level{place.level}/{place.problem}/{place.sample}",
        "metrics": metrics,
    }
    source = {"slug": slugify(f"{OWN_RESULTS}-{name}"), "name": f"KernelLedger evaluation {name}"}
    labels = {INPUTS_LABEL: inputs, PATH_LABEL: origin.path, _HOST_LABEL: origin.host}
    labelled = run["metadata"] | {"labels": labels}
    return bundle | {
        "run": run | {"metadata": labelled, "spec": run["spec"] | {"sourceNative": native}},
        "provenance": {"source": source},
    }


def kernelbench_entry(result: Bundle) -> Json:
    """A result as an entry of `eval_results.json`. Times are in milliseconds."""
    spec, samples = result.run.spec, samples_of(result)
    assert spec.source_native and spec.source_native.metrics
    labels, card = spec.source_native.metrics, result.environment.spec.hardware.label
    metadata: Json = {"hardware": card, "status": spec.status}
    stats: Json = {}
    if spec.timing and (doubt := doubt_on_times(samples)):
        # As where KernelBench's own timing fails. Its script would make a speed-up of any time.
        metadata["error_during_performance"] = doubt
    elif spec.timing and samples:
        latency = spec.timing.latency_ns
        times = {"mean": latency.mean, "std": spec.std_ns, "min": latency.minimum}
        stats = {name: (ns or 0) / 1e6 for name, ns in (times | {"max": latency.maximum}).items()}
        stats |= {"num_trials": spec.timing.samples, "hardware": card}
        metadata |= {"weak_problem": True} if samples.details.weak else {}
        if found := speedup_in(samples):
            metadata |= {"speedup": found.speedup, "speedup_interval": found.interval}
    else:
        log = spec.evidence and spec.evidence.logs and result.content(spec.evidence.logs.digest)
        cause = samples.check.cause if samples else (log or b"").decode(errors="replace")
        key, opening = _FAULTS.get(spec.status, ("correctness_issue", f"{spec.status}: "))
        metadata[key] = f"{opening}{cause}"
    return {
        "sample_id": int(labels["sample"]),
        "compiled": bool(labels["compiled"]),
        "correctness": spec.status == "passed",
        "metadata": metadata,
        "runtime": stats.get("mean", -1.0),
        "runtime_stats": stats,
    }
