"""The verdict on a claim, computed from a runner's raw samples."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from kledger_domain.bundles import Bundle
from kledger_domain.findings import SOURCE_CHANGED_SINCE_MEASURED
from kledger_domain.hardware import names_no_variant, satisfies
from kledger_domain.manifests import ExecutionEnvironment
from kledger_domain.manifests.run import WRONG_OUTPUT
from kledger_domain.protocols import CUDA_TIMER, Tf32, is_ours, stated_tf32
from kledger_domain.samples import RawSamples, statistic_of
from kledger_domain.units import duration

# A claim's own interval can excuse a miss, but only this far: the submitter wrote it.
_INTERVAL_REACH = 0.5


class Verdict(StrEnum):
    CONFIRMED = "CONFIRMED"
    SLOWER = "SLOWER"
    FASTER = "FASTER"
    INCORRECT = "INCORRECT"
    OTHER_HARDWARE = "OTHER_HARDWARE"
    INCONCLUSIVE = "INCONCLUSIVE"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[str, ...]
    differences: tuple[str, ...]
    tolerance: float
    claimed_ns: float
    observed_ns: tuple[float, ...]
    """The claim's statistic in each process."""


def judge(
    claim: Bundle, findings: Collection[str], result: Bundle, samples: RawSamples, tolerance: float
) -> Judgement:
    """`claim` has a primary latency, and `findings` are the codes recorded on it."""
    primary = claim.run.spec.primary
    assert primary is not None and primary.nanoseconds is not None
    claimed = primary.nanoseconds
    timed = samples.by_process if result.run.spec.status == "passed" else []
    observed = tuple(statistic_of(process, primary.statistic) for process in timed)

    verdict, reasons = _without_timing(claim, findings, result, samples) or _by_timing(
        claim, result, claimed, observed, tolerance
    )
    if observed:
        figures = ", ".join(map(duration, observed))
        reasons.append(
            f"The {primary.statistic} in {len(observed)} fresh processes was {figures}; "
            f"the claim is {duration(claimed)} ±{tolerance * 100:g}%."
        )
    if samples.ran.builtin:
        reasons.append(
            f"The built-in {samples.ran.builtin} module ran in place of the claim's source, "
            "which was not approved here."
        )
    differences = tuple(_differences(claim, result, samples))
    return Judgement(verdict, tuple(reasons), differences, tolerance, claimed, observed)


def _without_timing(
    claim: Bundle, findings: Collection[str], result: Bundle, samples: RawSamples
) -> tuple[Verdict, list[str]] | None:
    wanted, used = claim.environment.spec.hardware, result.environment.spec.hardware
    if not satisfies(used, wanted):
        reason = f"Measured on {used.label}, which says nothing about a claim for {wanted.label}."
        return Verdict.OTHER_HARDWARE, [reason]

    doubts = [f"The device was not healthy: {problem}" for problem in samples.unhealthy]
    if result.run.spec.status in WRONG_OUTPUT:
        cause = samples.check.cause or "no cause was given"
        if samples.check.outcome != "loose" or is_ours(claim.protocol):
            return Verdict.INCORRECT, [f"{result.run.spec.status}: {cause}"]
        doubts.append(f"The outputs agree only at 1e-2, where older claims were checked: {cause}")
    if names_no_variant(wanted):
        doubts.append(f"{wanted.product} has variants of different speed; the claim names none.")
    if SOURCE_CHANGED_SINCE_MEASURED in findings:
        doubts.append("The module changed after the claim was measured.")
    return (Verdict.INCONCLUSIVE, doubts) if doubts else None


def _by_timing(
    claim: Bundle, result: Bundle, claimed: float, observed: tuple[float, ...], tolerance: float
) -> tuple[Verdict, list[str]]:
    low, high = claimed - claimed * tolerance, claimed + claimed * tolerance
    timing = claim.run.spec.timing
    stated = (timing and timing.latency_ns.confidence95) or (claimed, claimed)
    excused_low = max(min(stated), claimed * (1 - _INTERVAL_REACH))
    excused_high = min(max(stated), claimed * (1 + _INTERVAL_REACH))
    here = f"with {_torch(result.environment) or 'an unknown torch'} on this host"

    if low <= min(observed) and max(observed) <= high:
        return Verdict.CONFIRMED, [f"Reproduced {here}: every process lay inside the band."]
    if min(observed) > max(high, excused_high):
        return Verdict.SLOWER, [f"Not reproduced {here}: every process was slower than claimed."]
    if max(observed) < min(low, excused_low):
        return Verdict.FASTER, [f"Not reproduced {here}: every process was faster than claimed."]
    if min(observed) > high or max(observed) < low:
        return Verdict.INCONCLUSIVE, ["Outside the band, but not outside the claim's own interval."]
    return Verdict.INCONCLUSIVE, ["The processes disagree: they lie across an edge of the band."]


def _torch(environment: ExecutionEnvironment) -> str | None:
    framework = environment.spec.software.framework
    if framework is None:
        return None
    return f"{framework.name.removeprefix('py')} {framework.version}"


def _differences(claim: Bundle, result: Bundle, samples: RawSamples) -> list[str]:
    """What differed from the claim, or is unknown in it."""
    then, now = claim.environment.spec.software, result.environment.spec.software
    conditions = samples.conditions
    claimed_timer = claim.protocol.spec.measurement.timer
    flush = {True: "on", False: "off"}
    pairs: dict[str, tuple[object, object]] = {
        "torch": (_torch(claim.environment), _torch(result.environment)),
        "CUDA": (then.cuda_toolkit, now.cuda_toolkit),
        "driver": (then.driver, now.driver),
        "TF32": (stated_tf32(claim.protocol), Tf32(conditions.tf32_matmul, conditions.tf32_cudnn)),
        "cache flush": (
            flush[claimed_timer == CUDA_TIMER] if is_ours(claim.protocol) else None,
            flush[conditions.cache_flush],
        ),
        "timer": (claimed_timer, conditions.timer),
    }
    return [
        f"{name}: {claimed or 'unknown'} in the claim; {actual or 'none'} in the rerun"
        for name, (claimed, actual) in pairs.items()
        if claimed != actual
    ]
