"""`kledger token`."""

from typing import Annotated, Literal

import typer

from kledger.cli.lookup import change
from kledger.cli.options import AsJson, Db, Token, Url, connect
from kledger.cli.output import print_json, print_table, say, tell

_PRINCIPAL = "name role owner publicKey revoked distrusted revokedReason"
_ROTATE = """mutation($name: String!) {
  rotateToken(name: $name) { token userErrors { code message field } }
}"""

Name = Annotated[str, typer.Argument(metavar="NAME", help="Who it stands for, in the log.")]

app = typer.Typer(no_args_is_help=True, help="Create, list, replace and revoke tokens.")


@app.command()
def create(
    name: Name,
    role: Annotated[
        Literal["contributor", "runner", "maintainer"],
        typer.Option(case_sensitive=False, help="What it may do."),
    ],
    owner: Annotated[
        str | None,
        typer.Option(
            "--owner",
            metavar="NAME",
            help="Who is behind it. Replication takes runners of two owners.",
        ),
    ] = None,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. It is shown this once."""
    given = {"name": name, "role": role.upper(), "owner": owner}
    with connect(db, url, token, create=True) as client:
        _print_token(change(client, "createToken", given, "token")["token"], as_json)


@app.command("list")
def list_(db: Db = None, url: Url = None, token: Token = None, as_json: AsJson = False) -> None:
    """List the principals. Their tokens are not kept."""
    with connect(db, url, token) as client:
        found = client.query(f"{{ principals {{ {_PRINCIPAL} }} }}")["principals"]
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                p["name"],
                p["role"].lower(),
                p["owner"],
                "distrusted" if p["distrusted"] else "revoked" if p["revoked"] else "active",
                p["revokedReason"],
            )
            for p in found
        ]
        print_table(rows, ("Name", "Role", "Owner", "Standing", "Why"))
    else:
        tell("There are none. Make one with `kledger token create NAME --role ROLE`.")


@app.command()
def rotate(
    name: Name, db: Db = None, url: Url = None, token: Token = None, as_json: AsJson = False
) -> None:
    """Replace a lost or leaked token, and print the new one."""
    with connect(db, url, token) as client:
        _print_token(client.mutate(_ROTATE, {"name": name})["token"], as_json)


@app.command()
def revoke(
    name: Name,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. It stays in the log for good.")
    ] = "No reason was given.",
    distrust: Annotated[
        bool,
        typer.Option("--distrust", help="Also withdraw what this runner's results established."),
    ] = False,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """End a principal for good."""
    given = {"name": name, "reason": reason, "distrusted": distrust}
    with connect(db, url, token) as client:
        ended = change(client, "revokePrincipal", given, f"principal {{ {_PRINCIPAL} }}")[
            "principal"
        ]
    if as_json:
        print_json(ended)
    else:
        say(f"Revoked {ended['name']}." + " Its verdicts no longer count." * distrust)


def _print_token(token: str, as_json: bool) -> None:
    if as_json:
        print_json({"token": token})
    else:
        print(token)
