"""Chart axes and mark positions, as percentages that fit any width. The templates draw them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from kledger_domain.digests import Json
from kledger_domain.units import duration, size

# Past this ratio of largest to smallest, a linear axis would crowd most values into one corner.
_LOG_FROM = 25
# As many labels as fit side by side on a phone.
_MOST_STEPS = 5
_DATE_STEPS = 3
_FARTHEST = 1e30
_DAY = 86_400
_EPOCH, _LAST_SECOND = datetime(1970, 1, 1, tzinfo=UTC), 253_402_300_799


class Tick(NamedTuple):
    """A labelled mark on an axis, `at` a percentage of its length."""

    at: float
    label: str


@dataclass(frozen=True)
class Scale:
    """An axis, linear or logarithmic, that runs from its first tick's value to its last."""

    values: list[float]
    labels: list[str]
    log: bool = False

    def at(self, value: float) -> float:
        """A value's place on the axis, from 0 to 100. One out of range goes at the nearer end."""
        low, high = self.values[0], self.values[-1]
        value = min(max(value, low), high)
        if self.log:
            return round(100 * math.log(value / low) / math.log(high / low), 2)
        return round(100 * (value - low) / (high - low), 2)

    @property
    def ticks(self) -> list[Tick]:
        """The axis's marks, lowest first."""
        return [Tick(self.at(v), label) for v, label in zip(self.values, self.labels, strict=True)]


def time_scale(values: Iterable[float], *, from_zero: bool = False) -> Scale:
    """An axis for times in nanoseconds, logarithmic if they span a wide range."""
    low, high = _extent(values)
    if low > 0 and high / low > _LOG_FROM:
        return _labelled(_powers(low, high, 10), _time, log=True)
    ticks = _steps(min(low, 0) if from_zero else low, high)
    unit = duration(max(map(abs, ticks))).split()[1]
    scale = {"s": 1e9, "ms": 1e6, "µs": 1e3, "ns": 1}[unit]
    return _labelled(ticks, lambda tick: f"{tick / scale:.8g} {unit}" if tick else "0")


def byte_scale(values: Iterable[float]) -> Scale:
    """An axis for memory, from zero, or logarithmic if the values span a wide range."""
    low, high = _extent(values)
    if low > 0 and high / low > _LOG_FROM:
        return _labelled(_powers(low, high, 10), size, log=True)
    return _labelled(_steps(0, max(high, 1)), size)


def size_scale(values: Iterable[float]) -> Scale:
    """An axis for sizes of tensors, in powers of two if they span a wide range."""
    low, high = _extent(values)
    if low > 0 and high / low > _LOG_FROM:
        return _labelled(_powers(low, high, 2), _count, log=True)
    return count_scale((low, high))


def ratio_scale(values: Iterable[float]) -> Scale:
    """A logarithmic axis for speed-ups."""
    low, high = _extent(values)
    base = 10 if high / low > _LOG_FROM else 2
    return _labelled(_powers(low, high, base), lambda tick: f"{tick:g}×", log=True)


def count_scale(values: Iterable[float], most_steps: int = _MOST_STEPS) -> Scale:
    """A linear axis whose ticks are round whole numbers."""
    return _labelled(_steps(*_extent(values), most_steps), _count)


def date_scale(timestamps: list[float]) -> Scale:
    """An axis for POSIX times, with ticks at whole days or, in a short span, hours or minutes."""
    low, high = min(timestamps), max(timestamps)
    unit = next((unit for unit in (_DAY, 3600) if high - low >= 2 * unit), 60)
    start, end = low // unit, high // unit + 1
    step = math.ceil((end - start) / _DATE_STEPS)
    ticks = [(start + index * step) * unit for index in range(math.ceil((end - start) / step) + 1)]

    def label(tick: float) -> str:
        text = (_EPOCH + timedelta(seconds=min(tick, _LAST_SECOND))).isoformat(" ")
        return text[:10] if unit == _DAY else text[5:16]

    return _labelled(ticks, label)


def _extent(values: Iterable[float]) -> tuple[float, float]:
    bounded = [min(max(value, -_FARTHEST), _FARTHEST) for value in values]
    return min(bounded), max(bounded)


def _labelled(ticks: list[float], label: Callable[[float], str], *, log: bool = False) -> Scale:
    return Scale(ticks, [label(tick) for tick in ticks], log)


def _steps(low: float, high: float, most: int = _MOST_STEPS) -> list[float]:
    """Whole multiples of 1, 2 or 5 times a power of ten, from below `low` to above `high`."""
    if high - low < max(abs(high) * 1e-6, 1e-3):
        margin = max(abs(high) * 0.1, 1)
        low, high = max(low - margin, 0) if low >= 0 else low - margin, high + margin
    power = 10.0 ** max(math.floor(math.log10((high - low) / most)), 0)
    for step in (power * factor for factor in (1, 2, 5, 10, 20)):
        first, last = math.floor(low / step), math.ceil(high / step)
        if last - first <= most:
            break
    return [index * step for index in range(first, last + 1)]


def _powers(low: float, high: float, base: int) -> list[float]:
    first = math.floor(round(math.log(max(low, 1 / _FARTHEST), base), 9))
    last = math.ceil(round(math.log(high, base), 9))
    stride = max(math.ceil((last - first) / _MOST_STEPS), 1)
    return [float(base) ** power for power in range(first, max(last, first + 1) + stride, stride)]


def _time(ns: float) -> str:
    value, unit = duration(ns).split()
    return f"{float(value):g} {unit}"


def _count(value: float) -> str:
    return f"{value:,.0f}" if abs(value) < 1e9 else f"{value:.3g}"


COLOURS = 6
_BINS = 60


def interval_of(run: Json) -> list[int]:
    """The ends of a run's 95% interval in nanoseconds, lower first; empty if it states none."""
    return sorted((run["timing"] or {}).get("confidence95Ns") or [])


def ranking_scale(runs: list[Json]) -> Scale | None:
    """An axis for the ranked runs' times or speed-ups; None if no run is ranked."""
    ranked = [run for run in runs if run["rank"]]
    if speedups := [run["primary"]["value"] for run in ranked if run["primaryNs"] is None]:
        return _labelled(_steps(*_extent([0, *speedups])), lambda tick: f"{_count(tick)}×")
    values = [v for run in ranked for v in (run["primaryNs"], *interval_of(run))]
    return time_scale(values, from_zero=True) if values else None


def _band_of(claimed: float, rerun: Json) -> tuple[float, float]:
    return claimed * (1 - rerun["tolerance"]), claimed * (1 + rerun["tolerance"])


def rerun_scale(run: Json) -> Scale | None:
    """An axis for a claim's tolerance bands and its reruns' times; None if none was measured."""
    claimed, measured = run["primaryNs"], [r for r in run["reruns"]["nodes"] if r["observedNs"]]
    if claimed is None or not measured:
        return None
    values = [v for rerun in measured for v in (*rerun["observedNs"], *_band_of(claimed, rerun))]
    return time_scale([*values, *interval_of(run)])


def spread_scale(run: Json) -> Scale | None:
    """An axis from a run's stated minimum to its maximum, for a run without raw samples."""
    timing = run["timing"] or {}
    if timing.get("minNs") is None or timing["maxNs"] is None:
        return None
    return time_scale([timing["minNs"], timing["maxNs"], run["primaryNs"], *interval_of(run)])


class Block(NamedTuple):
    """One layer's part of a histogram's bar, in percentages of the chart."""

    left: float
    width: float
    top: float
    height: float
    layer: int


@dataclass(frozen=True)
class Histogram:
    """A chart of a run's raw samples, with bars stacked by process."""

    x: Scale
    y: Scale
    blocks: list[Block]
    layers: int
    """The number of stacked layers: one per process, or just one if colours would run out."""
    processes: int
    samples: int
    beyond: list[int]
    """The samples past the axis's end, slowest last."""


def histogram(processes: list[list[int]] | None, stated: float) -> Histogram | None:
    """Bin each process's samples, on an axis that includes the `stated` time. None without any."""
    samples = sorted(sample for process in processes or () for sample in process)
    if not processes or not samples:
        return None
    layers = processes if len(processes) <= COLOURS else [samples]
    # A few very slow samples would squeeze the rest into one bar. So the axis ends at Tukey's outer
    # fence or the 90th percentile, whichever is later, and the page counts the samples beyond.
    lower, upper, most = (samples[int(len(samples) * share)] for share in (0.25, 0.75, 0.9))
    fence = max(upper + 3 * (upper - lower), most)
    x = time_scale([stated, *(sample for sample in samples if sample <= fence)])
    end = x.values[-1]
    counts = [
        Counter(min(int(x.at(s) * _BINS / 100), _BINS - 1) for s in layer if s <= end)
        for layer in layers
    ]
    y = count_scale([0, *sum(counts, Counter()).values()], 4)
    below: Counter[int] = Counter()
    blocks, width = [], round(100 / _BINS, 2)
    for layer, counted in enumerate(counts):
        for place, count in sorted(counted.items()):
            below[place] += count
            left, top = round(100 * place / _BINS, 2), round(100 - y.at(below[place]), 2)
            blocks.append(Block(left, width, top, y.at(count), layer))
    beyond = [sample for sample in samples if sample > end]
    return Histogram(x, y, blocks, len(layers), len(processes), len(samples), beyond)


@dataclass(frozen=True)
class Steps:
    """A step chart of a group's records. A line is (x1, y1, x2, y2); a point begins a record."""

    x: Scale
    y: Scale
    lines: list[tuple[float, float, float, float]]
    points: list[tuple[float, float]]


def record_steps(records: list[Json]) -> Steps | None:
    """Chart a group's record times against their dates; None for fewer than two."""
    if len(records) < 2:
        return None
    dates = [datetime.fromisoformat(record["observedAt"]).timestamp() for record in records]
    times = [record["ns"] for record in records]
    x, y = date_scale(dates), time_scale(times, from_zero=True)
    spans = pairwise([*map(x.at, dates), 100])
    heights = [round(100 - y.at(ns), 2) for ns in times]
    flats = [(start, top, end, top) for (start, end), top in zip(spans, heights, strict=True)]
    drops = [(*one[2:], *other[:2]) for one, other in pairwise(flats)]
    return Steps(x, y, [*flats, *drops], [flat[:2] for flat in flats])
