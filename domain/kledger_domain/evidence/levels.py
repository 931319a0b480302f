"""A run's evidence level, and whether reruns contradict it or it has gone stale."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from itertools import combinations

from kledger_domain.units import counted
from kledger_domain.verification.verdicts import (
    FAILED_CHECK,
    NO_OWN_KERNEL,
    NOT_GENERAL,
    Finding,
    Verdict,
)

STALE_AFTER = timedelta(days=180)
_UNRANKING_SLOWDOWN = 2


class EvidenceLevel(StrEnum):
    """How well a run is backed, from a bare report up to confirmation by two owners' runners."""

    REPORTED = "REPORTED"
    REPRODUCIBLE = "REPRODUCIBLE"
    VERIFIED = "VERIFIED"
    REPLICATED = "REPLICATED"


@dataclass(frozen=True)
class CountedVerdict:
    """One completed rerun, with what is needed to count its verdict towards an evidence level."""

    verdict: Verdict
    runner: str
    owner: str
    device: str
    at: int
    slowdown: float
    """The fastest process's time over the claimed time; 0 if it must not affect the rank."""
    rules: int
    withdrawn: bool = False
    findings: tuple[Finding, ...] = ()
    passed_check: bool = False
    hindered: bool = False
    own_share: float | None = None
    """The own kernels' share of the time, if the rerun passed the check and profiled a call."""

    @property
    def on_claimed_gpu(self) -> bool:
        """Whether the rerun ran on the GPU model that the claim names."""
        return self.verdict is not Verdict.OTHER_HARDWARE


@dataclass(frozen=True)
class RunnerResult:
    """The runner and rerun behind a run that is itself a rerun's result."""

    runner: str
    rerun: str
    sound: bool
    withdrawn: bool = False


@dataclass(frozen=True)
class Tally:
    """A run's reruns counted by verdict, and those left out as distrusted or under older rules."""

    confirmed: int
    slower: int
    faster: int
    incorrect: int
    inconclusive: int
    other_hardware: int
    withdrawn: int
    outdated: int

    @property
    def summary(self) -> str:
        """The non-zero verdict counts as text, such as `2 confirmed, 1 slower`."""
        counts = [f"{n} {name.replace('_', ' ')}" for name, n in vars(self).items() if n]
        return ", ".join(counts) or "no reruns"


@dataclass(frozen=True)
class Assessment:
    """A run's evidence level, with the reasons and the verdicts behind it."""

    level: EvidenceLevel
    reasons: tuple[str, ...]
    contradicted: bool
    tally: Tally
    last_confirmed: int | None
    disqualification: str | None
    """Why reruns, or distrust of the run's own runner, cost the run its rank; None if not."""
    rules: int
    """The version of the rules whose verdicts count."""
    findings: tuple[Finding, ...]
    """The findings that the run's reruns have added to it."""
    own_share: float | None
    """The own kernels' share of the time by the reruns' profiles; None if they made none."""


def assess(
    *,
    holds_source: bool,
    samples_agree: bool,
    measured: RunnerResult | None,
    reruns: Sequence[CountedVerdict],
) -> Assessment:
    """Work out a run's evidence level from the files that the ledger holds and its reruns.

    Attestations are not considered: only a controlled rerun changes a level.
    """
    trusted = [outcome for outcome in reruns if not outcome.withdrawn]
    # A rerun that could not test the claim must not make verdicts under older rules outdated.
    rules = max((o.rules for o in trusted if o.on_claimed_gpu and not o.hindered), default=1)
    counting = [outcome for outcome in trusted if outcome.rules >= rules]
    by_verdict = {v: [o for o in counting if o.verdict is v] for v in Verdict}
    counts = {verdict.lower(): len(outcomes) for verdict, outcomes in by_verdict.items()}
    tally = Tally(
        **counts, withdrawn=len(reruns) - len(trusted), outdated=len(trusted) - len(counting)
    )
    confirmations = by_verdict[Verdict.CONFIRMED]
    out_of_band = tally.slower + tally.faster
    contradicted = tally.incorrect > 0 or (out_of_band > 0 and tally.confirmed <= out_of_band)
    trusted_result = bool(measured and measured.sound and not measured.withdrawn)

    if contradicted or not (confirmations or trusted_result):
        level, reason = _without_reruns(holds_source, samples_agree)
    elif any(_independent(*pair) for pair in combinations(confirmations, 2)):
        level = EvidenceLevel.REPLICATED
        reason = "Runners of two owners confirmed it, on two devices."
    else:
        level = EvidenceLevel.VERIFIED
        reason = f"{counted(tally.confirmed, 'rerun')} confirmed it."
        if measured and trusted_result:
            reason = f"It is the runner {measured.runner}'s own measurement, on a healthy device."

    reasons = [reason]
    if contradicted:
        reasons.append(f"Contradicted by its reruns: {tally.summary}.")
    if measured and not trusted_result:
        why = "is now distrusted" if measured.withdrawn else "gave no time that can be relied on"
        reasons.append(f"It was measured by the runner {measured.runner}, which {why}.")
    if tally.withdrawn:
        reasons.append(f"{counted(tally.withdrawn, 'verdict')} by distrusted runners left out.")
    if tally.outdated:
        reasons.append(f"{counted(tally.outdated, 'verdict')} under older rules left out.")

    profile = _deciding_profile(trusted)
    elsewhere, on_claimed_gpu = _findings(trusted, profile)
    disqualification = None
    if measured and measured.withdrawn:
        disqualification = f"It was measured by the runner {measured.runner}, now distrusted."
    elif tally.incorrect:
        disqualification = "A rerun found it incorrect."
    elif FAILED_CHECK in on_claimed_gpu:
        disqualification = f"{FAILED_CHECK}: a rerun found it wrong on other inputs or weights."
    elif contradicted and any(o.slowdown > _UNRANKING_SLOWDOWN for o in by_verdict[Verdict.SLOWER]):
        disqualification = "Contradicted: a rerun took more than twice the claimed time."
    last_confirmed = max((outcome.at for outcome in confirmations), default=None)
    return Assessment(
        level,
        tuple(reasons),
        contradicted,
        tally,
        last_confirmed,
        disqualification,
        rules,
        tuple((elsewhere | on_claimed_gpu).values()),
        profile.own_share if profile else None,
    )


def _deciding_profile(reruns: Sequence[CountedVerdict]) -> CountedVerdict | None:
    """The rerun that says whose kernels run: the latest, and by preference on the claimed GPU."""
    profiled = [rerun for rerun in reversed(reruns) if rerun.own_share is not None]
    return max(profiled, key=lambda rerun: rerun.on_claimed_gpu, default=None)


def _findings(
    reruns: Sequence[CountedVerdict], profile: CountedVerdict | None
) -> tuple[dict[str, Finding], dict[str, Finding]]:
    """The latest finding of each code, from other hardware and from the claimed GPU."""
    elsewhere: dict[str, Finding] = {}
    claimed: dict[str, Finding] = {}
    for index, rerun in enumerate(reruns):
        cleared = any(_clears(later, rerun) for later in reruns[index + 1 :] if rerun.findings)
        void = {FAILED_CHECK: cleared, NOT_GENERAL: cleared, NO_OWN_KERNEL: rerun is not profile}
        (claimed if rerun.on_claimed_gpu else elsewhere).update(
            (f.code, f) for f in rerun.findings if not void.get(f.code)
        )
    return elsewhere, claimed


def _clears(later: CountedVerdict, failed: CountedVerdict) -> bool:
    """Whether a later pass clears a wrong answer: it must be on the claimed GPU or newer rules."""
    return later.passed_check and (later.on_claimed_gpu, later.rules) > (
        failed.on_claimed_gpu,
        failed.rules,
    )


def _independent(one: CountedVerdict, other: CountedVerdict) -> bool:
    return one.owner.casefold() != other.owner.casefold() and one.device != other.device


def _without_reruns(holds_source: bool, samples_agree: bool) -> tuple[EvidenceLevel, str]:
    if holds_source and samples_agree:
        reason = "The ledger holds its source, and raw samples that give its timing."
        return EvidenceLevel.REPRODUCIBLE, reason
    lacking = [] if holds_source else ["its source file"]
    lacking += [] if samples_agree else ["raw samples that give its timing"]
    return EvidenceLevel.REPORTED, f"A source claims it; the ledger lacks {' and '.join(lacking)}."
