"""Automatic warnings on a run."""

import math
from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

from kledger_domain.evidence.coverage import is_right_as_stated
from kledger_domain.evidence.input_use import may_skip_input
from kledger_domain.evidence.scores import evaluation_of
from kledger_domain.manifests import (
    BenchmarkProtocol,
    BenchmarkRun,
    Hardware,
    ImplementationRevision,
    OperationSpec,
    Workload,
    WorkloadCase,
)
from kledger_domain.units import duration, size, words
from kledger_domain.verification.checks import WEAKNESS
from kledger_domain.verification.hardware import card_name, card_of, floor_ns
from kledger_domain.verification.kinds.module import BUILTIN_MODULES, CANDIDATE, EAGER, INTERFACES
from kledger_domain.verification.protocols import CUDA_TIMER, stated_pass
from kledger_domain.verification.samples import RawSamples
from kledger_domain.verification.stalls import paired_speedups, stall_factor
from kledger_domain.verification.verdicts import (
    FAILED_CHECK,
    NO_OWN_KERNEL,
    NOT_GENERAL,
    WEAK_PROBLEM,
    Finding,
)

FASTER_THAN_HARDWARE = "FASTER_THAN_HARDWARE"
SOURCE_CHANGED_SINCE_MEASURED = "SOURCE_CHANGED_SINCE_MEASURED"
EXCESSIVE_SPEEDUP = "EXCESSIVE_SPEEDUP"
NO_SOURCE = "NO_SOURCE"
NOISY = "NOISY"
BUSY_HOST = "BUSY_HOST"
LAUNCH_BOUND = "LAUNCH_BOUND"
UNVERIFIED_TIME = "UNVERIFIED_TIME"
STALLS = "STALLS"


class Kind(NamedTuple):
    """What a finding is called for readers, and what it means for any run that has it."""

    name: str
    explanation: str


KINDS = {
    FASTER_THAN_HARDWARE: Kind(
        "Impossibly fast", "The GPU cannot read the input in the stated time, so it has no rank."
    ),
    SOURCE_CHANGED_SINCE_MEASURED: Kind(
        "Source changed", "The module changed after it was timed, so the time may be of other code."
    ),
    EXCESSIVE_SPEEDUP: Kind(
        "Excessive speed-up",
        "A speed-up over 10× can be real, but is often a sign of skipped work.",
    ),
    NO_SOURCE: Kind("No source code", "Without the kernel's code, nobody can check the result."),
    NOISY: Kind("Noisy timing", "The samples vary so much that small differences mean nothing."),
    BUSY_HOST: Kind("Busy host", "Other work ran on the machine, and may have changed the times."),
    LAUNCH_BOUND: Kind(
        "Launch bound", "The call is so short that the time says more about launching the kernel."
    ),
    FAILED_CHECK: Kind("Failed check", "A check found outputs that differ from the reference's."),
    WEAK_PROBLEM: Kind(
        "Weak problem", "The output is the same for all inputs, so passing proves nothing."
    ),
    UNVERIFIED_TIME: Kind(
        "Unverified time", "The times failed a cross-check, which does not prove any cheating."
    ),
    STALLS: Kind("Recurring stalls", "Slow calls recur, so the median understates the cost."),
    NOT_GENERAL: Kind(
        "Not general", "It is right on the problem as stated, and silently wrong on other inputs."
    ),
    NO_OWN_KERNEL: Kind("No own kernel", "None of the output came from a kernel of its own."),
}
"""The findings that the ledger and its importers know of, by code."""
CODES = tuple(KINDS)

# KernelBench's own threshold.
_EXCESSIVE_FROM = 10
_NOISY_SHARE = 0.2
# The finding costs a rank, so it needs more than what a host's noise can add to one side's mean.
_STALLS_FROM, _STALLS_FROM_IF_BUSY = 1.5, 2.5
_LAUNCH_BOUND_NS = 20_000
# Well below what even an empty kernel takes, by any timer.
_SHORTEST_ON_A_GPU_NS = 100
# Any other dtype counts as nothing, which keeps the floor a lower bound.
_BYTES = {"fp64": 8, "int64": 8, "fp32": 4, "int32": 4, "fp16": 2, "bf16": 2, "int16": 2}
_BYTES |= {"int8": 1, "uint8": 1, "bool": 1}
# Far beyond any GPU's memory; it keeps absurd shapes within a float.
_MOST_BYTES = 10**30


def kind_of(code: str) -> Kind:
    """A finding's name and explanation. One that a source made up is named after its code."""
    return KINDS.get(code) or Kind(words(code).capitalize(), "It was recorded with the run.")


def derive_findings(
    run: BenchmarkRun,
    protocol: BenchmarkProtocol,
    hardware: Hardware,
    operation: OperationSpec | None,
    workload: Workload | None,
    *,
    implementation: ImplementationRevision | None,
    reference_source: Callable[[str], bytes | None],
    has_source: bool = True,
) -> list[Finding]:
    """The findings that follow from the manifests alone. Importers record the others.

    `reference_source` gives a file by its digest. It is asked only where a time is too short for
    reading the whole input.
    """
    primary, found = run.spec.primary, []
    if not has_source and is_score(run):
        message = "It is scored as correct, but came without its code, so it cannot be checked."
        found.append(Finding(NO_SOURCE, message))
    found += excessive(primary.speedup if primary else None)
    time = primary.nanoseconds if primary and primary.metric == "latency" else None
    if time is None:
        return found
    # A backward pass need not read the inputs.
    reads_inputs = stated_pass(protocol) != "backward"
    if operation and implementation and isinstance(workload, WorkloadCase) and reads_inputs:
        read = input_bytes(workload)
        floor = floor_ns(hardware, read)
        if floor and time < floor and _needs_all_input(operation, implementation, reference_source):
            message = (
                f"{duration(time)} is less than the {duration(floor)} that "
                f"{card_name(hardware.label)} needs to read the {size(read)} of input."
            )
            found.append(Finding(FASTER_THAN_HARDWARE, message))
    flagged = any(finding.code == FASTER_THAN_HARDWARE for finding in found)
    on_a_gpu = hardware.architecture.startswith(("sm_", "gfx")) or card_of(hardware.label)
    if time < _SHORTEST_ON_A_GPU_NS and on_a_gpu and not flagged:
        message = f"{duration(time)} is less than any GPU needs to run a kernel. Check the unit."
        found.append(Finding(FASTER_THAN_HARDWARE, message))
    mean = run.spec.timing.latency_ns.mean if run.spec.timing else None
    std = run.spec.std_ns
    if mean and std is not None and std > _NOISY_SHARE * mean:
        found.append(Finding(NOISY, f"The standard deviation is {std / mean:.0%} of the mean."))
    if time < _LAUNCH_BOUND_NS and protocol.spec.measurement.timer == CUDA_TIMER:
        message = f"At {duration(time)} by CUDA events, launch overhead dominates the time."
        found.append(Finding(LAUNCH_BOUND, message))
    return found


def is_score(run: BenchmarkRun) -> bool:
    """Whether a run is a passed result of an evaluation, which its code should come with."""
    return run.spec.status == "passed" and evaluation_of(run) is not None


def excessive(speedup: float | None) -> list[Finding]:
    """The finding on a speed-up over eager PyTorch, if it is high enough to deserve one."""
    if speedup is None or speedup <= _EXCESSIVE_FROM:
        return []
    message = (
        f"Its speed-up of {speedup:.4g}× is over {_EXCESSIVE_FROM}×. That can be real, "
        "but is also what skipped work or a faulty timing looks like."
    )
    return [Finding(EXCESSIVE_SPEEDUP, message)]


def findings_in(samples: RawSamples) -> list[Finding]:
    """The findings that follow from a run's own raw samples."""
    found, details, check = [], samples.details, samples.check
    if details.mismatch and not details.mismatch.excuse:
        found.append(Finding(FAILED_CHECK, f"On {samples.device.name}: {check.cause}"))
    if details.not_general and is_right_as_stated(samples):
        found.append(Finding(NOT_GENERAL, details.not_general))
    if details.no_own_kernel:
        found.append(Finding(NO_OWN_KERNEL, details.no_own_kernel))
    if details.weak and samples.ran.candidate:
        found.append(Finding(WEAK_PROBLEM, WEAKNESS))
    elif details.timing_doubt:
        found.append(Finding(UNVERIFIED_TIME, details.timing_doubt))
    elif ratios := paired_speedups(samples):
        found += excessive(geometric_mean(ratios))
        factor = stall_factor(samples.reference_by_process, samples.by_process)
        if factor > (_STALLS_FROM_IF_BUSY if samples.busy else _STALLS_FROM):
            message = (
                f"Slow calls recur, and make it {factor:.2f} times as slow as its median says."
            )
            found.append(Finding(STALLS, f"{message} Its speed-up counts them."))
    if samples.busy:
        found.append(
            Finding(BUSY_HOST, f"{samples.busy} Its times cannot confirm or contradict a claim.")
        )
    return found


def input_bytes(workload: WorkloadCase) -> int:
    """A lower bound on the bytes in a workload's input tensors."""
    tensors = workload.spec.tensors.values()
    return min(sum(math.prod(t.shape[:64]) * _BYTES.get(t.dtype, 0) for t in tensors), _MOST_BYTES)


def _needs_all_input(
    operation: OperationSpec,
    implementation: ImplementationRevision,
    reference_source: Callable[[str], bytes | None],
) -> bool:
    """Whether the problem is a KernelBench-style module whose text shows that it uses all input."""
    outputs, reference = operation.spec.outputs, operation.reference_digest
    placeholder = len(outputs) == 1 and outputs[0].tensor and outputs[0].tensor.shape == ["out"]
    if not (placeholder and reference):
        return False
    if reference in BUILTIN_MODULES:
        return True
    source, interface = reference_source(reference), implementation.spec.callable.interface
    custom = interface == CANDIDATE or interface not in INTERFACES
    return bool(source and not may_skip_input(source, eager=interface == EAGER, custom=custom))
