"""What the log records about a rerun: its plan, its lease and its judgement.

These classes are part of the stored format. A new field needs a default, for older events.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json
from kledger_domain.verification.checks import LOOSE_TOLERANCE

RULES_VERSION = 3
"""The version of the rules that judges every new rerun."""


@dataclass(frozen=True, kw_only=True)
class Plan(Conditions):
    """Exactly what an agent is to run, under which conditions, and which rules will judge it."""

    kind: str
    rules: int
    reference: str
    """The digest of the reference's file."""
    candidate: str | None = None
    builtin: str | None = None
    """The built-in module that stands in for the reference."""
    interface: str
    # A signed plan leaves out fields that equal their default. These must always be signed.
    tf32_matmul: bool = field()
    tf32_cudnn: bool = field()
    cover_launch: bool = field()
    loose_tolerance: float = LOOSE_TOLERANCE
    """The tolerance at which the claim's own harness checked it."""
    check_only: bool = False
    """Whether the candidate is checked, and not timed."""

    @property
    def files(self) -> list[str]:
        """The digests of the files that the agent must be sent."""
        return [file for file in (None if self.builtin else self.reference, self.candidate) if file]


@dataclass(frozen=True)
class Import:
    """Where an imported result came from: another ledger's signed log."""

    actor: str
    """The maintainer who imported it."""
    rerun: str
    """The rerun's id in the ledger that leased it. The runner's signature covers this id."""
    key: str
    checkpoint: str
    """The signed checkpoint of the log export that held the result. `key` verifies it."""

    @property
    def origin(self) -> str:
        """The name of the log that the result was imported from."""
        return self.checkpoint.partition("\n")[0]


@dataclass(frozen=True)
class Lease:
    """A runner's exclusive, temporary right to measure a rerun."""

    id: str
    runner: str
    owner: str
    hardware: Json
    device: str
    builtin: str | None = None
    plan: Plan | None = None
    """The plan that the runner must follow. Leases from release 1.0 have only `builtin`."""
    ledger: str | None = None
    """The origin (log name) of the ledger that granted the lease; None in release 1.0."""
    imported: Import | None = None

    @property
    def rules(self) -> int:
        """The version of the rules that judges this lease's result."""
        return self.plan.rules if self.plan else 1


class Verdict(StrEnum):
    """What a rerun's samples say about the claim."""

    CONFIRMED = "CONFIRMED"
    SLOWER = "SLOWER"
    FASTER = "FASTER"
    INCORRECT = "INCORRECT"
    OTHER_HARDWARE = "OTHER_HARDWARE"
    INCONCLUSIVE = "INCONCLUSIVE"


class HardwareMatch(StrEnum):
    """How the hardware of a measurement relates to that of a claim."""

    SAME = "SAME"
    SOME_VARIANT = "SOME_VARIANT"
    """The GPU is the claimed model, but the claim does not say which variant it means."""
    OTHER = "OTHER"


@dataclass(frozen=True)
class ClockLock:
    """The clocks, in MHz, at which a claim's GPU was locked. 0 stands for an unknown clock."""

    sm_mhz: int = 0
    memory_mhz: int = 0
    certain: bool = True
    """False if the claim's harness usually locks clocks, but the claim does not say so."""


@dataclass(frozen=True)
class RecordedFacts:
    """Facts that a verdict took from tables that may change, recorded so audits can reuse them."""

    claimed_card: str
    measured_card: str
    hardware: HardwareMatch
    claimed_timer: str
    timed_in_other_mode: bool = False
    """Whether the claim's harness checked in eval mode, but timed in training mode."""
    claimed_statistic: str | None = None
    """The statistic that the claim's harness really took, where the claim names another."""
    claimed_lock: ClockLock | None = None
    same_device: bool = False
    """Whether the claim was measured on the very device that measured the result."""
    claimed_time_in_doubt: bool = False
    """Whether the claim's own samples say that its host was busy, or its time unverified."""
    claimed_reference_ns: float | None = None
    """The time of the reference that the claim was interleaved with, if there was one."""


FAILED_CHECK = "FAILED_CHECK"
WEAK_PROBLEM = "WEAK_PROBLEM"
NOT_GENERAL = "NOT_GENERAL"
NO_OWN_KERNEL = "NO_OWN_KERNEL"


@dataclass(frozen=True, slots=True)
class Finding:
    """An automatic warning on a run."""

    code: str
    message: str


@dataclass(frozen=True)
class Judgement:
    """A rerun's verdict, with the reasons and measurements that it rests on."""

    verdict: Verdict
    reasons: tuple[str, ...]
    differences: tuple[str, ...]
    tolerance: float
    claimed_ns: float
    """The claimed time; 0 if the claim is only a speed-up."""
    observed_ns: tuple[float, ...]
    """The rerun's mean or median (whichever the claim states) in each process."""
    rules: int = 1
    facts: RecordedFacts | None = None
    """The recorded GPU names and timer; None under version 1 of the rules, which fixes its own."""
    findings: tuple[Finding, ...] = ()
    """The findings that the correctness check adds to the claim."""
    passed_check: bool = False
    hindered: bool = False
    """Whether the rerun could not test the claim, because of its host or a check-only plan."""
    claimed_speedup: float | None = None
    observed_speedups: tuple[float, ...] = ()
    """The speed-up measured in each process, if the claim is a speed-up."""
    keeps_rank: bool = False
    """Whether the claim keeps its rank however far its time is from the rerun's."""

    @property
    def slowdown(self) -> float:
        """How many times slower than claimed the rerun's fastest process was; 0 without times."""
        if self.claimed_speedup:
            return self.claimed_speedup / max(self.observed_speedups, default=math.inf)
        return min(self.observed_ns, default=0) / self.claimed_ns
