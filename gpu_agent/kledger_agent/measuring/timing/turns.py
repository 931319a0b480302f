"""Taking samples a few at a time: from a reference alone, or from it and a candidate in turn."""

import math
import secrets
import time
from collections.abc import Iterator
from statistics import median

from kledger_agent.measuring.checks.outputs import OutputChecker, SampledCall, fresh_seed
from kledger_agent.measuring.errors import Role
from kledger_agent.measuring.processes.children import Child, Phase
from kledger_agent.measuring.timing.crosschecks import Sample
from kledger_agent.protocol.replies import Call

Turn = dict[Role, list[Sample]]

# Long enough that few calls follow a switch of process, and short against any drift.
_TURN_CALLS = 10
_TURN_SECONDS = 0.1
# Launching takes a slow host some 200 µs. Beyond this it is the call's own work, and is timed.
_MOST_COVER_NS = 2_000_000
_MOST_FLUSHES = 64
# A launch's delay varies from call to call.
_COVER_MARGIN = 2


def _calls(most: int) -> Iterator[None]:
    end = time.monotonic() + _TURN_SECONDS
    for _ in range(min(most, _TURN_CALLS)):
        yield
        if time.monotonic() > end:
            return


def fitted_flushes(flushes: int, turn: Turn) -> int:
    """How many flushes outlast the slower side's launch, after a turn that had `flushes`.

    Both sides get as many. What one flush takes is read from the reference, which is trusted.
    """
    cover = min(sample.cover_ns for sample in turn["reference"])
    if not cover:
        return flushes
    delay = max(median(sample.queue_ns for sample in side) for side in turn.values())
    wanted = min(
        math.ceil(flushes * _COVER_MARGIN * delay / cover), flushes * _MOST_COVER_NS // cover
    )
    return max(min(wanted, _MOST_FLUSHES), flushes)


class SoloTiming:
    """Times a reference alone, on one set of inputs. As the definition, it is not checked."""

    def __init__(self, reference: Child) -> None:
        self._reference = reference
        self.children = [reference]
        self.flushes = 1

    def turn(self, phase: Phase, most: int) -> Turn:
        """Time a few calls in a row, `most` at most."""
        samples = []
        for _ in _calls(most):
            began = time.perf_counter_ns()
            call = self._reference.ask(phase, "call", Call, flushes=self.flushes)
            samples.append(sample_of(call, time.perf_counter_ns() - began))
        return {"reference": samples}


class PairedTiming:
    """Times both sides on the same fresh inputs, each paused while the other runs."""

    def __init__(self, checker: OutputChecker) -> None:
        self._checker = checker
        self.children = [checker.pair.reference, checker.pair.candidate]

    @property
    def flushes(self) -> int:
        """How often the cache is flushed before each call of either side."""
        return self._checker.flushes

    @flushes.setter
    def flushes(self, count: int) -> None:
        self._checker.flushes = count

    def turn(self, phase: Phase, most: int) -> Turn:
        """Take up to `most` samples of the candidate, check some, and time the reference alike."""
        checker, pair = self._checker, self._checker.pair
        crowded = pair.memory.crowded
        with pair.reference.paused():
            # After a release, a side's first call has to allocate, and is no sample.
            theirs = [checker.call(pair.candidate, phase, fresh_seed())] if crowded else []
            theirs += [checker.call(pair.candidate, phase, fresh_seed()) for _ in _calls(most)]
            if crowded:
                pair.memory.release(pair.candidate)
        # Picked once the calls are over. Idle calls would be the quickest, by either clock.
        picked = {
            secrets.choice(theirs).seed,
            min(theirs, key=lambda sampled: sampled.call.ns).seed,
            min(theirs, key=lambda sampled: sampled.round_trip_ns).seed,
        }
        ours, misses = [], []
        with pair.candidate.paused():
            for sampled in theirs:
                if sampled.seed in picked:
                    misses.append(checker.slice_miss(phase, sampled))
                ours.append(checker.call(pair.reference, phase, sampled.seed))
                checker.check_conduct(sampled, ours[-1])
                misses.append(checker.nan_miss(sampled, ours[-1]))
            if crowded:
                pair.memory.release(pair.reference)
        for miss in sorted(filter(None, misses), key=lambda miss: miss.is_slight):
            checker.uphold(miss)
        sides: dict[Role, list[SampledCall]] = {"reference": ours, "candidate": theirs}
        return {
            role: [sample_of(made.call, made.round_trip_ns) for made in calls[crowded:]]
            for role, calls in sides.items()
        }


def sample_of(call: Call, round_trip_ns: int) -> Sample:
    """A call's figures, with the time that the parent waited for it."""
    on_gpu = call.cover_ns, call.launch_ns, call.queue_ns, call.lag_is_exact
    return Sample(call.ns, call.lag_ns, round_trip_ns, *on_gpu)
