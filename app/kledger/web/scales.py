"""Axes. A value's place is a percentage, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kledger_domain.units import duration

# Past this ratio of largest to smallest, a linear axis would crowd most values into one corner.
_LOG_FROM = 25
# As many labels as fit side by side on a phone.
_MOST_STEPS = 5
_FARTHEST = 1e30


class Tick(NamedTuple):
    at: float
    label: str


@dataclass(frozen=True)
class Scale:
    values: list[float]
    labels: list[str]
    log: bool = False

    def at(self, value: float) -> float:
        low, high = self.values[0], self.values[-1]
        value = min(max(value, low), high)
        if self.log:
            return round(100 * math.log(value / low) / math.log(high / low), 2)
        return round(100 * (value - low) / (high - low), 2)

    @property
    def ticks(self) -> list[Tick]:
        return [Tick(self.at(v), label) for v, label in zip(self.values, self.labels, strict=True)]


def time_scale(values: Iterable[float], *, from_zero: bool = False) -> Scale:
    low, high = _extent(values)
    if low > 0 and high / low > _LOG_FROM:
        return _labelled(_powers(low, high, 10), _time, log=True)
    ticks = _steps(min(low, 0) if from_zero else low, high)
    unit = duration(max(map(abs, ticks))).split()[1]
    size = {"s": 1e9, "ms": 1e6, "µs": 1e3, "ns": 1}[unit]
    return _labelled(ticks, lambda tick: f"{tick / size:.8g} {unit}" if tick else "0")


def size_scale(values: Iterable[float]) -> Scale:
    """Sizes of tensors come in powers of two."""
    low, high = _extent(values)
    if low > 0 and high / low > _LOG_FROM:
        return _labelled(_powers(low, high, 2), _count, log=True)
    return count_scale((low, high))


def count_scale(values: Iterable[float], most_steps: int = _MOST_STEPS) -> Scale:
    return _labelled(_steps(*_extent(values), most_steps), _count)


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
