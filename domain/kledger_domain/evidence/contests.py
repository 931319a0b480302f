"""Two evaluations problem by problem: wins, losses, and whether they differ by more than chance."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kledger_domain.evidence.comparison import DEFAULT_MARGIN

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Contest:
    """The problems that the first of two evaluations won, lost and tied."""

    wins: int
    losses: int
    ties: int
    p_value: float

    @property
    def problems(self) -> int:
        """How many problems it is over. With none, it is no test."""
        return self.wins + self.losses + self.ties

    @property
    def lead(self) -> int:
        """1 if the first won more problems, -1 if the second did, and otherwise 0."""
        return (self.wins > self.losses) - (self.wins < self.losses)

    @property
    def significant(self) -> bool:
        """Whether the difference is more than chance."""
        return self.p_value < SIGNIFICANCE


def contest(outcomes: Iterable[int], problems: int) -> Contest:
    """Count wins (1) and losses (-1) among some problems, and apply the exact two-sided sign test.

    For outcomes that are right or wrong, this is McNemar's exact test.
    """
    counts = Counter(outcomes)
    wins, losses = counts[1], counts[-1]
    decided, ways, tail = wins + losses, 1, 0
    for fewer in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (decided - fewer) // (fewer + 1)
    return Contest(wins, losses, problems - decided, min(2 * tail / (1 << decided), 1))


def adjusted(contests: Sequence[Contest | None]) -> list[Contest | None]:
    """Apply Holm's correction, so that testing many pairs does not find differences by luck."""
    held = sorted(
        (one.p_value, index) for index, one in enumerate(contests) if one and one.problems
    )
    raised, highest = {}, 0.0
    for done, (p_value, index) in enumerate(held):
        raised[index] = highest = max(highest, min(p_value * (len(held) - done), 1))
    return [
        one and replace(one, p_value=raised.get(index, 1)) for index, one in enumerate(contests)
    ]


def faster(first: tuple[float, float], second: tuple[float, float]) -> int:
    """1 if the first speed-up's interval is above the second's by the margin, -1 if below, or 0."""
    margin = 1 + DEFAULT_MARGIN
    return (first[0] > second[1] * margin) - (second[0] > first[1] * margin)


def chance(p_value: float) -> str:
    """A p-value as text. Near 0.05 it is rounded down, so that it stays on its side of that."""
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {math.floor(p_value * 1000) / 1000:.3f}" if p_value < 0.1 else f"p = {p_value:.2f}"
