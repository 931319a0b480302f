"""`kledger approve`: letting agents execute the source files of one run, or of many."""

import sys
from typing import Annotated

import typer

from kledger.cli.filters import Chosen, with_filters
from kledger.cli.options import Common, with_common
from kledger.cli.output import TERMINAL, print_json, say
from kledger.workflows.approval import SOURCE_FILES, approve_all, approve_files
from kledger.workflows.queries import require_run, runs_matching


@with_filters
@with_common
def approve(
    common: Common,
    chosen: Chosen,
    ref: Annotated[
        str | None,
        typer.Argument(metavar="[REF]", help="A run. Without it, all that the filters match."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files, but approve none.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even in a terminal.")] = False,
) -> None:
    """Let agents execute runs' source files. Read them first, with `show --source`."""
    if (ref is not None) == bool(chosen):
        raise typer.BadParameter("Either name a run, or choose runs by filters such as --source.")
    with common.connect() as client:
        if ref is not None and not dry_run:
            files = approve_files(client, ref)
            if not (files or common.as_json):
                say("Nothing needs approval: a rerun executes a built-in module.")
        else:
            found = (
                list(runs_matching(client, dict(chosen), SOURCE_FILES, hints=TERMINAL))
                if ref is None
                else [require_run(client, ref, SOURCE_FILES)]
            )
            asks = sys.stdin.isatty() and not yes
            files = approve_all(client, found, TERMINAL, lambda: not dry_run and _agrees(asks))
    if common.as_json:
        print_json(files)
        return
    for file in files:
        say(f"{'Would approve' if dry_run else 'Approved'} {file['name']} ({file['digest']}).")


def _agrees(asks: bool) -> bool:
    return not asks or typer.confirm("Let agents execute them?", abort=True, err=True)
