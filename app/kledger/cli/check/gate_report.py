"""Printing the outcome of `kledger measure --against`."""

from dataclasses import asdict

from kledger.cli.check.measure_report import PASS_WORDS
from kledger.cli.check.measure_tables import Form, as_markdown, print_rows
from kledger.cli.output import print_json, say
from kledger.workflows.gate import SUSPECT, GateResult
from kledger_agent.measuring.timing.gate import GatePoint
from kledger_domain.digests import Json
from kledger_domain.evidence.sequential import ERROR_RATE, MOST_PAIRS, GateAnswer
from kledger_domain.units import counted, duration, size, words

_HEADER = (
    "Workload",
    "Old",
    "New",
    "Change",
    "Interval",
    "Pairs",
    "Old peak",
    "New peak",
    "Result",
)


def print_gate(result: GateResult, form: Form, device: str) -> None:
    """Print a gate's points and its outcome."""
    if form == "json":
        summary = {
            "passed": result.passed,
            "against": result.revision.commit,
            "margin": result.options.margin,
            "memoryMargin": result.options.memory_margin,
            "errorRate": ERROR_RATE,
            "budgetSeconds": result.options.budget,
            "oneThread": result.one_thread,
            "seconds": round(result.seconds, 1),
        }
        return print_json(summary | {"points": list(map(_document, result.points))})
    answers = [point.decision.answer for point in result.points]
    counts = ", ".join(f"{answers.count(a)} {words(a)}" for a in GateAnswer if a in answers)
    if larger := sum(point.larger for point in result.points):
        counts += f"; {larger} larger in memory"
    outcome = f"The gate {'passed' if result.passed else 'failed'}: {counts}."
    if result.passed and any(answer in SUSPECT for answer in answers):
        outcome = f"With --fail-if-slower, the gate would fail: {counts}."
    elif result.passed and larger:
        outcome = f"With --fail-if-larger, the gate would fail: {counts}."
    subject = f"{result.name} against {result.revision.version} ({result.revision.subject})"
    causes = [
        f"{words(point.decision.answer).capitalize()} at {point.title}: {point.cause}"
        for point in result.points
        if point.cause
    ]
    if form == "markdown":
        before = [f"**{outcome}** {as_markdown(subject)}", ""]
        # A terminal has shown these as cautions, but a job's summary has only this text.
        causes += [
            f"{code} at {point.title}: {message}"
            for point in result.points
            for code, message in point.findings.items()
        ]
        after = [line for cause in causes for line in ("", as_markdown(cause))]
        after += ["", _method(result, device)]
    else:
        before, after = [subject], [*causes, _method(result, device), outcome]
    for line in before:
        say(line)
    print_rows(list(map(_row, result.points)), _HEADER, form)
    for line in after:
        say(line)
    return None


def _method(result: GateResult, device: str) -> str:
    options, threads = result.options, ", with one thread" if result.one_thread else ""
    passes = {point.job.conditions.timed_pass for point in result.points if point.pairs}
    timed = " or ".join(PASS_WORDS[name] for name in PASS_WORDS if name in passes)
    return (
        f"It timed {timed}. "
        * bool(passes - {"forward"})
        + f"The margin is {options.margin * 100:g}%, "
        f"and {options.memory_margin * 100:g}% for memory. "
        f"These are {1 - ERROR_RATE:.0%} intervals, "
        f"adjusted for {counted(len(result.points), 'point')} and for repeated testing. "
        f"Each point could take {MOST_PAIRS} pairs of processes, and {options.budget:g} s "
        "unless it looked slower. "
        f"It took {result.seconds:.0f} s on {device}{threads}."
    )


def _document(point: GatePoint) -> Json:
    old, new = point.times or (None, None)
    found = {"oldNs": old, "newNs": new, "pairs": len(point.pairs), "cause": point.cause}
    before, now = point.peaks or (None, None)
    memory = {"oldPeakBytes": before, "newPeakBytes": now, "larger": point.larger}
    subject = {"workload": point.title, "pass": point.job.conditions.timed_pass}
    return subject | asdict(point.decision) | found | memory | {"findings": point.findings}


def _row(point: GatePoint) -> list[str]:
    decision = point.decision
    times = map(duration, point.times) if point.times else ("", "")
    change = f"{decision.ratio - 1:+.1%}" if decision.ratio else ""
    interval = " to ".join(f"{bound - 1:+.1%}" for bound in decision.interval or ())
    peaks = map(size, point.peaks) if point.peaks else ("", "")
    answer = ", ".join([words(decision.answer), *["larger"] * point.larger, *point.findings])
    return [point.title, *times, change, interval, str(len(point.pairs)), *peaks, answer]
