"""The `kledger` command. Each command imports what it needs when it runs, so all start quickly."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from kledger.cli.check import agent, evaluate, measure, posting, rerun
from kledger.cli.maintain import approve, corrections, log, operating, tokens
from kledger.cli.output import tell
from kledger.cli.read import compare, export, history, listing, query, score, show, trend
from kledger.cli.start import demo, doctor, examples, importing, mcp
from kledger_domain.errors import Misuse, Refusal, Unavailable, VerificationError

_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Start": [
        demo.demo,
        doctor.doctor,
        examples.examples,
        operating.serve,
        mcp.mcp,
        importing.import_,
    ],
    "Read": [
        listing.runs,
        listing.search,
        show.show,
        history.history,
        history.events,
        compare.compare,
        trend.trend,
        score.score,
        query.query,
        export.export,
    ],
    "Check": [
        measure.measure,
        evaluate.evaluate,
        rerun.rerun,
        rerun.queue,
        rerun.cancel,
        agent.agent,
        posting.attest,
        posting.report,
    ],
    "Maintain": [
        approve.approve,
        corrections.issues,
        corrections.resolve,
        corrections.retract,
        corrections.supersede,
        corrections.mend,
        corrections.hide,
        corrections.erase,
        operating.backup,
        operating.rebuild,
    ],
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)
app.add_typer(tokens.app, name="token", rich_help_panel="Maintain")
app.add_typer(log.app, name="log", rich_help_panel="Maintain")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("kernelledger"))
        raise typer.Exit


@app.callback()
def kledger(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A ledger of GPU benchmark evidence that checks its claims."""


def main() -> None:
    """Run the command line. An expected error is printed as one line, with no traceback."""
    # Imports and batches make many objects that live on; collecting them often finds nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kledger")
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
