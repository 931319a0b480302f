"""A rerun: QUEUED, then RUNNING under a lease, then COMPLETED, FAILED or CANCELLED."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self
from uuid import uuid4

from eventsourcing.domain import Aggregate

from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.hardware import satisfies
from kledger_domain.manifests import Hardware
from kledger_domain.verdicts import Judgement

MAX_RELEASES = 3


class RerunState(StrEnum):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


OPEN_STATES = (RerunState.QUEUED, RerunState.RUNNING)


@dataclass(frozen=True)
class Lease:
    id: str
    runner: str
    owner: str
    hardware: Json
    device: str
    builtin: str | None = None
    """The built-in module that stands in for the reference."""


@dataclass(frozen=True)
class Result:
    run: str
    samples: str
    sound: bool
    """Passed, on a healthy device."""
    envelope: Json


class Rerun(Aggregate):
    TOPIC = "kledger.Rerun"

    class Event(Aggregate.Event):
        actor: str
        run: str

    class Created(Event, Aggregate.Created):
        TOPIC = "kledger.RerunRequested"
        hardware: Json
        any_hardware: bool

    class Claimed(Event):
        TOPIC = "kledger.RerunClaimed"
        lease: Lease

        def apply(self, rerun: "Rerun") -> None:
            rerun.state, rerun.lease = RerunState.RUNNING, self.lease

    class Released(Event):
        TOPIC = "kledger.RerunReleased"
        reason: str

        def apply(self, rerun: "Rerun") -> None:
            rerun.state, rerun.lease = RerunState.QUEUED, None
            rerun.releases += 1

    class Completed(Event):
        TOPIC = "kledger.RerunCompleted"
        result: Result
        judgement: Judgement

        def apply(self, rerun: "Rerun") -> None:
            rerun.state = RerunState.COMPLETED

    class Failed(Event):
        TOPIC = "kledger.RerunFailed"
        reason: str

        def apply(self, rerun: "Rerun") -> None:
            rerun.state = RerunState.FAILED
            if rerun.lease and rerun.lease.runner != self.actor:
                rerun.lease = None

    class Cancelled(Event):
        TOPIC = "kledger.RerunCancelled"
        reason: str

        def apply(self, rerun: "Rerun") -> None:
            rerun.state, rerun.lease = RerunState.CANCELLED, None

    def __init__(self, actor: str, run: str, hardware: Json, any_hardware: bool) -> None:
        self.requester = actor
        self.run = run
        self.hardware = hardware
        self.any_hardware = any_hardware
        self.state = RerunState.QUEUED
        self.lease: Lease | None = None
        self.releases = 0

    @classmethod
    def request(cls, actor: str, run: str, hardware: Hardware, *, any_hardware: bool) -> Self:
        fields = {"run": run, "hardware": hardware.document(), "any_hardware": any_hardware}
        return cls._create(cls.Created, id=uuid4(), actor=actor, **fields)

    def claim(self, lease: Lease) -> None:
        if self.state is not RerunState.QUEUED:
            raise Refusal(ErrorCode.CONFLICT, f"The rerun is {self.state}, not QUEUED.")
        wanted, offered = map(Hardware.model_validate, (self.hardware, lease.hardware))
        if not (self.any_hardware or satisfies(offered, wanted)):
            raise Refusal(
                ErrorCode.CONFLICT, f"The rerun needs {wanted.label}; this is {offered.label}."
            )
        self._record(self.Claimed, lease.runner, lease=lease)

    def held_by(self, runner: str, lease_id: str) -> Lease:
        """The lease, if it is this runner's. It outlives the result, so that a repeat is known."""
        if self.lease is None or (self.lease.runner, self.lease.id) != (runner, lease_id):
            raise Refusal(
                ErrorCode.CONFLICT,
                f"This lease is not held: the rerun is {self.state} without it. Drop the job.",
                ("lease",),
            )
        return self.lease

    def release(self, actor: str, reason: str) -> None:
        self._require(RerunState.RUNNING)
        if self.releases < MAX_RELEASES:
            self._record(self.Released, actor, reason=reason)
        else:
            self.fail(actor, f"{reason} It had already returned to the queue {MAX_RELEASES} times.")

    def complete(self, actor: str, result: Result, judgement: Judgement) -> None:
        self._require(RerunState.RUNNING)
        self._record(self.Completed, actor, result=result, judgement=judgement)

    def fail(self, actor: str, reason: str) -> None:
        self._require(*OPEN_STATES)
        self._record(self.Failed, actor, reason=reason)

    def cancel(self, actor: str, reason: str) -> None:
        if self.state is not RerunState.CANCELLED:
            self._require(*OPEN_STATES)
            self._record(self.Cancelled, actor, reason=reason)

    def _require(self, *states: RerunState) -> None:
        if self.state not in states:
            raise Refusal(ErrorCode.CONFLICT, f"The rerun is already {self.state}.")

    def _record(self, event: "type[Rerun.Event]", actor: str, **fields: Any) -> None:
        self.trigger_event(event, actor=actor, run=self.run, **fields)
