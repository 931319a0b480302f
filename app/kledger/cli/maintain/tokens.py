"""`kledger token`: creating, listing, replacing and revoking tokens."""

from operator import itemgetter
from typing import Annotated, Literal

import typer

from kledger.cli.options import Columns, Common, Reason, with_common
from kledger.workflows.queries import change
from kledger_domain.api_calls import mutation

_PRINCIPAL = "name role owner publicKey revoked distrusted revokedReason"
_ROTATE = mutation("rotateToken", "token", name="String!")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The token's name in the log.")]

app = typer.Typer(no_args_is_help=True, help="Create, list, replace and revoke tokens.")


@app.command()
@with_common
def create(
    common: Common,
    name: Name,
    role: Annotated[
        Literal["contributor", "runner", "maintainer"],
        typer.Option(case_sensitive=False, help="What the token may do."),
    ],
    owner: Annotated[
        str | None,
        typer.Option(
            "--owner",
            metavar="NAME",
            help="The person or lab behind it. REPLICATED needs runners of two owners.",
        ),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(
            metavar="HEX", help="A runner's public key, so that `import` accepts its results."
        ),
    ] = None,
) -> None:
    """Create a token and print it. It is never shown again."""
    given = {"name": name, "role": role.upper(), "owner": owner}
    if key is not None:
        given["publicKey"] = key.strip().lower()
    with common.connect(create=True) as client:
        token = change(client, "createToken", given, "token")
    common.done({"token": token}, token)


@app.command("list")
@with_common
def list_(common: Common) -> None:
    """List the principals. Their tokens are not stored, so cannot be shown."""
    with common.connect() as client:
        found = client.query(f"{{ principals {{ {_PRINCIPAL} }} }}")["principals"]
    columns: Columns = {
        "Name": itemgetter("name"),
        "Role": lambda principal: principal["role"].lower(),
        "Owner": itemgetter("owner"),
        "Standing": lambda p: next((s for s in ("distrusted", "revoked") if p[s]), "active"),
        "Key": itemgetter("publicKey"),
        "Why": itemgetter("revokedReason"),
    }
    common.table(
        found, columns, "There are none. Make one with `kledger token create NAME --role ROLE`."
    )


@app.command()
@with_common
def rotate(common: Common, name: Name) -> None:
    """Replace a lost or leaked token, and print the new one."""
    with common.connect() as client:
        token = client.mutate(_ROTATE, {"name": name})["token"]
    common.done({"token": token}, token)


@app.command()
@with_common
def revoke(
    common: Common,
    name: Name,
    reason: Reason = "No reason was given.",
    distrust: Annotated[
        bool,
        typer.Option("--distrust", help="Also stop counting this runner's past results."),
    ] = False,
) -> None:
    """Revoke a principal's access permanently."""
    given = {"name": name, "reason": reason, "distrusted": distrust}
    with common.connect() as client:
        ended = change(client, "revokePrincipal", given, f"principal {{ {_PRINCIPAL} }}")
    common.done(ended, f"Revoked {ended['name']}." + " Its verdicts no longer count." * distrust)
