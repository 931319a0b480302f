"""BenchmarkRun: one observation, and its primary measurement."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kledger_domain.manifests.envelope import ArtifactRef, Manifest
from kledger_domain.manifests.fields import (
    NANOSECONDS_IN,
    Commit,
    Digest,
    Duration,
    NonNegative,
    Number,
    Opt,
    Positive,
    Ratio,
    Slug,
    Strict,
    Text200,
    Text500,
    Text2000,
    Timestamp,
    Token,
)

SPEEDUP, SPEEDUP_UNIT = "speedup", "x"
"""The metric and unit of a run that claims only a speed-up over its reference, and no time."""

Status = Literal[
    "passed",
    "incorrect_shape",
    "incorrect_dtype",
    "incorrect_numerical",
    "compile_error",
    "runtime_error",
    "timeout",
    "resource_exceeded",
    "invalid_reference",
    "policy_violation",
    "suspected_reward_hack",
    "incomplete_evidence",
    "revoked",
]


class Correctness(Strict):
    """How far a run's outputs were from the reference's."""

    comparator: Token
    maximum_absolute_error: Opt[NonNegative] = None
    maximum_relative_error: Opt[NonNegative] = None
    matched_ratio: Opt[Ratio] = None


class Latency(Strict):
    """Statistics of a run's times, in nanoseconds. `mad` is the median absolute deviation."""

    median: Opt[Duration] = None
    mean: Opt[Duration] = None
    p05: Opt[Duration] = None
    p95: Opt[Duration] = None
    minimum: Opt[Duration] = None
    maximum: Opt[Duration] = None
    mad: Opt[Duration] = None
    confidence95: Opt[Annotated[list[Duration], Field(min_length=2, max_length=2)]] = None


class Timing(Strict):
    """A run's latency, with the number of samples and the file that holds them."""

    primary_statistic: Token
    samples: Opt[Positive] = None
    latency_ns: Latency
    raw_samples: Opt[ArtifactRef] = None


class Measurement(Strict):
    """One figure of a run besides its `timing`, with its metric, unit and statistic."""

    metric: Token
    unit: Token
    statistic: Token
    value: Number
    sample_count: Opt[Positive] = None


class SourceNative(Strict):
    """A run's id and measurements in the terms of the outside source that published it."""

    source: Slug
    benchmark: Opt[Text200] = None
    external_id: Opt[Text500] = None
    metrics: Opt[dict[Token, Number]] = None


class HarnessRevision(Strict):
    """The commit of the harness that made a run."""

    repository: Text2000
    commit: Commit


class Evidence(Strict):
    """The logs, raw samples and harness that back a run."""

    logs: Opt[ArtifactRef] = None
    raw_samples: Opt[ArtifactRef] = None
    harness: Opt[HarnessRevision] = None


@dataclass(frozen=True, slots=True)
class Primary:
    """The primary measurement, by which a run is ranked and judged."""

    metric: str
    statistic: str
    unit: str
    value: float

    @property
    def nanoseconds(self) -> float | None:
        """The value in nanoseconds; None if its unit is not a unit of time."""
        scale = NANOSECONDS_IN.get(self.unit)
        return None if scale is None else self.value * scale

    @property
    def speedup(self) -> float | None:
        """The value if it is a speed-up above zero, and otherwise None."""
        is_speedup = (self.metric, self.unit) == (SPEEDUP, SPEEDUP_UNIT) and self.value > 0
        return self.value if is_speedup else None


class Spec(Strict):
    """The digested part of a run: the four manifests that it names, and what was observed."""

    implementation_digest: Digest
    workload_digest: Digest
    protocol_digest: Digest
    environment_digest: Digest
    status: Status
    correctness: Opt[Correctness] = None
    timing: Opt[Timing] = None
    measurements: Opt[list[Measurement]] = None
    source_native: Opt[SourceNative] = None
    evidence: Opt[Evidence] = None
    observed_at: Timestamp

    @cached_property
    def primary(self) -> Primary | None:
        """The figure that the run is ranked by: its latency, or else its first measurement.

        It is None if the run has neither, or a timing with no mean or median.
        """
        if self.timing is None:
            if not self.measurements:
                return None
            first = self.measurements[0]
            return Primary(first.metric, first.statistic, first.unit, first.value)
        latency = self.timing.latency_ns
        preferred = ("mean", "median") if self.timing.primary_statistic == "mean" else ()
        for statistic in preferred or ("median", "mean"):
            if (value := getattr(latency, statistic)) is not None:
                return Primary("latency", statistic, "ns", value)
        return None

    @model_validator(mode="after")
    def _passed_runs_have_a_figure(self) -> Self:
        if self.status == "passed" and self.primary is None:
            raise ValueError(
                "A passed run needs a primary measurement. "
                "Give timing.latencyNs.mean or .median, or one of measurements."
            )
        return self

    @property
    def samples_digest(self) -> str | None:
        """The digest of the raw samples, from the timing or else the evidence; None if absent."""
        named = (self.timing and self.timing.raw_samples) or (
            self.evidence and self.evidence.raw_samples
        )
        return named.digest if named else None

    @property
    def std_ns(self) -> float | None:
        """The latency's standard deviation in nanoseconds, if a measurement states it."""
        for item in self.measurements or ():
            if (item.metric, item.statistic) == ("latency", "std") and item.unit in NANOSECONDS_IN:
                return item.value * NANOSECONDS_IN[item.unit]
        return None


class BenchmarkRun(Manifest):
    """The manifest of one observation: an implementation measured on a workload."""

    kind: Literal["BenchmarkRun"]
    spec: Spec
