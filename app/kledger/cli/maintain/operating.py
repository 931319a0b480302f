"""`kledger serve`, `backup` and `rebuild`."""

import gc
import os
from typing import Annotated

import typer

from kledger.cli.options import Common, Db, open_ledger, with_common
from kledger.cli.output import tell
from kledger.tasks import task
from kledger.workflows import DEFAULT_DB


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="The number of processes.")] = 1,
    private: Annotated[bool, typer.Option("--private", help="Reading needs a token too.")] = False,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ORIGIN",
            help="Let pages of this origin use the API, never with the cookie. Repeatable; "
            "* lets any page read without a token.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Also answer to this host name. Repeatable. IP addresses, localhost, the "
            "machine's name and that of KLEDGER_PUBLIC_URL always work.",
        ),
    ] = None,
    db: Db = None,
) -> None:
    """Serve GraphQL at /graphql, the site, /healthz and /metrics."""
    # Imports create no garbage, so skip collecting. The server turns the collector on again.
    gc.disable()
    from kledger.server import running

    target = db or os.environ.get("KLEDGER_DB") or DEFAULT_DB
    running.serve(
        target,
        host,
        port,
        workers=workers,
        private=private,
        allow_origins=allow_origin or (),
        allow_hosts=allow_host or (),
    )


@with_common
def backup(
    common: Common,
    target: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A new SQLite file, or an empty PostgreSQL database."),
    ],
) -> None:
    """Copy a ledger while it is in use. This also moves one between SQLite and PostgreSQL."""
    from kledger.audit.copies import back_up
    from kledger.audit.replay import TrustAnchors
    from kledger.audit.verify import restore
    from kledger.cli.maintain.log_files import downloaded
    from kledger.settings import read_settings
    from kledger_domain.proofs.checkpoints import encode

    source, served = common.place()
    if served:
        with common.connect() as client, downloaded(client) as lines:
            copied = restore(lines, target, TrustAnchors(), read_settings()).checkpoint
        tell("A server gives out neither tokens nor hidden text. Use --db for a copy with them.")
    else:
        with open_ledger(source, required=True) as ledger:
            copied = back_up(ledger, target)
            if ledger.signer.key_path.exists():
                tell(f"The signing key is not in the copy. Keep {ledger.signer.key_path} safe too.")
    common.done(
        {"origin": copied.origin, "size": copied.size, "rootHash": encode(copied.root)},
        f"Copied {copied.size:,} events, with root hash {encode(copied.root)}.",
    )


@with_common
def rebuild(common: Common) -> None:
    """Rebuild the views from the log. Other writes wait until it is done."""
    source, served = common.place()
    if served:
        with common.connect() as client, task("The server is rebuilding the views"):
            document = "mutation { rebuildViews { events userErrors { code message field } } }"
            events = client.mutate(document)["events"]
    else:
        with open_ledger(source, required=True) as ledger:
            events = ledger.rebuild()
    common.done({"events": events}, f"Rebuilt the views from {events:,} events.")
