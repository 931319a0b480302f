"""The measurements in a run's manifest, as the API shows them."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kledger_domain.digests import Json
from kledger_domain.manifests.run import Primary

_LATENCIES = {"maximum": "max", "mean": "mean", "median": "median", "minimum": "min"}
_LATENCIES |= {"p05": "p05", "p95": "p95", "mad": "mad"}
_INT32_LIMIT = 2**31


class MeasurementView(NamedTuple):
    """One figure that a run states, such as its median latency in ns."""

    metric: str
    statistic: str
    unit: str
    value: float
    sample_count: int | None


class _HasManifest(Protocol):
    @property
    def document(self) -> Json: ...


class PrimaryView:
    """A run's primary measurement, read from its row. Only `sample_count` parses the manifest."""

    def __init__(self, metric_key: str, value: float, run: _HasManifest) -> None:
        self._run = run
        self.metric, self.statistic, self.unit = metric_key.split(":")
        self.value = value

    @property
    def speedup(self) -> float | None:
        """The value if the primary measurement is a speed-up, and otherwise None."""
        return Primary(self.metric, self.statistic, self.unit, self.value).speedup

    @property
    def sample_count(self) -> int | None:
        """How many samples the figure rests on, if the manifest says."""
        spec = self._run.document["spec"]
        count: int | None = (
            spec["timing"].get("samples")
            if "timing" in spec
            else spec["measurements"][0].get("sampleCount")
        )
        return count


@dataclass(frozen=True)
class TimingView:
    """A run's latency statistics in nanoseconds; None for any that it does not state."""

    samples: int | None
    mean_ns: int | None
    median_ns: int | None
    min_ns: int | None
    max_ns: int | None
    std_ns: int | None
    confidence95_ns: list[int] | None


def measurements_in(spec: Json) -> list[MeasurementView]:
    """List every figure in a run's spec: its latency statistics, then its other measurements."""
    timing = spec.get("timing", {"latencyNs": {}})
    return [
        MeasurementView("latency", statistic, "ns", value, timing.get("samples"))
        for field, statistic in _LATENCIES.items()
        if (value := timing["latencyNs"].get(field)) is not None
    ] + [
        MeasurementView(m["metric"], m["statistic"], m["unit"], m["value"], m.get("sampleCount"))
        for m in spec.get("measurements", ())
    ]


def timing_in(spec: Json) -> TimingView | None:
    """Return the latency statistics in a run's spec, or None if it has no timing."""
    timing = spec.get("timing")
    if timing is None:
        return None
    stated = [m for m in measurements_in(spec) if (m.metric, m.statistic) == ("latency", "std")]
    std = Primary("", "", stated[0].unit, stated[0].value).nanoseconds if stated else None
    latency = timing["latencyNs"]
    return TimingView(
        count if (count := timing.get("samples", _INT32_LIMIT)) < _INT32_LIMIT else None,
        latency.get("mean"),
        latency.get("median"),
        latency.get("minimum"),
        latency.get("maximum"),
        round(std) if std is not None and abs(std) < 2**53 else None,
        latency.get("confidence95"),
    )
