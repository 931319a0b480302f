"""`kledger measure --against`: check the candidate, time it against its old self, and report."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from kledger.cli.check.measure_session import Session, as_markdown
from kledger.cli.output import err, plain, print_json, say
from kledger_agent.measuring import SourceFile
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate
from kledger_agent.measuring.timing.gate import (
    MOST_PAIRS,
    Gate,
    GatePoint,
    keeps_to_one_thread,
    version_at,
)
from kledger_domain.digests import Json
from kledger_domain.evidence.comparison import DEFAULT_MARGIN
from kledger_domain.evidence.sequential import ERROR_RATE, GateAnswer
from kledger_domain.units import counted, duration, words

_HEADER = ("Workload", "Old", "New", "Change", "Interval", "Pairs", "Result")


@dataclass(frozen=True)
class GateOptions:
    """What a gate compares with, what fails it, and its seconds for each point."""

    against: str
    fail_if_slower: float | None
    fail_if_undecided: bool
    budget: float

    @property
    def margin(self) -> float:
        """The share by which the new version may be slower."""
        return DEFAULT_MARGIN if self.fail_if_slower is None else self.fail_if_slower

    def fails_on(self, answer: GateAnswer) -> bool:
        """Whether one point with this answer fails the gate."""
        return (
            answer is GateAnswer.FAILED
            or (answer is GateAnswer.SLOWER and self.fail_if_slower is not None)
            or (answer is GateAnswer.UNDECIDED and self.fail_if_undecided)
        )


def run_gate(session: Session, batches: Sequence[Batch], options: GateOptions) -> bool:
    """Decide each point and print the outcome. Returns whether the gate passed."""
    began, new = time.monotonic(), batches[0].job.candidate
    assert new
    old, revision = version_at(new, options.against, session.new_folder)
    one_thread = keeps_to_one_thread(session.device)
    points = [GatePoint(b.title, replace(b.job, one_thread=one_thread)) for b in batches]
    with err.status("Checking") as status:
        for point in points:
            status.update(plain(f"Checking {point.title}"))
            results = _check(session, point, new, timed=bool(session.client))
            session.tell_notes(results if results[-1].cause else (), point.title)
            session.record(results, point.title)
            if results[-1].cause:
                point.end(GateAnswer.FAILED, f"{results[-1].status}: {results[-1].cause}")
        gate = Gate(points, old, options.margin, options.budget)
        gate.run(session.device, session.hidden, lambda text: status.update(f"Timing {text}"))
        for point in points:
            _explain(session, point, old, options)
    passed = not any(options.fails_on(point.decision.answer) for point in points)
    summary = {
        "passed": passed,
        "against": revision.commit,
        "margin": options.margin,
        "errorRate": ERROR_RATE,
        "budgetSeconds": options.budget,
        "oneThread": one_thread,
        "seconds": round(time.monotonic() - began, 1),
    }
    if session.form == "json":
        print_json(summary | {"points": list(map(_document, points))})
    else:
        name = new.path.name if new.path else new.name
        _print(session, points, f"{name} against {revision.version} ({revision.subject})", summary)
    return passed


def _check(
    session: Session, point: GatePoint, version: SourceFile, *, timed: bool
) -> list[MeasuredRun]:
    job = replace(point.job, candidate=version, timed=timed)
    job = replace(job, one_thread=False) if timed else job
    return measure_candidate(job, session.device, session.hidden)


def _explain(session: Session, point: GatePoint, old: SourceFile, options: GateOptions) -> None:
    """Say why a point is undecided. A slower one is so too, if the old version was wrong there."""
    if point.decision.answer is GateAnswer.UNDECIDED and not point.cause:
        spent = f"{MOST_PAIRS} pairs" if len(point.pairs) >= MOST_PAIRS else f"{options.budget:g} s"
        point.cause = f"Its budget of {spent} ended first."
    elif point.decision.answer is GateAnswer.SLOWER:
        result = _check(session, point, old, timed=False)[-1]
        if result.status.startswith("incorrect"):
            point.end(
                GateAnswer.UNDECIDED, f"The old version was faster, but wrong. {result.cause}"
            )


def _medians(point: GatePoint) -> list[float | None]:
    return [statistics.median(side) for side in zip(*point.pairs, strict=True)] or [None, None]


def _document(point: GatePoint) -> Json:
    old, new = _medians(point)
    found = {"oldNs": old, "newNs": new, "pairs": len(point.pairs), "cause": point.cause}
    return {"workload": point.title} | asdict(point.decision) | found


def _row(point: GatePoint) -> list[str]:
    decision = point.decision
    times = [duration(ns) if ns is not None else "" for ns in _medians(point)]
    change = f"{decision.ratio - 1:+.1%}" if decision.ratio else ""
    interval = " to ".join(f"{bound - 1:+.1%}" for bound in decision.interval or ())
    return [point.title, *times, change, interval, str(len(point.pairs)), words(decision.answer)]


def _print(session: Session, points: Sequence[GatePoint], subject: str, summary: Json) -> None:
    answers = [point.decision.answer for point in points]
    counts = ", ".join(f"{answers.count(a)} {words(a)}" for a in GateAnswer if a in answers)
    outcome = f"The gate {'passed' if summary['passed'] else 'failed'}: {counts}."
    threads = ", with one thread" if summary["oneThread"] else ""
    method = (
        f"The margin is {summary['margin'] * 100:g}%. The intervals hold together, over "
        f"{counted(len(points), 'point')} and all looks, with a chance of {1 - ERROR_RATE:.0%}. "
        f"Each point could take {summary['budgetSeconds']:g} s or {MOST_PAIRS} pairs of processes. "
        f"It took {summary['seconds']:.0f} s on {session.device.name}{threads}."
    )
    causes = [
        f"{words(point.decision.answer).capitalize()} at {point.title}: {point.cause}"
        for point in points
        if point.cause
    ]
    in_markdown = session.form == "markdown"
    for line in (f"**{outcome}** {as_markdown(subject)}", "") if in_markdown else (subject,):
        say(line)
    session.print_rows(list(map(_row, points)), _HEADER)
    if in_markdown:
        lines = [*(line for cause in causes for line in ("", as_markdown(cause))), "", method]
    else:
        lines = [*causes, method, outcome]
    for line in lines:
        say(line)
