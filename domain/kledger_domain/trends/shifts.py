"""Change-point detection: finding where a series of times shifts to another level.

It works on logarithms, since noise and regressions are both proportional to the time. The usual
libraries need SciPy, which the server does not otherwise need, and ignore confidence intervals.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import linear_regression, median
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
# In a series this long, the noise is also estimated from points two apart, since a host's noise
# can last for more than one run.
_LONG_SERIES = 20
# A level that spans fewer points than this may be only a busy spell on the host.
_SETTLED_POINTS = 5
# A shorter one needs other evidence: this factor, and three points or an interleaved reference.
# A run's interval is none, since it does not reflect a disturbance that lasts the whole run.
_BEYOND_DOUBT = math.log(1.5)
_FEW_POINTS = 3
# The range of a steady level's few points, in standard deviations. A busy spell is uneven.
_STEADY_RANGE = 3
# The points on each side that show whether a change is a step, the standard errors by which they
# must differ, and by how many variances a step must fit them better than a slope.
_NEAR_POINTS, _NEAR_ERRORS, _STEP_GAIN = 8, 6, 6
# The median absolute deviation of normal samples, in standard deviations.
_MEDIAN_DEVIATION = 0.6745

Level = list[int]
"""The indexes of a level's points, without those that were set aside as disturbed."""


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
    """Find where a series of times shifts to another level and stays there, earliest first."""
    series = _Series(points)
    levels = series.settled(series.levels())
    return [
        series.shift(one, other) for one, other in pairwise(levels) if series.is_step(one, other)
    ]


def unconfirmed_shift(points: Sequence[Timed]) -> Shift | None:
    """A change in the newest points, while they are too few to tell it from a disturbance."""
    series = _Series(points)
    levels = series.levels()
    if len(levels) < 2:
        return None
    newest, settled = levels[-1], series.settled(levels)
    if settled[-1][-1] < newest[0]:
        before = settled[-1]
    elif settled == [newest] and len(newest) < _SETTLED_POINTS:
        before = list(range(newest[0]))
    else:
        return None
    return series.shift(before, newest) if series.differ(before, newest) else None


class _Series:
    """A series, with the values in which its levels are found and their noise.

    If every point was timed interleaved with a reference, the values are the ratios to it, so that
    a host which slowed both is not blamed on the code. Time and ratio must then both move.
    """

    def __init__(self, points: Sequence[Timed]) -> None:
        ratios = [-math.log(point.speedup) for point in points if point.speedup]
        self._ratios = ratios if len(ratios) == len(points) else []
        values = self._ratios or [_log(point.ns) for point in points]
        fastest = _fastest_calls(points)
        minima = [_log(point.ns) for point in fastest]
        self._by_minimum = bool(fastest) and _noise(minima) < _noise(values)
        self._points, self._values = (fastest, minima) if self._by_minimum else (points, values)
        self._noise = _noise(self._values)
        # A long series has more places where chance can make a level.
        self._stricter = len(points) // 100

    def levels(self) -> list[Level]:
        """Split all the points into levels, of any length, that differ from their neighbours."""
        return self._merged([list(level) for level in _partition(self._values, self._noise)])

    def settled(self, levels: list[Level]) -> list[Level]:
        """Set aside the levels that a disturbance could explain, and join what they divided.

        A disturbance slows a run, so a level that is slower than its neighbours goes first.
        """
        while len(levels) > 1:
            middles = [self._middle(level) for level in levels]
            doubtful = [
                (middles[at] < max(middles[max(at - 1, 0) : at + 2]), len(level), -middles[at], at)
                for at, level in enumerate(levels)
                if not self._is_settled(levels, at)
            ]
            if not doubtful:
                break
            at = min(doubtful)[-1]
            levels = self._merged(levels[:at] + levels[at + 1 :])
        return levels

    def _merged(self, levels: list[Level]) -> list[Level]:
        while alike := [
            (abs(self._middle(other) - self._middle(one)), at)
            for at, (one, other) in enumerate(pairwise(levels))
            if not self.differ(one, other)
        ]:
            at = min(alike)[1]
            levels[at : at + 2] = [levels[at] + levels[at + 1]]
        return levels

    def _is_settled(self, levels: list[Level], at: int) -> bool:
        """Whether a level is long enough, or has other evidence, not to be a disturbance."""
        sides = [levels[side] for side in (at - 1, at + 1) if 0 <= side < len(levels)]
        gaps = [self._gap(side, levels[at]) for side in sides]
        # Points that joined a slow level, but are nearer a faster neighbour, do not lengthen it.
        middle = self._middle(levels[at])
        floor = (
            (middle + min(middle, *map(self._middle, sides))) / 2 if max(gaps) > 0 else -math.inf
        )
        level = [index for index in levels[at] if self._values[index] >= floor]
        own, far = [self._values[index] for index in level], min(map(abs, gaps)) >= _BEYOND_DOUBT
        paired = bool(self._ratios) and not self._by_minimum
        if len(level) < _FEW_POINTS:
            return far and paired and not any(self._points[index].busy for index in level)
        if level[-1] - level[0] + 1 >= _SETTLED_POINTS + self._stricter or max(gaps) < 0:
            return True
        steady = max(own) - min(own) <= _STEADY_RANGE * self._noise
        return far and (paired or (steady and level[-1] == len(self._values) - 1))

    def differ(self, one: Level, other: Level) -> bool:
        """Whether two levels differ beyond the noise, the margin and short ones' intervals."""
        error = _error(self._noise, one, other)
        if abs(self._middle(other) - self._middle(one)) < _STANDARD_ERRORS * error:
            return False
        gap = self._gap(one, other)
        clear = abs(gap)
        for level, facing in ((one, gap > 0), (other, gap < 0)):
            own = [self._points[index] for index in level] if len(level) < _FEW_POINTS else []
            reaches = (abs(_log(p.interval[facing]) - _log(p.ns)) for p in own if p.interval)
            clear -= max(reaches, default=0)
        return clear >= _MARGIN

    def is_step(self, one: Level, other: Level) -> bool:
        """Whether the points near a change show a step, and not the slope or waves of a drift."""
        one, other = one[-_NEAR_POINTS:], other[:_NEAR_POINTS]
        near, old, new = one + other, self._middle(one), self._middle(other)
        if not self.differ(one, other):
            return False
        if len(near) < _SETTLED_POINTS:
            return True
        values = [self._values[index] for index in near]
        off_step = [value - (old if n < len(one) else new) for n, value in enumerate(values)]
        noise = max(self._noise, median(map(abs, off_step)) / _MEDIAN_DEVIATION)
        slope, start = linear_regression(near, values)
        off_slope = [self._values[index] - start - slope * index for index in near]
        gain = sum(off**2 for off in off_slope) - sum(off**2 for off in off_step)
        clear = abs(new - old) >= (_NEAR_ERRORS + self._stricter) * _error(noise, one, other)
        return clear and gain > _STEP_GAIN * self._noise**2

    def shift(self, one: Level, other: Level) -> Shift:
        """The shift between two levels. Points set aside between them go to the nearer level."""
        old, new = self._middle(one), self._middle(other)
        between = self._values[one[-1] + 1 : other[0]]
        is_new = [abs(value - new) < abs(value - old) for value in between]
        cut = min(range(len(is_new) + 1), key=lambda n: sum(is_new[:n]) - sum(is_new[n:]))
        return Shift(one[-1] + 1 + cut, self._time(one), self._time(other), self._by_minimum)

    def _gap(self, one: Level, other: Level) -> float:
        """How much slower the other level is, as far as its times and any ratios agree."""
        gap = math.log(self._time(other) / self._time(one))
        if not self._ratios:
            return gap
        old, new = (median(self._ratios[index] for index in level) for level in (one, other))
        return median((gap, new - old, 0))

    def _middle(self, level: Level) -> float:
        return median(self._values[index] for index in level)

    def _time(self, level: Level) -> float:
        return max(median(self._points[index].ns for index in level), 1)


def _fastest_calls(points: Sequence[Timed]) -> list[Timed]:
    """The series by each point's fastest call, for use on busy hosts; otherwise empty.

    A minimum has no confidence interval, so a level then needs `_FEW_POINTS` points to count.
    """
    known = [Timed(point.minimum_ns, (0, math.inf)) for point in points if point.minimum_ns]
    return known if len(known) == len(points) and any(point.busy for point in points) else []


def _log(ns: float) -> float:
    # A timer cannot tell less than a nanosecond from none.
    return math.log(max(ns, 1))


def _noise(values: Sequence[float]) -> float:
    """The standard deviation within a level, from the steps between neighbours."""
    if len(values) <= _FEWEST_STEPS:
        return _LEAST_NOISE
    steps = (
        median(abs(values[at] - values[at - lag]) for at in range(lag, len(values)))
        for lag in ((1, 2) if len(values) >= _LONG_SERIES else (1,))
    )
    return max(max(steps) / _MEDIAN_STEP, _LEAST_NOISE)


def _error(noise: float, one: Level, other: Level) -> float:
    return noise * math.sqrt(1 / len(one) + 1 / len(other))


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
