"""Timing a candidate against its reference, and deciding what a suspicious time means.

A candidate is accused only on a healthy device, only if the suspicion recurs in fresh processes,
and only if a copy of the reference, tested in the same way, raises none.
"""

from functools import cached_property

from kledger_agent.measuring.calls import fresh_seed
from kledger_agent.measuring.checks.outputs import CheckSummary, OutputChecker
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import CandidateRejected, cheat
from kledger_agent.measuring.measurement import Round
from kledger_agent.measuring.sides import Sides
from kledger_agent.measuring.telemetry import Gauge
from kledger_agent.measuring.timing.crosschecks import (
    against_floor,
    against_other_streams,
    against_parent_clock,
    unseen_saving,
)
from kledger_agent.measuring.timing.interleaving import PairedTiming
from kledger_agent.measuring.timing.sampling import Sampler
from kledger_agent.protocol.messages import Inputs, Sample
from kledger_agent.protocol.requests import ReferenceSide
from kledger_domain.verification.checks import CheckDetails
from kledger_domain.verification.hardware import floor_ns

# A busy host can delay every one of a few round trips, but hardly of this many turns.
_MOST_RECHECK_TURNS = 10


class VerifiedTiming:
    """Takes one pair's samples, and holds them against what the candidate cannot influence."""

    def __init__(self, sides: Sides, trials: Trials, gauge: Gauge) -> None:
        self._sides, self._trials, self._gauge = sides, trials, gauge
        self._details = sides.result.details

    def run(self) -> None:
        """Time the latest pair, and add its round to the result. Raises `CandidateRejected`."""
        found, suspicion = self._round(self._trials.checker)
        if suspicion and not _obstacle(found):
            self._trials.again()
            found, suspicion = self._round(self._trials.checker)
        self._sides.result.rounds.append(found)
        if not suspicion:
            if found.doubt:
                self._details.timing_doubt = f"Its times give no speed-up, because {found.doubt}."
            return
        if not (doubt := _obstacle(found)):
            if self._reference_stays_clean():
                raise cheat(suspicion)
            doubt = "a copy of the reference raised a suspicion too"
            self._trials.again()
        self._details.timing_doubt = (
            f"Its times failed a cross-check, so they give no speed-up. That is not held against "
            f"the kernel, because {doubt}. Measure it again on a quiet, healthy device."
        )

    def _reference_stays_clean(self) -> bool:
        pair = self._sides.pair(stand_in=True)
        checker = OutputChecker(self._sides, pair, CheckSummary(CheckDetails()))
        try:
            checker.check_whole(Inputs(fresh_seed()))
            found, suspicion = self._round(checker)
        except CandidateRejected:
            return False
        return not (suspicion or _obstacle(found))

    def _round(self, checker: OutputChecker) -> tuple[Round, str | None]:
        """Sample a pair, and return any suspicion that further turns do not clear."""
        sampler = Sampler(PairedTiming(checker), self._sides, self._gauge)
        found, on_gpu = sampler.run(), self._sides.host.device.is_cuda
        base, new = sampler.taken["reference"], sampler.taken["candidate"]
        reported = [sample.ns for sample in new]
        if why := self._against_floor(base, new):
            return found, why
        for _ in range(_MOST_RECHECK_TURNS):
            why = against_other_streams(base, new) or against_parent_clock(reported, base, new)
            if on_gpu:
                found.doubt = unseen_saving(reported, base, new)
            if not (why or (on_gpu and found.doubt)):
                break
            turn = sampler.one_more_turn()
            base, new = base + turn["reference"], new + turn["candidate"]
        return found, why

    def _against_floor(self, base: list[Sample], new: list[Sample]) -> str | None:
        if self._sides.job.conditions.passes == "backward":
            return None  # It need not read the inputs.
        hardware, whole = self._sides.host.device.hardware, self._sides.result.loaded.input_bytes
        if not against_floor(base, new, floor_ns(hardware, whole)):
            return None
        if not (found := against_floor(base, new, floor_ns(hardware, self._needed_bytes))):
            self._details.needed_bytes = self._needed_bytes
        return found

    @cached_property
    def _needed_bytes(self) -> int:
        assert self._sides.latest
        reference = self._sides.latest.reference
        return reference.ask("check", ReferenceSide.count_needed_bytes, fresh_seed())


def _obstacle(found: Round) -> str | None:
    """Why no suspicion from these samples can be upheld, as a clause."""
    if found.unhealthy:
        return "the GPU was not healthy"
    if not all(sample.lag_is_exact for sample in found.samples["reference"]):
        return "the driver is older than CUDA 12.5, and cannot tell the GPU's work from the host's"
    return None
