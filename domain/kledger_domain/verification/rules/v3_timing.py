"""The part of version 3 that holds a rerun's times against a claimed time or speed-up.

A time outside the band contradicts the claim only beyond all that is known to differ between the
two measurements: the timers, the hosts, the clocks and the power limits.
"""

import math
from collections.abc import Iterator
from statistics import median

from kledger_domain.units import duration
from kledger_domain.verification.methods import Timer
from kledger_domain.verification.protocols import CPU_TIMER, CUDA_TIMER, CUPTI_TIMER
from kledger_domain.verification.rules import common
from kledger_domain.verification.rules.common import BAND_MULTIPLE, Case, Ruling, claimed_speedup
from kledger_domain.verification.stalls import paired_speedups
from kledger_domain.verification.verdicts import RecordedFacts, Verdict

# KernelBench's first timer had the launch inside its window, which adds time, and left the inputs
# in the L2 cache, which saves some.
_TIMERS_DIFFER_NS = 100_000
# A call that is shorter than this is timed in a batch on a CPU, with other data in the caches.
_BATCHES_DIFFER_NS = 2_000_000
# CUPTI reads the span of the kernels alone. Two events around them also hold their own cost.
_EVENTS_ADD_NS = 10_000
# A call is host-bound if the GPU is idle for longer than both of these.
_IDLE_SHARE, _IDLE_NS = 0.2, 20_000
# The least that one cache flush hides of a launch.
_ONE_FLUSH_NS = 80_000
# How much slower one host may launch than another.
_HOSTS_DIFFER = 2
# A submitter wrote the claim's clocks, power limit and reference, so each explains at most this.
_MOST_STATED_FACTOR = 2
_CACHE_FLUSH: dict[str, str] = {
    Timer.KERNELBENCH_UNFLUSHED: "off",
    Timer.KERNELBENCH_FLUSHED: "on",
    Timer.SOL_EVENTS: "on",
}
_CONTRADICTIONS = (Verdict.SLOWER, Verdict.FASTER)


def by_timing(case: Case, facts: RecordedFacts) -> Ruling:
    """The ruling by where the processes' figures lie against the band around the claim."""
    speedup = claimed_speedup(case.claim)
    verdict, reasons = _by_speedup(case, facts, speedup) if speedup else _by_time(case, facts)
    doubts = [*_host_bound(case, facts), *_undecided_timer(case)]
    if verdict in _CONTRADICTIONS and doubts:
        return _unsettled(verdict, doubts)
    return verdict, reasons


def _unsettled(verdict: Verdict, doubts: list[str]) -> Ruling:
    outcome = f"Every process was {verdict.lower()} than claimed, but the claim may still be true."
    return Verdict.INCONCLUSIVE, [outcome, *doubts]


def _by_time(case: Case, facts: RecordedFacts) -> Ruling:
    verdict, reasons = common.by_timing(case)
    if verdict not in _CONTRADICTIONS:
        return verdict, reasons
    slower = verdict is Verdict.SLOWER
    edge = case.claimed[1] * (1 + case.tolerance if slower else 1 - case.tolerance)
    factors = [*_speed_factors(case, facts, slower=slower), *_drift(case, facts, slower=slower)]
    allowances = list(_allowances(case, facts, slower=slower))
    factor, slack = math.prod(f for f, _ in factors), sum(ns for ns, _ in allowances)
    if slower:
        beyond = min(case.observed) > edge * factor + slack
    else:
        beyond = max(case.observed) < edge / factor - slack
    explanations = [why for _, why in (*factors, *allowances)]
    return (verdict, reasons) if beyond else _unsettled(verdict, explanations)


def _by_speedup(case: Case, facts: RecordedFacts, claimed: float) -> Ruling:
    samples = case.samples
    if facts.timed_in_other_mode and samples.details.mode_matters is not False:
        reason = (
            "The claim was timed in training mode, but checked and rerun in eval mode. Its "
            "reference may do different work in the two, as with dropout or batch norm."
        )
        return Verdict.INCONCLUSIVE, [reason]
    observed, half = paired_speedups(samples), claimed * case.tolerance * BAND_MULTIPLE
    low, high = claimed - half, claimed + half
    if low <= min(observed) and max(observed) <= high:
        return Verdict.CONFIRMED, ["Reproduced: every process's speed-up lay inside the band."]
    if max(observed) >= low and min(observed) <= high:
        return Verdict.INCONCLUSIVE, ["The processes disagree: only some lay inside the band."]
    # Another clock can move either side alone, as when only one of them is compute-bound.
    factors = [f for slower in (True, False) for f in _speed_factors(case, facts, slower=slower)]
    factor, slack, doubts = math.prod(f for f, _ in factors), 0, [why for _, why in factors]
    if samples.conditions.timer == CUDA_TIMER:
        slack = _TIMERS_DIFFER_NS + max(process.cover_ns for process in samples.telemetry)
        doubts.append(
            "This timer flushes the cache and hides the launch latency, and the claim's may not. "
            f"That can move either side's time by up to {duration(slack)}."
        )
    sides = zip(samples.reference_by_process, samples.by_process, observed, strict=True)
    times = [(max(median(base), 1), max(median(own), 1), ratio) for base, own, ratio in sides]
    if all(ratio * (1 + slack / base) * factor < low for base, _, ratio in times):
        return Verdict.SLOWER, ["Not reproduced: every process had less speed-up than claimed."]
    if all(ratio / (1 + slack / own) / factor > high for _, own, ratio in times):
        return Verdict.FASTER, ["Not reproduced: every process had more speed-up than claimed."]
    return _unsettled(Verdict.SLOWER if max(observed) < low else Verdict.FASTER, doubts)


def _undecided_timer(case: Case) -> Iterator[str]:
    for control in case.samples.host.controls:
        if (control.subject, control.outcome) == ("timer", "undecided"):
            yield f"The runner has not yet passed the control {control.name}. {control.detail}"


def _host_bound(case: Case, facts: RecordedFacts) -> Iterator[str]:
    """Why the call's time, or its reference's, is set by the host and not by the GPU."""
    samples = case.samples
    if facts.same_device or samples.conditions.timer != CUDA_TIMER:
        return
    # Only the first process is profiled.
    first = samples.telemetry[0]
    sides = [("call", samples.by_process[0], first.launch_ns, first.gpu_busy_ns)]
    if claimed_speedup(case.claim):
        theirs = first.reference_ns, first.reference_launch_ns, first.reference_gpu_busy_ns
        sides.append(("reference's call", *theirs))
    for side, times, launch, busy in sides:
        ns, exposed = median(times), launch - max(first.cover_ns, _ONE_FLUSH_NS)
        if busy is None and exposed > ns / 2:
            sign = f"the host took {duration(launch)} to launch it"
        elif busy is not None and exposed > 0 and ns - busy > max(_IDLE_SHARE * ns, _IDLE_NS):
            sign = f"the GPU was busy for only {busy / ns:.0%} of it"
        else:
            continue
        yield f"The {side} is host-bound: {sign}. Its time depends on the host's launch speed."


def _allowances(case: Case, facts: RecordedFacts, *, slower: bool) -> Iterator[tuple[float, str]]:
    """Each difference from the claim's harness or host, with the nanoseconds it can explain."""
    timer, telemetry = facts.claimed_timer, case.samples.telemetry
    if timer in (Timer.KERNELBENCH_UNFLUSHED, Timer.KERNELBENCH_UNKNOWN):
        was = "was" if timer == Timer.KERNELBENCH_UNFLUSHED else "may have been"
        why = f"The claim {was} made with KernelBench's timer of before 2025-12-15, which flushed "
        why += "no cache and included the launch latency. The two timers differ by up to "
        yield _TIMERS_DIFFER_NS, f"{why}{duration(_TIMERS_DIFFER_NS)}."
    if timer in (Timer.SOL_EVENTS, Timer.IDLE) and not facts.same_device:
        why = "The claim's timer includes the launch latency, which differs between hosts by up to "
        yield _TIMERS_DIFFER_NS, f"{why}{duration(_TIMERS_DIFFER_NS)}."
    if slower and timer == CUPTI_TIMER:
        why = (
            "The claim was traced by CUPTI, which leaves out the time that CUDA events add: up to "
        )
        yield _EVENTS_ADD_NS, f"{why}{duration(_EVENTS_ADD_NS)}."
    if case.samples.tf32_reset and not common.is_ours(case.claim.protocol):
        yield math.inf, "The claim's harness may have left the module's own TF32 flags in force."
    if timer in (Timer.SINGLE_CALLS, Timer.IN_TURNS) and case.samples.conditions.timer == CPU_TIMER:
        why = (
            "The claim timed single calls, and this timer times batches on different inputs. That "
        )
        yield _BATCHES_DIFFER_NS, f"{why}can move a short call by {duration(_BATCHES_DIFFER_NS)}."
    if slower:
        return
    if facts.claimed_time_in_doubt:
        yield math.inf, "The claim's own samples say that its host was busy, or its times in doubt."
    hidden = max(min(process.launch_ns, process.cover_ns) for process in telemetry)
    if hidden and timer != Timer.COVERED:
        why = f"This timer hid up to {duration(hidden)} of launch latency"
        yield hidden, f"{why}, which the claim's timer may have included."
    launch = max(p.launch_ns - max(p.cover_ns, _ONE_FLUSH_NS) for p in telemetry)
    if (wait := _HOSTS_DIFFER * launch - max(case.observed)) > 0 and not facts.same_device:
        yield wait, "On a host that launches kernels half as fast, the call would be host-bound."
    if timer in (Timer.IN_TURNS, Timer.BATCHES_IN_TURNS):
        yield math.inf, "The claim was interleaved with a candidate, which cools a CPU's caches."


def _speed_factors(
    case: Case, facts: RecordedFacts, *, slower: bool
) -> Iterator[tuple[float, str]]:
    """By what factors the clocks and the power limits can make the rerun slower, or else faster."""
    lock, clocks = facts.claimed_lock, case.samples.host.clocks
    factor = 1.0
    if clocks and clocks.sm_mhz and (clocks.locked if slower else lock):
        then = (lock.sm_mhz, lock.memory_mhz) if lock else (0, 0)
        now, top = (clocks.sm_mhz, clocks.memory_mhz), (clocks.max_sm_mhz, clocks.max_memory_mhz)
        if slower:
            highest = then if lock and lock.certain and lock.sm_mhz else top
            pairs = zip(map(min, highest, top), now, strict=True)
            factor = max((a / b for a, b in pairs if b), default=1)
        else:
            ratios = [a / b for a, b in zip(now, then, strict=True) if b]
            factor = min(max(ratios, default=math.inf), _MOST_STATED_FACTOR)
    elif lock and not slower:
        factor = _MOST_STATED_FACTOR
    if factor > 1:
        yield factor, _explained("clocks", *_clocks_in_words(case, facts), factor)
    claimed, used = _power_limits(case)
    if claimed and used and (factor := claimed / used if slower else used / claimed) > 1:
        factor = min(factor, _MOST_STATED_FACTOR) if _stated_power_limit(case) else factor
        yield factor, _explained("power limits", f"{claimed:g} W", f"{used:g} W", factor)


def _drift(case: Case, facts: RecordedFacts, *, slower: bool) -> Iterator[tuple[float, str]]:
    """How far a CPU's speed has moved. It states no clock, so the interleaved reference tells."""
    then, now = facts.claimed_reference_ns, case.samples.reference_ns
    on_cpu = case.samples.conditions.timer == CPU_TIMER
    if on_cpu and then and now and (factor := now / then if slower else then / now) > 1:
        factor = min(factor, _MOST_STATED_FACTOR)
        yield factor, _explained("reference's times", duration(then), duration(now), factor)


def _explained(what: str, then: str | None, now: str | None, factor: float) -> str:
    return (
        f"The {what} differ ({then or 'unknown'} in the claim; {now or 'unknown'} in the rerun), "
        f"which can change a time by a factor of up to {factor:.2f}."
    )


def _stated_power_limit(case: Case) -> float | None:
    statements = (case.claim.environment.spec.settings, case.claim.protocol.spec.device_policy)
    return next((s.power_limit_watts for s in statements if s and s.power_limit_watts), None)


def _power_limits(case: Case) -> tuple[float | None, float | None]:
    """The claim's, which is the GPU's default unless stated, and the rerun's."""
    used = case.result.environment.spec.settings
    claimed = _stated_power_limit(case) or case.samples.host.default_power_limit_watts
    return claimed, used.power_limit_watts if used else None


def _clocks_in_words(case: Case, facts: RecordedFacts) -> tuple[str | None, str | None]:
    lock, clocks, then, now = facts.claimed_lock, case.samples.host.clocks, None, None
    if lock:
        then = "locked" if lock.certain else "probably locked"
        then += f" at {lock.sm_mhz} MHz" if lock.sm_mhz else ""
    if clocks:
        now = f"{'locked' if clocks.locked else 'unlocked,'} at {clocks.sm_mhz} MHz"
    return then, now


def compared_conditions(case: Case, facts: RecordedFacts) -> dict[str, tuple[object, object]]:
    """Further conditions to list where they differ, each as the claim's and the rerun's."""
    found: dict[str, tuple[object, object]] = {}
    conditions, clocks = case.samples.conditions, case.samples.host.clocks
    if flush := _CACHE_FLUSH.get(facts.claimed_timer):
        found["cache_flush"] = flush, "on" if conditions.cache_flush else "off"
    if facts.claimed_timer == Timer.SOL_EVENTS:
        found["timer"] = CUDA_TIMER, conditions.timer
    if facts.timed_in_other_mode:
        found["mode_of_timing"] = "training", "eval"
    if facts.claimed_lock or (clocks and clocks.locked):
        found["clocks"] = _clocks_in_words(case, facts)
    claimed, used = _power_limits(case)
    if used and claimed != used:
        stated = _stated_power_limit(case)
        found["power_limit"] = stated and f"{stated:g} W", f"{used:g} W"
    return found
