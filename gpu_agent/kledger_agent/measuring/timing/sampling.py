"""Warm-up and samples in one process, or one pair, with the device's readings beside them."""

import math
import time
from collections.abc import Sequence
from statistics import median, stdev

from kledger_agent.measuring.measurement import Round
from kledger_agent.measuring.processes.children import Phase
from kledger_agent.measuring.sides import Sides
from kledger_agent.measuring.telemetry import Gauge, HostLoad
from kledger_agent.measuring.timing.batches import BatchTiming
from kledger_agent.measuring.timing.interleaving import (
    PairedTiming,
    SoloTiming,
    Turn,
    fitted_flushes,
)
from kledger_domain.verification.rules.common import MIN_SAMPLES

MAX_SAMPLES = 100

# With the call that compiles, these make three: CUDA graphs are recorded on the second.
_LEAST_WARMUP_CALLS = 2
# An NVIDIA clock moves in steps of 15 MHz, about 1%, and keeps doing so at the power cap.
_SETTLED_SHARE = 0.02
_MOST_WARMUP_MULTIPLE = 5
# A round may end early at this standard error, after enough calls that a recurring stall shows.
_PRECISE_ERROR, _LEAST_CALLS = 0.05, 30
# Samples beyond the fewest must not use up an honest candidate's time limit.
_SHARE_OF_TIME_LEFT = 0.2


def is_warm(calls: int, seconds: float, least_seconds: float, clocks: Sequence[float]) -> bool:
    """Whether warm-up may end: enough calls and time have passed, and the clock has settled.

    `clocks` are the readings so far, and empty on a device that gives none.
    """
    if calls < _LEAST_WARMUP_CALLS or seconds < least_seconds:
        return False
    if not clocks or seconds >= _MOST_WARMUP_MULTIPLE * least_seconds:
        return True
    return len(clocks) > 1 and abs(clocks[-1] - clocks[-2]) <= _SETTLED_SHARE * clocks[-1]


def samples_wanted(
    taken: int, seconds: float, budget_seconds: float, most: int = MAX_SAMPLES
) -> int:
    """How many more samples may be taken."""
    return max((most if seconds < budget_seconds else MIN_SAMPLES) - taken, 0)


def is_precise(samples: Turn, calls_in_a_sample: int) -> bool:
    """Whether further samples would hardly move the ratio of a pair's times in this round."""
    pairs = zip(samples["reference"], samples["candidate"], strict=True)
    ratios = [math.log(max(base.ns, 1) / max(new.ns, 1)) for base, new in pairs]
    if len(ratios) < max(MIN_SAMPLES, _LEAST_CALLS / calls_in_a_sample):
        return False
    # Slow calls that recur must be sampled in full, since they count. One stray call does not.
    middle = median(ratios)
    usual = sorted(ratios, key=lambda ratio: abs(ratio - middle))[:-1]
    return stdev(usual) / math.sqrt(len(usual)) <= _PRECISE_ERROR


# NVML refreshes its figures no more often, and a reading leaves the GPU idle.
_READING_SECONDS = 0.05


class Sampler:
    """Runs one round's turns, first to warm up and then for samples, and reads the device."""

    def __init__(self, turns: SoloTiming | PairedTiming, sides: Sides, gauge: Gauge) -> None:
        self._turns: SoloTiming | PairedTiming | BatchTiming = turns
        self._batches = None if sides.host.device.is_cuda else BatchTiming(turns)
        self._sides, self._gauge, self._settings = sides, gauge, sides.host.settings
        self._hides_launch = sides.job.hides_launch_on(sides.host.device)
        self._load = HostLoad([child.process.pids for child in turns.children])
        self._phase = Phase("time", self._settings)
        self.taken: Turn = {}
        """The samples as they were taken, which on a CPU are of whole batches."""

    def run(self) -> Round:
        """Warm up, and take `MAX_SAMPLES` samples a side, or at least `MIN_SAMPLES`."""
        found, settings = self._begin(), self._settings
        most = MAX_SAMPLES
        if batches := self._batches:
            while _count(found) < _LEAST_WARMUP_CALLS:
                self._turn(found, _LEAST_WARMUP_CALLS)
            sides = self._sides
            sides.batch_calls = batches.fit(self._phase, found.samples, sides.batch_calls)
            self._turns, most = batches, batches.most_samples(most)
        clocks: list[float] = []
        stops_early = self._sides.job.stops_early
        # Only a GPU's clocks need time to rise.
        warm_seconds = 0 if batches and stops_early else settings.warmup_seconds
        while not is_warm(_count(found), self._seconds(), warm_seconds, clocks):
            self._turn(found, MAX_SAMPLES)
            clocks = [clock for reading in found.readings if (clock := reading.get("smClockMhz"))]
        found, budget = self._begin(), settings.sample_budget_seconds * len(self._turns.children)
        budget = min(budget, _SHARE_OF_TIME_LEFT * self._sides.processes.options.time_limit.left)
        while wanted := samples_wanted(_count(found), self._seconds(), budget, most):
            self._turn(found, wanted)
            if stops_early and is_precise(found.samples, self._sides.batch_calls or 1):
                break
        self._read(found)
        found.host_load, self.taken = self._load.telemetry(), found.samples
        if batches:
            batches.finish(found)
        return found

    def one_more_turn(self) -> Turn:
        """Take further samples, which the round does not count."""
        return self._turns.turn(self._phase, MAX_SAMPLES)

    def _begin(self) -> Round:
        self._began, self._next_reading = time.monotonic(), 0.0
        return Round()

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _turn(self, found: Round, most: int) -> None:
        turn, caller = self._turns.turn(self._phase, most), self._turns.caller
        for role, samples in turn.items():
            found.samples.setdefault(role, []).extend(samples)
        if self._hides_launch:
            caller.flushes = fitted_flushes(caller.flushes, turn)
        if self._seconds() >= self._next_reading:
            self._read(found)

    def _read(self, found: Round) -> None:
        found.readings.append({"atMs": round(self._seconds() * 1000)} | self._gauge())
        self._load.note()
        self._next_reading = self._seconds() + _READING_SECONDS


def _count(found: Round) -> int:
    return len(found.samples.get("reference", ()))
