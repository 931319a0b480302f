"""How a problem's times and memory grow with one of its sizes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kledger.web.charts import COLOURS, Scale, byte_scale, size_scale, time_scale
from kledger.web.wording import code_of, warnings_of
from kledger_domain.digests import Json, short
from kledger_domain.evidence.memory import BYTES, TOTAL
from kledger_domain.units import duration, size


class Quantity(NamedTuple):
    """What a chart's vertical axis shows. `of` gives a run's value, if it has one to draw."""

    name: str
    heading: str
    anchor: str
    note: str
    of: Callable[[Json], float | None]
    scale: Callable[[Iterable[float]], Scale]
    text: Callable[[float], str]


def _total_memory(run: Json) -> float | None:
    stated = run["primary"]
    stands = run["status"] == "passed" and not (run["retraction"] or run["supersession"])
    return (
        stated["value"]
        if stands and stated and (stated["metric"], stated["unit"]) == (TOTAL, BYTES)
        else None
    )


_BEST = "Each point is an implementation's best ranked run in one group."
# The two kinds of memory count different things, so each has a chart of its own.
_QUANTITIES = (
    Quantity(
        "Time",
        "Scaling with",
        "scaling",
        _BEST,
        lambda run: run["primaryNs"] if run["rank"] else None,
        partial(time_scale, from_zero=True),
        duration,
    ),
    Quantity(
        "Peak memory beyond inputs",
        "Memory against",
        "memory",
        _BEST,
        lambda run: run["peakBytes"] if run["rank"] else None,
        byte_scale,
        size,
    ),
    Quantity(
        "Peak memory with inputs",
        "Total memory against",
        "total-memory",
        "Each point is all that the process held on the GPU, with its inputs and weights.",
        _total_memory,
        byte_scale,
        size,
    ),
)


class Point(NamedTuple):
    """One run's time or memory at one size."""

    size: int
    value: float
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
    """A chart against the size `axis`, one of `axes`. `left_out` series are not drawn."""

    quantity: Quantity
    axis: str
    axes: list[str]
    x: Scale
    y: Scale
    series: list[Series]
    left_out: int


def scalings(groups: list[Json], wanted: str | None) -> list[Scaling]:
    """A chart for each quantity that the groups' runs state at several sizes."""
    return [found for one in _QUANTITIES if (found := _scaling(groups, wanted, one))]


def _scaling(groups: list[Json], wanted: str | None, quantity: Quantity) -> Scaling | None:
    """Chart a quantity against the `wanted` size, or else the most varied. None if no size varies.

    A series keeps to one implementation, protocol, environment, metric, and set of dtypes and
    settings.
    """
    groups = [
        group
        for group in groups
        if group["workload"] and any(quantity.of(run) is not None for run in group["runs"]["nodes"])
    ]
    sizes = defaultdict(set)
    for group in groups:
        for name, value in _sizes(group["workload"]).items():
            sizes[name].add(value)
    axes = sorted((name for name in sizes if len(sizes[name]) > 1), key=lambda n: -len(sizes[n]))
    if not axes:
        return None
    axis = wanted if wanted and wanted in axes else axes[0]
    everything = sorted(_series(groups, axis, quantity), key=lambda one: -len(one.points))
    series = everything[:COLOURS]
    points = [point for one in series for point in one.points]
    if len({point.size for point in points}) < 2:
        return None
    x = size_scale(point.size for point in points)
    y = quantity.scale(point.value for point in points)
    return Scaling(quantity, axis, axes, x, y, series, len(everything) - len(series))


def _sizes(workload: Json) -> dict[str, int]:
    """A workload's axes, without those that only seed its inputs."""
    return {axis["name"]: axis["value"] for axis in workload["axes"] if not _is_seed(axis["name"])}


def _is_seed(name: str) -> bool:
    return bool(re.search(r"seed_?\d*$|^(rng|random_?state)$", name, re.IGNORECASE))


def _series(groups: list[Json], axis: str, quantity: Quantity) -> list[Series]:
    points = defaultdict(list)
    for group in groups:
        workload, environment = group["workload"], group["environment"]
        sizes = _sizes(workload)
        at = sizes.pop(axis, None)
        dtypes = sorted({tensor["dtype"] for tensor in workload["tensors"]})
        for run in group["runs"]["nodes"]:
            code, value = run["implementation"], quantity.of(run)
            if at is not None and value is not None and code:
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
                points[traits].append(Point(at, value, rest, warnings_of(run)))
    return [Series(_label(traits, list(points)), sorted(found)) for traits, found in points.items()]


def _label(traits: tuple[str, ...], others: list[tuple[str, ...]]) -> str:
    """A series' label: its implementation and GPU, then whatever distinguishes it."""
    parts = list(traits[:2])
    for index in range(2, len(traits)):
        if any(o[:index] == traits[:index] and o[index] != traits[index] for o in others):
            parts.append(traits[index])
    return " · ".join(parts)
