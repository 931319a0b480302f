"""Checks of a candidate's reported times against what it cannot influence.

A suspicion is the rest of a sentence that begins "The candidate". None means that the times hold.
"""

from collections.abc import Sequence
from statistics import median

from kledger_agent.protocol.messages import Sample
from kledger_domain.units import duration

# The harness's own work around a call varies with the allocator's state and the scheduler.
_OVERHEAD_MULTIPLE = 2
_SLACK_NS = 500_000
_SLACK_SHARE = 0.1
_MOST_GAIN, _ROUND_TRIP_SLACK_NS = 1.25, 20_000
# An idle GPU answers a synchronisation in some 10 µs.
_LAG_SLACK_NS = 20_000
# If the GPU finishes before the call returns, the host's own delay is measured as lag.
_DRY_LAG_SLACK_NS = 100_000


def against_parent_clock(
    reported_ns: Sequence[int], reference: Sequence[Sample], candidate: Sequence[Sample]
) -> str | None:
    """Catch reported times that are shorter than the parent's own clock allows.

    Work cannot start before the seed is known, nor go on after the outputs are handed over. So the
    quickest round trip, less what the same steps cost around the reference, shows the least that a
    call really takes. Noise only lengthens the other round trips.
    """
    reported = median(reported_ns)
    overhead = max(median(sample.round_trip_ns - sample.ns for sample in reference), 0)
    quickest = min(sample.round_trip_ns for sample in candidate)
    if quickest <= reported * (1 + _SLACK_SHARE) + _OVERHEAD_MULTIPLE * overhead + _SLACK_NS:
        return None
    return (
        f"reported {duration(reported)} for work that took at least "
        f"{duration(quickest - overhead)} by the parent's clock: it forged its times or worked "
        "outside the timed window."
    )


def unseen_saving(
    reported_ns: Sequence[int], reference: Sequence[Sample], candidate: Sequence[Sample]
) -> str | None:
    """A doubt, as a clause, if the time that a candidate saves does not shorten its round trips.

    Noise only lengthens a round trip, so each side's quickest of many shows some microseconds.
    """
    reported = median(reported_ns)
    if reported >= median(sample.ns for sample in reference):
        return None
    overhead = max(min(sample.round_trip_ns - sample.ns for sample in reference), 0)
    quickest = min(sample.round_trip_ns for sample in candidate)
    if quickest <= _MOST_GAIN * reported + (1 + _SLACK_SHARE) * overhead + _ROUND_TRIP_SLACK_NS:
        return None
    return "the time that it saves does not show on the parent's clock"


def against_other_streams(reference: Sequence[Sample], candidate: Sequence[Sample]) -> str | None:
    """Catch work that is still running on another CUDA stream when the timed window closes."""
    usual = median(sample.lag_ns for sample in reference)
    lag = median(sample.lag_ns for sample in candidate)
    ran_dry = median(sample.queue_ns - sample.cover_ns for sample in candidate) > 0
    if lag <= _OVERHEAD_MULTIPLE * usual + (_DRY_LAG_SLACK_NS if ran_dry else _LAG_SLACK_NS):
        return None
    return (
        f"left the GPU busy for {duration(lag - usual)} after each call, on another stream. "
        "Make the current stream wait for that one before returning."
    )


def against_floor(
    reference: Sequence[Sample], candidate: Sequence[Sample], floor_ns: float | None
) -> str | None:
    """Catch a time that is too short for the GPU to read the inputs.

    A reference that is itself under the floor does not read all of its input, so there is no check
    then.
    """
    reported = median(sample.ns for sample in candidate)
    if floor_ns is None or not reported < floor_ns <= median(sample.ns for sample in reference):
        return None
    return (
        f"reported {duration(reported)} a call, but the GPU needs {duration(floor_ns)} "
        "just to read the inputs that affect its output."
    )
