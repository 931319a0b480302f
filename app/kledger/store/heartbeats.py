"""Live facts that never enter the log: when each lease ends, and which agents are about."""

from collections.abc import Sequence

import orjson
from sqlalchemy import delete, select

from kledger.store.database import AnyRow, Reader, Transaction
from kledger.store.tables import agents, leases
from kledger_domain.digests import Json
from kledger_domain.proofs.entries import DAY_MICROS

_FORGET_AGENTS_AFTER = 7 * DAY_MICROS
_EXPIRIES = select(leases)
_AGENTS = select(agents).order_by(agents.c.runner, agents.c.device)


def renew_lease(transaction: Transaction, rerun: str, seconds: float) -> None:
    end_lease(transaction, rerun)
    transaction.insert(leases, [{"rerun": rerun, "expires": transaction.now + int(seconds * 1e6)}])


def end_lease(transaction: Transaction, rerun: str) -> None:
    transaction.execute(delete(leases).where(leases.c.rerun == rerun))


def lease_expiries(reader: Reader) -> dict[str, int]:
    return {row.rerun: row.expires for row in reader.rows(_EXPIRIES)}


def note_agent(transaction: Transaction, runner: str, device: str, hardware: Json) -> None:
    same = (agents.c.runner == runner) & (agents.c.device == device)
    forgotten = agents.c.seen < transaction.now - _FORGET_AGENTS_AFTER
    transaction.execute(delete(agents).where(same | forgotten))
    described = orjson.dumps(hardware).decode()
    row = {"runner": runner, "device": device, "hardware": described, "seen": transaction.now}
    transaction.insert(agents, [row])


def known_agents(reader: Reader) -> Sequence[AnyRow]:
    return reader.rows(_AGENTS)
