"""Version 3 of the rules: a verdict stands only if the controls that it rests on passed.

The judge reads no table that can change. `methods.facts_about` looks those up once, for the record.
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean

from kledger_domain.bundles import Bundle
from kledger_domain.digests import short
from kledger_domain.errors import invalid
from kledger_domain.manifests.environment import CPU_FORM_FACTOR
from kledger_domain.verification.checks import UNTIMED, WEAKNESS
from kledger_domain.verification.protocols import CUDA_TIMER, stated_pass
from kledger_domain.verification.rules import common, v2
from kledger_domain.verification.rules.common import BAND_MULTIPLE, Case, Ruling, claimed_speedup
from kledger_domain.verification.rules.v3_timing import by_timing, compared_conditions
from kledger_domain.verification.samples import ControlSubject, RawSamples
from kledger_domain.verification.stalls import paired_speedups
from kledger_domain.verification.verdicts import (
    FAILED_CHECK,
    NO_OWN_KERNEL,
    NOT_GENERAL,
    WEAK_PROBLEM,
    Finding,
    HardwareMatch,
    Judgement,
    Lease,
    RecordedFacts,
    Verdict,
)

_UNPROVEN: dict[ControlSubject, str] = {
    "timer": "its timer cannot be trusted",
    "honest_kernel": "it may reject an honest kernel",
    "faulty_kernel": "it may pass a faulty kernel",
}


def checked_samples(claim: Bundle, result: Bundle, lease: Lease) -> RawSamples:
    """The result's raw samples, if it answers the claim as the plan says, and in the same pass."""
    samples = v2.checked_samples(claim, result, lease)
    assert lease.plan is not None
    if not stated_pass(claim.protocol) == lease.plan.timed_pass == stated_pass(result.protocol):
        raise invalid(
            "The result must be measured in the claim's pass: forward, backward or full.",
            "protocol",
        )
    return samples


def is_sound(case: Case) -> bool:
    """Whether the result passed, and nothing on its host casts doubt on the check or the times."""
    return _status(case) == "passed" and not (_doubts_on_check(case) or _doubts_on_times(case))


def judge(case: Case) -> Judgement:
    """Give the verdict on a claim. The first step that applies decides."""
    facts = case.facts
    if facts is None:
        raise invalid("A verdict of version 3 must record the facts that it rests on.")
    elsewhere, distrusted = _is_other_hardware(case, facts), _doubts_on_check(case)
    by_check = None if distrusted else _by_check(case)
    obstacles = [] if by_check else [*distrusted, *_doubts_on_times(case)]
    if elsewhere:
        ruling = Verdict.OTHER_HARDWARE, [_hardware_differs(facts)]
        ruling[1].extend(distrusted or _check_elsewhere(case))
    elif by_check:
        ruling = by_check
    elif doubts := [*obstacles, *_doubts_on_claim(case, facts)]:
        ruling = Verdict.INCONCLUSIVE, doubts
    else:
        ruling = by_timing(case, facts)
    found = _with_figures(case, facts, ruling)
    keeps_rank = case.claim.environment.spec.software.framework is None
    remarks = list(_remarks(case, trusted=not obstacles))
    if keeps_rank and found.verdict is Verdict.SLOWER:
        remarks.append("The claim states no software versions, so this does not cost it its rank.")
    return replace(
        found,
        reasons=(*found.reasons, *remarks),
        rules=3,
        facts=facts,
        findings=() if distrusted else tuple(_findings(case, facts, elsewhere=elsewhere)),
        passed_check=case.samples.check.outcome == "passed" and not distrusted,
        hindered=bool(obstacles),
        keeps_rank=keeps_rank,
    )


def _status(case: Case) -> str:
    return case.result.run.spec.status


def _is_wrong(case: Case) -> bool:
    return _status(case) in common.WRONG_OUTPUT


def _is_weak(case: Case) -> bool:
    return bool(case.samples.details.weak and case.samples.ran.candidate)


def _cause(case: Case) -> str:
    return f"{_status(case)}: {case.samples.check.cause or 'no cause was given.'}"


def _failed_controls(case: Case, subject: ControlSubject) -> list[str]:
    return [
        f"The runner's host failed the control {control.name}, so {_UNPROVEN[subject]}. "
        f"{control.detail}"
        for control in case.samples.host.controls
        if (control.subject, control.outcome) == (subject, "failed")
    ]


def _doubts_on_check(case: Case) -> list[str]:
    """A rejection rests on honest kernels passing there, and a pass on faulty ones failing."""
    if not case.samples.ran.candidate:
        return []
    return _failed_controls(case, "honest_kernel" if _is_wrong(case) else "faulty_kernel")


def _doubts_on_times(case: Case) -> list[str]:
    """Why the result's times can neither confirm nor contradict any claim."""
    samples = case.samples
    if _status(case) != "passed":
        return ["It passed the check. No times were asked for."] * (_status(case) == UNTIMED)
    doubts = [f"The device was not healthy: {problem}" for problem in samples.unhealthy]
    if samples.busy:
        doubts.append(f"{samples.busy} So this timing cannot confirm or contradict the claim.")
    if samples.details.timing_doubt:
        doubts.append(samples.details.timing_doubt)
    return doubts + _failed_controls(case, "timer")


def _doubts_on_claim(case: Case, facts: RecordedFacts) -> Iterator[str]:
    if facts.hardware is HardwareMatch.SOME_VARIANT:
        yield f"{facts.claimed_card} has variants of different speed; the claim names none."
    if "SOURCE_CHANGED_SINCE_MEASURED" in case.findings:
        yield "The module changed after the claim was measured."


def _is_other_hardware(case: Case, facts: RecordedFacts) -> bool:
    claimed, used = case.claim.environment.spec.hardware, case.result.environment.spec.hardware
    # No recorded fact lets a CPU's result count for other hardware.
    foreign_cpu = used.form_factor == CPU_FORM_FACTOR and used.product != claimed.product
    return foreign_cpu or facts.hardware is HardwareMatch.OTHER


def _hardware_differs(facts: RecordedFacts) -> str:
    used = facts.measured_card
    if used == facts.claimed_card:
        return f"Measured on another model of {used} than the claim's, which says nothing about it."
    return f"Measured on {used}, which says nothing about a claim for {facts.claimed_card}."


def _may_be_honest(case: Case) -> bool:
    """Whether the mismatch has an innocent cause, or is within the claim's own tolerance."""
    wrong, theirs = case.samples.details.mismatch, not common.is_ours(case.claim.protocol)
    return bool(wrong and wrong.excuse) or (theirs and case.samples.check.outcome == "loose")


def _by_check(case: Case) -> Ruling | None:
    """The ruling that the outputs settle. A claim of our own harness fails by any mismatch."""
    if not _is_wrong(case):
        return (Verdict.INCONCLUSIVE, [WEAKNESS]) if _is_weak(case) else None
    wrong = case.samples.details.mismatch
    if not common.is_ours(case.claim.protocol):
        if _may_be_honest(case):
            doubt = (
                "Its outputs did not match, but the claim's harness may rightly have passed them."
            )
            return Verdict.INCONCLUSIVE, [doubt, _cause(case)]
        if wrong and wrong.is_varied:
            doubt = "It is right on the problem's own inputs and weights, but not on others."
            return Verdict.INCONCLUSIVE, [doubt, _cause(case)]
    return Verdict.INCORRECT, [_cause(case)]


def _check_elsewhere(case: Case) -> list[str]:
    details = case.samples.details
    if _is_wrong(case):
        return [f"Its outputs did not match there. {_cause(case)}"]
    if case.samples.check.outcome != "passed":
        return []
    passed = "It passed the check there, which does not show that it passes on the claimed GPU."
    if details.lines:
        passed += (
            f" One call ran {details.lines_run} of the {details.lines} lines in its functions."
        )
    return [passed, WEAKNESS] if _is_weak(case) else [passed]


def _findings(case: Case, facts: RecordedFacts, *, elsewhere: bool) -> Iterator[Finding]:
    details, card = case.samples.details, facts.measured_card
    ending = _how_to_repeat(case, facts, elsewhere=elsewhere)
    excused = _may_be_honest(case) and (elsewhere or not common.is_ours(case.claim.protocol))
    if _is_wrong(case) and not excused:
        seed = f" --seed {details.mismatch.seed}" if details.mismatch else ""
        yield Finding(FAILED_CHECK, f"A rerun on {card} found {_cause(case)}{ending}{seed}")
    if _is_weak(case):
        yield Finding(WEAK_PROBLEM, WEAKNESS)
    # These two go with a pass, but also rest on the host's treating an honest kernel fairly.
    if case.samples.check.outcome == "passed" and not _failed_controls(case, "honest_kernel"):
        found = {NOT_GENERAL: details.not_general, NO_OWN_KERNEL: details.no_own_kernel}
        for code, message in found.items():
            if message:
                yield Finding(code, f"Seen in a rerun on {card}. {message}{ending}")


def _how_to_repeat(case: Case, facts: RecordedFacts, *, elsewhere: bool) -> str:
    """The end of a finding's message, with a caveat if it was seen on other hardware."""
    caveat = f" On the claimed {facts.claimed_card} it may take another path through its code."
    device = "cuda" if case.samples.conditions.timer == CUDA_TIMER else "cpu"
    command = f"kledger measure --run {short(case.claim.run.digest)} --device {device}"
    return f"{caveat * elsewhere} To repeat it: {command}"


def _with_figures(case: Case, facts: RecordedFacts, ruling: Ruling) -> Judgement:
    conditions = compared_conditions(case, facts)
    if not (claimed := claimed_speedup(case.claim)):
        return common.judgement(case, ruling, **conditions)
    (verdict, reasons), band = ruling, case.tolerance * BAND_MULTIPLE
    counts = _status(case) == "passed" and not (_is_weak(case) or case.samples.details.timing_doubt)
    observed = tuple(paired_speedups(case.samples) if counts else ())
    if observed:
        reasons.append(f"The claim is {claimed:.2f}× ±{band * 100:g}%.")
    differences = common.differences(case, **conditions)
    found = Judgement(verdict, tuple(reasons), differences, band, 0.0, ())
    return replace(found, claimed_speedup=claimed, observed_speedups=observed)


def _remarks(case: Case, *, trusted: bool) -> Iterator[str]:
    samples = case.samples
    if samples.tf32_reset:
        yield samples.tf32_reset
    only_busy = samples.busy and len(_doubts_on_times(case)) == 1 and not _doubts_on_check(case)
    if (ratios := paired_speedups(samples)) and (trusted or only_busy) and not _is_weak(case):
        each = ", ".join(f"{ratio:.2f}×" for ratio in ratios)
        yield (
            f"Interleaved with its reference, its speed-up was {geometric_mean(ratios):.2f}× "
            f"(by process: {each})."
        )
