"""The chart of fast_p over p, with a line for each evaluation."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from kledger.web.charts import COLOURS, Scale, count_scale
from kledger_domain.digests import Json

_P = Scale([0.25, 0.5, 1, 2, 4, 8, 16], ["¼×", "½×", "1×", "2×", "4×", "8×", "16×"], log=True)


class Curve(NamedTuple):
    """One evaluation's line, as segments (x1, y1, x2, y2) in percentages of the chart."""

    name: str
    segments: list[tuple[float, float, float, float]]
    at_least: bool
    """Whether the line is a lower bound, as some kernels lack a baseline."""


@dataclass(frozen=True)
class Curves:
    """Evaluations whose speed-ups are on the same `terms`. `left_out` more have no colour."""

    x: Scale
    y: Scale
    terms: str
    lines: list[Curve]
    left_out: int


def curves(scores: list[Json], way: str) -> Curves | None:
    """Chart the scores' figures of one way, such as `claimed`; None if no share is known."""
    known = [s for s in scores if all(fast["share"] is not None for fast in s[way]["fastCurve"])]
    drawn = {score["name"]: score[way]["fastCurve"] for score in known[:COLOURS]}
    highest = max((fast["share"] for curve in drawn.values() for fast in curve), default=0)
    if not highest:
        return None
    steps = count_scale([0, 100 * highest])
    y = Scale(steps.values, [f"{label}%" for label in steps.labels])
    lines = []
    for name, curve in drawn.items():
        points = [(_P.at(fast["p"]), round(100 - y.at(100 * fast["share"]), 2)) for fast in curve]
        bounded = any(fast["share"] != fast["atMost"] for fast in curve)
        lines.append(Curve(name, [(*a, *b) for a, b in pairwise(points)], bounded))
    best = max(known, key=lambda score: score[way]["fastCurve"][0]["share"])
    terms = f"{', '.join(best['hardware'])}, over {best['terms']}"
    return Curves(_P, y, terms, lines, len(known) - len(lines))


def curves_by_terms(comparison: Json) -> list[Curves]:
    """A chart for each group of contenders on equal terms, so that no others share an axis."""
    groups = defaultdict(list)
    for contender in comparison["contenders"]:
        groups[contender["termsGroup"]].append(contender["score"])
    return [chart for scores in groups.values() if (chart := curves(scores, "unrefuted"))]
