"""`kledger demo`: a server, an agent and sample runs in one process."""

import threading
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from kledger.cli.check.agent import described
from kledger.cli.options import AsJson, Common, Device, client_of, open_ledger
from kledger.cli.output import print_json, say, tell
from kledger.workflows.progress import SILENT
from kledger_domain.errors import Unavailable

_HOST, _PORT = "127.0.0.1", 8000


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8000, or else any free one.")
    ] = None,
    leave: Annotated[bool, typer.Option("--exit", help="Exit when the tour ends.")] = False,
    device: Device = "auto",
    db: Annotated[str, typer.Option(metavar="PATH_OR_URL", help="The ledger.")] = "kledger-demo.db",
    as_json: AsJson = False,
) -> None:
    """Start a server and an agent, rerun two claims, catch a wrong kernel and show a trend."""
    from kledger import Client
    from kledger.cli.start.demo_tour import DemoSteps
    from kledger.ledger import OPERATOR
    from kledger.ledger.principals import local_runner, operator_link, rotate_token
    from kledger.server.running import address_of, listen, serving
    from kledger.workflows.agents import agent_for

    show = tell if as_json else say
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(listen(_HOST, _PORT if port is None else port))
        except Unavailable:
            if port is not None:
                raise
            listener = stack.enter_context(listen(_HOST, 0))
        session = stack.enter_context(Common(db).session(device, own_code=True))
        url = address_of(listener)
        # The tour prints what the agent does, from the ledger's events.
        session.progress, probe = SILENT, session.host.device
        ledger = stack.enter_context(open_ledger(db, create=True))
        stack.enter_context(serving(ledger, listener))
        runner, state = local_runner(ledger)
        remote = stack.enter_context(
            Client(url=url, token=rotate_token(ledger, OPERATOR, runner.name))
        )
        agent = agent_for(session, remote, state)
        thread = threading.Thread(target=agent.serve, name="agent", daemon=True)
        thread.start()
        stack.callback(thread.join, 10)
        stack.callback(agent.stop)
        show(f"Serving {ledger.database.name} at {url}. The agent has {described(probe)}.")

        found = DemoSteps(client_of(ledger), remote, session, quiet=as_json).take()
        if as_json:
            print_json({"url": url} | found)
        if any(rerun["state"] != "COMPLETED" for rerun in found["reruns"]) and leave:
            raise typer.Exit(1)
        if leave:
            return
        show("")
        show(f"Browse {url}, or query {url}/graphql. Ctrl-C stops the server.")
        show(f"This link signs you in, once: {url}/sign-in/{operator_link(ledger)}")
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
