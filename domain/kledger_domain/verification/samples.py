"""The raw samples artifact, and the timing that follows from it.

Released rules rest on this format and these statistics, so neither changes. Released programs
refuse unknown fields, so what is new goes inside `telemetry` and `details`.
"""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field

from kledger_domain.bundles import Bundle
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.manifests.fields import (
    Digest,
    Natural,
    NonNegative,
    Number,
    Opt,
    Record,
    Strict,
    Text200,
    Text2000,
    Token,
    parse,
)
from kledger_domain.manifests.run import Timing
from kledger_domain.verification.checks import CheckDetails

SAMPLES_FORMAT = "kernelledger.samples/v1"

# Sources round to three significant digits, which moves a figure by up to 0.5%.
_ROUNDING = 0.005
# A quiet host keeps measured code waiting for under 1% of the time.
_BUSY_WAIT_SHARE = 0.1
# Other programs share the caches and the memory even where the scheduler lets ours go first.
_BUSY_LOAD_PER_CORE = 2
# Two-sided 95% points of Student's t, by degrees of freedom. Between rows the wider one is used.
_T95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T95 |= {12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0, 120: 1.98}


class Telemetry(Record):
    """What was recorded beside the times of one process."""

    wait_share: NonNegative = 0
    """The share of the time for which the measured code was ready, but waited for a core."""
    load_per_core: NonNegative = 0
    """The median number of other programs' threads that were ready to run, for each core."""
    launch_ns: Natural = 0
    """The median time that the host took to launch a call on a GPU."""
    cover_ns: Natural = 0
    """The median length of the cache flushes that hid the launch, if they were fitted to it."""
    reference_ns: list[Natural] = Field(default_factory=list)
    """In a candidate's samples, those of the reference that was interleaved with it."""
    gpu_busy_ns: Opt[Natural] = None
    """For how long the GPU ran kernels and copies during one call, if the profiler could tell."""
    reference_launch_ns: Natural = 0
    reference_gpu_busy_ns: Opt[Natural] = None


class Clocks(Record):
    """A GPU's median clocks while it was timed, and its highest ones, in MHz. 0 is unknown."""

    sm_mhz: Natural = 0
    memory_mhz: Natural = 0
    max_sm_mhz: Natural = 0
    max_memory_mhz: Natural = 0
    locked: bool = False


ControlSubject = Literal["timer", "honest_kernel", "faulty_kernel"]


class ControlResult(Strict):
    """The outcome of one test that the harness ran on itself."""

    name: Text200
    subject: ControlSubject
    outcome: Literal["passed", "failed", "undecided", "skipped"]
    detail: Text2000


class HostDetails(Record):
    """The state of the host, as the `details` of the device record it."""

    clocks: Opt[Clocks] = None
    default_power_limit_watts: Opt[NonNegative] = None
    controls: list[ControlResult] = Field(default_factory=list)


class ProcessSamples(Strict):
    """The times that one process took, in nanoseconds, and its telemetry."""

    samples_ns: list[Natural]
    telemetry: Opt[dict[str, Any]] = None


class Device(Strict):
    """The GPU or CPU that the samples were taken on."""

    name: Text200
    uuid: Text200
    """The GPU's UUID; for a CPU, a stable id of its host."""
    details: Opt[dict[str, Any]] = None


class InputTensor(Strict):
    """The shape and dtype of an input that the code really received."""

    shape: list[Natural]
    dtype: Token


class RecordedConditions(Strict):
    """The timer, TF32 flags, cache flush and confinement that the samples were taken under."""

    timer: Token
    tf32_matmul: bool
    tf32_cudnn: bool
    cache_flush: bool
    confined: bool
    """Whether the child processes were confined."""


class Executed(Strict):
    """The files, interface and inputs that really ran, to be held against the claim's."""

    reference: Digest
    candidate: Opt[Digest] = None
    builtin: Opt[Text200] = None
    """The built-in module that stood in for the reference, whose own digest is `reference`."""
    interface: Token
    inputs: list[InputTensor]
    constants: dict[Text200, Number]
    """The reference module's top-level numbers, by their names as written."""


class Check(Strict):
    """The outcome of comparing a candidate's outputs with the reference's."""

    outcome: Literal["not_checked", "passed", "loose", "failed"]
    """`loose` is wrong at the harness's tolerance but right at 1e-2, scaled."""
    cause: Opt[Text2000] = None
    details: Opt[dict[str, Any]] = None


class RawSamples(Strict):
    """A run's `samples.json`: every time taken, with the device, conditions and check."""

    format: Literal["kernelledger.samples/v1"]
    processes: Annotated[list[ProcessSamples], Field(max_length=1000)]
    device: Device
    unhealthy: list[Text2000]
    """Why the device could not be trusted; empty if it could."""
    conditions: RecordedConditions
    ran: Executed
    check: Check

    @property
    def by_process(self) -> list[list[int]]:
        """The times in nanoseconds, one list for each process."""
        return [process.samples_ns for process in self.processes]

    @cached_property
    def telemetry(self) -> list[Telemetry]:
        """Each process's telemetry. Raises `Refusal` if it is malformed.

        It is parsed apart from the rest, so that version 1 of the rules never meets that refusal.
        """
        return [parse(Telemetry, process.telemetry or {}) for process in self.processes]

    @cached_property
    def details(self) -> CheckDetails:
        """What the check recorded. Raises `Refusal`, and is read apart for the same reason."""
        return parse(CheckDetails, self.check.details or {})

    @cached_property
    def host(self) -> HostDetails:
        """What was recorded about the host. Raises `Refusal`, and is read apart likewise."""
        return parse(HostDetails, self.device.details or {})

    @property
    def paired_speedups(self) -> list[float]:
        """For each process, the median of the reference that took turns with it, over its own."""
        pairs = zip(self.reference_by_process, self.by_process, strict=False)
        return [
            max(statistics.median(reference), 1) / max(statistics.median(own), 1)
            for reference, own in pairs
            if own
        ]

    @property
    def speedup(self) -> float | None:
        """The geometric mean of `paired_speedups`, if there are any."""
        return statistics.geometric_mean(ratios) if (ratios := self.paired_speedups) else None

    @property
    def reference_by_process(self) -> list[list[int]]:
        """The samples of the reference that a candidate was interleaved with, if any."""
        paired = [process.reference_ns for process in self.telemetry]
        return paired if all(paired) else []

    @property
    def reference_ns(self) -> float | None:
        """The median of all those samples, and at least 1; None without any."""
        samples = [ns for process in self.reference_by_process for ns in process]
        return float(max(statistics.median(samples), 1)) if samples else None

    def paired_with(self, reference: "RawSamples") -> bool:
        """Whether these are a candidate's samples, interleaved with those others."""
        return self.reference_by_process == reference.by_process

    @property
    def busy(self) -> str | None:
        """A sentence on the host, if it was too busy for absolute times to be reliable."""
        return busy_host(self.telemetry)

    @property
    def tf32_reset(self) -> str | None:
        """A sentence on TF32, if a module set it for itself and the harness undid that."""
        side = self.details.tf32_set_by
        if side not in ("reference", "candidate"):
            return None
        return (
            f"The {side} set TF32 when it was imported or built. The harness reset that, and ran "
            "it with the protocol's flags."
        )


def busy_host(telemetry: Sequence[Telemetry]) -> str | None:
    """A sentence on the host, if any of these processes found it busy."""
    share = max((process.wait_share for process in telemetry), default=0)
    load = max((process.load_per_core for process in telemetry), default=0)
    if share > _BUSY_WAIT_SHARE:
        return f"The host was busy: the code waited for a core {share:.0%} of the time."
    if load > _BUSY_LOAD_PER_CORE:
        return f"The host was busy: {load:.3g} threads of other programs wanted each core."
    return None


def parse_samples(content: bytes) -> RawSamples:
    """Read raw samples in KernelLedger's format. Raises `Refusal`."""
    try:
        return parse(RawSamples, orjson.loads(content))
    except orjson.JSONDecodeError:
        raise invalid("The raw samples are not JSON.") from None


def own_samples(content: bytes) -> RawSamples | None:
    """Raw samples in our format whose telemetry and details can be read; None for others."""
    try:
        samples = parse_samples(content)
        _ = samples.telemetry, samples.details, samples.host
    except Refusal:
        return None
    return samples


def samples_of(bundle: Bundle) -> RawSamples | None:
    """A run's raw samples, if it carries them in KernelLedger's format."""
    return own_samples(bundle.content(bundle.run.spec.samples_digest) or b"")


def samples_in(content: bytes) -> list[list[int]] | None:
    """Nanoseconds by process, from our format or a bare JSON list; None for anything else."""
    try:
        document = orjson.loads(content)
        if isinstance(document, list):
            return [parse(ProcessSamples, {"samplesNs": document}).samples_ns]
        return parse(RawSamples, document).by_process
    except (orjson.JSONDecodeError, Refusal):
        return None


def statistic_of(samples: Sequence[int], statistic: str) -> float:
    """The samples' mean if `statistic` is `mean`, and otherwise their median."""
    return statistics.fmean(samples) if statistic == "mean" else statistics.median(samples)


def t95(degrees_of_freedom: int) -> float:
    """The two-sided 95% point of Student's t, from a table that errs on the wide side."""
    return _T95[max(row for row in _T95 if row <= degrees_of_freedom)]


def _latency(by_process: Sequence[Sequence[int]]) -> dict[str, float]:
    pooled = sorted(sample for process in by_process for sample in process)
    median = statistics.median(pooled)
    return {
        "median": median,
        "mean": statistics.fmean(pooled),
        "p05": pooled[math.ceil(0.05 * len(pooled)) - 1],
        "p95": pooled[math.ceil(0.95 * len(pooled)) - 1],
        "minimum": pooled[0],
        "maximum": pooled[-1],
        "mad": statistics.median(abs(sample - median) for sample in pooled),
    }


def figures_of(by_process: Sequence[Sequence[int]], raw_samples: Json) -> Json:
    """A run's `timing` and `measurements`, for samples that `raw_samples` names.

    Samples within a process are not independent, so the interval comes from the spread of the
    processes' medians, and a single process gives none.
    """
    latency: Json = {name: round(value) for name, value in _latency(by_process).items()}
    medians = [statistics.median(process) for process in by_process]
    if len(medians) > 1:
        half = t95(len(medians) - 1) * statistics.stdev(medians) / math.sqrt(len(medians))
        latency["confidence95"] = [
            max(round(latency["median"] - half), latency["minimum"]),
            min(round(latency["median"] + half), latency["maximum"]),
        ]
    pooled = [sample for process in by_process for sample in process]
    std = round(statistics.stdev(pooled)) if len(pooled) > 1 else 0
    return {
        "timing": {
            "primaryStatistic": "median",
            "samples": len(pooled),
            "latencyNs": latency,
            "rawSamples": raw_samples,
        },
        "measurements": [{"metric": "latency", "unit": "ns", "statistic": "std", "value": std}],
    }


def give_timing(by_process: Sequence[Sequence[int]] | None, timing: Timing | None) -> bool:
    """Whether the samples give the stated count, mean, median, minimum and maximum.

    Percentiles are left out, since each harness interpolates them in its own way.
    """
    count = sum(map(len, by_process or ()))
    if not by_process or not count or timing is None or timing.samples not in (None, count):
        return False
    actual = _latency(by_process)
    return all(
        abs(stated - actual[name]) <= max(_ROUNDING * actual[name], 1)
        for name in ("median", "mean", "minimum", "maximum")
        if (stated := getattr(timing.latency_ns, name)) is not None
    )
