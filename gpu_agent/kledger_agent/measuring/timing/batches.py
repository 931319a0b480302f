"""Timing on a CPU, where a side's own clock counts only as far as the parent's clock agrees.

A sample is a batch of calls, long enough that a round trip to the parent adds little to it. The
reference puts the inputs into shared memory while the side is stopped. The parent's clock then runs
from letting the side go until the parent has read, straight from the side's memory, some elements
of one call's outputs. The side does not know which, so it must have done all the work by then.
"""

import os
import random
import secrets
import time
from array import array
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from kledger_agent.harness.timing.threads import schedules
from kledger_agent.measuring.calls import MadeCall, fresh_seed
from kledger_agent.measuring.errors import cheat
from kledger_agent.measuring.measurement import Round
from kledger_agent.measuring.processes.children import Child, Phase
from kledger_agent.measuring.timing.interleaving import PairedTiming, SoloTiming, Turn
from kledger_agent.measuring.timing.parent_clock import ChildMemory, Window, last_offset, stopped
from kledger_agent.protocol.messages import (
    DrawnBatch,
    Elements,
    Inputs,
    OutputForm,
    Role,
    Sample,
    TimedBatch,
)
from kledger_agent.protocol.requests import EitherSide, ReferenceSide
from kledger_domain.verification.samples import busy_host

# A batch is taken to have needed at least this share of the parent's time, and at least that time
# less this multiple of what the round trip adds to the reference's batches.
_LEAST_SHARE, _OVERHEAD_MULTIPLE = 0.85, 2
# The quicker side's batch should last this long, and this many times the round trip's own cost.
_BATCH_NS, _ROUND_TRIPS = 3_000_000, 10
_MOST_CALLS, _MOST_BYTES, _MOST_SECONDS = 150, 64 * 2**20, 0.5
_LEAST_BATCHES = 15
_READ_ELEMENTS = 16
# A batch is disturbed if its threads waited for cores for this share of it, beyond the nanoseconds
# by which the parent itself delays them. A side with many such batches gives no speed-up.
_MOST_WAITING, _USUAL_WAIT_NS = 0.05, 200_000
_TRIES, _MOST_DISTURBED = 3, 0.1
_SECRET = random.SystemRandom()


@dataclass(frozen=True)
class _Plan:
    """One batch, as both sides get it."""

    seeds: list[int]
    drawn: DrawnBatch
    random_seed: int
    checked_call: int
    elements: Elements

    @property
    def checked_inputs(self) -> Inputs:
        call = self.checked_call
        return Inputs(self.seeds[call], earlier=call, random_seed=self.random_seed)


class BatchTiming:
    """Times a reference, or a pair, in batches. A sample of its turns is a whole batch."""

    def __init__(self, single: SoloTiming | PairedTiming) -> None:
        self.children, self.caller = single.children, single.caller
        self._checker = single.checker if isinstance(single, PairedTiming) else None
        self._reference, self._calls, self._bytes = single.children[0], 1, 0
        self._plan: _Plan | None = None
        self._copying: set[Role] = set()
        """The sides whose calls overwrite the outputs of earlier ones."""
        self._unreadable = self._unshared = False

    def fit(self, phase: Phase, warm_up: Turn, calls: int | None) -> int:
        """Choose how many calls make a batch by trying it, unless an earlier process has `calls`.

        With different lengths, a stall could be part of every batch in one process and look like a
        stray interruption in another.
        """
        self._calls = calls or 1
        if min(sample.ns for side in warm_up.values() for sample in side) > 10 * _BATCH_NS:
            return self._calls
        if calls:
            self.turn(phase, 1)
            return calls
        wanted_ns = 0
        for _ in range(3):
            began, turn = time.monotonic(), self.turn(phase, 1)
            seconds, (base,) = time.monotonic() - began, turn["reference"]
            overhead = base.round_trip_ns - base.ns
            wanted_ns = wanted_ns or _ROUND_TRIPS * overhead
            quickest = min(_credited_ns(sample, overhead) for (sample,) in turn.values())
            growth = min(
                max(wanted_ns, _BATCH_NS) / max(quickest, 1),
                _MOST_BYTES / max(self._bytes, 1),
                _MOST_SECONDS / seconds,
            )
            calls = min(max(round(self._calls * growth), 1), _MOST_CALLS)
            if 0.75 < calls / self._calls < 1.33:
                break
            self._calls, self._plan = calls, None
        return self._calls

    def most_samples(self, most_calls: int) -> int:
        """How many batches to take where this many single calls would be."""
        return max(most_calls // self._calls, _LEAST_BATCHES)

    def turn(self, phase: Phase, most: int) -> Turn:
        """Time one batch of each side, again if load disturbs it. Raises `CandidateRejected`."""
        for _ in range(_TRIES):
            turn = self._one_batch(phase)
            if not any(_is_disturbed(sample) for (sample,) in turn.values()):
                break
        return turn

    def finish(self, found: Round) -> None:
        """Turn a round's batches into the time of one call, and note any doubt about them."""
        found.doubt = _doubt_from_load(found, self._reference)
        if self._unreadable:
            found.doubt = "the parent process could not read its outputs from its memory"
        if self._unshared:
            found.doubt = "its arguments cannot be pickled, so it had to see them in advance"
        overhead = median(one.round_trip_ns - one.ns for one in found.samples["reference"])

        def per_call(batch: Sample, usual: float) -> Sample:
            ns = _credited_ns(batch, overhead)
            # The few disturbed batches that remain must not look like stalls.
            ns = max(ns - batch.waited_ns, min(ns, usual)) if _is_disturbed(batch) else ns
            return Sample(round(ns / self._calls))

        found.samples = {
            role: [per_call(one, median(s.ns for s in side)) for one in side]
            for role, side in found.samples.items()
        }

    def _one_batch(self, phase: Phase) -> Turn:
        if self._checker or not self._plan:
            self._plan = self._draw(phase)
        plan, checker, copying = self._plan, self._checker, set(self._copying)
        if not checker:
            return {"reference": [self._time(self._reference, phase, plan)[0].sample]}
        # Just before the reference's own batch, this would warm the caches for it.
        expected = checker.expect(phase, plan.checked_inputs, whole=False)
        theirs, stolen_ns = self._time(checker.pair.candidate, phase, plan)
        checker.note_outputs(theirs)
        usable, wrong = copying == self._copying, None
        if usable and not self._unreadable:
            wrong = checker.timed_mismatch(phase, theirs, expected)
        ours, more_ns = self._time(self._reference, phase, plan)
        checker.judge_timed([theirs], [ours], [wrong])
        if not usable:
            return self._one_batch(phase)
        charged = theirs.sample.round_trip_ns + stolen_ns + more_ns
        return {
            "reference": [ours.sample],
            "candidate": [replace(theirs.sample, round_trip_ns=charged)],
        }

    def _draw(self, phase: Phase) -> _Plan:
        seeds = array("I", secrets.token_bytes(4 * self._calls)).tolist()
        drawn = self._reference.ask(phase, ReferenceSide.draw_batch, seeds)
        count = max(_READ_ELEMENTS // max(len(self.caller.layout.keys), 1), 2)
        elements = Elements(tuple(_SECRET.random() for _ in range(count)))
        return _Plan(seeds, drawn, fresh_seed(), _SECRET.randrange(self._calls), elements)

    def _time(self, child: Child, phase: Phase, plan: _Plan) -> tuple[MadeCall, int]:
        """Time one side. Also returns for how long the candidate ran when it should not have."""
        layout, copying = self.caller.layout, child.role in self._copying
        with ExitStack() as stack:
            memory = stack.enter_context(
                closing(ChildMemory(child, self._prepare(child, phase, plan)))
            )
            if plan.drawn.forward_first:
                self._reference.ask(phase, ReferenceSide.publish_forward_inputs)
                child.ask(phase, EitherSide.run_batch_forward)
            core = plan.drawn.core
            stops = [stack.enter_context(stopped(other, core)) for other in self.children[1:]]
            self._reference.ask(phase, ReferenceSide.publish_batch)
            stops.append(stack.enter_context(stopped(self._reference, core)))
            reply = child.send(phase, EitherSide.time_batch, layout, copying)

            def read_outputs() -> tuple[TimedBatch, bytes | None]:
                batch = reply()
                return batch, memory.read(_outputs_of(batch, plan.checked_call), plan.elements)

            if child.role == "candidate":
                stolen_ns = stops[0].stolen_ns()
                (batch, seen), window = stops[0].run_until(read_outputs)
            else:
                (batch, seen), window = stops[-1].run_until(read_outputs)
                stolen_ns = sum(stop.stolen_ns() for stop in stops[:-1])
        outputs = _outputs_of(batch, plan.checked_call)
        one_call = sum(form.tensor.size * form.itemsize for form, _ in outputs)
        self._bytes = plan.drawn.size + one_call * self._calls
        if _overlap(batch, self._calls):
            self._copying.add(child.role)
        self._unreadable |= seen is None
        asked = plan.checked_call, layout, self.caller.first_slice
        called = replace(
            child.ask(phase, EitherSide.review_batch, *asked),
            outputs=[form.tensor for form, _ in outputs],
            changed_inputs=bool(self._checker)
            and self._reference.ask(phase, ReferenceSide.batch_was_changed),
        )
        sample = _sample(batch.ns, window)
        return MadeCall(plan.checked_inputs, called, sample, plan.elements, seen or b""), stolen_ns

    def _prepare(self, child: Child, phase: Phase, plan: _Plan) -> int:
        """Have a side get ready, and return the id that its process has for itself."""
        for seeds in ([], plan.seeds):
            if pid := child.ask(
                phase, EitherSide.prepare_batch, plan.drawn, seeds, plan.random_seed
            ):
                return pid
            self._unshared = True
        raise cheat("wrote to the harness's result channel.")


def _outputs_of(batch: TimedBatch, call: int) -> list[tuple[OutputForm, int]]:
    """Each output of one call, with its address."""
    try:
        index, *addresses = batch.calls[call]
        return list(zip(batch.forms[index], addresses, strict=True))
    except (IndexError, ValueError):
        raise cheat("wrote to the harness's result channel.") from None


def _overlap(batch: TimedBatch, calls: int) -> bool:
    """Whether the outputs of different calls share memory, as with a buffer that is reused."""
    lengths = {id(f): last_offset(f) for forms in batch.forms for f in forms if f.tensor.size}
    spans = sorted(
        (address, address + lengths[id(form)], call)
        for call in range(calls)
        for form, address in _outputs_of(batch, call)
        if id(form) in lengths
    )
    return any(one[1] >= other[0] and one[2] != other[2] for one, other in pairwise(spans))


def _sample(reported_ns: int, window: Window) -> Sample:
    """A batch's times, less what one thread lost to other programs. Several cannot be corrected."""
    wall, ran, waited = window.wall_ns, min(window.ran_ns, window.wall_ns), window.waited_ns
    if not window.serial:
        return Sample(reported_ns, round_trip_ns=wall, waited_ns=waited + window.parent_late_ns)
    # Some of the wait may have come before the first call, so no more than the idle time is.
    own = reported_ns - min(waited, max(reported_ns - ran, 0))
    return Sample(own, round_trip_ns=max(wall - waited - window.parent_waited_ns, ran))


def _credited_ns(batch: Sample, overhead: float) -> float:
    """A batch's time by its side's own clock, as far as the parent's clock agrees."""
    wall = batch.round_trip_ns
    return max(batch.ns, _LEAST_SHARE * wall, wall - _OVERHEAD_MULTIPLE * max(overhead, 0))


def _is_disturbed(sample: Sample) -> bool:
    return sample.waited_ns > _MOST_WAITING * sample.round_trip_ns + _USUAL_WAIT_NS


def _doubt_from_load(found: Round, reference: Child) -> str | None:
    """Why other programs may have slowed one side more than the other, as a clause."""
    if busy_host([found.host_load]) and not schedules(reference.process.pids):
        return "the host was busy, and does not say for how long each side waited for a core"
    for role, samples in found.samples.items():
        if sum(map(_is_disturbed, samples)) > max(_MOST_DISTURBED * len(samples), 1):
            return (
                f"the {role}'s threads had to wait for cores. Measure on a quiet host"
                + ", or with OMP_NUM_THREADS=1" * (os.environ.get("OMP_NUM_THREADS") != "1")
            )
    return None
