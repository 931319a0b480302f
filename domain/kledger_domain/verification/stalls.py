"""Counting slow calls that recur, which a median hides. Version 3 of the rules rests on this."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean, median

from kledger_domain.verification.samples import RawSamples

ByProcess = Sequence[Sequence[int]]

_NOTABLE_FACTOR = 1.25
"""How much more one side's slow calls must add than the other's before they count."""


def times_to_compare(base: ByProcess, new: ByProcess) -> tuple[list[float], list[float]]:
    """One time for each process of two sides: the median, or if one side stalls, the mean.

    A host's noise slows some calls of both sides, so only a difference between them counts.
    """
    stalls = not 1 / _NOTABLE_FACTOR <= stall_factor(base, new) <= _NOTABLE_FACTOR
    one, other = (_means(side) if stalls else _medians(side) for side in (base, new))
    return one, other


def paired_speedups(samples: RawSamples) -> list[float]:
    """A candidate's speed-up in each process, with recurring slow calls counted."""
    if not (samples.reference_by_process and all(samples.by_process)):
        return []
    sides = times_to_compare(samples.reference_by_process, samples.by_process)
    return [base / own for base, own in zip(*sides, strict=True)]


def stall_factor(base: ByProcess, new: ByProcess) -> float:
    """By what factor recurring slow calls raise the new side's time more than the base's."""
    one, other = (geometric_mean(_means(s)) / geometric_mean(_medians(s)) for s in (base, new))
    return other / one


def _medians(side: ByProcess) -> list[float]:
    return [max(median(process), 1) for process in side]


def _means(side: ByProcess) -> list[float]:
    """Each process's mean, in which a slow call counts only as far as such calls recur.

    They recur if every process has one, or if they are a twentieth of all calls and at least two.
    """
    medians = _medians(side)
    ratios = [[ns / usual for ns in process] for process, usual in zip(side, medians, strict=True)]
    pooled = sorted((ratio for process in ratios for ratio in process), reverse=True)
    frequent = pooled[min(max(len(pooled) // 20, 2), len(pooled)) - 1]
    cap = max(frequent, min(map(max, ratios)) if len(side) > 1 else 1)
    return [
        max(usual * fmean(min(ratio, cap) for ratio in process), 1)
        for process, usual in zip(ratios, medians, strict=True)
    ]
