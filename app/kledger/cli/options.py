"""The options that commands share, and the ledger that they name."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kledger.cli.output import TERMINAL, print_json, print_table, say, tell
from kledger.workflows import DEFAULT_DB
from kledger_domain.digests import Json
from kledger_domain.units import is_position, time_in

if TYPE_CHECKING:
    from kledger import Client
    from kledger.ledger import Ledger
    from kledger.workflows.session import Session

Columns = Mapping[str, Callable[[Json], object]]
Command = Callable[..., None]
_LEDGER = "Which ledger"

Db = Annotated[
    str | None,
    typer.Option(
        metavar="PATH_OR_URL",
        help="A SQLite file or a postgresql:// URL. Default: KLEDGER_DB, or kledger.db.",
        rich_help_panel=_LEDGER,
    ),
]
Url = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help="A server. Default: KLEDGER_URL.", rich_help_panel=_LEDGER
    ),
]
Token = Annotated[
    str | None,
    typer.Option(
        "--token",
        metavar="TOKEN",
        help="For the server. Default: KLEDGER_TOKEN.",
        rich_help_panel=_LEDGER,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print data alone, as JSON.")]
AsOf = Annotated[
    str | None,
    typer.Option(
        metavar="MOMENT", help="A log position, a time with its zone, or a date (its end, in UTC)."
    ),
]
Ref = Annotated[str, typer.Argument(metavar="REF", help="A run's id, name, alias or digest.")]
Strict = Annotated[
    bool,
    typer.Option(
        "--strict", help="Fail a kernel that is wrong beyond the problem as stated (NOT_GENERAL)."
    ),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It stays in the log for good.")]


def option_group(
    parameter: str, build: Callable[..., object], options: Mapping[str, tuple[Any, object]]
) -> Callable[[Command], Command]:
    """A decorator that adds `options`, each a type and a default, to a command.

    The command receives them as one value, made by `build`, in the parameter of the given name.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def grouped(**given: Any) -> None:
            group = build(**{name: given.pop(name) for name in options})
            command(**{parameter: group}, **given)

        listed = [p for p in signature(command).parameters.values() if p.name != parameter] + [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for name, (kind, default) in options.items()
        ]
        grouped.__signature__ = Signature(listed)  # type: ignore[attr-defined]
        grouped.__annotations__ = {given.name: given.annotation for given in listed}
        return grouped

    return decorate


@dataclass(frozen=True)
class Common:
    """The options that nearly every command takes: which ledger, and whether to print JSON."""

    db: str | None = None
    url: str | None = None
    token: str | None = None
    as_json: bool = False

    def place(self) -> tuple[str, bool]:
        """The database or the server's address, and whether it is the server."""
        db, url = self.db, self.url
        if db is None and url is None:
            db, url = os.environ.get("KLEDGER_DB") or None, os.environ.get("KLEDGER_URL") or None
        if db is not None and url is not None:
            raise typer.BadParameter("Give --db (KLEDGER_DB) or --url (KLEDGER_URL), not both.")
        if "" in (db, url):
            raise typer.BadParameter("It is empty.", param_hint="--db" if db == "" else "--url")
        return (url, True) if url else (db or DEFAULT_DB, False)

    def database(self, action: str) -> str:
        """The database's path or URL, for an `action` that cannot be done through a server."""
        target, served = self.place()
        if served:
            raise typer.BadParameter(f"To {action}, give --db: it cannot be done through a server.")
        return target

    @contextmanager
    def connect(self, *, create: bool = False, required: bool = False) -> Iterator["Client"]:
        """A client of the ledger. The flags are those of `open_ledger`."""
        from kledger import Client

        target, served = self.place()
        if served:
            with Client(url=target, token=self.token or os.environ.get("KLEDGER_TOKEN")) as client:
                yield client
        else:
            opened = open_ledger(target, create=create, required=required)
            with opened as ledger, client_of(ledger) as client:
                yield client

    def session(self, device: str | None, *, own_code: bool = False) -> "Session":
        """Open a measuring session that hides this ledger, and prints its progress."""
        from kledger.workflows.session import Session, ledger_files

        # SIGTERM unwinds as Ctrl-C does, so that child processes and scratch folders are removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        hidden = ledger_files(self.db)
        return Session(device, hidden=hidden, progress=TERMINAL, own_code=own_code)

    def done(self, document: object, sentence: str) -> None:
        """Print what a command did: as JSON, or else in a sentence."""
        print_json(document) if self.as_json else say(sentence)

    def table(self, found: list[Json], columns: Columns, otherwise: str) -> None:
        """Print a list as JSON, or else as a table with a cell for each column and item."""
        if self.as_json:
            print_json(found)
        elif found:
            print_table(([cell(item) for cell in columns.values()] for item in found), [*columns])
        else:
            tell(otherwise)


with_common = option_group(
    "common",
    Common,
    {"db": (Db, None), "url": (Url, None), "token": (Token, None), "as_json": (AsJson, False)},
)
"""Gives a command those options, as its parameter `common`."""


@contextmanager
def open_ledger(target: str, *, create: bool = False, required: bool = False) -> Iterator["Ledger"]:
    """Open the ledger at a path or URL.

    A missing one is made with `create`, refused with `required`, and otherwise reads as empty.
    """
    from kledger.ledger import Ledger
    from kledger.settings import read_settings
    from kledger.store.database import Database
    from kledger_domain.errors import ErrorCode, Refusal

    settings = read_settings()
    with closing(Database(target, settings.lock_timeout_seconds)) as found:
        missing = not create and not found.exists()
    if not missing:
        with closing(Ledger.open(target, settings)) as ledger:
            yield ledger
        return
    message = f"There is no ledger at {found.name}. Check --db, or start one with `kledger import`."
    if required:
        raise Refusal(ErrorCode.NOT_FOUND, message)
    tell(message)
    with scratch_ledger() as ledger:
        yield ledger


@contextmanager
def scratch_ledger() -> Iterator["Ledger"]:
    """An empty ledger in a temporary folder, which is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="kledger-") as folder,
        open_ledger(os.path.join(folder, DEFAULT_DB), create=True) as ledger,
    ):
        yield ledger


def client_of(ledger: "Ledger") -> "Client":
    """A client that acts as the operator of an open ledger. Closing it closes the ledger."""
    from kledger import Client
    from kledger.client.direct import DatabaseTransport

    return Client._over(DatabaseTransport(ledger))


def as_of_input(given: str | None) -> dict[str, int | str] | None:
    """Turn the text of `--as-of` into GraphQL's `AsOf`. None is the present."""
    if given is None:
        return None
    if is_position(given):
        return {"position": int(given)}
    return {"time": timestamp_in(given, end_of_day=True, hint="--as-of")}


def timestamp_in(text: str, end_of_day: bool, hint: str) -> str:
    """Turn a date, or a time with its zone, into ISO 8601 in UTC. `hint` is the option's name."""
    with suppress(ValueError, OverflowError):
        if (moment := time_in(text, end_of_day=end_of_day)).tzinfo:
            return moment.astimezone(UTC).isoformat()
    message = "Write a date, or a time with its zone: 2026-03-05 or 2026-03-05T08:38:15Z."
    raise typer.BadParameter(message, param_hint=hint)
