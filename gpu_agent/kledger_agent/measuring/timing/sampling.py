"""Warm-up and samples in one process, or one pair, with the device's readings beside them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from kledger_agent.measuring.errors import Role
from kledger_agent.measuring.processes.children import Phase
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.timing.telemetry import Gauge, HostLoad
from kledger_agent.measuring.timing.turns import PairedTiming, SoloTiming, Turn, fitted_flushes
from kledger_domain.digests import Json
from kledger_domain.verification.rules.common import MIN_SAMPLES

MAX_SAMPLES = 100

# With the call that compiles, these make three: CUDA graphs are recorded on the second.
_LEAST_WARMUP_CALLS = 2
# An NVIDIA clock moves in steps of 15 MHz, about 1%, and keeps doing so at the power cap.
_SETTLED_SHARE = 0.02
_MOST_WARMUP_MULTIPLE = 5


def is_warm(calls: int, seconds: float, least_seconds: float, clocks: Sequence[float]) -> bool:
    """Whether warm-up may end: enough calls and time have passed, and the clock has settled.

    `clocks` are the readings so far, and empty on a device that gives none.
    """
    if calls < _LEAST_WARMUP_CALLS or seconds < least_seconds:
        return False
    if not clocks or seconds >= _MOST_WARMUP_MULTIPLE * least_seconds:
        return True
    return len(clocks) > 1 and abs(clocks[-1] - clocks[-2]) <= _SETTLED_SHARE * clocks[-1]


def samples_wanted(taken: int, seconds: float, budget_seconds: float) -> int:
    """How many more samples may be taken."""
    return max((MAX_SAMPLES if seconds < budget_seconds else MIN_SAMPLES) - taken, 0)


# NVML refreshes its figures no more often, and a reading leaves the card idle.
_READING_SECONDS = 0.05


@dataclass
class Sampled:
    """One round's samples by role, with the device's readings and the host's load."""

    samples: Turn = field(default_factory=dict)
    readings: list[Json] = field(default_factory=list)
    host_load: Json = field(default_factory=dict)

    @property
    def count(self) -> int:
        """How many samples each side has."""
        return len(self.samples.get("reference", ()))

    def add(self, turn: Turn) -> None:
        """Append one turn's samples to each side's."""
        for role, samples in turn.items():
            self.samples.setdefault(role, []).extend(samples)

    def telemetry(self, role: Role, *, covered: bool) -> Json:
        """What a side's raw samples record beside its times."""
        own = self.samples[role]
        found: Json = {"readings": self.readings, **self.host_load}
        if launch := round(median(sample.launch_ns for sample in own)):
            found["launchNs"] = launch
        if covered:
            found["coverNs"] = round(median(sample.cover_ns for sample in own))
        if role == "candidate":
            base = self.samples["reference"]
            found["referenceNs"] = [sample.ns for sample in base]
            if launch := round(median(sample.launch_ns for sample in base)):
                found["referenceLaunchNs"] = launch
        return found


class Sampler:
    """Runs one round's turns, first to warm up and then for samples, and reads the device."""

    def __init__(
        self,
        turns: SoloTiming | PairedTiming,
        gauge: Gauge,
        settings: MeasuringSettings,
        *,
        cover_launch: bool,
    ) -> None:
        self._turns, self._gauge, self._settings = turns, gauge, settings
        self._cover_launch = cover_launch
        self._load = HostLoad([child.process.pids for child in turns.children])
        self.phase = Phase("time", settings)

    def run(self) -> Sampled:
        """Warm up, and take `MAX_SAMPLES` samples a side, or at least `MIN_SAMPLES`."""
        self._warm_up()
        return self._sample()

    def _warm_up(self) -> None:
        warm = self._begin()
        clocks: list[float] = []
        while not is_warm(warm.count, self._seconds(), self._settings.warmup_seconds, clocks):
            self._turn(warm, MAX_SAMPLES)
            clocks = [clock for reading in warm.readings if (clock := reading.get("smClockMhz"))]

    def _sample(self) -> Sampled:
        sampled = self._begin()
        budget = self._settings.sample_budget_seconds
        # Each side has the budget.
        while most := samples_wanted(
            sampled.count, self._seconds(), budget * max(len(sampled.samples), 1)
        ):
            self._turn(sampled, most)
        self._read(sampled)
        sampled.host_load = self._load.telemetry()
        return sampled

    def _begin(self) -> Sampled:
        self._began = time.monotonic()
        self._next_reading = 0.0
        return Sampled()

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _turn(self, sampled: Sampled, most: int) -> None:
        sampled.add(turn := self._turns.turn(self.phase, most))
        if self._cover_launch:
            self._turns.flushes = fitted_flushes(self._turns.flushes, turn)
        if self._seconds() >= self._next_reading:
            self._read(sampled)

    def _read(self, sampled: Sampled) -> None:
        sampled.readings.append({"atMs": round(self._seconds() * 1000)} | self._gauge())
        self._load.note()
        self._next_reading = self._seconds() + _READING_SECONDS
