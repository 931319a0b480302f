"""A rerun: QUEUED, then RUNNING under a lease, then COMPLETED, FAILED or CANCELLED."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Self
from uuid import uuid4

from eventsourcing.domain import Aggregate

from kledger_domain.aggregates.principal import LEDGER
from kledger_domain.digests import Json
from kledger_domain.errors import conflict
from kledger_domain.manifests import Hardware
from kledger_domain.verification.verdicts import Judgement, Lease, Plan

MAX_LOST_LEASES = 3


class RerunState(StrEnum):
    """The state of a rerun: waiting, being measured, or ended in one of three ways."""

    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


OPEN_STATES = (RerunState.QUEUED, RerunState.RUNNING)


@dataclass(frozen=True)
class Result:
    """A runner's signed measurement, by the digests of its run and its raw samples."""

    run: str
    samples: str
    sound: bool
    """Whether the result passed on a healthy device, and so is itself a verified run."""
    envelope: Json


@dataclass
class Progress:
    """A rerun's state after some of its events. The aggregate, views and audits all track one."""

    state: RerunState = RerunState.QUEUED
    requesters: list[str] = field(default_factory=list)
    """The principals who asked for the rerun, in the order in which they asked."""
    lease: Lease | None = None
    releases: int = 0
    lost_leases: int = 0
    last_actor: str = ""


class Rerun(Aggregate):
    """One controlled attempt to measure a claim again."""

    TOPIC = "kledger.Rerun"

    class Event(Aggregate.Event):
        """The base class of a rerun's events.

        `FROM` has the states that allow it, `TO` the next.
        """

        FROM: ClassVar[tuple[RerunState, ...]] = OPEN_STATES
        TO: ClassVar[RerunState | None] = None
        actor: str
        run: str

        def apply(self, rerun: "Rerun") -> None:
            """Advance the aggregate's progress."""
            self.advance(rerun.progress)

        def advance(self, progress: Progress) -> None:
            """Update `progress` with this event. Raises `Refusal` if its state forbids that."""
            if progress.state not in self.FROM:
                raise conflict(f"The rerun is already {progress.state}.")
            progress.state, progress.last_actor = self.TO or progress.state, self.actor
            match self:
                case Rerun.Created() | Rerun.Joined():
                    progress.requesters.append(self.actor)
                case Rerun.Left():
                    progress.requesters.remove(self.actor)
                case Rerun.Claimed():
                    progress.lease = self.lease
                case Rerun.Released():
                    progress.lease = None
                    progress.releases += 1
                    progress.lost_leases += self.actor == LEDGER

    class Created(Event, Aggregate.Created):
        """Someone asked for the rerun, and it entered the queue."""

        TOPIC = "kledger.RerunRequested"
        hardware: Json
        any_hardware: bool
        kind: str = "module"
        check_only: bool = False

    class Joined(Event):
        """Someone else asked for the same rerun."""

        TOPIC = "kledger.RerunJoined"

    class Left(Event):
        """One of a rerun's several requesters withdrew their request."""

        TOPIC = "kledger.RerunLeft"
        reason: str

        def apply(self, rerun: "Rerun") -> None:
            """Also remember the reason, so that a repeat is recognised."""
            super().apply(rerun)
            rerun.withdrawals[self.actor] = self.reason

    class Claimed(Event):
        """An agent took the rerun, under a lease."""

        TOPIC = "kledger.RerunClaimed"
        FROM, TO = (RerunState.QUEUED,), RerunState.RUNNING
        lease: Lease

    class Released(Event):
        """The rerun went back to the queue: its agent gave it up, or the lease was lost."""

        TOPIC = "kledger.RerunReleased"
        FROM, TO = (RerunState.RUNNING,), RerunState.QUEUED
        reason: str

    class Completed(Event):
        """The runner submitted a signed result, and the rules gave a verdict."""

        TOPIC = "kledger.RerunCompleted"
        FROM, TO = (RerunState.RUNNING,), RerunState.COMPLETED
        result: Result
        judgement: Judgement

    class Failed(Event):
        """The rerun ended without a verdict."""

        TOPIC = "kledger.RerunFailed"
        TO = RerunState.FAILED
        reason: str

    class Cancelled(Event):
        """The rerun was cancelled before it had a result."""

        TOPIC = "kledger.RerunCancelled"
        TO = RerunState.CANCELLED
        reason: str

    def __init__(self, run: str) -> None:
        self.run = run
        self.progress = Progress()
        self.withdrawals: dict[str, str] = {}
        """The reason of each principal who withdrew while others still wanted the rerun."""

    @property
    def state(self) -> RerunState:
        """Whether the rerun is queued, running or ended."""
        return self.progress.state

    @classmethod
    def request(
        cls, actor: str, run: str, hardware: Hardware, plan: Plan, *, any_hardware: bool
    ) -> Self:
        """Create a queued rerun, which only agents that support the plan's kind may take."""
        needs = {"hardware": hardware.document(), "kind": plan.kind}
        asked = {"any_hardware": any_hardware, "check_only": plan.check_only}
        return cls._create(cls.Created, id=uuid4(), actor=actor, run=run, **asked, **needs)

    def join(self, actor: str) -> None:
        """Add a requester, so that the first cannot cancel the rerun for both."""
        if actor not in self.progress.requesters:
            self._record(self.Joined, actor)

    def withdraw(self, actor: str, reason: str) -> None:
        """Remove one of several requesters. Raises `Refusal` for anyone else."""
        if actor not in self.progress.requesters:
            raise conflict("You have no request for this rerun to withdraw.")
        if self.progress.requesters == [actor] and self.state in OPEN_STATES:
            raise conflict("No one else wants this rerun now. To end it, cancel it instead.")
        self._record(self.Left, actor, reason=reason)

    def claim(self, lease: Lease) -> None:
        """Give the rerun to the lease's runner."""
        self._record(self.Claimed, lease.runner, lease=lease)

    def held_by(self, runner: str, lease_id: str) -> Lease:
        """Return the lease if this runner holds it, and otherwise raise `Refusal`.

        The lease stays valid after the runner has ended the rerun, so that a retry is recognised.
        """
        lease = self.progress.lease
        stands = self.state is RerunState.RUNNING or self.progress.last_actor == runner
        if not (lease and stands and (lease.runner, lease.id) == (runner, lease_id)):
            raise conflict(
                f"This agent no longer holds the lease: the rerun is {self.state}. Drop the job.",
                "lease",
            )
        return lease

    def release(self, actor: str, reason: str) -> None:
        """Return the rerun to the queue. Unlike lost leases, releases are not limited in number."""
        self._record(self.Released, actor, reason=reason)

    def lose_lease(self, reason: str) -> None:
        """Requeue a rerun whose heartbeats stopped, or fail it after `MAX_LOST_LEASES` times.

        The limit exists because the rerun itself may be what crashes the hosts.
        """
        if self.progress.lost_leases < MAX_LOST_LEASES:
            self.release(LEDGER, reason)
        else:
            self.fail(LEDGER, f"{reason} That had already happened {MAX_LOST_LEASES} times.")

    def complete(self, actor: str, result: Result, judgement: Judgement) -> None:
        """End the rerun with a verdict."""
        self._record(self.Completed, actor, result=result, judgement=judgement)

    def fail(self, actor: str, reason: str) -> None:
        """End the rerun with a cause and no verdict."""
        self._record(self.Failed, actor, reason=reason)

    def cancel(self, actor: str, reason: str) -> None:
        """Cancel the rerun for all its requesters. A repeat changes nothing."""
        if self.state is not RerunState.CANCELLED:
            self._record(self.Cancelled, actor, reason=reason)

    def _record(self, event: "type[Rerun.Event]", actor: str, **fields: Any) -> None:
        self.trigger_event(event, actor=actor, run=self.run, **fields)
