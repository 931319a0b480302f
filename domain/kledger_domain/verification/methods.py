"""Working out how a claim was measured, from its manifests and the history of its harness.

Imported protocols are inside digests and cannot be corrected, so this knowledge lives here instead.
Each verdict records the facts that it took from this module.
"""

from enum import StrEnum

from kledger_domain.bundles import Bundle
from kledger_domain.conditions import Conditions, Pass
from kledger_domain.manifests import BenchmarkProtocol, BenchmarkRun
from kledger_domain.verification.hardware import card_name, match
from kledger_domain.verification.protocols import (
    CUDA_TIMER,
    own_conditions,
    stated_pass,
    stated_tf32,
    timed_single_calls,
)
from kledger_domain.verification.samples import samples_of
from kledger_domain.verification.verdicts import ClockLock, RecordedFacts

TIMER_LABEL = "timer"
"""The label, in a run's metadata, that records its `Timer` where the protocol cannot."""
CUDA_L1_FAMILY = "cuda_l1"
"""The family of CUDA-L1's protocol, which checks in eval mode and times in training mode."""


class Timer(StrEnum):
    """Ways of timing that a protocol's `timer` does not tell apart."""

    COVERED = "kernelledger_covered"
    """Our timer, with repeated cache flushes that hide the launch latency."""
    FLUSHED = "kernelledger_flushed"
    IDLE = "kernelledger_idle"
    """Our timer, with the GPU idle when the call starts."""
    SINGLE_CALLS = "kernelledger_single_calls"
    """The first version of our CPU timer, which took one call for a sample, and not a batch."""
    IN_TURNS = "kernelledger_in_turns"
    """The same, for a reference that was interleaved with a candidate and had cold caches."""
    BATCHES_IN_TURNS = "kernelledger_batches_in_turns"
    """The present CPU timer, for such a reference."""
    KERNELBENCH_FLUSHED = "kernelbench_flushed"
    KERNELBENCH_UNFLUSHED = "kernelbench_unflushed"
    KERNELBENCH_UNKNOWN = "kernelbench_unknown"
    SOL_EVENTS = "sol_execbench_events"
    """SOL-ExecBench's original timer: the mean by CUDA events, starting from an idle GPU."""


_INTERLEAVED = (Timer.IN_TURNS, Timer.BATCHES_IN_TURNS)
_KERNELBENCH_FLUSHES_SINCE = "2025-12-15"  # Its commit 737c1eb.
# The date from which KernelBench cast every input tensor to the chosen precision, by protocol
# family (its commits b6c5259 and 2c3dbda).
_KERNELBENCH_CASTS_SINCE = {
    "kernelbench_baseline_timing": "2026-01-19",
    "kernelbench_evaluation": "2025-11-04",
}
# The hosts whose timings KernelBench published, all before it began to cast their inputs.
_UNFLUSHED_HOSTS = (
    *("H100_PCIe_LambdaLabs", "H100_together", "B200_together", "L40S_matx3", "L40S_modal"),
    *("A100_modal", "A100-80GB_modal", "A10G_modal", "L4_modal", "T4_modal"),
)
_FLUSHED_HOSTS = ("H100_Modal",)

_SOL_FAMILY = "sol_execbench"
_SOL_USES_CUPTI_SINCE = "2026-04-15T17:42:44"  # Its commit 8d2237d.
# The SM and memory clocks, in MHz, at which SOL-ExecBench's container locks each GPU model.
_SOL_CLOCKS = {"H100": (1410, 1593), "B200": (1500, 3996), "A100": (1065, 1215)}


def known_pass(protocol: BenchmarkProtocol) -> Pass | None:
    """The pass that a protocol times; None unless it is ours, KernelBench's or CUDA-L1's."""
    if stated_tf32(protocol) is not None:
        return stated_pass(protocol)
    family = protocol.spec.comparability and protocol.spec.comparability.family
    return "forward" if family in (CUDA_L1_FAMILY, *_KERNELBENCH_CASTS_SINCE) else None


def _family_of(claim: Bundle) -> str | None:
    comparability = claim.protocol.spec.comparability
    return comparability.family if comparability else None


def _host_of(run: BenchmarkRun) -> str:
    native = run.spec.source_native
    return ((native and native.benchmark) or "").partition("/baseline_time")[0]


def conditions_of(claim: Bundle) -> Conditions:
    """The conditions under which a claim's own harness ran it, apart from the precision."""
    return own_conditions(claim.protocol) or Conditions(
        eval_mode=_family_of(claim) == CUDA_L1_FAMILY,
        cast_inputs=_kernelbench_cast_inputs(claim),
        cover_launch=False,
        idle_start=timer_of(claim) == Timer.SOL_EVENTS,
    )


def timer_of(claim: Bundle) -> str:
    """The `Timer` that made a claim, or else the timer that its protocol states."""
    stated, family = claim.protocol.spec.measurement.timer, _family_of(claim)
    if stated == CUDA_TIMER and (own := own_conditions(claim.protocol)):
        return (
            Timer.IDLE if own.idle_start else Timer.COVERED if own.cover_launch else Timer.FLUSHED
        )
    if stated == CUDA_TIMER and family in _KERNELBENCH_CASTS_SINCE:
        return kernelbench_timer(claim.run)
    if family == _SOL_FAMILY and claim.run.spec.observed_at < _SOL_USES_CUPTI_SINCE:
        return Timer.SOL_EVENTS
    if (label := (claim.run.metadata.labels or {}).get(TIMER_LABEL)) in _INTERLEAVED:
        return Timer(label)
    return Timer.SINGLE_CALLS if timed_single_calls(claim.protocol) else stated


def kernelbench_timer(run: BenchmarkRun) -> Timer:
    """Which of KernelBench's two timers measured a run. Both have the same protocol manifest.

    An old file may be copied into a newer checkout, so any sign of the old timer wins.
    """
    recorded = (run.metadata.labels or {}).get(TIMER_LABEL)
    if (
        recorded == Timer.KERNELBENCH_UNFLUSHED
        or _host_of(run) in _UNFLUSHED_HOSTS
        or run.spec.observed_at < _KERNELBENCH_FLUSHES_SINCE
    ):
        return Timer.KERNELBENCH_UNFLUSHED
    if recorded == Timer.KERNELBENCH_FLUSHED or _host_of(run) in _FLUSHED_HOSTS:
        return Timer.KERNELBENCH_FLUSHED
    return Timer.KERNELBENCH_UNKNOWN


def _kernelbench_cast_inputs(claim: Bundle) -> bool:
    run, since = claim.run, _KERNELBENCH_CASTS_SINCE.get(_family_of(claim) or "")
    if since is None or run.spec.observed_at < since:
        return False
    from_old_checkout = (run.metadata.labels or {}).get(TIMER_LABEL) == Timer.KERNELBENCH_UNFLUSHED
    if from_old_checkout and since > _KERNELBENCH_FLUSHES_SINCE:
        return False
    return _host_of(run) not in (*_UNFLUSHED_HOSTS, *_FLUSHED_HOSTS)


def _clock_lock(claim: Bundle) -> ClockLock | None:
    """The clocks at which a claim's GPU was locked, or may have been."""
    if (samples := samples_of(claim)) and (clocks := samples.host.clocks):
        return ClockLock(clocks.sm_mhz, clocks.memory_mhz) if clocks.locked else None
    statements = (claim.environment.spec.settings, claim.protocol.spec.device_policy)
    locked = next((s.clocks_locked for s in statements if s and s.clocks_locked is not None), None)
    if _family_of(claim) == _SOL_FAMILY and locked is not False:
        for model, (sm, memory) in _SOL_CLOCKS.items():
            if model in claim.environment.spec.hardware.product:
                return ClockLock(sm, memory, certain=bool(locked))
    return ClockLock() if locked else None


def facts_about(claim: Bundle, result: Bundle) -> RecordedFacts:
    """Look up the GPU names, timer and clocks that a verdict must record.

    The claim's bundle must include its raw samples, if it has any.
    """
    claimed, used = claim.environment.spec.hardware, result.environment.spec.hardware
    timer, then, now = timer_of(claim), samples_of(claim), samples_of(result)
    return RecordedFacts(
        card_name(claimed.label),
        card_name(used.label),
        match(used, claimed),
        timer,
        timed_in_other_mode=_family_of(claim) == CUDA_L1_FAMILY,
        claimed_statistic="mean" if timer == Timer.SOL_EVENTS else None,
        claimed_lock=_clock_lock(claim),
        same_device=bool(then and now and then.device.uuid == now.device.uuid),
        claimed_time_in_doubt=bool(then and (then.busy or then.details.timing_doubt)),
        claimed_reference_ns=then.reference_ns if then else None,
    )
