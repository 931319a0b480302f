"""`kledger agent`: take reruns and measure them on this machine."""

import math
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import Common, Device, open_ledger, with_common
from kledger.cli.output import print_json, tell

if TYPE_CHECKING:
    from kledger.ledger import Ledger
    from kledger_agent.agent import Agent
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
    from kledger.store.keys import runner_key, state_home
    from kledger_agent.agent import Agent
    from kledger_agent.device_locks import take_device

    target, served = common.place()
    if state_dir and not served:
        raise typer.BadParameter(
            "With --db, the key is kept beside the ledger.", param_hint="--state-dir"
        )
    hidden, worker, settings = common.private_paths(), None, read_settings()
    patience = settings.drain_patience_seconds if drain else math.inf
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        probe = stack.enter_context(take_device(device))
        if served:
            client = stack.enter_context(common.connect())
            state = state_dir or state_home() / "agent"
            worker = Agent(
                client,
                probe,
                runner_key(state),
                state,
                settings,
                controls=state_home() / "controls",
                hidden=hidden,
                say=tell,
                patience=patience,
            )
        else:
            worker = local_agent(
                stack.enter_context(open_ledger(target, required=True)), probe, hidden, patience
            )
        tell(f"{worker.runner} is serving {described(probe)}.")
        worker.serve(drain=drain)
    ended = worker.ended if worker else 0
    if common.as_json:
        print_json({"reruns": ended})
    else:
        tell(f"The agent has stopped. Reruns done: {ended:,}.")


def local_agent(
    ledger: "Ledger", device: "Probe", hidden: list[Path], patience: float = math.inf
) -> "Agent":
    """An agent that works on the database without a server, as the ledger's local runner."""
    from kledger import Client
    from kledger.client.direct import DatabaseTransport
    from kledger.ledger.principals import local_runner
    from kledger.store.keys import runner_key, state_home
    from kledger_agent.agent import Agent

    runner, state = local_runner(ledger)
    client = Client._over(DatabaseTransport(ledger, runner))
    return Agent(
        client,
        device,
        runner_key(state),
        state,
        ledger.settings,
        controls=state_home() / "controls",
        hidden=hidden,
        say=tell,
        patience=patience,
    )


def described(device: "Probe") -> str:
    """A device's name for a message, with a warning if it is the CPU."""
    warning = "" if device.is_cuda else ": it times on the CPU, which never speaks for a GPU"
    return f"{device.name} ({device.device}){warning}"
