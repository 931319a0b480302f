"""The projection of reruns: their rows, and what their verdicts do to the runs."""

from dataclasses import replace

from sqlalchemy import bindparam, select

from kledger.store.database import AnyRow, Transaction
from kledger.views.facts import RerunFacts, rerun_facts, stored_rerun_facts
from kledger.views.projection.runs import RunProjection
from kledger.views.projection.versions import RowValues, Versions
from kledger.views.tables import current, reruns
from kledger_domain.aggregates import Rerun
from kledger_domain.aggregates.rerun import OPEN_STATES
from kledger_domain.digests import digest
from kledger_domain.evidence.levels import CountedVerdict, RunnerResult
from kledger_domain.manifests.fields import instant
from kledger_domain.proofs.entries import Entry, to_micros
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, Judgement

_CURRENT = select(reruns).where(current(reruns))
_BY_ID = _CURRENT.where(reruns.c.id == bindparam("id"))
_BY_RUNNER = _CURRENT.where(reruns.c.runner == bindparam("runner"))


class RerunProjection:
    """Projects one batch's rerun events, and passes their verdicts on to the runs."""

    def __init__(self, transaction: Transaction, runs: RunProjection) -> None:
        self._transaction = transaction
        self._runs = runs
        self._known: dict[str, tuple[RerunFacts, RowValues]] = {}
        self._versions = Versions(reruns)

    def _cache(self, row: AnyRow) -> None:
        self._known.setdefault(row.id, (rerun_facts(row.stored_facts), row._asdict()))

    def apply(self, entry: Entry, event: Rerun.Event) -> None:
        """Advance a rerun by one event, and revise the runs that it bears on."""
        before: RowValues | None = None
        if isinstance(event, Rerun.Created):
            facts = RerunFacts(
                run=event.run,
                requested_by=event.actor,
                requested_at=entry.time,
                hardware=event.hardware,
                any_hardware=event.any_hardware,
                kind=event.kind,
                check_only=event.check_only,
            )
        else:
            if entry.aggregate not in self._known:
                self._cache(self._transaction.rows(_BY_ID, id=entry.aggregate)[0])
            facts, before = self._known[entry.aggregate]
        _advance(facts, entry, event)
        claim = self._runs.get(event.run)
        if isinstance(event, Rerun.Completed):
            self._count_verdict(entry, event, facts)
            self._runs.revise(claim, entry.position)
        else:
            self._runs.mention(claim, entry.position)
        row = {
            "id": entry.aggregate,
            "position": before["position"] if before else entry.position,
            "ended": None if facts.state in OPEN_STATES else entry.position,
            "seq": claim.seq,
            "state": facts.state.value,
            "requester": facts.requesters[0],
            "needs": digest({"needs": [facts.kind, facts.any_hardware or facts.hardware]}),
            "runner": facts.lease.runner if facts.lease else None,
            "verdict": facts.judgement.verdict.value if facts.judgement else None,
            "stored_facts": stored_rerun_facts(facts),
        }
        self._known[entry.aggregate] = facts, self._versions.replace(before, row, entry.position)

    def _count_verdict(self, entry: Entry, event: Rerun.Completed, facts: RerunFacts) -> None:
        lease, judgement = facts.lease, event.judgement
        assert lease is not None
        result, at = self._runs.get(event.result.run), entry.time
        if lease.imported:
            # A confirmation that took a year to arrive must not make its claim fresh.
            at = min(at, to_micros(instant(result.run.spec.observed_at)))
        self._runs.get(event.run).facts.outcomes.append(
            CountedVerdict(
                judgement.verdict,
                lease.runner,
                lease.owner,
                lease.device,
                at,
                0.0 if judgement.keeps_rank else min(judgement.slowdown, 1e18),
                judgement.rules,
                findings=judgement.findings,
                passed_check=judgement.passed_check,
                hindered=judgement.hindered,
                own_share=_backed_share(result.facts.own_share, judgement),
            )
        )
        result.facts.measured = RunnerResult(lease.runner, entry.aggregate, event.result.sound)
        self._runs.revise(result, entry.position)

    def withdraw(self, entry: Entry, runner: str) -> None:
        """Stop counting a distrusted runner's verdicts and results."""
        for row in self._transaction.rows(_BY_RUNNER, runner=runner):
            self._cache(row)
        for facts, _ in self._known.values():
            if facts.result and facts.lease and facts.lease.runner == runner:
                claim, result = self._runs.get(facts.run), self._runs.get(facts.result.run)
                claim.facts.outcomes = [
                    replace(outcome, withdrawn=True) if outcome.runner == runner else outcome
                    for outcome in claim.facts.outcomes
                ]
                result.facts.measured = result.facts.measured and replace(
                    result.facts.measured, withdrawn=True
                )
                self._runs.revise(claim, entry.position)
                self._runs.revise(result, entry.position)

    def flush(self) -> None:
        """Write the batch's rerun rows. Call it once, at the batch's end."""
        self._versions.flush(self._transaction)


def _backed_share(own_share: float | None, judgement: Judgement) -> float | None:
    """A result's own share, unless the rules distrusted its check or withheld its finding."""
    given = any(finding.code == NO_OWN_KERNEL for finding in judgement.findings)
    return own_share if judgement.passed_check and (own_share or given) else None


def _advance(facts: RerunFacts, entry: Entry, event: Rerun.Event) -> None:
    """Apply an event to a rerun's facts: the state change, and its time and reason."""
    event.advance(facts)
    facts.claimed_at = (facts.claimed_at or entry.time) if facts.lease else None
    facts.finished_at = None if facts.state in OPEN_STATES else entry.time
    if isinstance(event, Rerun.Completed):
        facts.result, facts.judgement = event.result, event.judgement
    elif isinstance(event, Rerun.Released | Rerun.Failed | Rerun.Cancelled):
        facts.reason = event.reason
