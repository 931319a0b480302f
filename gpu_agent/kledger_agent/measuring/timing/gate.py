"""Timing an old and a new version of a candidate, interleaved, until each point is decided."""

import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from kledger_agent.measuring.calls import Caller, MadeCall
from kledger_agent.measuring.errors import (
    CandidateRejected,
    HostError,
    MeasurementError,
    NotChecked,
)
from kledger_agent.measuring.job import Host, Job, SourceFile
from kledger_agent.measuring.memory import peak_bytes_of
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.processes.children import Child, PhaseName
from kledger_agent.measuring.sides import Sides, sides_for
from kledger_agent.measuring.timing.interleaving import Turn, fitted_flushes, interleave
from kledger_agent.protocol.messages import Inputs, Role
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.errors import invalid
from kledger_domain.evidence.sequential import (
    MOST_PAIRS,
    Decision,
    GateAnswer,
    decide,
    needs_more,
    time_per_call,
)

# The old version takes the reference's part in a turn.
_OLD: Role = "reference"
_NEW: Role = "candidate"
# Short turns, since a busy host changes its pace within a tenth of a second.
_TURN_CALLS, _TURN_SECONDS = 4, 0.02
# However slow the calls, a pair sees a stall that comes on every tenth.
_LEAST_SAMPLES, _MOST_SAMPLES, _PAIR_SECONDS = 10, 48, 3


@dataclass
class GatePoint:
    """One point of a gate, with what has been found so far."""

    title: str
    job: Job
    decision: Decision = field(default_factory=lambda: Decision(GateAnswer.UNDECIDED))
    cause: str | None = None
    """Why it has its answer, where the interval does not say."""
    pairs: list[tuple[float, float]] = field(default_factory=list)
    """The old and the new version's nanoseconds, in each pair of processes."""
    seconds: float = 0
    """How much of its budget is spent."""
    peaks: tuple[int, int] | None = None
    """The old and the new version's peak memory in one call, in bytes beyond its inputs."""
    larger: bool = False
    """Whether the new version's peak is beyond the margin, and the old version was not wrong."""
    findings: dict[str, str] = field(default_factory=dict)
    """What the new version's pass does not cover: each message by its code."""

    @property
    def times(self) -> tuple[float, float] | None:
        """The old version's median time, and that time multiplied by the estimated ratio.

        The new version's own median could come from pairs in which the host ran at another pace.
        """
        if self.decision.ratio is None:
            return None
        old = statistics.median(old for old, _ in self.pairs)
        return old, old * self.decision.ratio

    def end(self, answer: GateAnswer, cause: str) -> None:
        """Settle it by something other than its times."""
        self.decision, self.cause = replace(self.decision, answer=answer), cause


def keeps_to_one_thread(device: Probe) -> bool:
    """Whether a gate keeps torch to one thread: on a CPU, unless OMP_NUM_THREADS gives more.

    On a busy host, threads wait for each other far longer than they work.
    """
    return not device.is_cuda and os.environ.get("OMP_NUM_THREADS", "") in ("", "1")


class Gate:
    """Samples points until each is decided, or has used `budget` seconds and does not look slower.

    Each process is placed differently in memory and on cores, so each fresh pair gives one ratio.
    """

    def __init__(
        self, points: Sequence[GatePoint], old: SourceFile, margin: float, budget: float
    ) -> None:
        self._points, self._old, self._margin, self._budget = points, old, margin, budget

    def run(self, host: Host, progress: Callable[[str], None]) -> None:
        """Decide the points in place. Raises `Refusal` if a version cannot be loaded."""
        files = [file for point in self._points for file in point.job.input_files]
        new = replace(self._points[0].job, point=None, input_files=files)
        jobs = {_OLD: replace(new, candidate=self._old), _NEW: new}
        try:
            with ExitStack() as stack:
                sides = {r: stack.enter_context(sides_for(j, host)) for r, j in jobs.items()}
                while points := list(filter(self._is_open, self._points)):
                    progress(f"pair {len(points[0].pairs) + 1}, {len(points)} undecided")
                    self._sample(points, sides)
        except (HostError, NotChecked) as error:
            raise invalid(error.cause) from None

    def _is_open(self, point: GatePoint) -> bool:
        pairs, spent = len(point.pairs), self._is_spent(point)
        return not point.cause and needs_more(point.decision, self._margin, pairs, spent=spent)

    def _is_spent(self, point: GatePoint) -> bool:
        return point.seconds >= self._budget or len(point.pairs) >= MOST_PAIRS

    def _sample(self, points: Sequence[GatePoint], sides: dict[Role, Sides]) -> None:
        began = time.monotonic()
        with ExitStack() as stack:
            children = {}
            for role in _shuffled():
                (children[role],) = sides[role].start(["candidate"])
                stack.callback(children[role].close)
                _load(sides[role], children[role], role)
            # The first pair's start compiles, which is no sampling.
            share = (time.monotonic() - began) / len(points) if points[0].pairs else 0
            for point in points:
                pair = _Pair(children, sides[_NEW].host)
                try:
                    times = pair.times_at(point.job, with_peaks=not point.pairs)
                except (MeasurementError, CandidateRejected) as error:
                    if pair.running == _OLD:
                        return point.end(GateAnswer.NOT_COMPARED, _as_old(error.cause))
                    return point.end(GateAnswer.FAILED, f"{error.status}: {error.cause}")
                if not point.pairs:
                    point.peaks = pair.peaks
                point.seconds += share + pair.seconds
                self._add(point, times)
        return None

    def _add(self, point: GatePoint, times: tuple[float, float]) -> None:
        if min(times) < 1:
            point.end(GateAnswer.NOT_COMPARED, "A version was timed at 0 ns, which gives no ratio.")
            return
        point.pairs.append(times)
        ratios, spent = [new / old for old, new in point.pairs], self._is_spent(point)
        point.decision = decide(ratios, self._margin, len(self._points), spent=spent)


class _Pair:
    """Both versions' processes, at one point."""

    def __init__(self, children: dict[Role, Child], host: Host) -> None:
        self._children, self._host, self._caller = children, host, Caller()
        self.peaks: tuple[int, int] | None = None
        self.running: Role = _NEW
        """The version that was asked last, to which any failure belongs."""
        self.seconds = 0.0

    def times_at(self, job: Job, *, with_peaks: bool) -> tuple[float, float]:
        """Each version's time for a call, old first. Memory is exact, so one pair finds `peaks`."""
        self._caller.passes = job.conditions.timed_pass
        for role in _shuffled() if job.point else ():
            self._child(role).ask("load", EitherSide.move_to, job.point, job.conditions.passes)
        self._turn("compile", 1)
        began, warm = time.monotonic(), self._turn("time", _TURN_CALLS)
        if job.hides_launch_on(self._host.device):
            self._caller.flushes = fitted_flushes(self._caller.flushes, warm)
        times: dict[Role, list[int]] = {_OLD: [], _NEW: []}
        end = time.monotonic() + _PAIR_SECONDS
        while len(times[_NEW]) < (_MOST_SAMPLES if time.monotonic() < end else _LEAST_SAMPLES):
            for role, samples in self._turn("time", _TURN_CALLS).items():
                times[role] += [sample.ns - sample.waited_ns for sample in samples]
        for role in _shuffled():
            self._child(role).ask("time", EitherSide.release, keep_outputs=False)
        self.seconds = time.monotonic() - began
        if with_peaks:
            self._find_peaks()
        return time_per_call(times[_OLD]), time_per_call(times[_NEW])

    def _find_peaks(self) -> None:
        """The times are valid without them, so only a version that ends its process fails here."""
        try:
            self.peaks = peak_bytes_of(self._child(_OLD)), peak_bytes_of(self._child(_NEW))
        except MeasurementError as error:
            if error.status in ("cancelled", "timeout") or self._children[self.running].closed:
                raise

    def _child(self, role: Role) -> Child:
        self.running = role
        return self._children[role]

    def _turn(self, phase: PhaseName, most: int) -> Turn:
        def call(child: Child, inputs: Inputs) -> MadeCall:
            self.running = _OLD if child is self._children[_OLD] else _NEW
            return self._caller.call(child, phase, inputs)

        order = _shuffled()
        calls = interleave(
            self._children[order[0]], self._children[order[1]], call, most, _TURN_SECONDS
        )
        return {r: [made.sample for made in own] for r, own in zip(order, calls, strict=True)}


def _load(sides: Sides, child: Child, role: Role) -> None:
    try:
        sides.load(child)
    except (MeasurementError, CandidateRejected) as error:
        raise invalid(_as_old(error.cause) if role == _OLD else error.cause) from None


def _as_old(cause: str) -> str:
    return cause.replace("The candidate", "The old version", 1)


def _shuffled() -> list[Role]:
    """Whatever going first is worth, it must favour neither version."""
    return random.SystemRandom().sample([_OLD, _NEW], 2)
