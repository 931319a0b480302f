"""The part of version 2 that judges a claim of a speed-up, which states no time."""

import statistics

from kledger_domain.units import duration
from kledger_domain.verification.protocols import CUDA_TIMER
from kledger_domain.verification.rules.common import BAND_MULTIPLE, Case, Ruling
from kledger_domain.verification.verdicts import Verdict


def by_speedup(case: Case, claimed: float, timers_differ_ns: float) -> Ruling:
    """The ruling by where the processes' speed-ups lie against the band around the claim."""
    assert case.facts
    if case.facts.timed_in_other_mode and case.samples.details.mode_matters is not False:
        reason = (
            "The claim was timed in training mode, where its reference may do other work than in "
            "the eval mode that it was checked and rerun in, as with dropout or batch norm."
        )
        return Verdict.INCONCLUSIVE, [reason]
    observed, half = case.samples.paired_speedups, claimed * case.tolerance * BAND_MULTIPLE
    low, high = claimed - half, claimed + half
    if low <= min(observed) and max(observed) <= high:
        return Verdict.CONFIRMED, ["Reproduced: every process's speed-up lay inside the band."]
    if max(observed) >= low and min(observed) <= high:
        reason = "The processes disagree: they lie across an edge of the band."
        return Verdict.INCONCLUSIVE, [reason]
    slack = 0.0
    if case.samples.conditions.timer == CUDA_TIMER:
        slack = timers_differ_ns + max(process.cover_ns for process in case.samples.telemetry)
    sides = zip(case.samples.reference_by_process, case.samples.by_process, strict=True)
    times = [[max(statistics.median(side), 1) for side in pair] for pair in sides]
    if all((reference + slack) / own < low for reference, own in times):
        return Verdict.SLOWER, ["Not reproduced: every process had less speed-up than claimed."]
    if all(reference / (own + slack) > high for reference, own in times):
        return Verdict.FASTER, ["Not reproduced: every process had more speed-up than claimed."]
    return Verdict.INCONCLUSIVE, [
        "Every process was outside the band, but that settles nothing.",
        "This timer flushes the cache and hides the launch delay, and the claim's may not. That "
        f"can move either side's time by up to {duration(slack)}.",
    ]
