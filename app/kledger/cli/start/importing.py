"""`kledger import`: its options, its progress bar and its report."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from kledger.cli.options import Common, timestamp_in, with_common
from kledger.cli.output import print_json, say, tell
from kledger_domain.errors import Refusal, Unavailable

_UNSTATED = "What the files do not state"


def _unstated(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=_UNSTATED)


@with_common
def import_(
    common: Common,
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files or folders; - reads standard input."),
    ],
    approve: Annotated[
        bool, typer.Option("--approve", help="Let agents execute the source files imported.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and report, but write nothing.")
    ] = False,
    problems: Annotated[
        Path | None, _unstated("DIR", "The checkout, for results that lie outside one.")
    ] = None,
    commit: Annotated[
        str | None, _unstated("SHA", "The problems' commit, for uncommitted results.")
    ] = None,
    observed_at: Annotated[
        str | None, _unstated("TIME", "When undated results were measured (ISO 8601).")
    ] = None,
    level: Annotated[
        int | None, _unstated("N", "The level of an evaluation run that states none.")
    ] = None,
    name: Annotated[
        str | None,
        _unstated("TEXT", "The host, evaluation or build; by default from the path."),
    ] = None,
    mode: Annotated[
        str | None,
        _unstated(
            "TEXT", "eager, inductor or inductor_MODE; by default from the timing file's name."
        ),
    ] = None,
    card: Annotated[
        str | None,
        _unstated("TEXT", "The full name of the GPU of a CUDA-L1 or pytest-benchmark file."),
    ] = None,
) -> None:
    """Import bundles, KernelIndex pages and catalogs, and other harnesses' results."""
    from kledger.importers.entries import Options
    from kledger.importers.job import import_paths
    from kledger.settings import read_settings
    from kledger_domain.manifests.fields import timestamp_of

    if observed_at is not None:
        moment = timestamp_in(observed_at, end_of_day=False, hint="--observed-at")
        observed_at = timestamp_of(datetime.fromisoformat(moment))
    try:
        options = Options(problems, commit, observed_at, level, name, mode, card)
    except Refusal as refusal:
        raise typer.BadParameter(refusal.message, param_hint=refusal.field[0]) from None
    with common.connect(create=not dry_run) as client, _resumable(not dry_run):
        settings = read_settings()
        report = import_paths(client, paths, settings, options, approve=approve, dry_run=dry_run)
    if common.as_json:
        print_json(report.document())
    else:
        for line in report.rejection_lines():
            tell(line)
        for line in report.summary_lines():
            say(line)
    if report.rejected:
        raise typer.Exit(1)


@contextmanager
def _resumable(writing: bool) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, Unavailable):
        if writing:
            tell("The import stopped. What it wrote is kept: repeat the command to finish.")
        raise
