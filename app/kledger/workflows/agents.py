"""Starting an agent on a session's device, for a server or for a database on this machine."""

import math
from pathlib import Path

from kledger.client import Client
from kledger.client.direct import DatabaseTransport
from kledger.ledger import Ledger
from kledger.ledger.principals import local_runner
from kledger.settings import read_settings
from kledger.store.keys import runner_key, state_home
from kledger.workflows.session import Session
from kledger_agent.agent import Agent


def agent_for(session: Session, client: Client, state: Path, patience: float = math.inf) -> Agent:
    """An agent that works through a runner's client, and keeps its key and results in `state`."""
    return Agent(
        client,
        session.host.device,
        runner_key(state),
        state,
        read_settings(),
        controls=state_home() / "controls",
        hidden=session.host.hidden,
        say=session.progress.note,
        patience=patience,
    )


def local_agent(session: Session, ledger: Ledger, patience: float = math.inf) -> Agent:
    """An agent that works on the database without a server, as the ledger's local runner."""
    runner, state = local_runner(ledger)
    return agent_for(session, Client._over(DatabaseTransport(ledger, runner)), state, patience)
