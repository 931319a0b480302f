"""The `kledger` command. Each command imports what it needs when it runs, so all start quickly."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Annotated

import typer

from kledger import tasks
from kledger.cli.output import STATUS, tell
from kledger_domain.errors import Misuse, Refusal, Unavailable, VerificationError

# For each panel of `--help`, its commands and the modules that have them. A module with
# an `app` is a group of commands.
_COMMANDS = {
    "Start": {
        "demo": "start.demo",
        "doctor": "start.doctor",
        "examples": "start.examples",
        "serve": "maintain.operating",
        "mcp": "start.mcp",
        "import": "start.importing",
    },
    "Read": {
        "runs": "read.listing",
        "search": "read.listing",
        "show": "read.show",
        "history": "read.history",
        "events": "read.history",
        "compare": "read.compare",
        "trend": "read.trend",
        "score": "read.score",
        "query": "read.query",
        "export": "read.export",
    },
    "Check": {
        "measure": "check.measure",
        "evaluate": "check.evaluate",
        "rerun": "check.rerun",
        "queue": "check.rerun",
        "cancel": "check.rerun",
        "agent": "check.agent",
        "attest": "check.posting",
        "report": "check.posting",
    },
    "Maintain": {
        "approve": "maintain.approve",
        "issues": "maintain.corrections",
        "resolve": "maintain.corrections",
        "retract": "maintain.corrections",
        "supersede": "maintain.corrections",
        "mend": "maintain.corrections",
        "hide": "maintain.corrections",
        "erase": "maintain.corrections",
        "backup": "maintain.operating",
        "rebuild": "maintain.operating",
        "token": "maintain.tokens",
        "log": "maintain.log",
    },
}


def application(only: str | None = None) -> typer.Typer:
    """Build the command line. If `only` is a command's name, no other command is imported."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(kledger)
    listed = [(panel, *item) for panel, commands in _COMMANDS.items() for item in commands.items()]
    for panel, name, path in [command for command in listed if command[1] == only] or listed:
        module = vars(import_module(f"{__name__}.{path}"))
        if "app" in module:
            app.add_typer(module["app"], name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(module[name + "_" * iskeyword(name)])
    return app


def __getattr__(name: str) -> typer.Typer:
    if name == "app":
        return application()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("kernelledger"))
        raise typer.Exit


def kledger(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A ledger of GPU benchmark evidence that checks its claims."""


def main() -> None:
    """Run the command line. An expected error is printed as one line, with no traceback."""
    # Imports make some 200,000 objects and a batch as many again, none of which are garbage.
    gc.set_threshold(400_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    tasks.show_with(STATUS.show)
    try:
        application(sys.argv[1] if sys.argv[1:] else None)(prog_name="kledger")
    except (Refusal, Unavailable) as error:
        tell(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, Misuse) else 1)
    except VerificationError as failure:
        tell(f"Verification failed. {failure}", "red")
        sys.exit(1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        tell(f"Error: {error.filename or 'A file'}: {error.strerror or error}.", "red")
        sys.exit(1)
    finally:
        tasks.show_with(None)
