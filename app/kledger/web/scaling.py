"""How a problem's times grow with one of its sizes."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from kledger.web.charts import COLOURS, Scale, size_scale, time_scale
from kledger.web.wording import code_of, warnings_of
from kledger_domain.digests import Json, short


class Point(NamedTuple):
    """One run's time, in nanoseconds, at one size."""

    size: int
    ns: float
    rest: str
    """The workload's other sizes."""
    warnings: list[str]


class Series(NamedTuple):
    """One implementation's points under one set of conditions, in order of size."""

    label: str
    points: list[Point]

    @property
    def joined(self) -> bool:
        """Whether to join the points with a line, which misleads if another size changes too."""
        return len({point.rest for point in self.points}) == 1


@dataclass(frozen=True)
class Scaling:
    """A chart of time against the size `axis`, one of `axes`. `left_out` series are not drawn."""

    axis: str
    axes: list[str]
    x: Scale
    y: Scale
    series: list[Series]
    left_out: int


def scaling(groups: list[Json], wanted: str | None) -> Scaling | None:
    """Chart times against the `wanted` size, or else the most varied. None if no size varies.

    A series keeps to one implementation, protocol, environment, metric, and set of dtypes and
    settings.
    """
    groups = [group for group in groups if group["workload"]]
    sizes = defaultdict(set)
    for group in groups:
        for name, size in _sizes(group["workload"]).items():
            sizes[name].add(size)
    axes = sorted((name for name in sizes if len(sizes[name]) > 1), key=lambda n: -len(sizes[n]))
    if not axes:
        return None
    axis = wanted if wanted and wanted in axes else axes[0]
    everything = sorted(_series(groups, axis), key=lambda one: -len(one.points))
    series = everything[:COLOURS]
    points = [point for one in series for point in one.points]
    if len({point.size for point in points}) < 2:
        return None
    x = size_scale(point.size for point in points)
    y = time_scale((point.ns for point in points), from_zero=True)
    return Scaling(axis, axes, x, y, series, len(everything) - len(series))


def _sizes(workload: Json) -> dict[str, int]:
    """A workload's axes, without those that only seed its inputs."""
    return {axis["name"]: axis["value"] for axis in workload["axes"] if not _is_seed(axis["name"])}


def _is_seed(name: str) -> bool:
    return bool(re.search(r"seed_?\d*$|^(rng|random_?state)$", name, re.IGNORECASE))


def _series(groups: list[Json], axis: str) -> list[Series]:
    points = defaultdict(list)
    for group in groups:
        workload, environment = group["workload"], group["environment"]
        sizes = _sizes(workload)
        size = sizes.pop(axis, None)
        dtypes = sorted({tensor["dtype"] for tensor in workload["tensors"]})
        for run in group["runs"]["nodes"]:
            code = run["implementation"]
            if size is not None and run["rank"] and run["primaryNs"] is not None and code:
                traits = (
                    code_of(run),
                    environment["card"],
                    ", ".join([*dtypes, *workload["settings"]]),
                    group["metric"],
                    f"environment {short(environment['digest'])}",
                    f"protocol {short(group['protocol']['digest'])}",
                    f"code {short(code['digest'])}",
                )
                rest = repr(sorted(sizes.items()))
                points[traits].append(Point(size, run["primaryNs"], rest, warnings_of(run)))
    return [Series(_label(traits, list(points)), sorted(found)) for traits, found in points.items()]


def _label(traits: tuple[str, ...], others: list[tuple[str, ...]]) -> str:
    """A series' label: its implementation and GPU, then whatever distinguishes it."""
    parts = list(traits[:2])
    for index in range(2, len(traits)):
        if any(o[:index] == traits[:index] and o[index] != traits[index] for o in others):
            parts.append(traits[index])
    return " · ".join(parts)
