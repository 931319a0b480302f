"""`kledger log`: checking a ledger without trusting whoever runs it."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import Common, Ref, open_ledger, with_common
from kledger.cli.output import print_json, say, tell
from kledger.cli.output_files import write_file
from kledger.tasks import counting
from kledger_domain.units import counted

if TYPE_CHECKING:
    from kledger.audit.replay import TrustAnchors, Verified

app = typer.Typer(no_args_is_help=True, help="Export, prove and verify the log.")

Key = Annotated[
    str | None,
    typer.Option("--key", metavar="KEY", help="The ledger's verifier key, or a file with it."),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="CHECKPOINT", help="A file with an earlier checkpoint of the same log."),
]

_CHECKED = {
    "receipt": "A receipt cannot show that no event was left out; an export can.",
    "export": "The events give the signed root, and each verdict follows from its raw samples.",
    "ledger": "The views, and each verdict, are what the log and its raw samples give.",
}


@app.command()
@with_common
def export(
    common: Common,
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="The output. It may end in .gz or .zst; - is stdout."),
    ],
) -> None:
    """Write the log as JSON Lines, with its blobs and a signed checkpoint."""
    with common.connect(required=True) as client:
        pieces = counting(client.log_export(), "Exporting the log", "bytes", size=len)
        write_file(file, pieces, private=True)
    _wrote(file, common)


@app.command()
@with_common
def verify(
    common: Common,
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="An export or a receipt. Default: the ledger."),
    ] = None,
    key: Key = None,
    since: Since = None,
) -> None:
    """Check tree, checkpoint, blobs, runners' signatures and verdicts. Exits 1 if any fails."""
    from kledger.cli.maintain.log_files import trust_in
    from kledger_domain.errors import VerificationError

    trust = trust_in(key, since)
    try:
        verified = _verified(file, trust, common)
    except VerificationError as error:
        if common.as_json:
            print_json({"verified": False, "position": error.position, "problem": error.problem})
        raise
    _report(verified, trust, common.as_json)


def _verified(file: str | None, trust: "TrustAnchors", common: Common) -> "Verified":
    from kledger.audit.verify import verify_file, verify_ledger
    from kledger.cli.maintain.log_files import downloaded, opened
    from kledger.settings import read_settings

    if file is not None:
        with opened(file) as lines:
            return verify_file(lines, trust, read_settings())
    target, served = common.place()
    if served:
        tell("Checking the server's export. Its views can be checked only with --db.")
        with common.connect() as client, downloaded(client) as lines:
            return verify_file(lines, trust, read_settings())
    with open_ledger(target, required=True) as ledger:
        return verify_ledger(ledger, trust)


@app.command()
@with_common
def restore(
    common: Common,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file from `kledger log export`.")],
    key: Key = None,
    since: Since = None,
) -> None:
    """Make a new ledger, with the same root hash, from an export that verifies."""
    from kledger.audit.verify import restore as restore_log
    from kledger.cli.maintain.log_files import opened, trust_in
    from kledger.settings import read_settings

    target, trust = common.database("restore a ledger"), trust_in(key, since)
    with opened(file) as lines:
        _report(restore_log(lines, target, trust, read_settings()), trust, common.as_json)
    tell("Restored. An export holds no tokens: issue new ones with `kledger token rotate`.")
    with open_ledger(target) as ledger:
        if not (key_path := ledger.signer.key_path).exists():
            tell(f"Put the signing key at {key_path}, or checkpoints will have a new one.")


@app.command()
@with_common
def checkpoint(
    common: Common,
    key: Annotated[
        bool, typer.Option("--key", help="Print the key that verifies it instead.")
    ] = False,
) -> None:
    """Print the log's size and root hash, signed. Keep it, to show later that the log only grew."""
    with common.connect(required=True) as client:
        signed = client.query("{ checkpoint { origin size rootHash note key } }")["checkpoint"]
    if common.as_json:
        print_json(signed)
        return
    for line in (signed["key"] if key else signed["note"]).splitlines():
        say(line)


@app.command()
@with_common
def prove(
    common: Common,
    ref: Ref,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The output. Default: stdout.")
    ] = "-",
    since: Since = None,
) -> None:
    """Write a receipt, in JSON, from which a run and its verdicts can be checked offline."""
    from kledger.cli.maintain.log_files import checkpoint_in

    variables = {"run": ref, "since": None if since is None else checkpoint_in(since)[1]}
    document = "query($run: String!, $since: Long) { receipt(run: $run, since: $since) }"
    with common.connect(required=True) as client:
        receipt = client.query(document, variables)["receipt"]
    write_file(output, [json.dumps(receipt).encode(), b"\n"])
    _wrote(output, common)


def _wrote(file: str, common: Common) -> None:
    if file != "-":
        common.done({"file": file}, f"Wrote {file}. Check it with `kledger log verify`.")


def _report(verified: "Verified", trust: "TrustAnchors", as_json: bool) -> None:
    from kledger_domain.proofs.checkpoints import encode

    signed, earlier = verified.checkpoint, verified.since
    counts = {"events": verified.events, "blobs": verified.blobs, "reruns": verified.reruns}
    if as_json:
        log = {"origin": signed.origin, "size": signed.size, "rootHash": encode(signed.root)}
        keys = {"key": verified.key and str(verified.key), "keyPinned": trust.key is not None}
        grown = {"since": earlier.size if earlier else None, "shows": verified.shows}
        print_json({"verified": True, "kind": verified.kind} | log | keys | counts | grown)
        return
    amounts = ", ".join(counted(count, noun[:-1]) for noun, count in counts.items())
    say(f"Verified the {verified.kind}: {amounts}.", "green")
    for line in verified.shows:
        say(f"  {line}")
    say(f"The log {signed.origin} has size {signed.size:,} and root hash {encode(signed.root)}.")
    say(_CHECKED[verified.kind])
    if earlier:
        say(f"It only grew since the checkpoint of size {earlier.size:,}.")
    elif verified.kind == "ledger":
        say("To show that the log was not rewritten, give --since a checkpoint that you kept.")
    if trust.key is None and (earlier or verified.kind != "ledger"):
        say(f"The log's own key was trusted. To pin it, give --key {verified.key}", "yellow")
