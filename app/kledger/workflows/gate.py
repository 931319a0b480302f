"""The gate: check a candidate, and time it against its own version at an earlier commit."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kledger.workflows.cautions import CautionNotes, limiting_findings
from kledger.workflows.recording import Recorder
from kledger.workflows.session import Session
from kledger_agent.measuring import SourceFile
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.sources.old_versions import OldVersion
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate
from kledger_agent.measuring.timing.gate import (
    Gate,
    GatePoint,
    keeps_to_one_thread,
)
from kledger_domain.evidence.comparison import DEFAULT_MARGIN
from kledger_domain.evidence.sequential import MOST_PAIRS, GateAnswer
from kledger_domain.functions.revisions import Revision

_SLOWER = (GateAnswer.SLOWER, GateAnswer.PROBABLY_SLOWER)
SUSPECT = (*_SLOWER, GateAnswer.NOT_COMPARED)
"""The answers that `--fail-if-slower` fails."""
# torch makes a tensor of each Python number in an operation, and a few of those are no regression.
_SCALAR_BYTES = 64


@dataclass(frozen=True)
class GateOptions:
    """What a gate compares with, what fails it, and its seconds for each point."""

    against: str
    fail_if_slower: float | None
    fail_if_undecided: bool
    budget: float
    fail_if_larger: float | None = None

    @property
    def margin(self) -> float:
        """The share by which the new version may be slower."""
        return DEFAULT_MARGIN if self.fail_if_slower is None else self.fail_if_slower

    @property
    def memory_margin(self) -> float:
        """The share by which the new version's peak memory may be larger."""
        return DEFAULT_MARGIN if self.fail_if_larger is None else self.fail_if_larger

    def fails_on(self, point: GatePoint) -> bool:
        """Whether a point fails the gate."""
        answer = point.decision.answer
        unknown = point.peaks is None and answer is not GateAnswer.NEW
        return (
            answer is GateAnswer.FAILED
            or (answer in SUSPECT and self.fail_if_slower is not None)
            or (answer is GateAnswer.UNDECIDED and self.fail_if_undecided)
            or ((point.larger or unknown) and self.fail_if_larger is not None)
        )


@dataclass(frozen=True)
class GateResult:
    """What a gate found at each point. `name` is the candidate's, and `revision` the old one."""

    name: str
    revision: Revision
    options: GateOptions
    points: Sequence[GatePoint]
    one_thread: bool
    seconds: float

    @property
    def passed(self) -> bool:
        """Whether no point fails the gate."""
        return not any(map(self.options.fails_on, self.points))


def run_gate(
    session: Session, batches: Sequence[Batch], options: GateOptions, recorder: Recorder | None
) -> GateResult:
    """Check the candidate at each point, and then time both versions until each is decided."""
    began, new = time.monotonic(), batches[0].job.candidate
    assert new
    version, neighbours = OldVersion(new, options.against, session.new_folder), set[str]()
    revision, name = version.revision, new.path.name if new.path else new.name
    one_thread, cautions = keeps_to_one_thread(session.host.device), CautionNotes(session.progress)
    points = [GatePoint(b.title, replace(b.job, one_thread=one_thread)) for b in batches]
    with session.progress.activity("Checking") as show:
        for point in points:
            show(f"Checking {point.title}")
            results = _check(session, point, new, timed=bool(recorder))
            neighbours.update(results[-1].neighbours)
            if results[-1].cause:
                cautions.report(results, point.title)
                point.end(GateAnswer.FAILED, f"{results[-1].status}: {results[-1].cause}")
            else:
                cautions.report_limits(results[-1], point.title)
                point.findings = limiting_findings(results[-1])
            if recorder:
                recorder.record_all(results, point.title)
        sound = [point for point in points if not point.cause]
        if sound and (old := version.source([p.job for p in sound], session.host, neighbours)):
            gate = Gate(points, old, options.margin, options.budget)
            gate.run(session.host, lambda text: show(f"Timing {text}"))
            for point in sound:
                _explain(session, point, old, options)
        else:
            for point in sound:
                cause = f"It passed the check, and {revision.version} has no {name} to time."
                point.end(GateAnswer.NEW, cause)
    return GateResult(name, revision, options, points, one_thread, time.monotonic() - began)


def _check(
    session: Session, point: GatePoint, version: SourceFile, *, timed: bool
) -> list[MeasuredRun]:
    job = replace(point.job, candidate=version, timed=timed)
    return measure_candidate(replace(job, one_thread=False) if timed else job, session.host)


def _explain(session: Session, point: GatePoint, old: SourceFile, options: GateOptions) -> None:
    """Compare the peaks, and say where the budget ended. A wrong old version sets no bar."""
    answer = point.decision.answer
    if answer in (GateAnswer.UNDECIDED, GateAnswer.PROBABLY_SLOWER):
        spent = f"{MOST_PAIRS} pairs" if len(point.pairs) >= MOST_PAIRS else f"{options.budget:g} s"
        point.cause = f"Its budget of {spent} ended first."
    if point.peaks:
        before, now = point.peaks
        point.larger = now > max(before * (1 + options.memory_margin), before + _SCALAR_BYTES)
    elif not point.cause:
        point.cause = "Its peak memory could not be measured."
    if answer in _SLOWER or point.larger:
        result = _check(session, point, old, timed=False)[-1]
        if result.status.startswith("incorrect"):
            slower, point.larger = answer in _SLOWER, False
            better = "faster" if slower else "smaller"
            cause = f"The old version was {better}, but wrong. {result.cause}"
            point.end(GateAnswer.UNDECIDED if slower else answer, cause)
