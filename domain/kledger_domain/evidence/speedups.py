"""A candidate's speed-up over the reference that it was interleaved with, or why it has none."""

import statistics
from dataclasses import replace

from kledger_domain.evidence.comparison import ComparisonAnswer, Speedup, compare_processes
from kledger_domain.verification.samples import RawSamples


def why_no_speedup(samples: RawSamples) -> str | None:
    """Why a candidate's raw samples give no speed-up, as a clause; None if they give one."""
    if not (samples.reference_by_process and all(samples.by_process)):
        return "it was not timed against a reference"
    if samples.details.weak:
        return "the problem is weak"
    if samples.details.timing_doubt:
        return "its times could not be verified"
    return None


def speedup_in(samples: RawSamples | None) -> Speedup | None:
    """The speed-up that a candidate's raw samples give, with its interval, if they give one."""
    if samples is None or why_no_speedup(samples):
        return None
    sides = samples.reference_by_process, samples.by_process
    base, new = ([statistics.median(process) for process in side] for side in sides)
    found = compare_processes(base, new)
    return replace(found, answer=ComparisonAnswer.CANNOT_TELL) if samples.unhealthy else found
