"""Taking samples a few at a time: from a reference alone, or from two sides in alternation."""

import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from kledger_agent.measuring.calls import Caller, MadeCall, timed_inputs
from kledger_agent.measuring.checks.outputs import OutputChecker
from kledger_agent.measuring.errors import CandidateRejected
from kledger_agent.measuring.processes.children import Child, Phase
from kledger_agent.protocol.messages import Inputs, Role, Sample
from kledger_agent.protocol.requests import EitherSide

Turn = dict[Role, list[Sample]]
"""The samples that each side took in one alternation."""

# Long enough that few calls follow a switch of process, and short compared with any drift.
_TURN_CALLS, _TURN_SECONDS = 10, 0.1
# Launching takes a slow host some 200 µs. Beyond this it is the call's own work, and is timed.
_MOST_COVER_NS = 2_000_000
_MOST_FLUSHES = 64
# A launch's latency varies from call to call.
_COVER_MARGIN = 2


def _calls(most: int, seconds: float = _TURN_SECONDS) -> Iterator[None]:
    end = time.monotonic() + seconds
    for _ in range(most):
        yield
        if time.monotonic() > end:
            return


def fitted_flushes(flushes: int, turn: Turn) -> int:
    """How many flushes it takes to hide the slower side's launch, after a turn with `flushes`.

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


def interleave(
    first: Child,
    second: Child,
    call: Callable[[Child, Inputs], MadeCall],
    most: int,
    seconds: float = _TURN_SECONDS,
    before_second: Callable[[Sequence[MadeCall], MadeCall], None] = lambda calls, call: None,
    release: Callable[[Child], object] | None = None,
) -> tuple[list[MadeCall], list[MadeCall]]:
    """Time up to `most` calls of one side, and then the other's on the same new inputs.

    Each side is paused while the other runs. Before each of the second side's calls,
    `before_second` gets all the first side's calls, and the one that is about to be repeated. With
    `release`, each side frees its memory after its calls, and makes one more to allocate it again.
    """
    with second.paused():
        firsts = [call(first, timed_inputs())] if release else []
        firsts += [call(first, timed_inputs()) for _ in _calls(most, seconds)]
        if release:
            release(first)
    repeats = []
    with first.paused():
        for made in firsts:
            before_second(firsts, made)
            repeats.append(call(second, made.inputs))
        if release:
            release(second)
    return firsts, repeats


class SoloTiming:
    """Times a reference alone, on one set of inputs. It defines the problem, so is not checked."""

    def __init__(self, reference: Child) -> None:
        self.children, self.caller = [reference], Caller()

    def turn(self, phase: Phase, most: int) -> Turn:
        """Time a few calls in a row, `most` at most."""
        calls, reference = _calls(min(most, _TURN_CALLS)), self.children[0]
        return {
            "reference": [reference.ask(phase, EitherSide.call, self.caller.flushes) for _ in calls]
        }


class PairedTiming:
    """Times a candidate interleaved with its reference, and checks some of the timed calls."""

    def __init__(self, checker: OutputChecker) -> None:
        self.checker, self._pair, self.caller = checker, checker.pair, checker.caller
        self.children = [checker.pair.reference, checker.pair.candidate]

    def turn(self, phase: Phase, most: int) -> Turn:
        """Take up to `most` samples of each side. Raises `CandidateRejected`."""
        checker, pair, crowded = self.checker, self._pair, self._pair.memory.crowded
        rejections: list[CandidateRejected | None] = []
        picked: list[MadeCall] = []

        def call(child: Child, inputs: Inputs) -> MadeCall:
            return self.caller.call(child, phase, inputs)

        def check(calls: Sequence[MadeCall], made: MadeCall) -> None:
            if not picked:
                # Picked once the calls are over. A call that did no work would be the quickest.
                picked.append(secrets.choice(calls))
                picked.append(min(calls, key=lambda one: one.sample.ns))
                picked.append(min(calls, key=lambda one: one.sample.round_trip_ns))
                for one in calls:
                    checker.note_outputs(one)
            if made in picked:
                expected = checker.expect(phase, made.inputs, whole=False)
                rejections.append(checker.timed_mismatch(phase, made, expected))

        most, release = min(most, _TURN_CALLS), pair.memory.release if crowded else None
        sides = pair.candidate, pair.reference
        theirs, ours = interleave(*sides, call, most, before_second=check, release=release)
        checker.judge_timed(theirs, ours, rejections)
        base, new = ([made.sample for made in calls[crowded:]] for calls in (ours, theirs))
        return {"reference": base, "candidate": new}
