"""`kledger agent`: take reruns and measure them on this machine."""

import math
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import Common, Device, open_ledger, with_common
from kledger.cli.output import print_json, tell

if TYPE_CHECKING:
    from kledger_agent.measuring import Probe


@with_common
def agent(
    common: Common,
    device: Device = "auto",
    drain: Annotated[
        bool, typer.Option("--drain", help="Leave when no queued rerun fits.")
    ] = False,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            envvar="KLEDGER_STATE_DIR",
            help="For its key and undelivered results. Default: ~/.local/state/kledger/agent.",
        ),
    ] = None,
) -> None:
    """Claim reruns that fit this machine's device, measure them and hand in signed results."""
    from kledger.settings import read_settings
    from kledger.store.keys import state_home
    from kledger.workflows.agents import agent_for, local_agent

    target, served = common.place()
    if state_dir and not served:
        raise typer.BadParameter(
            "With --db, the key is kept beside the ledger.", param_hint="--state-dir"
        )
    worker, patience = None, read_settings().drain_patience_seconds if drain else math.inf
    with suppress(KeyboardInterrupt), common.session(device) as session, ExitStack() as stack:
        if served:
            client = stack.enter_context(common.connect())
            worker = agent_for(session, client, state_dir or state_home() / "agent", patience)
        else:
            ledger = stack.enter_context(open_ledger(target, required=True))
            worker = local_agent(session, ledger, patience)
        tell(f"{worker.runner} is serving {described(session.host.device)}.")
        worker.serve(drain=drain)
    ended = worker.ended if worker else 0
    if common.as_json:
        print_json({"reruns": ended})
    else:
        tell(f"The agent has stopped. Reruns done: {ended:,}.")


def described(device: "Probe") -> str:
    """A device's name for a message, with a warning if it is the CPU."""
    warning = "" if device.is_cuda else ": it times on the CPU, which says nothing about a GPU"
    return f"{device.name} ({device.device}){warning}"
