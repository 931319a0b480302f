"""The maintainers' commands: correcting runs and people's text."""

from operator import itemgetter
from typing import Annotated

import typer

from kledger.cli.options import Columns, Common, Reason, Ref, with_common
from kledger.workflows.queries import change, nodes, result_of, title_of
from kledger_domain.digests import Json, short
from kledger_domain.units import moment, words

_ISSUES = """query($open: Boolean!, $first: Int!, $after: String) {
  issues(openOnly: $open, first: $first, after: $after) {
    nodes { id run { digest } category author body evidenceUrl createdAt resolution }
    pageInfo { hasNextPage endCursor }
  }
}"""
_BOTH = """query($old: String!, $new: String!) {
  old: run(ref: $old) { ...Described }
  new: run(ref: $new) { ...Described }
}
fragment Described on Run { digest name title headline card outcome findings { code } }"""

PostId = Annotated[str, typer.Argument(metavar="ID", help="The id that `kledger show` lists.")]


def _correct_run(common: Common, field: str, given: Json, outcome: str) -> None:
    """Send a mutation that corrects a run. `outcome` has a `{}` for the run's short digest."""
    with common.connect() as client:
        run = change(client, field, given, "run { id digest }")
    common.done(run, outcome.format(short(run["digest"])))


def _moderate_post(common: Common, field: str, id: str, reason: str, outcome: str) -> None:
    with common.connect() as client:
        change(client, field, {"id": id, "reason": reason}, kind="ReasonedInput")
    common.done({"id": id}, outcome)


@with_common
def issues(
    common: Common,
    everything: Annotated[bool, typer.Option("--all", help="Include resolved issues.")] = False,
) -> None:
    """List the open issues that were reported with runs."""
    with common.connect() as client:
        found = list(nodes(client, _ISSUES, {"open": not everything}))
    columns: Columns = {
        "Issue": itemgetter("id"),
        "Run": lambda issue: short(issue["run"]["digest"]),
        "When (UTC)": lambda issue: moment(issue["createdAt"]),
        "Who": itemgetter("author"),
        "About": lambda issue: words(issue["category"]),
        "Text": itemgetter("body"),
        "Resolution": itemgetter("resolution"),
    }
    common.table(found, columns, "There are no issues.")


@with_common
def resolve(common: Common, id: PostId, reason: Reason) -> None:
    """Answer an issue and close it."""
    _moderate_post(common, "resolveIssue", id, reason, f"Resolved {id}.")


@with_common
def retract(common: Common, ref: Ref, reason: Reason) -> None:
    """Take a run out of the ranking. Its links keep working, and say why."""
    _correct_run(common, "retractRun", {"run": ref, "reason": reason}, "Retracted {}.")


@with_common
def supersede(
    common: Common,
    ref: Ref,
    by: Annotated[str, typer.Option(metavar="REF", help="The run that takes its place.")],
    reason: Reason,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and show both runs, and change nothing.")
    ] = False,
) -> None:
    """Mark a run as replaced by another of its problem, which takes it out of the ranking."""
    given = {"run": ref, "by": by, "reason": reason, "dryRun": dry_run}
    with common.connect() as client:
        run = change(client, "supersedeRun", given, "run { id digest }")
        both = client.query(_BOTH, {"old": run["digest"], "new": by})
    done = "Would supersede" if dry_run else "Superseded"
    common.done(run, f"{done} {_described(both['old'])} by {_described(both['new'])}.")


def _described(run: Json) -> str:
    about = f"{title_of(run)}, {result_of(run)} on {run['card']}, {words(run['outcome']).lower()}"
    return f"{short(run['digest'])} ({about})"


@with_common
def mend(
    common: Common,
    ref: Ref,
    reason: Reason,
    detach: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A file to remove, by name or digest. Repeatable."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="A field to remove, such as source.terms. Repeatable."),
    ] = None,
) -> None:
    """Remove bad files or metadata from a run, or from a definition that runs share."""
    given = {"run": ref, "detach": detach or [], "drop": drop or [], "reason": reason}
    _correct_run(common, "mendRun", given, "Corrected {}. The log still holds what was removed.")


@with_common
def hide(common: Common, id: PostId, reason: Reason) -> None:
    """Stop serving an attestation's text."""
    outcome = f"Hid the text of {id}. To delete it too, use `kledger erase`."
    _moderate_post(common, "hideAttestation", id, reason, outcome)


@with_common
def erase(common: Common, id: PostId, reason: Reason) -> None:
    """Permanently delete an attestation's or an issue's text from the database."""
    outcome = f"Erased the text of {id}. Earlier backups and exports still hold it."
    _moderate_post(common, "eraseText", id, reason, outcome)
