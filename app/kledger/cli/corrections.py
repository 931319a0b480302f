"""What a maintainer decides about runs, source files and people's text."""

from typing import Annotated

import typer

from kledger.cli.lookup import change, nodes
from kledger.cli.options import AsJson, Db, Reason, Ref, Token, Url, connect
from kledger.cli.output import print_json, print_table, say, tell
from kledger_domain.digests import Json, short
from kledger_domain.units import moment, words

_APPROVE = """mutation($run: String!) {
  approveSource(run: $run) { artifacts { digest name } userErrors { code message field } }
}"""
_ISSUES = """query($open: Boolean!, $first: Int!, $after: String) {
  issues(openOnly: $open, first: $first, after: $after) {
    nodes { id run { digest } category author body evidenceUrl createdAt resolution }
    pageInfo { hasNextPage endCursor }
  }
}"""

PostId = Annotated[str, typer.Argument(metavar="ID", help="As `kledger show` gives it.")]


def approve(
    ref: Ref, db: Db = None, url: Url = None, token: Token = None, as_json: AsJson = False
) -> None:
    """Let agents execute a run's source files. Read them first, with `show --source`."""
    with connect(db, url, token) as client:
        files = client.mutate(_APPROVE, {"run": ref})["artifacts"]
    if as_json:
        print_json(files)
    elif not files:
        say("Nothing needs approval: a rerun executes a built-in module.")
    else:
        for file in files:
            say(f"Approved {file['name']} ({file['digest']}).")


def issues(
    everything: Annotated[bool, typer.Option("--all", help="Resolved ones too.")] = False,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List the open issues that were reported with runs."""
    with connect(db, url, token) as client:
        found = list(nodes(client, _ISSUES, {"open": not everything}))
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                i["id"],
                short(i["run"]["digest"]),
                moment(i["createdAt"]),
                i["author"],
                words(i["category"]),
                i["body"],
                i["resolution"],
            )
            for i in found
        ]
        print_table(rows, ("Issue", "Run", "When (UTC)", "Who", "About", "Text", "Resolution"))
    else:
        tell("There are none.")


def resolve(
    id: PostId,
    reason: Reason,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Answer an issue and close it."""
    with connect(db, url, token) as client:
        change(client, "resolveIssue", {"id": id, "reason": reason}, kind="ReasonedInput")
    _done({"id": id}, f"Resolved {id}.", as_json)


def retract(
    ref: Ref,
    reason: Reason,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Take a run out of the ranking. Its links keep working, and say why."""
    with connect(db, url, token) as client:
        run = change(client, "retractRun", {"run": ref, "reason": reason}, "run { id digest }")[
            "run"
        ]
    _done(run, f"Retracted {short(run['digest'])}.", as_json)


def supersede(
    ref: Ref,
    by: Annotated[str, typer.Option(metavar="REF", help="The run that takes its place.")],
    reason: Reason,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Put another run in a run's place."""
    given = {"run": ref, "by": by, "reason": reason}
    with connect(db, url, token) as client:
        run = change(client, "supersedeRun", given, "run { id digest }")["run"]
    _done(run, f"Superseded {short(run['digest'])}.", as_json)


def hide(
    id: PostId,
    reason: Reason,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Stop serving an attestation's text."""
    with connect(db, url, token) as client:
        change(client, "hideAttestation", {"id": id, "reason": reason}, kind="ReasonedInput")
    _done({"id": id}, f"Hid the text of {id}. To delete it too, use `kledger erase`.", as_json)


def erase(
    id: PostId,
    reason: Reason,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Delete an attestation's or an issue's text from the database, for good."""
    with connect(db, url, token) as client:
        change(client, "eraseText", {"id": id, "reason": reason}, kind="ReasonedInput")
    _done(
        {"id": id}, f"Erased the text of {id}. Earlier backups and exports still hold it.", as_json
    )


def _done(document: Json, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        say(sentence)
