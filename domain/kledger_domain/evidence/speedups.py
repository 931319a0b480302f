"""A candidate's speed-up over the reference that it was interleaved with, or why it has none."""

from dataclasses import replace
from statistics import median

from kledger_domain.evidence.comparison import ComparisonAnswer, Speedup, compare_processes
from kledger_domain.verification.samples import RawSamples
from kledger_domain.verification.stalls import times_to_compare


def why_no_speedup(samples: RawSamples) -> str | None:
    """Why a candidate's raw samples give no speed-up, as a clause; None if they give one."""
    if not (samples.reference_by_process and all(samples.by_process)):
        return "it was not timed against a reference"
    if any(median(times) < 1 for times in (*samples.reference_by_process, *samples.by_process)):
        return "a side was timed at 0 ns"
    if samples.details.weak:
        return "the problem is weak"
    if samples.details.timing_doubt:
        return "its times could not be verified"
    return None


def speedup_in(samples: RawSamples | None) -> Speedup | None:
    """The speed-up that a candidate's raw samples give, with its interval, if they give one."""
    if samples is None or why_no_speedup(samples):
        return None
    found = compare_processes(*times_to_compare(samples.reference_by_process, samples.by_process))
    return replace(found, answer=ComparisonAnswer.CANNOT_TELL) if samples.unhealthy else found


def doubt_on_times(samples: RawSamples | None) -> str | None:
    """Why a run's times should be taken again: a failed cross-check, or an unhealthy device."""
    return (
        (samples.details.timing_doubt or " ".join(samples.unhealthy) or None) if samples else None
    )
