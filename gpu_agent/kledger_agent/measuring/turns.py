"""Taking samples a few at a time: from a reference alone, or from it and a candidate in turn."""

import secrets
import time
from collections.abc import Iterator

from kledger_agent.measuring.answers import Answer, Call, FreshCall
from kledger_agent.measuring.checking import Checker, Evidence, Tally, check_conduct, fresh_seed
from kledger_agent.measuring.child import Child, Phase
from kledger_agent.measuring.crosschecks import Sample
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.trouble import Role

Turn = dict[Role, list[Sample]]

# Long enough that few calls follow a switch of process, and short against any drift.
_TURN_CALLS = 10
_TURN_SECONDS = 0.1


def _calls(most: int) -> Iterator[None]:
    end = time.monotonic() + _TURN_SECONDS
    for _ in range(min(most, _TURN_CALLS)):
        yield
        if time.monotonic() > end:
            return


class Solo:
    """A reference is its own definition: it is timed on one set of inputs, and not checked."""

    def __init__(self, reference: Child) -> None:
        self._reference = reference

    def turn(self, phase: Phase, most: int) -> Turn:
        samples = []
        for _ in _calls(most):
            began = time.perf_counter_ns()
            call = self._reference.ask(phase, "call", Call)
            samples.append(Sample(call.ns, call.lag_ns, time.perf_counter_ns() - began))
        return {"reference": samples}


class Contest:
    """Both sides get the same fresh inputs, and each is paused while the other is timed."""

    def __init__(self, reference: Child, candidate: Child, tally: Tally) -> None:
        self._reference, self._candidate = reference, candidate
        self.checker = Checker(reference, candidate, tally)

    def check(self, settings: MeasuringSettings, seeds: int) -> None:
        """Compare whole outputs. Each side's first call may compile, and has that deadline."""
        phase = Phase("compile", settings)
        for index in range(seeds):
            evidence = self._call(self._candidate, phase, fresh_seed(), thorough=True)
            if not index:
                phase = Phase("check", settings)
            self.checker.check_whole(phase, evidence)
            calling = phase if index else Phase("compile", settings)
            own = self._call(self._reference, calling, evidence.seed, thorough=True)
            check_conduct(evidence.call, own.call)

    def turn(self, phase: Phase, most: int) -> Turn:
        with self._reference.paused():
            theirs = [self._call(self._candidate, phase, fresh_seed()) for _ in _calls(most)]
        # Picked once the calls are over. Idle calls would be the quickest, by either clock.
        picked = {
            secrets.choice(theirs).seed,
            min(theirs, key=lambda evidence: evidence.call.ns).seed,
            min(theirs, key=lambda evidence: evidence.round_trip_ns).seed,
        }
        ours = []
        with self._candidate.paused():
            for evidence in theirs:
                if evidence.seed in picked:
                    self.checker.check_slices(phase, evidence)
                ours.append(self._call(self._reference, phase, evidence.seed))
                check_conduct(evidence.call, ours[-1].call)
        return {"reference": list(map(_sample, ours)), "candidate": list(map(_sample, theirs))}

    def _call(self, child: Child, phase: Phase, seed: int, thorough: bool = False) -> Evidence:
        part = {"seed": fresh_seed()}
        began = time.perf_counter_ns()
        child.tell(phase, "call_afresh", seed=seed, glimpse=self.checker.glimpse, thorough=thorough)
        call, glimpse = child.answer(FreshCall)
        child.tell(phase, "show", part=part)
        shown = child.answer(Answer)[1]
        return Evidence(seed, call, glimpse, part, shown, time.perf_counter_ns() - began)


def _sample(evidence: Evidence) -> Sample:
    return Sample(evidence.call.ns, evidence.call.lag_ns, evidence.round_trip_ns)
