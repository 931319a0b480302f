"""Deciding, while pairs of times keep coming, whether a new version is slower than an old one.

Each pair gives one ratio, new over old, and the ratios are independent. If their median were no
more than some value, each would exceed it with a chance of at most a half. A gambler who bets that
they do then multiplies a stake by 1 / a with a chance of at most a, however long the game goes on
(Ville's inequality). So the interval may be looked at after every pair, whatever the ratios'
distribution.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

MOST_PAIRS = 200
ERROR_RATE = 0.05
"""The most chance that any interval of one gate ever misses its point's true ratio."""
# The stake is split between bets that the ratios exceed the value this often: a clear difference
# is shown soon, and a slight one in the end.
_BETS = (0.65, 0.8, 0.97)
# About the longest that a scheduler or a hypervisor keeps a process from running.
_INTERRUPTION_NS = 20_000_000
# What pairs that are too few for an interval must show together: 100× in one, or 10× in two.
_GROSS = 100


class GateAnswer(StrEnum):
    """How the new version's time relates to the old one's, given the margin."""

    SLOWER = "SLOWER"
    PROBABLY_SLOWER = "PROBABLY_SLOWER"
    """The budget ended with good reason to think so, but before the interval showed it."""
    NOT_SLOWER = "NOT_SLOWER"
    FASTER = "FASTER"
    UNDECIDED = "UNDECIDED"
    FAILED = "FAILED"
    """The new version was wrong, or did not run."""
    NOT_COMPARED = "NOT_COMPARED"
    """The old version did not run, or a version's time was not above zero."""
    NEW = "NEW"
    """The old revision lacks the function."""


@dataclass(frozen=True)
class Decision:
    """What the ratios so far show."""

    answer: GateAnswer
    ratio: float | None = None
    interval: tuple[float, float] | None = None


def time_per_call(samples: Sequence[int]) -> float:
    """A version's time in one process: the mean of two calls or more, less one interruption.

    Slow calls that recur count in full. A stray one that remains changes only this pair's ratio,
    and so not the median of the ratios.
    """
    *_, second, slowest = sorted(samples)
    return (sum(samples) - min(slowest - second, _INTERRUPTION_NS)) / len(samples)


def decide(ratios: Sequence[float], margin: float, points: int, *, spent: bool = False) -> Decision:
    """Judge one of a gate's `points` by its ratios. `margin` is the share that is allowed.

    Once the budget is `spent`, it is enough that the estimate is beyond the margin and that the
    whole interval is above 1. Unchanged code gets there only if the interval misses its ratio.
    """
    if not ratios:
        return Decision(GateAnswer.UNDECIDED)
    ordered, median = sorted(ratios), statistics.median(ratios)
    needed = _wins_needed(len(ordered), ERROR_RATE / 2 / points)
    if needed is None:
        gross = spent and ordered[0] / (1 + margin) >= _GROSS ** (1 / len(ordered))
        return Decision(GateAnswer.PROBABLY_SLOWER if gross else GateAnswer.UNDECIDED, median)
    low, high = ordered[-needed], ordered[needed - 1]
    answer = GateAnswer.UNDECIDED
    if low > 1 + margin:
        answer = GateAnswer.SLOWER
    elif high <= 1 + margin:
        answer = GateAnswer.FASTER if high < 1 / (1 + margin) else GateAnswer.NOT_SLOWER
    elif spent and low > 1 and median > 1 + margin:
        answer = GateAnswer.PROBABLY_SLOWER
    return Decision(answer, median, (low, high))


def needs_more(decision: Decision, margin: float, pairs: int, *, spent: bool) -> bool:
    """Whether to time another pair. A `spent` budget does not stop a point that looks slower."""
    looks_slower = decision.ratio is not None and decision.ratio > 1 + margin
    is_open = decision.answer is GateAnswer.UNDECIDED and pairs < MOST_PAIRS
    return is_open and (looks_slower or not spent)


@cache
def _wins_needed(count: int, chance: float) -> int | None:
    """How many of `count` ratios must lie on one side of a value to rule it out as the median."""
    for wins in range(count // 2 + 1, count + 1):
        logs = (wins * math.log(2 * p) + (count - wins) * math.log(2 - 2 * p) for p in _BETS)
        if statistics.fmean(math.exp(min(log, 100)) for log in logs) * chance >= 1:
            return wins
    return None
