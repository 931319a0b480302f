"""Reruns as readers see them, and the queue."""

from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any

from sqlalchemy import bindparam, func, select

from kledger.store.database import AnyRow
from kledger.views.facts import rerun_facts
from kledger.views.paging import Listing, Order, Page, RowsOfRuns
from kledger.views.principals import agents, find_principal
from kledger.views.runs.view import RunView, run_by_digest
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, current, reruns
from kledger_domain.aggregates.rerun import OPEN_STATES, RerunState
from kledger_domain.errors import not_found
from kledger_domain.manifests import Hardware
from kledger_domain.proofs.entries import from_micros
from kledger_domain.verification.hardware import card_name, satisfies
from kledger_domain.verification.plan import Needs
from kledger_domain.verification.rules import RULES
from kledger_domain.verification.verdicts import Judgement, Verdict

_BY_ID = select(reruns).where(among(reruns.c.id), at_position(reruns))
_NOW_IN = (
    select(reruns)
    .where(current(reruns), among(reruns.c.state, "states"))
    .order_by(reruns.c.position)
)
# Given the states, or an order, SQLite would search the whole queue in place of the runs' reruns.
_OPEN_FOR_RUNS = select(reruns).where(
    among(reruns.c.seq), current(reruns), reruns.c.ended.is_(None)
)
_COMPLETED_FOR_RUN = select(reruns.c.id).where(
    reruns.c.seq == bindparam("seq"), at_position(reruns), reruns.c.verdict.is_not(None)
)
_FIRST_OF_EACH_NEED = (
    select(func.min(reruns.c.position))
    .where(current(reruns), among(reruns.c.state, "states"))
    .group_by(reruns.c.needs)
    .correlate(None)
)
_HEADS = _NOW_IN.where(reruns.c.position.in_(_FIRST_OF_EACH_NEED))
_OPEN_COUNT = select(func.count()).where(
    current(reruns), among(reruns.c.state, "states"), reruns.c.requester == bindparam("requester")
)
_TOTALS = (
    select(reruns.c.state, reruns.c.verdict, func.count())
    .where(current(reruns))
    .group_by(reruns.c.state, reruns.c.verdict)
)
_ORDERS = {
    (order, newest): Order(f"{name}-{newest:d}", (column,), descending=newest)
    for order, name, column in (
        ("REQUESTED", "reruns", reruns.c.position),
        ("ENDED", "ended", reruns.c.ended),
    )
    for newest in (False, True)
}
_OPEN = [state.value for state in OPEN_STATES]


class RerunOrder(StrEnum):
    """The orders in which reruns can be listed."""

    REQUESTED = "REQUESTED"
    ENDED = "ENDED"


def _time(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)


class RerunView:
    """One rerun: its request, its lease if an agent took it, and its verdict if it has one."""

    def __init__(self, snapshot: Snapshot, row: AnyRow) -> None:
        self.snapshot = snapshot
        self.id: str = row.id
        self.facts = facts = rerun_facts(row.stored_facts)
        self.state = facts.state
        self.any_hardware, self.check_only = facts.any_hardware, facts.check_only
        self.requested_by = facts.requested_by
        self.requesters = facts.requesters
        self.cancelled_by = facts.last_actor if self.state is RerunState.CANCELLED else None
        self.requested_at = from_micros(facts.requested_at)
        self.claimed_at, self.finished_at = _time(facts.claimed_at), _time(facts.finished_at)
        self.releases = facts.releases
        lease, judgement = facts.lease, facts.judgement
        self.runner = lease.runner if lease else None
        self.builtin = lease.builtin if lease else None
        self.ledger = lease.ledger if lease else None
        self._import = imported = lease.imported if lease else None
        self.imported_from = imported.origin if imported else None
        self.plan = lease.plan if lease else None
        self.rules = judgement.rules if judgement else None
        self.verdict: Verdict | None = judgement.verdict if judgement else None
        self.hindered = bool(judgement and judgement.hindered)
        self.differences = judgement.differences if judgement else ()
        self.tolerance = judgement.tolerance if judgement else None
        self.observed_ns = judgement.observed_ns if judgement else ()
        self.observed_speedups = judgement.observed_speedups if judgement else ()
        self.passed_check = bool(judgement and judgement.passed_check)
        self.findings = judgement.findings if judgement else ()
        self.envelope = facts.result.envelope if facts.result else None
        snapshot.named_runs += [facts.run, facts.result.run if facts.result else None]

    @property
    def hardware(self) -> str | None:
        """The hardware label of the agent that took it, or None if it has no lease."""
        lease = self.facts.lease
        return Hardware.model_validate(lease.hardware).label if lease else None

    @property
    def card(self) -> str | None:
        """The display name of the agent's GPU, or None if it has no lease."""
        return self.hardware and card_name(self.hardware)

    @property
    def needs(self) -> Needs:
        """What an agent must support to take the rerun: its kind of claim, and its hardware."""
        facts = self.facts
        hardware = None if facts.any_hardware else Hardware.model_validate(facts.hardware)
        return Needs(facts.kind, hardware)

    @property
    def run(self) -> RunView:
        """The claim: the run that is being checked."""
        run = run_by_digest(self.snapshot, self.facts.run)
        assert run is not None
        return run

    @property
    def result(self) -> RunView | None:
        """The run that the agent measured, or None unless the rerun is completed."""
        return run_by_digest(self.snapshot, self.facts.result.run) if self.facts.result else None

    @property
    def withdrawn(self) -> bool:
        """Whether it has a verdict that no longer counts because its runner is distrusted."""
        runner = self.verdict and self.runner and find_principal(self.snapshot, self.runner)
        return bool(runner and runner.distrusted)

    @property
    def reasons(self) -> list[str]:
        """Sentences that explain its verdict or, without one, its state."""
        facts = self.facts
        if facts.judgement:
            return [
                *self._why_uncounted(facts.judgement),
                *facts.judgement.reasons,
                *self._where_from(),
            ]
        if self.state is RerunState.RUNNING:
            return [f"{self.runner} is measuring it on {self.card}."]
        recorded = [facts.reason] if facts.reason else []
        return [self._why_waiting(), *recorded] if self.state is RerunState.QUEUED else recorded

    def _where_from(self) -> list[str]:
        if not (imported := self._import):
            return []
        relayed = f", which had it from {self.ledger}" * (
            self.ledger not in (None, imported.origin)
        )
        return [f"Imported by {imported.actor} from the ledger {imported.origin}{relayed}."]

    def _why_uncounted(self, judgement: Judgement) -> list[str]:
        if self.withdrawn:
            return [f"Withdrawn: {self.runner} is now distrusted."]
        if judgement.rules < max(RULES) and judgement.rules < self.run.facts.assess().rules:
            return ["Outdated: the claim has a verdict under newer rules."]
        return []

    def _why_waiting(self) -> str:
        wanted = self.needs.hardware
        agent = f"agent with {card_name(wanted.label)}" if wanted else "agent"
        if not self.snapshot.live:
            return f"Waiting for an {agent}."
        if any(
            found.connected and (wanted is None or satisfies(found.described, wanted))
            for found in agents(self.snapshot)
        ):
            return f"Waiting its turn: an {agent} is connected."
        return f"Waiting: no {agent} is connected."


RERUNS = RowsOfRuns(reruns, (at_position(reruns),), RerunView)


def fetch_reruns(snapshot: Snapshot, ids: Collection[str]) -> dict[str, RerunView]:
    """Load reruns by id, leaving out unknown ids."""
    return {row.id: RerunView(snapshot, row) for row in snapshot.rows_for(_BY_ID, ids)}


def find_rerun(snapshot: Snapshot, rerun_id: str) -> RerunView | None:
    """Return the rerun with this id, or None."""
    return fetch_reruns(snapshot, [rerun_id]).get(rerun_id)


def measured_in(run: RunView) -> RerunView | None:
    """Return the rerun whose result this run is, or None for any other run."""
    seen, own = run.snapshot.seen[RunView], run.facts.measured
    others = (other.facts.measured.rerun for other in seen if other.facts.measured)
    return run.snapshot.load(fetch_reruns, own.rerun, lambda: others) if own else None


def rerun_ids_of(run: RunView) -> list[str]:
    """Return the ids of a run's completed reruns, and of the one whose result it is."""
    own = [row.id for row in run.snapshot.rows(_COMPLETED_FOR_RUN, seq=run.seq)]
    return [*own, run.facts.measured.rerun] if run.facts.measured else own


def require_rerun(snapshot: Snapshot, rerun_id: str) -> RerunView:
    """Return the rerun with this id. Raises `Refusal` if there is none."""
    rerun = find_rerun(snapshot, rerun_id)
    if rerun is None:
        raise not_found("No rerun has this id.", "rerun")
    return rerun


@lru_cache
def _listing(columns: tuple[str, ...], order: RerunOrder) -> Listing:
    filters = (among(reruns.c[column], f"{column}s") for column in columns)
    ended = [reruns.c.ended.is_not(None)] if order is RerunOrder.ENDED else []
    return Listing(reruns, (at_position(reruns), *filters, *ended))


def list_reruns(
    snapshot: Snapshot,
    states: Sequence[RerunState] | None,
    ids: Sequence[str] | None,
    order: RerunOrder,
    newest_first: bool,
    first: int,
    after: str | None,
) -> Page[RerunView]:
    """Return a page of reruns, limited to any `states` and `ids` given."""
    snapshot.settings.check("max_page_size", len(ids or ()), "There are {} ids", ("ids",))
    filters: dict[str, Any] = {"state": states and sorted({s.value for s in states}), "id": ids}
    values = {f"{column}s": value for column, value in filters.items() if value is not None}
    listing = _listing(tuple(name[:-1] for name in values), order)
    return listing.page(snapshot, _ORDERS[order, newest_first], first, after, RerunView, **values)


def reruns_in_state(snapshot: Snapshot, state: RerunState) -> list[RerunView]:
    """Return the reruns now in this state, oldest first, whatever the snapshot's position."""
    return [RerunView(snapshot, row) for row in snapshot.rows(_NOW_IN, states=[state.value])]


def open_reruns_of(snapshot: Snapshot, run: RunView) -> list[RerunView]:
    """Return a run's reruns that are now queued or running, oldest first."""
    return open_reruns_by_run(snapshot, [run])[run.seq]


def open_reruns_by_run(snapshot: Snapshot, runs: Collection[RunView]) -> dict[int, list[RerunView]]:
    """Return what `open_reruns_of` does for each of some runs, by the run's `seq`."""
    found: dict[int, list[RerunView]] = {run.seq: [] for run in runs}
    for row in sorted(snapshot.rows_for(_OPEN_FOR_RUNS, found), key=lambda row: row.position):
        found[row.seq].append(RerunView(snapshot, row))
    return found


def count_open(snapshot: Snapshot, requester: str) -> int:
    """Count the queued or running reruns that have this principal as their first requester."""
    count: int = snapshot.rows(_OPEN_COUNT, states=_OPEN, requester=requester)[0][0]
    return count


def queue_heads(snapshot: Snapshot) -> list[RerunView]:
    """Return the oldest queued rerun for each combination of kind and hardware, oldest first."""
    rows = snapshot.rows(_HEADS, states=[RerunState.QUEUED.value])
    return [RerunView(snapshot, row) for row in rows]


def totals(snapshot: Snapshot) -> list[tuple[str, str | None, int]]:
    """Count the reruns that there are now, as (state, verdict, count) rows."""
    return [(row[0], row[1], row[2]) for row in snapshot.rows(_TOTALS)]
