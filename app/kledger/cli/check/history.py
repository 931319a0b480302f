"""`kledger measure --commits` and `--bisect`: their options, and what they print."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.output import print_json, say
from kledger_domain.digests import Json
from kledger_domain.units import counted, duration, listed, slowdown, words

if TYPE_CHECKING:
    from kledger.cli.check.measure_tables import Form
    from kledger.workflows.bisection import Bisected, Slowdown, Step
    from kledger.workflows.gate import GateOptions
    from kledger.workflows.history import History
    from kledger.workflows.recording import Recorder
    from kledger.workflows.session import Session
    from kledger_agent.measuring.job import Batch

Commits = Annotated[
    str | None,
    typer.Option(
        metavar="A..B",
        help="Measure the candidate at each commit after A, up to B. With --submit, skip those "
        "that the ledger has.",
        rich_help_panel="History",
    ),
]
Bisect = Annotated[
    bool,
    typer.Option(
        "--bisect",
        help="Find which of the --commits slowed each point, by the gate's margin and budget.",
        rich_help_panel="History",
    ),
]

_HEADER = ("Workload", "Old", "New", "Change", "Interval", "Margin", "Pairs", "Result")


def gate_revisions(
    commits: str | None,
    against: str | None,
    candidates: Sequence[str] | None,
    *,
    bisect: bool,
    submit: bool,
) -> str | None:
    """Check that the options go together. Returns what gates compare with, if there are any."""
    if commits is None:
        if bisect:
            raise typer.BadParameter(
                "It searches a range. Add --commits A..B.", param_hint="--bisect"
            )
        return against
    if against is not None:
        raise typer.BadParameter("Give one of --against and --commits.")
    if len(candidates or ()) != 1:
        raise typer.BadParameter("It takes one --candidate.", param_hint="--commits")
    if bisect and submit:
        message = "It takes no times that can be recorded. Leave out --submit."
        raise typer.BadParameter(message, param_hint="--bisect")
    return commits if bisect else None


def run(
    session: "Session",
    batches: Sequence["Batch"],
    commits: str,
    included: Sequence[Path],
    gate: "GateOptions | None",
    recorder: "Recorder | None",
    form: "Form",
) -> None:
    """Measure the commits or, with a gate's options, bisect them. Exits 1 on a failure."""
    from kledger.workflows.bisection import Bisection
    from kledger.workflows.history import History

    history = History(session, batches, commits, included)
    if gate:
        found = Bisection(history, gate).run()
        _print_bisected(found, form)
        passed = not (found.undecided or (found.slowdowns and gate.fail_if_slower is not None))
    else:
        passed = _print_each(history, recorder, form) and not session.left_out
    if not passed:
        raise typer.Exit(1)


def _print_each(history: "History", recorder: "Recorder | None", form: "Form") -> bool:
    from kledger.cli.check.measure_tables import as_markdown, print_measured

    failed = []
    for revision, batches in history.unmeasured(recorder.client if recorder else None):
        heading = f"{revision.version} {revision.subject}"
        if form != "json":
            say()
            say(f"**{as_markdown(heading)}**" if form == "markdown" else heading, "bold")
            say()
        if recorder:
            recorder.announce(batches)
        if not print_measured(history.session, batches, recorder, form, None):
            failed.append(revision.version)
    if failed := list(dict.fromkeys([*history.failed_before, *failed])):
        history.session.progress.note(
            f"It failed at {counted(len(failed), 'commit')}: {listed(failed, 20)}."
        )
    return not failed


def _print_bisected(found: "Bisected", form: "Form") -> None:
    from kledger.cli.check.measure_tables import as_markdown, print_rows

    if form == "json":
        slowdowns = [
            {"commit": one.commits[0].commit if len(one.commits) == 1 else None}
            | {"suspects": [revision.commit for revision in one.commits]}
            | _document(one.step)
            for one in found.slowdowns
        ]
        undecided = [{"workload": title, "cause": why} for title, why in found.undecided.items()]
        outcome = {"slowdowns": slowdowns, "notSlower": found.not_slower, "undecided": undecided}
        print_json(outcome | {"steps": list(map(_document, found.steps))})
        return
    print_rows(list(map(_row, found.steps)), _HEADER, form)
    ends = f"at {found.steps[0].new.version} than at {found.steps[0].old.version}"
    lines = [f"{title} is not slower {ends}." for title in found.not_slower]
    lines += [f"No commit is named for {title}. {why}" for title, why in found.undecided.items()]
    for line in [*lines, *map(_blame, found.slowdowns)]:
        say()
        say(as_markdown(line) if form == "markdown" else line)


def _blame(found: "Slowdown") -> str:
    point, commit = found.step.point, found.step.new
    assert point.times and point.decision.ratio
    effect = f"{slowdown(point.decision.ratio)}, {' to '.join(map(duration, point.times))}"
    if len(found.commits) == 1:
        return f'{commit.version} "{commit.subject}" made {point.title} {effect}.'
    names = listed([revision.version for revision in found.commits], 20)
    return f"One of {names} made {point.title} {effect}. Only the last of them can be timed."


def _document(step: "Step") -> Json:
    point = step.point
    sides = {"workload": point.title, "old": step.old.commit, "new": step.new.commit}
    return sides | asdict(point.decision) | {"margin": step.margin, "pairs": len(point.pairs)}


def _row(step: "Step") -> list[str]:
    point, decision = step.point, step.point.decision
    change = f"{decision.ratio - 1:+.1%}" if decision.ratio else ""
    interval = " to ".join(f"{bound - 1:+.1%}" for bound in decision.interval or ())
    figures = [change, interval, f"{step.margin:.1%}", str(len(point.pairs))]
    return [point.title, step.old.version, step.new.version, *figures, words(decision.answer)]
