"""Timing a candidate against its reference, and deciding what a suspicious time means.

A candidate is accused only on a healthy device, only if the suspicion recurs in fresh processes,
and only if a copy of the reference, tested in the same way, raises none.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from kledger_agent.measuring.checks.outputs import CheckSummary, OutputChecker, fresh_seed
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import CandidateRejected, cheat
from kledger_agent.measuring.sides import Sides
from kledger_agent.measuring.timing.crosschecks import (
    Sample,
    against_floor,
    against_other_streams,
    against_parent_clock,
)
from kledger_agent.measuring.timing.sampling import MAX_SAMPLES, Sampled, Sampler
from kledger_agent.measuring.timing.telemetry import complaints
from kledger_agent.measuring.timing.turns import PairedTiming
from kledger_agent.protocol.replies import ByteCount
from kledger_domain.verification.hardware import floor_ns

# A busy host can delay every one of a few round trips, but hardly of this many turns.
_MOST_RECHECK_TURNS = 10


class _Round(NamedTuple):
    sampled: Sampled
    suspicion: str | None
    """The rest of a sentence that begins "The candidate"."""


class VerifiedTiming:
    """Takes one pair's samples, and holds them against what the candidate cannot influence."""

    def __init__(
        self, sides: Sides, trials: Trials, sampler: Callable[[PairedTiming], Sampler]
    ) -> None:
        self._sides, self._trials, self._sampler = sides, trials, sampler
        self._details = trials.summary.details

    def run(self, record: Callable[[Sampled], None]) -> None:
        """Time the latest pair, and `record` its samples. Raises `CandidateRejected`."""
        found = self._round(self._trials.checker)
        if found.suspicion and not _obstacle(found.sampled):
            self._trials.again()
            found = self._round(self._trials.checker)
        record(found.sampled)
        if not found.suspicion:
            return
        if not (doubt := _obstacle(found.sampled)):
            if self._reference_stays_clean():
                raise cheat(found.suspicion)
            doubt = "a copy of the reference raised a suspicion too"
            self._trials.again()
        self._details["timingDoubt"] = (
            f"Its times failed a cross-check, so they give no speed-up. That is not held against "
            f"the kernel, because {doubt}. Measure it again on a quiet, healthy device."
        )

    def _reference_stays_clean(self) -> bool:
        checker = OutputChecker(self._sides, self._sides.pair(stand_in=True), CheckSummary())
        try:
            checker.check_whole(fresh_seed())
            found = self._round(checker)
        except CandidateRejected:
            return False
        return not (found.suspicion or _obstacle(found.sampled))

    def _round(self, checker: OutputChecker) -> _Round:
        """Sample a pair. While its times look suspicious, take further turns as evidence."""
        paired = PairedTiming(checker)
        sampler = self._sampler(paired)
        sampled = sampler.run()
        base, new = sampled.samples["reference"], sampled.samples["candidate"]
        reported = [sample.ns for sample in new]
        if below_floor := self._against_floor(base, new):
            return _Round(sampled, below_floor)
        for _ in range(_MOST_RECHECK_TURNS):
            found = against_other_streams(base, new) or against_parent_clock(reported, base, new)
            if not found:
                break
            turn = paired.turn(sampler.phase, MAX_SAMPLES)
            base, new = base + turn["reference"], new + turn["candidate"]
        return _Round(sampled, found)

    def _against_floor(self, base: list[Sample], new: list[Sample]) -> str | None:
        hardware, whole = self._sides.device.hardware, self._sides.result.loaded.input_bytes
        if not against_floor(base, new, floor_ns(hardware, whole)):
            return None
        if not (found := against_floor(base, new, floor_ns(hardware, self._needed_bytes))):
            self._details["neededBytes"] = self._needed_bytes
        return found

    @cached_property
    def _needed_bytes(self) -> int:
        assert self._sides.latest
        reference, phase = self._sides.latest.reference, self._sides.phase("check")
        return reference.ask(phase, "count_needed_bytes", ByteCount, seed=fresh_seed()).count


def _obstacle(sampled: Sampled) -> str | None:
    """Why no suspicion from these samples can be upheld, as a clause."""
    if complaints(sampled.readings, own_processes=len(sampled.samples)):
        return "the GPU was not healthy"
    if not all(sample.lag_is_exact for sample in sampled.samples["reference"]):
        return "the driver is older than CUDA 12.5, and cannot tell the GPU's work from the host's"
    return None
