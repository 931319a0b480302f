"""Running a measurement: the same round of checks and samples in several fresh processes."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from kledger_agent.measuring.builds.cache import BuildCache
from kledger_agent.measuring.calls import fresh_seed
from kledger_agent.measuring.checks.general import GeneralTrials
from kledger_agent.measuring.checks.own_kernels import (
    find_own_kernels,
    requiring_more_than_a_fallback,
    sanitize,
)
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import (
    CandidateRejected,
    HostError,
    MeasurementError,
)
from kledger_agent.measuring.job import Host, Job
from kledger_agent.measuring.measurement import Measurement
from kledger_agent.measuring.memory import peak_bytes_of
from kledger_agent.measuring.processes.children import Child, Phase
from kledger_agent.measuring.processes.scratch import AMPLE_BYTES, require_room
from kledger_agent.measuring.sides import Sides, sides_for
from kledger_agent.measuring.telemetry import Gauge, gauge_of
from kledger_agent.measuring.timing.backward import limit_batches
from kledger_agent.measuring.timing.interleaving import PairedTiming, SoloTiming
from kledger_agent.measuring.timing.sampling import MAX_SAMPLES, Sampler
from kledger_agent.measuring.timing.verification import VerifiedTiming
from kledger_agent.protocol.messages import Inputs
from kledger_agent.protocol.requests import CandidateSide, EitherSide, ReferenceSide
from kledger_domain.evidence.comparison import DEFAULT_MARGIN, compare_processes
from kledger_domain.verification.kinds.module import INTERFACES, Interface
from kledger_domain.verification.stalls import times_to_compare

_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")


def measure(job: Job, host: Host) -> Measurement:
    """Check and time a job. Raises `MeasurementError`.

    A wrong or cheating candidate is no error: it gives a measurement with that status.
    """
    with (
        _blaming_a_full_disk(),
        sides_for(job, host) as sides,
        closing(sides.processes),
        gauge_of(host.device, sides.idle_processes) as gauge,
    ):
        return _Rounds(sides, gauge).run()


def precompile(job: Job, host: Host) -> None:
    """Build a candidate's extension into this host's cache, without the GPU.

    Raises `MeasurementError` if it does not compile or runs out of time, or the host fails. Any
    other fault is left for `measure` to find.
    """
    if not (job.may_build and BuildCache.of(host.settings).most_bytes):
        return
    with _blaming_a_full_disk(), sides_for(job, replace(host, references=None)) as sides:
        sides.precompile()


@contextmanager
def _blaming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except (MeasurementError, OSError) as error:
        # Whose fault a full disk is shows only now that the job's own files are gone.
        if _FULL_DISK.search(str(error)):
            require_room(AMPLE_BYTES)
        raise


class _Rounds:
    def __init__(self, sides: Sides, gauge: Gauge) -> None:
        self._sides, self._job, self._gauge = sides, sides.job, gauge
        self._result, self._details = sides.result, sides.result.details
        if self._job.candidate and INTERFACES.get(self._job.interface, Interface()).backend:
            self._details.baseline = self._job.interface
        self._first_check_seconds = 0.0

    def run(self) -> Measurement:
        result = self._result
        result.at_start = self._gauge()
        try:
            self._with_candidate() if self._job.candidate else self._alone()
        except MeasurementError as error:
            if error.status == "resource_exceeded" and result.at_start.get("processes"):
                cause = "The GPU's memory ran out while another program was using it."
                raise HostError(error.status, cause) from None
            raise self._sides.latest.memory.blame(error) if self._sides.latest else error from None
        except CandidateRejected as rejection:
            result.rejection, self._details.mismatch = (
                rejection.with_traceback(None),
                rejection.mismatch,
            )
        return result

    def _alone(self) -> None:
        for index in range(self._job.processes):
            reference = self._sides.reference()
            reference.ask("compile", EitherSide.call, 1)
            self._result.rounds.append(
                Sampler(SoloTiming(reference), self._sides, self._gauge).run()
            )
            if not index:
                self._describe_code(reference)
                self._describe_problem(reference)
            reference.close()

    def _with_candidate(self) -> None:
        """The first pair runs every trial. Those that most faults fail come before any timing."""
        trials = Trials(self._sides)
        timing = VerifiedTiming(self._sides, trials, self._gauge)
        with trials.deferring_a_minor_mismatch():
            began = time.monotonic()
            with requiring_more_than_a_fallback(self._sides, trials):
                trials.first()
            self._first_check_seconds = time.monotonic() - began
            trials.require_pair()
            # One turn, so that a kernel which goes wrong after some calls fails even untimed.
            phase = Phase("check", self._sides.host.settings)
            PairedTiming(trials.checker).turn(phase, MAX_SAMPLES)
            trials.checker.check_whole(Inputs(fresh_seed()))
        may_time = self._job.timed and not trials.minor_mismatch
        trials.run_required(comparing=True)
        if may_time:
            with trials.deferring_a_minor_mismatch():
                trials.require_pair()
                limit_batches(self._sides, trials)
                timing.run()
                trials.checker.check_whole(Inputs(fresh_seed()))
        pair = trials.require_pair()
        self._describe_code(pair.reference, pair.candidate)
        # Before any trial that could make a kernel give up, and fall back for good.
        find_own_kernels(self._sides, trials)
        trials.run_required(comparing=False)
        if self._job.sanitize:
            with _optional():
                sanitize(self._sides, trials.require_pair().candidate)
        if not trials.minor_mismatch:
            general = GeneralTrials(self._sides, trials, self._first_check_seconds)
            self._details.general_trials[:0] = general.run()
        pair = trials.checker.pair
        pair.candidate.close()
        self._describe_problem(self._sides.reference() if pair.reference.closed else pair.reference)
        trials.require_variation()
        trials.vary_weights()
        if trials.minor_mismatch:
            raise trials.minor_mismatch
        if self._job.strict and (found := self._details.not_general):
            raise CandidateRejected("incorrect_numerical", f"NOT_GENERAL: {found}")
        for _ in range(1, self._job.processes if self._job.timed else 1):
            if self._job.stops_early and self._needs_no_more_times():
                break
            trials.again()
            timing.run()

    def _needs_no_more_times(self) -> bool:
        """Whether the speed-up's interval is narrow, or the candidate can get no speed-up."""
        samples, details = self._result.samples, self._details
        if details.weak or details.timing_doubt:
            return True
        found = compare_processes(*times_to_compare(samples["reference"], samples["candidate"]))
        return bool(found.interval and found.interval[1] <= (1 + DEFAULT_MARGIN) * found.speedup)

    def _describe_code(self, *children: Child) -> None:
        """Ask what the job wants to know about each side. Profiling slows any later timing."""
        job, details, rounds = self._job, self._details, self._result.rounds
        for child in children:
            self._result.neighbours[child.role] = child.ask("check", EitherSide.neighbours)
        for child in children if rounds else ():
            with _optional():
                self._result.peak_bytes[child.role] = peak_bytes_of(child)
        if job.count_lines and job.candidate:
            with _optional():
                counts = children[-1].ask("check", CandidateSide.count_lines, fresh_seed())
                details.lines_run, details.lines = counts
        for child in children if rounds and job.profile and self._result.device.is_cuda else ():
            with _optional():
                if not child.closed and (ns := child.ask("check", EitherSide.profile, 0, 1)[1]):
                    rounds[0].gpu_busy_ns[child.role] = ns

    def _describe_problem(self, reference: Child) -> None:
        """Ask what the job wants to know about the problem, and end the reference."""
        job, details, seed = self._job, self._details, fresh_seed()
        if job.count_work:
            with _optional():
                self._result.work = reference.ask("check", ReferenceSide.count_work)
        if (job.candidate or job.find_weakness) and not reference.closed:
            with _optional():
                facts = self._sides.facts
                facts.weakness = facts.weakness or reference.ask(
                    "check", ReferenceSide.find_weakness, seed
                )
                details.weak, no_fp64 = facts.weakness
                details.no_fp64 = no_fp64 or details.no_fp64
        if job.candidate and job.conditions.eval_mode and job.timed and not reference.closed:
            with _optional():
                details.mode_matters = reference.ask("check", ReferenceSide.compare_modes, seed)
        reference.close()


@contextmanager
def _optional() -> Iterator[None]:
    """Ignore a failure in the block: the checks and times are valid without what it asks."""
    try:
        yield
    except MeasurementError as error:
        if error.status == "cancelled":
            raise
