"""What the log records about a rerun: its plan, its lease and its judgement.

These are stored shapes. A new field needs a default, which is its value in older events.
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
    # These have no default here, because a signed plan leaves out the fields that have theirs.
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
    """How a result came here from another ledger's log."""

    actor: str
    """The maintainer who imported it."""
    rerun: str
    """The id that the rerun had where it was leased, which its runner signed."""
    key: str
    checkpoint: str
    """The signed checkpoint of the export that held it. `key` verifies it."""

    @property
    def origin(self) -> str:
        """The name of the log that held it."""
        return self.checkpoint.partition("\n")[0]


@dataclass(frozen=True)
class Lease:
    """One runner's hold on a rerun."""

    id: str
    runner: str
    owner: str
    hardware: Json
    device: str
    builtin: str | None = None
    plan: Plan | None = None
    """None in a lease of the first release, which recorded only `builtin`."""
    ledger: str | None = None
    """The origin of the ledger that gave it. The first release did not record that."""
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
    """It fits the claim, which does not say which variant of the card it means."""
    OTHER = "OTHER"


@dataclass(frozen=True)
class ClockLock:
    """The clocks, in MHz, at which a claim's GPU was locked. 0 stands for an unknown clock."""

    sm_mhz: int = 0
    memory_mhz: int = 0
    certain: bool = True
    """False where its harness usually locks them, and the claim does not say whether it did."""


@dataclass(frozen=True)
class RecordedFacts:
    """What a verdict takes from tables that keep changing. Audits read it from the record."""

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


FAILED_CHECK = "FAILED_CHECK"
WEAK_PROBLEM = "WEAK_PROBLEM"


@dataclass(frozen=True, slots=True)
class Finding:
    """An automatic warning on a run."""

    code: str
    message: str


@dataclass(frozen=True)
class Judgement:
    """A verdict with its grounds."""

    verdict: Verdict
    reasons: tuple[str, ...]
    differences: tuple[str, ...]
    tolerance: float
    claimed_ns: float
    """0 for a claim of a speed-up, which states no time."""
    observed_ns: tuple[float, ...]
    """The claim's statistic in each process."""
    rules: int = 1
    facts: RecordedFacts | None = None
    """None under version 1, which has its own fixed ones."""
    findings: tuple[Finding, ...] = ()
    """What the check leaves on the claim."""
    passed_check: bool = False
    hindered: bool = False
    """Whether the host or the plan kept it from saying anything about the claim."""
    claimed_speedup: float | None = None
    observed_speedups: tuple[float, ...] = ()
    """For a claim of a speed-up, the one in each process."""
    keeps_rank: bool = False
    """Whether the claim keeps its rank however far its time is from the rerun's."""

    @property
    def slowdown(self) -> float:
        """How many times slower than claimed its best process was; 0 without times."""
        if self.claimed_speedup:
            return self.claimed_speedup / max(self.observed_speedups, default=math.inf)
        return min(self.observed_ns, default=0) / self.claimed_ns
