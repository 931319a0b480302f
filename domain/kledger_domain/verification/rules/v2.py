"""Version 2 of the rules, released and frozen. It goes by the facts recorded with a verdict."""

from collections.abc import Iterator
from dataclasses import replace

from kledger_domain.bundles import Bundle
from kledger_domain.digests import short
from kledger_domain.errors import invalid
from kledger_domain.manifests.environment import CPU_FORM_FACTOR
from kledger_domain.units import duration
from kledger_domain.verification.checks import UNTIMED, WEAKNESS
from kledger_domain.verification.methods import Timer
from kledger_domain.verification.protocols import CUDA_TIMER, CUPTI_TIMER
from kledger_domain.verification.rules import common
from kledger_domain.verification.rules.common import BAND_MULTIPLE, Case, Ruling, claimed_speedup
from kledger_domain.verification.rules.v2_speedups import by_speedup
from kledger_domain.verification.samples import RawSamples
from kledger_domain.verification.verdicts import (
    FAILED_CHECK,
    WEAK_PROBLEM,
    Finding,
    HardwareMatch,
    Judgement,
    Lease,
    RecordedFacts,
    Verdict,
)

# KernelBench's first timer had the launch inside its window, which adds time, and left the inputs
# in the L2 cache, which saves some.
_TIMERS_DIFFER_NS = 100_000
# CUPTI reads the span of the kernels alone. Two events around them also hold their own cost.
_EVENTS_ADD_NS = 10_000
_CANDIDATES = ("kernelbench_model_new", "function")
_FLUSH = {Timer.KERNELBENCH_UNFLUSHED.value: "off", Timer.KERNELBENCH_FLUSHED.value: "on"}


def sources_of(claim: Bundle) -> common.Sources:
    """The files behind a claim, which may be of a speed-up or of a function."""
    return common.sources_of(claim, any_figure=bool(claimed_speedup(claim)), candidates=_CANDIDATES)


def checked_samples(claim: Bundle, result: Bundle, lease: Lease) -> RawSamples:
    """The result's raw samples, if it answers the claim under the conditions of the plan."""
    plan, speedup, status = lease.plan, claimed_speedup(claim), result.run.spec.status
    assert plan is not None
    sources = sources_of(claim)
    untimed = common.WRONG_OUTPUT | ({UNTIMED} if plan.check_only else set())
    samples = common.checked_samples(claim, result, lease, sources=sources, untimed=untimed)
    if (plan.reference, plan.candidate, plan.builtin) != (*sources, lease.builtin):
        raise invalid("The lease's plan names other source than the claim's.")
    if plan.check_only and (status == "passed" or samples.processes):
        raise invalid("The plan is to check only, so the result must have no times.", "run")
    if status == UNTIMED and samples.check.outcome != "passed":
        raise invalid("A candidate passes only if its outputs were checked.", "artifacts")
    if speedup and status == "passed" and not samples.paired_speedups:
        raise invalid("A speed-up needs the reference's times in each process.", "artifacts")
    conditions = samples.conditions
    if (conditions.tf32_matmul, conditions.tf32_cudnn) != (plan.tf32_matmul, plan.tf32_cudnn):
        raise invalid("The result must be measured with the plan's TF32 flags.", "artifacts")
    stated = result.protocol.spec.comparability
    if ("eval mode" in ((stated and stated.notes) or "")) != plan.eval_mode:
        raise invalid(
            "The result must be measured in the plan's mode, training or eval.", "protocol"
        )
    return samples


def is_sound(case: Case) -> bool:
    """Whether the result passed, on a healthy device in a host that was not busy."""
    return common.is_sound(case) and not case.samples.busy


def judge(case: Case) -> Judgement:
    """Give the verdict on a claim. The first step that applies decides."""
    facts = case.facts
    if facts is None:
        raise invalid("A verdict of version 2 must record the facts that it rests on.")
    elsewhere = _on_other_hardware(case, facts)
    by_check = _by_check(case)
    untimed = _only_checked(case)
    hindered = not by_check and (untimed or case.samples.unhealthy or case.samples.busy)
    variant = facts.claimed_card if facts.hardware is HardwareMatch.SOME_VARIANT else None
    verdict, reasons = (
        elsewhere
        or by_check
        or untimed
        or common.without_timing(case, variant)
        or _on_a_busy_host(case)
        or _by_timing(case, facts)
    )
    if elsewhere:
        reasons += _check_elsewhere(case)
    found = _with_figures(case, facts, (verdict, reasons))
    return replace(
        found,
        reasons=(*found.reasons, *_remarks(case)),
        rules=2,
        facts=facts,
        findings=tuple(_findings(case, facts, elsewhere=bool(elsewhere))),
        passed_check=case.samples.check.outcome == "passed",
        hindered=bool(hindered),
    )


def _with_figures(case: Case, facts: RecordedFacts, ruling: Ruling) -> Judgement:
    conditions: dict[str, tuple[object, object]] = {}
    if facts.claimed_timer in _FLUSH:
        now = "on" if case.samples.conditions.cache_flush else "off"
        conditions["cache_flush"] = _FLUSH[facts.claimed_timer], now
    if facts.timed_in_other_mode:
        conditions["mode_of_timing"] = "training", "eval"
    if not (claimed := claimed_speedup(case.claim)):
        return common.judgement(case, ruling, **conditions)
    (verdict, reasons), band = ruling, case.tolerance * BAND_MULTIPLE
    counts = case.result.run.spec.status == "passed" and not _is_weak(case)
    observed = tuple(case.samples.paired_speedups if counts else ())
    if observed:
        reasons.append(f"The claim is {claimed:.2f}× ±{band * 100:g}%.")
    differences = common.differences(case, **conditions)
    found = Judgement(verdict, tuple(reasons), differences, band, 0.0, ())
    return replace(found, claimed_speedup=claimed, observed_speedups=observed)


def _only_checked(case: Case) -> Ruling | None:
    if case.result.run.spec.status != UNTIMED:
        return None
    return Verdict.INCONCLUSIVE, ["It passed the check. No times were asked for."]


def _is_wrong(case: Case) -> bool:
    return case.result.run.spec.status in common.WRONG_OUTPUT


def _cause(case: Case) -> str:
    return f"{case.result.run.spec.status}: {case.samples.check.cause or 'no cause was given.'}"


def _has_excuse(case: Case) -> bool:
    """Whether the miss has a cause that was shown, or is within another harness's tolerance."""
    miss, theirs = case.samples.details.mismatch, not common.is_ours(case.claim.protocol)
    return bool(miss and miss.excuse) or (theirs and case.samples.check.outcome == "loose")


def _is_weak(case: Case) -> bool:
    return bool(case.samples.details.weak and case.samples.ran.candidate)


def _by_check(case: Case) -> Ruling | None:
    """The ruling that the outputs settle. A claim of our own harness fails by any miss."""
    if not _is_wrong(case):
        return (Verdict.INCONCLUSIVE, [WEAKNESS]) if _is_weak(case) else None
    miss = case.samples.details.mismatch
    if not common.is_ours(case.claim.protocol):
        if _has_excuse(case):
            doubt = "Its outputs missed, but the claim's harness may rightly have passed them."
            return Verdict.INCONCLUSIVE, [doubt, _cause(case)]
        if miss and miss.is_varied:
            doubt = "It is right on the problem's own inputs and weights, but not on others."
            return Verdict.INCONCLUSIVE, [doubt, _cause(case)]
    return Verdict.INCORRECT, [_cause(case)]


def _check_elsewhere(case: Case) -> list[str]:
    details = case.samples.details
    if _is_wrong(case):
        return [f"Its outputs missed there. {_cause(case)}"]
    if case.samples.check.outcome != "passed":
        return []
    passed = "It passed the check there, which does not show that it does on the claimed card."
    if details.lines:
        passed += (
            f" One call ran {details.lines_run} of the {details.lines} lines in its functions."
        )
    return [passed, WEAKNESS] if _is_weak(case) else [passed]


def _findings(case: Case, facts: RecordedFacts, *, elsewhere: bool) -> Iterator[Finding]:
    if _is_wrong(case) and not (
        _has_excuse(case) and (elsewhere or not common.is_ours(case.claim.protocol))
    ):
        miss, on_a_card = case.samples.details.mismatch, case.samples.conditions.timer == CUDA_TIMER
        command = f"kledger measure --run {short(case.claim.run.digest)}"
        command += f" --device {'cuda' if on_a_card else 'cpu'}" + (
            f" --seed {miss.seed}" if miss else ""
        )
        message = f"A rerun on {facts.measured_card} found {_cause(case)}"
        if elsewhere:
            message += (
                f" On the claimed {facts.claimed_card} it may take another path through its code."
            )
        yield Finding(FAILED_CHECK, f"{message} To repeat it: {command}")
    if _is_weak(case):
        yield Finding(WEAK_PROBLEM, WEAKNESS)


def _on_other_hardware(case: Case, facts: RecordedFacts) -> Ruling | None:
    claimed, used = case.claim.environment.spec.hardware, case.result.environment.spec.hardware
    # No recorded fact can make a CPU speak for anything but itself.
    foreign_cpu = used.form_factor == CPU_FORM_FACTOR and used.product != claimed.product
    if foreign_cpu or facts.hardware is HardwareMatch.OTHER:
        return common.other_hardware(facts.measured_card, facts.claimed_card)
    return None


def _on_a_busy_host(case: Case) -> Ruling | None:
    if busy := case.samples.busy:
        return Verdict.INCONCLUSIVE, [f"{busy} So its times settle no claim about a time."]
    return None


def _by_timing(case: Case, facts: RecordedFacts) -> Ruling:
    """The ruling by time. A miss counts only beyond what the harnesses' differences explain."""
    if speedup := claimed_speedup(case.claim):
        return by_speedup(case, speedup, _TIMERS_DIFFER_NS)
    verdict, reasons = common.by_timing(case)
    if verdict not in (Verdict.SLOWER, Verdict.FASTER):
        return verdict, reasons
    claimed, observed = case.claimed[1], case.observed
    miss = min(abs(ns - claimed) for ns in observed) - claimed * case.tolerance
    allowances = list(_allowances(case, facts, verdict))
    if miss > sum(ns for ns, _ in allowances):
        return verdict, reasons
    outcome = f"Every process was {verdict.lower()} than the band, but that settles nothing."
    return Verdict.INCONCLUSIVE, [outcome, *(why for _, why in allowances)]


def _allowances(case: Case, facts: RecordedFacts, verdict: Verdict) -> Iterator[tuple[float, str]]:
    """Each difference from the claim's harness, with the most nanoseconds that it could explain."""
    timer, telemetry = facts.claimed_timer, case.samples.telemetry
    if timer in (Timer.KERNELBENCH_UNFLUSHED, Timer.KERNELBENCH_UNKNOWN):
        was = "was" if timer == Timer.KERNELBENCH_UNFLUSHED else "may have been"
        yield (
            _TIMERS_DIFFER_NS,
            f"The claim {was} made with KernelBench's timer of before 2025-12-15, which flushed no "
            "cache and had the launch delay inside its window. The two timers differ by up to "
            f"{duration(_TIMERS_DIFFER_NS)}.",
        )
    if verdict is Verdict.SLOWER and timer == CUPTI_TIMER:
        yield (
            _EVENTS_ADD_NS,
            "The claim was traced by CUPTI, which leaves out what CUDA events add to a call. "
            f"Up to {duration(_EVENTS_ADD_NS)} is allowed for that.",
        )
    hidden = max(min(process.launch_ns, process.cover_ns) for process in telemetry)
    if verdict is Verdict.FASTER and hidden and timer != Timer.COVERED:
        yield (
            hidden,
            f"This timer hid up to {duration(hidden)} of launch delay, which the claim's may hold.",
        )
    if verdict is Verdict.FASTER and timer == Timer.IN_TURNS:
        yield (
            float("inf"),
            "The claim was timed in turns with a candidate, which cools a CPU's caches.",
        )
    if case.samples.tf32_reset and not common.is_ours(case.claim.protocol):
        yield (
            float("inf"),
            "The claim's harness may have left the module's own TF32 flags in force.",
        )


def _remarks(case: Case) -> Iterator[str]:
    samples = case.samples
    if samples.tf32_reset:
        yield samples.tf32_reset
    if (ratios := samples.paired_speedups) and not (samples.unhealthy or _is_weak(case)):
        each = ", ".join(f"{ratio:.2f}×" for ratio in ratios)
        yield (
            f"Timed in turns with its reference, its speed-up was {samples.speedup:.2f}× "
            f"(by process: {each})."
        )
