"""Change-point detection: finding where a series of times shifts to another level.

It works on logarithms, since noise and regressions are both proportional to the time. The usual
libraries need SciPy, which the server does not otherwise need, and ignore confidence intervals.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from kledger_domain.evidence.comparison import DEFAULT_MARGIN

_MARGIN = math.log1p(DEFAULT_MARGIN)
# This is high because every split is tried, the noise is estimated, and it has long tails.
_STANDARD_ERRORS = 5
_LEAST_NOISE = 0.01
# With fewer differences between neighbours than this, their median may be a shift, not noise.
_FEWEST_STEPS = 4
# The median absolute difference of two normal samples, in standard deviations.
_MEDIAN_STEP = 0.954
# A level with fewer points than this may be only a temporary disturbance.
_SETTLED_POINTS = 3
# A short level must differ by this factor if the series leaves it again or it has no intervals,
# since a run's interval does not reflect a disturbance that lasts the whole run.
_BEYOND_DOUBT = math.log(1.5)


@dataclass(frozen=True)
class Timed:
    """One point of a series, in nanoseconds."""

    ns: float
    interval: tuple[float, float] | None = None
    speedup: float | None = None
    """The speed-up over a reference whose calls were interleaved with this run's."""
    minimum_ns: float | None = None
    busy: bool = False
    """Whether the host was so busy that the time cannot be trusted alone."""


class Shift(NamedTuple):
    """A change of level: the first point after it, and the median time of each side's level."""

    at: int
    before_ns: float
    after_ns: float
    by_minimum: bool = False
    """Whether the two times are based on each point's fastest call."""


def find_shifts(points: Sequence[Timed]) -> list[Shift]:
    """Find where a series of times shifts to another level, earliest first.

    If every point was timed interleaved with a reference, the ratio to that reference is used, so
    that a host which slowed both is not blamed on the code. Time and ratio must then both move.
    """
    ratios = [-math.log(point.speedup) for point in points if point.speedup]
    ratios = ratios if len(ratios) == len(points) else []
    values = ratios or [_log(point.ns) for point in points]
    fastest = _fastest_calls(points)
    by_minimum = bool(fastest) and _noise([_log(point.ns) for point in fastest]) < _noise(values)
    if by_minimum:
        points, values = fastest, [_log(point.ns) for point in fastest]
    noise = _noise(values)
    levels = _partition(values, noise)
    while insignificant := [
        (gap, index)
        for index, (one, other) in enumerate(pairwise(levels))
        if (gap := abs(_gap(values, one, other))) < _least_gap(noise, one, other)
        or not _is_clear(points, ratios, one, other)
    ]:
        index = min(insignificant)[1]
        levels[index : index + 2] = [range(levels[index].start, levels[index + 1].stop)]
    return [
        Shift(other.start, _time(points, one), _time(points, other), by_minimum)
        for one, other in pairwise(levels)
    ]


def _fastest_calls(points: Sequence[Timed]) -> list[Timed]:
    """The series by each point's fastest call, for use on busy hosts; otherwise empty.

    A minimum has no confidence interval, so a level then needs `_SETTLED_POINTS` points to count.
    """
    known = [Timed(point.minimum_ns, (0, math.inf)) for point in points if point.minimum_ns]
    return known if len(known) == len(points) and any(point.busy for point in points) else []


def _time(points: Sequence[Timed], level: range) -> float:
    return max(median(points[index].ns for index in level), 1)


def _log(ns: float) -> float:
    # A timer cannot tell less than a nanosecond from none.
    return math.log(max(ns, 1))


def _noise(values: Sequence[float]) -> float:
    """The standard deviation within a level, from the steps between neighbours."""
    steps = [abs(after - before) for before, after in pairwise(values)]
    return max(median(steps) / _MEDIAN_STEP if len(steps) >= _FEWEST_STEPS else 0, _LEAST_NOISE)


def _partition(values: Sequence[float], noise: float) -> list[range]:
    """Split a series into levels by least squares, with a penalty for each extra level."""
    penalty, sums = (_STANDARD_ERRORS * noise) ** 2 / 2, [0.0, *accumulate(values)]
    costs, starts = [0.0], [0]
    for end in range(1, len(sums)):
        # The sum of the values' squares is the same for every partition, and is left out.
        cost, start = min(
            (costs[s] - (sums[end] - sums[s]) ** 2 / (end - s), s) for s in range(end)
        )
        costs.append(cost + penalty)
        starts.append(start)
    levels, end = [], len(values)
    while end:
        levels.append(range(starts[end], end))
        end = starts[end]
    return levels[::-1]


def _gap(values: Sequence[float], one: range, other: range) -> float:
    return median(values[other.start : other.stop]) - median(values[one.start : one.stop])


def _least_gap(noise: float, one: range, other: range) -> float:
    return _STANDARD_ERRORS * noise * math.sqrt(1 / len(one) + 1 / len(other))


def _is_clear(points: Sequence[Timed], ratios: Sequence[float], one: range, other: range) -> bool:
    """Whether two levels differ by enough, in time and in ratio, given how short they are."""
    gap = math.log(_time(points, other) / _time(points, one))
    least = min(abs(gap), math.copysign(1, gap) * _gap(ratios, one, other) if ratios else math.inf)
    # The gap that remains if short levels lie at the nearer ends of their intervals.
    clear = least
    for level, facing in ((one, gap > 0), (other, gap < 0)):
        if len(level) < _SETTLED_POINTS:
            own = [points[index] for index in level]
            passes = level.start > 0 and level.stop < len(points)
            if (passes or not all(point.interval for point in own)) and least < _BEYOND_DOUBT:
                return False
            reaches = (abs(_log(p.interval[facing]) - _log(p.ns)) for p in own if p.interval)
            clear -= max(reaches, default=0)
    return clear >= _MARGIN
