"""Running a measurement: the same round of checks and samples in several fresh processes."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from kledger_agent.measuring.checks.outputs import fresh_seed
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import (
    CandidateRejected,
    HostError,
    MeasurementError,
)
from kledger_agent.measuring.job import Job, Measurement
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.processes.children import Child
from kledger_agent.measuring.processes.scratch import AMPLE_BYTES, require_room
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.sides import Sides, precompile, processes_for
from kledger_agent.measuring.timing.sampling import MAX_SAMPLES, Sampled, Sampler
from kledger_agent.measuring.timing.telemetry import Gauge, clocks_of, complaints, gauge_of
from kledger_agent.measuring.timing.turns import PairedTiming, SoloTiming
from kledger_agent.measuring.timing.verification import VerifiedTiming
from kledger_agent.protocol.replies import (
    Differs,
    Lines,
    Neighbours,
    Profiled,
    Weakness,
    WorkCounts,
)
from kledger_domain.digests import Json

_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")


def measure(
    job: Job,
    device: Probe,
    *,
    hidden: Sequence[Path] = (),
    cancel: threading.Event | None = None,
    turn: AbstractContextManager[object] | None = None,
    settings: MeasuringSettings | None = None,
) -> Measurement:
    """Check and time a job on a device. Raises `MeasurementError`.

    A wrong or cheating candidate is no error: it gives a measurement with that status. Where jobs
    share a device, `turn` is its lock, and the candidate is compiled before that is taken.
    """
    settings = settings or MeasuringSettings.read()
    processes = processes_for(job, device, settings, hidden, cancel)
    try:
        with processes:
            if turn and job.candidate:
                precompile(job.candidate, processes, settings)
            with turn or nullcontext(), closing(processes), gauge_of(device) as gauge:
                return _Rounds(Sides(job, device, settings, processes, gauge()), gauge).run()
    except (MeasurementError, OSError) as error:
        # Whose fault a full disk is shows only now that the job's own files are gone.
        if _FULL_DISK.search(str(error)):
            require_room(AMPLE_BYTES)
        raise


class _Rounds:
    def __init__(self, sides: Sides, gauge: Gauge) -> None:
        self._sides, self._job, self._gauge = sides, sides.job, gauge
        self._covered = sides.job.covers_launch_on(sides.device)
        self._details: Json = {}
        self._readings: list[Json] = []

    def run(self) -> Measurement:
        sides, check = self._sides, {"outcome": "not_checked"}
        try:
            if self._job.candidate:
                self._with_candidate()
                check = {"outcome": "passed"}
            else:
                self._alone()
        except MeasurementError as error:
            if error.status == "resource_exceeded" and sides.at_start.get("processes"):
                cause = "The card's memory ran out while another program was using the card."
                raise HostError(error.status, cause) from None
            raise sides.latest.memory.blame(error) if sides.latest else error from None
        except CandidateRejected as rejection:
            sides.result.status, sides.result.samples = rejection.status, {}
            check = {"outcome": "loose" if rejection.loose else "failed", "cause": rejection.cause}
            if rejection.miss:
                self._details["miss"] = rejection.miss.document()
        sides.result.check = check | ({"details": self._details} if self._details else {})
        return sides.result

    def _alone(self) -> None:
        for index in range(self._job.processes):
            reference = self._sides.reference()
            solo = SoloTiming(reference)
            solo.turn(self._sides.phase("compile"), 1)
            self._record(self._sampler(solo).run())
            self._note_neighbours(reference)
            if not index:
                self._profile(reference)
                self._describe_problem(reference)
            reference.close()

    def _with_candidate(self) -> None:
        """The first pair is put to every trial. Own draws come first: a miss there is graver."""
        trials = Trials(self._sides)
        self._details = trials.summary.details
        timing = VerifiedTiming(self._sides, trials, self._sampler)
        with trials.going_on_after_a_slight_miss():
            trials.first()
            self._time_pair(trials, timing)
            trials.checker.check_whole(fresh_seed())
        pair = trials.checker.pair
        self._note_neighbours(pair.reference, pair.candidate)
        trials.vary_draws()
        pair = trials.checker.pair
        if self._job.count_lines and not pair.candidate.closed:
            self._count_lines(pair.candidate)
        self._profile(pair.reference, pair.candidate)
        pair.candidate.close()
        self._describe_problem(self._sides.reference() if pair.reference.closed else pair.reference)
        trials.require_variation(weak=self._details.get("weak", False))
        trials.vary_weights()
        if trials.slight_miss:
            raise trials.slight_miss
        for _ in range(1, self._job.processes if self._job.timed else 1):
            trials.again()
            self._time_pair(trials, timing)

    def _time_pair(self, trials: Trials, timing: VerifiedTiming) -> None:
        if self._job.timed:
            timing.run(self._record)
        else:
            # One turn, so that a kernel which goes wrong after some calls is still found out.
            PairedTiming(trials.checker).turn(self._sides.phase("check"), MAX_SAMPLES)

    def _sampler(self, turns: SoloTiming | PairedTiming) -> Sampler:
        return Sampler(turns, self._gauge, self._sides.settings, cover_launch=self._covered)

    def _record(self, sampled: Sampled) -> None:
        result = self._sides.result
        for role, samples in sampled.samples.items():
            result.samples.setdefault(role, []).append([sample.ns for sample in samples])
        result.telemetry.append(
            {role: sampled.telemetry(role, covered=self._covered) for role in sampled.samples}
        )
        self._readings += sampled.readings
        result.clocks = clocks_of(self._readings, self._sides.device.facts)
        found = complaints(sampled.readings, own_processes=len(sampled.samples))
        result.unhealthy += [complaint for complaint in found if complaint not in result.unhealthy]

    def _profile(self, *children: Child) -> None:
        """Record how long the GPU is busy in a call. It comes last: a profiler slows launches."""
        first = self._sides.result.telemetry[:1]
        for child in children if first and self._job.profile and self._sides.device.is_cuda else ():
            with _optional():
                if not child.closed and (ns := self._busy_ns(child)):
                    first[0][child.role]["gpuBusyNs"] = ns
                    if child.role == "reference" and "candidate" in first[0]:
                        first[0]["candidate"]["referenceGpuBusyNs"] = ns

    def _busy_ns(self, child: Child) -> int:
        phase = self._sides.phase("check")
        return child.ask(phase, "profile", Profiled, seed=fresh_seed(), flushes=1).busy_ns

    def _note_neighbours(self, *children: Child) -> None:
        for child in children:
            answer = child.ask(self._sides.phase("check"), "neighbours", Neighbours)
            self._sides.result.neighbours[child.role] = answer.names

    def _count_lines(self, candidate: Child) -> None:
        with _optional():
            found = candidate.ask(
                self._sides.phase("check"), "count_lines", Lines, seed=fresh_seed()
            )
            self._details |= {"linesRun": found.ran, "lines": found.lines}

    def _describe_problem(self, reference: Child) -> None:
        """Ask what the job wants to know about the problem, and end the reference."""
        job, phase = self._job, self._sides.phase("check")
        if job.count_work:
            with _optional():
                self._sides.result.work = reference.ask(phase, "count_work", WorkCounts)
        if (job.candidate or job.find_weakness) and not reference.closed:
            with _optional():
                found = reference.ask(phase, "find_weakness", Weakness, seed=fresh_seed())
                self._details["weak"] = found.weak
                if found.no_fp64:
                    self._details["noFp64"] = found.no_fp64
        if job.candidate and job.conditions.eval_mode and job.timed and not reference.closed:
            with _optional():
                modes = reference.ask(phase, "compare_modes", Differs, seed=fresh_seed())
                self._details["modeMatters"] = modes.differs
        reference.close()


@contextmanager
def _optional() -> Iterator[None]:
    """The checks and times stand even where what the block asks cannot be found out."""
    try:
        yield
    except MeasurementError as error:
        if error.status == "cancelled":
            raise
