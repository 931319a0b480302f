"""The rules that turn a runner's result into a verdict, one module for each version.

`log verify` judges every old result again. So a released version never changes, nor does anything
that it calls: tests/frozen pins each on recorded cases. A change of mind is a new version.
"""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from kledger_domain.bundles import Bundle
from kledger_domain.errors import invalid
from kledger_domain.verification.rules import v1, v2, v3
from kledger_domain.verification.rules.common import Case, WrongWorkload
from kledger_domain.verification.samples import RawSamples
from kledger_domain.verification.verdicts import Judgement, Lease, RecordedFacts

__all__ = ["RULES", "Judged", "WrongWorkload", "judge_result"]


class Rules(Protocol):
    """What the module of a version provides."""

    def checked_samples(self, claim: Bundle, result: Bundle, lease: Lease) -> RawSamples:
        """The result's raw samples, if it is a whole answer to the lease. Raises `Refusal`."""

    def is_sound(self, case: Case) -> bool:
        """Whether the result counts as a verified measurement in its own right."""

    def judge(self, case: Case) -> Judgement:
        """The verdict on the claim."""


RULES: dict[int, Rules] = {1: v1, 2: v2, 3: v3}


class Judged(NamedTuple):
    """The judgement of a claim, and whether the result is itself a sound measurement."""

    judgement: Judgement
    sound: bool


def judge_result(
    claim: Bundle,
    findings: Collection[str],
    result: Bundle,
    lease: Lease,
    tolerance: float,
    facts: RecordedFacts | None,
) -> Judged:
    """Judge a result by its lease's rules. `findings` are the codes recorded on the claim.

    Raises `Refusal` for a result that does not answer the lease, and `WrongWorkload` where the
    claim's code does not run the claim's workload.
    """
    if lease.rules not in RULES:
        raise invalid(f"Rules of version {lease.rules} are newer than these. Upgrade KernelLedger.")
    rules = RULES[lease.rules]
    samples = rules.checked_samples(claim, result, lease)
    case = Case(claim, findings, result, samples, tolerance, facts)
    return Judged(rules.judge(case), rules.is_sound(case))
