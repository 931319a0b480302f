"""Where the marks of each chart go. The templates draw them."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from kledger.web.scales import Scale, count_scale, time_scale
from kledger_domain.digests import Json

COLOURS = 6
_BINS = 60


def interval_of(run: Json) -> list[int]:
    return sorted((run["timing"] or {}).get("confidence95Ns") or [])


def ranking_scale(runs: list[Json]) -> Scale | None:
    """An unranked time is no evidence of speed, and gets no mark."""
    values = [v for run in runs if run["rank"] for v in (run["primaryNs"], *interval_of(run))]
    return time_scale(values, from_zero=True) if values else None


def _band_of(claimed: float, rerun: Json) -> tuple[float, float]:
    return claimed * (1 - rerun["tolerance"]), claimed * (1 + rerun["tolerance"])


def rerun_scale(run: Json) -> Scale | None:
    claimed, measured = run["primaryNs"], [r for r in run["reruns"]["nodes"] if r["observedNs"]]
    if claimed is None or not measured:
        return None
    values = [v for rerun in measured for v in (*rerun["observedNs"], *_band_of(claimed, rerun))]
    return time_scale([*values, *interval_of(run)])


def spread_scale(run: Json) -> Scale | None:
    """For a run without raw samples, whose source states its fastest and slowest."""
    timing = run["timing"] or {}
    if timing.get("minNs") is None or timing["maxNs"] is None:
        return None
    return time_scale([timing["minNs"], timing["maxNs"], run["primaryNs"], *interval_of(run)])


class Block(NamedTuple):
    left: float
    width: float
    top: float
    height: float
    layer: int


@dataclass(frozen=True)
class Histogram:
    x: Scale
    y: Scale
    blocks: list[Block]
    layers: int
    """One for each process, unless there are more of those than colours."""
    processes: int
    samples: int
    beyond: list[int]
    """The samples past the axis's end, slowest last."""


def histogram(processes: list[list[int]] | None, stated: float) -> Histogram | None:
    samples = sorted(sample for process in processes or () for sample in process)
    if not processes or not samples:
        return None
    layers = processes if len(processes) <= COLOURS else [samples]
    # A few stalls would squeeze all else into one bar. The axis ends at Tukey's outer fence, or
    # where it has taken in nine samples of ten, and the page counts the rest.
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
    x: Scale
    y: Scale
    lines: list[tuple[float, float, float, float]]
    points: list[tuple[float, float]]


def record_steps(records: list[Json], position: int) -> Steps | None:
    """Along the log's positions, since an import gives many records in the same second."""
    if len(records) < 2:
        return None
    changes = [one["position"] for r in records for one in (r["began"], r["ended"]) if one]
    x = count_scale([*changes, min(max(changes) + 1, position)], 4)
    y = time_scale([record["run"]["primaryNs"] for record in records], from_zero=True)
    flats = [
        (
            x.at(record["began"]["position"]),
            height := round(100 - y.at(record["run"]["primaryNs"]), 2),
            x.at(record["ended"]["position"] if record["ended"] else position),
            height,
        )
        for record in records
    ]
    drops = [(*one[2:], *other[:2]) for one, other in pairwise(flats) if one[2] == other[0]]
    return Steps(x, y, [*flats, *drops], [flat[:2] for flat in flats])
