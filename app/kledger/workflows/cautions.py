"""What a user should know about a result beyond its figures: failures, doubts and limits."""

import re
import shlex
import statistics
from collections.abc import Iterable, Iterator

from kledger.workflows.progress import Progress
from kledger_agent.measuring import Measurement
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.conditions import Tf32
from kledger_domain.evidence.coverage import trials_in
from kledger_domain.evidence.findings import STALLS, UNVERIFIED_TIME
from kledger_domain.units import duration
from kledger_domain.verification.checks import WEAKNESS
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, NOT_GENERAL, WEAK_PROBLEM

_SLOW_LAUNCH_NS = 200_000
_SANITIZER = ("memcheck", "racecheck")


class CautionNotes:
    """Reports results' cautions as notes. One that holds at every point of a sweep is said once."""

    def __init__(self, progress: Progress, claim: str | None = None) -> None:
        self._progress, self._claim = progress, claim
        self._said: set[str] = set()

    def report(self, results: Iterable[MeasuredRun], point: str | None) -> None:
        """Report the cautions of one problem's results, or of those at a sweep's `point`."""
        for result in results:
            self._note(result, point, cautions_of(result, self._claim))

    def report_limits(self, result: MeasuredRun, point: str) -> None:
        """Report only what a pass does not cover, for a check whose own times are not shown."""
        self._note(result, point, _limits_of(result))

    def _note(
        self, result: MeasuredRun, point: str | None, cautions: Iterable[tuple[str, str]]
    ) -> None:
        for label, text in cautions:
            # Figures, such as a busy host's load, differ from point to point.
            gist = re.sub(r"\d+", "", text)
            if result.cause or not point or gist not in self._said:
                subject = f"{point}: {result.file_name}" if point else result.file_name
                self._progress.note(f"{subject}: {label}: {text}")
            self._said.add(gist)


def cautions_of(result: MeasuredRun, claim: str | None) -> Iterator[tuple[str, str]]:
    """Yield a label and a sentence for each caution. `claim` is the ref that was measured."""
    measurement, samples = result.outcome, result.samples
    if result.cause:
        label = "Skipped" if result.status == "not_checked" else "Failed"
        yield label, f"{result.status}: {result.cause}"
    if samples and isinstance(measurement, Measurement):
        if mismatch := samples.details.mismatch:
            yield "Repeat", _command(measurement, claim, mismatch.seed)
        elif result.cause and (measurement.job.strict or measurement.job.sanitize):
            yield "Repeat", _command(measurement, claim, measurement.job.seed)
    if samples and samples.details.weak:
        yield "Weak", f"{WEAK_PROBLEM}: {WEAKNESS}"
    if samples and samples.tf32_reset:
        yield "Caution", samples.tf32_reset
    if result.cause or not (samples and isinstance(measurement, Measurement)):
        return
    if samples.details.timing_doubt:
        yield "Caution", f"{UNVERIFIED_TIME}: {samples.details.timing_doubt}"
    yield from _limits_of(result)
    if stalls := result.findings.get(STALLS):
        yield "Caution", f"{STALLS}: {stalls}"
    if samples.busy:
        yield "Caution", f"{samples.busy} Its absolute times are not reliable."
    launch = statistics.median([process.launch_ns for process in samples.telemetry] or [0])
    if launch > _SLOW_LAUNCH_NS and launch > statistics.median(samples.by_process[0]):
        yield (
            "Caution",
            f"The host takes {duration(launch)} to launch a call, which is longer than the call. "
            "A program that cannot queue work ahead will wait for that too.",
        )
    yield from (("Unhealthy", complaint) for complaint in measurement.unhealthy)
    if result.role == "candidate" and not (samples.details.outputs_varied or samples.details.weak):
        yield "Caution", "Every seed gave the same outputs, so a cached answer would pass too."
    if names := ", ".join(result.neighbours):
        fix = "Name each with --include" if measurement.job.point else "Put the code in one file"
        advice = f"{fix} to let an agent rerun it."
        yield "Caution", f"It needs {names} from beside it, so no source is recorded. {advice}"


def limiting_findings(result: MeasuredRun) -> dict[str, str]:
    """The findings on what a candidate's pass does not cover."""
    return {c: text for c, text in result.findings.items() if c in (NOT_GENERAL, NO_OWN_KERNEL)}


def _limits_of(result: MeasuredRun) -> Iterator[tuple[str, str]]:
    for code, message in limiting_findings(result).items():
        yield "Caution", f"{code}: {message}"
    for trial in trials_in(result.samples):
        if trial.name in _SANITIZER and trial.outcome == "skipped":
            yield "Caution", f"The sanitizer's {trial.name} was skipped: {trial.detail}"


def _command(measurement: Measurement, claim: str | None, seed: int | None) -> str:
    job, words = measurement.job, ["kledger", "measure"]
    if claim:
        words += ["--run", claim]
    elif job.candidate:
        words += job.reference.words or [str(job.reference.path)]
        words += job.candidate.words or ["--candidate", str(job.candidate.path)]
        words += ["--precision", job.conditions.precision] if job.conditions.precision else []
        words += ["--eval"] * job.conditions.eval_mode
        words += ["--pass", job.conditions.passes] if job.conditions.passes else []
        if (tf32 := job.conditions.tf32) != Tf32():
            words += ["--tf32", ("on" if tf32.cudnn else "matmul") if tf32.matmul else "off"]
    words += ["--strict"] * job.strict + ["--sanitize"] * job.sanitize
    words += ["--device", measurement.device.device]
    return shlex.join(words if seed is None else [*words, "--seed", str(seed)])
