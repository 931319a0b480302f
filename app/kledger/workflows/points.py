"""Measuring a sweep for a Python caller, who gets one typed result for each point."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kledger.workflows.cautions import CautionNotes
from kledger.workflows.gate import GateOptions, run_gate
from kledger.workflows.point_results import PointResult
from kledger.workflows.session import Session
from kledger_agent.measuring import Job
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate, measure_job
from kledger_agent.measuring.timing.gate import GatePoint
from kledger_domain.evidence.sequential import GateAnswer
from kledger_domain.units import words


def measure_points(
    session: Session, batches: Sequence[Batch], *, timed: bool
) -> Iterator[PointResult]:
    """Check each candidate at each point, and time it against the reference."""
    cautions = CautionNotes(session.progress)
    for batch in batches:
        for candidate in (batch.job.candidate, *batch.others):
            job = replace(batch.job, candidate=candidate, timed=timed, find_weakness=True)
            *base, run = (measure_candidate if candidate else measure_job)(job, session.host)
            cautions.report([run], batch.title)
            found = run.speedup
            yield replace(
                _result_at(batch.title, job, run.status, run.cause),
                implementation=run.bundle["implementation"]["metadata"]["title"],
                time_ns=_median(run),
                base_ns=_median(base[0]) if base else None,
                speedup=found.speedup if found else None,
                speedup_interval=found.interval if found else None,
                answer=words(found.answer) if found else None,
                peak_bytes=run.peak_bytes,
                base_peak_bytes=base[0].peak_bytes if base else None,
                findings=run.findings,
            )


def gate_points(
    session: Session, batches: Sequence[Batch], options: GateOptions
) -> list[PointResult]:
    """Check the candidate at each point, and time it against its version at a commit."""
    gate = run_gate(session, batches, options, None)
    return [_gated(point, gate.name) for point in gate.points]


def _gated(point: GatePoint, name: str) -> PointResult:
    decision, status, cause = point.decision, "passed", point.cause
    if decision.answer is GateAnswer.FAILED:
        status, _, cause = (cause or "").partition(": ")
    (old, new), (old_peak, new_peak) = point.times or (None, None), point.peaks or (None, None)
    bounds = decision.interval
    return replace(
        _result_at(point.title, point.job, status, cause),
        implementation=name,
        time_ns=new,
        base_ns=old,
        speedup=1 / decision.ratio if decision.ratio else None,
        speedup_interval=(1 / bounds[1], 1 / bounds[0]) if bounds else None,
        answer=words(decision.answer),
        peak_bytes=new_peak,
        base_peak_bytes=old_peak,
        larger=point.larger if point.peaks else None,
        findings=point.findings,
    )


def _result_at(title: str, job: Job, status: str, cause: str | None) -> PointResult:
    options = (
        word.removeprefix("--axis=") for word in job.reference.words if word.startswith("--axis=")
    )
    axes = {name: _value(label) for name, _, label in (one.partition("=") for one in options)}
    return PointResult(title, axes, job.conditions.timed_pass, status == "passed", status, cause)


def _value(label: str) -> int | float | bool | str:
    """An axis's value as a number or a boolean, where it is one."""
    with suppress(ValueError):
        if isinstance(value := json.loads(label.lower()), int | float):
            return value
    return label


def _median(run: MeasuredRun) -> float | None:
    timing = run.bundle["run"]["spec"].get("timing")
    return float(timing["latencyNs"]["median"]) if timing else None
