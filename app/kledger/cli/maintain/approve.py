"""`kledger approve`: letting agents execute the source files of one run, or of many."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.lookup import Chosen, require_run, runs_matching, with_filters
from kledger.cli.options import Common, with_common
from kledger.cli.output import print_json, say, tell
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.units import counted

if TYPE_CHECKING:
    from kledger import Client

_APPROVE = """mutation($run: String!) {
  approveSource(run: $run) { artifacts { digest name } userErrors { code message field } }
}"""
SOURCE_FILES = "id sourceFiles { digest name approved }"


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
            files = client.mutate(_APPROVE, {"run": ref})["artifacts"]
            if not (files or common.as_json):
                say("Nothing needs approval: a rerun executes a built-in module.")
        else:
            found = (
                list(runs_matching(client, dict(chosen), SOURCE_FILES))
                if ref is None
                else [require_run(client, ref, SOURCE_FILES)]
            )
            files = approve_all(client, found, dry_run=dry_run, ask=sys.stdin.isatty() and not yes)
    if common.as_json:
        print_json(files)
        return
    for file in files:
        say(f"{'Would approve' if dry_run else 'Approved'} {file['name']} ({file['digest']}).")


def approve_all(client: "Client", runs: list[Json], *, dry_run: bool, ask: bool) -> list[Json]:
    """Say how many of the runs' files are not yet approved, then approve and return those."""
    if not runs:
        raise Refusal(ErrorCode.NOT_FOUND, "No run matches. Try the filters with `kledger runs`.")
    waiting = {
        file["digest"]: (file["name"], run["id"])
        for run in runs
        for file in run["sourceFiles"] or ()
        if not file["approved"]
    }
    if lacking := sum(run["sourceFiles"] is None for run in runs):
        tell(f"Left out {counted(lacking, 'run')} whose source the ledger lacks.")
    tell(f"{counted(len(waiting), 'file')} to approve, for {counted(len(runs) - lacking, 'run')}.")
    if waiting and not dry_run:
        if ask:
            typer.confirm("Let agents execute them?", abort=True, err=True)
        for run in dict.fromkeys(run for _, run in waiting.values()):
            client.mutate(_APPROVE, {"run": run})
    return [{"digest": digest, "name": name} for digest, (name, _) in waiting.items()]
