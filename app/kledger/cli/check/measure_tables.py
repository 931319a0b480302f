"""Printing what `kledger measure` finds, as a report, a table, Markdown or JSON."""

import re
from collections.abc import Sequence
from typing import Literal

from kledger.cli.check.measure_report import interval_of, report
from kledger.cli.output import print_json, print_table, say, tell
from kledger.workflows.cautions import CautionNotes
from kledger.workflows.check import is_swept, measure_batches
from kledger.workflows.recording import Recorder
from kledger.workflows.session import Session
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.evidence.speedups import why_no_speedup
from kledger_domain.units import duration, size, words
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, NOT_GENERAL

Form = Literal["text", "markdown", "json"]

_HEADER = (
    "Workload",
    "Implementation",
    "Median",
    "Peak memory",
    "Speed-up",
    "95% interval",
    "Result",
)


def print_measured(
    session: Session,
    batches: Sequence[Batch],
    recorder: Recorder | None,
    form: Form,
    claim: str | None,
) -> bool:
    """Print each batch's results as they come. Returns whether all passed."""
    swept, cautions = is_swept(batches), CautionNotes(session.progress, claim)
    in_full = form == "text" and not swept
    rows: list[Sequence[str]] = []
    failed = 0
    for batch, results in measure_batches(session, batches, recorder, count_work=in_full):
        if in_full:
            for line in report(results, claim):
                say(line)
        else:
            cautions.report(results, batch.title if swept else None)
        for result in results if form == "json" else ():
            print_json(result.bundle)
        timed = batch.job.conditions.timed_pass
        title = batch.title + f" · {timed} pass" * (timed != "forward")
        rows += (_row(title, result) for result in results)
        failed += any(result.cause for result in results)
    if not in_full and form != "json":
        print_rows(rows, _HEADER, form)
    if len(batches) > 1:
        what = "workloads" if swept else "problems"
        tell(f"{len(batches) - failed} of {len(batches)} {what} were measured.")
    return not failed


def print_rows(rows: Sequence[Sequence[str]], header: Sequence[str], form: Form) -> None:
    """Print a table in columns, or as Markdown."""
    if form == "markdown":
        for row in (header, ["---"] * len(header), *rows):
            say(f"| {' | '.join(map(as_markdown, row))} |")
    else:
        print_table(rows, header)


def as_markdown(text: str) -> str:
    """Text that Markdown shows as it is, and that mentions or links nobody in a pull request."""
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", re.sub(r"([@#])(?=\w)", "\\1\u200b", text))


def _row(title: str, result: MeasuredRun) -> list[str]:
    row = [title, result.bundle["implementation"]["metadata"]["title"]]
    if result.cause or not result.samples:
        return [*row, "", "", "", "", result.status]
    row.append(duration(result.bundle["run"]["spec"]["timing"]["latencyNs"]["median"]))
    row.append("" if result.peak_bytes is None else size(result.peak_bytes))
    if result.role == "reference":
        return [*row, "", "", ""]
    limits = "".join(
        f", {code}" for code in (NOT_GENERAL, NO_OWN_KERNEL) if code in result.findings
    )
    if not (found := result.speedup):
        return [*row, "", "", f"passed, but {why_no_speedup(result.samples)}{limits}"]
    answer = f"passed, {words(found.answer)}{limits}"
    return [*row, f"{found.speedup:.2f}×", interval_of(found), answer]
