"""What the versions of the rules share. It is frozen with them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kledger_domain.bundles import Bundle
from kledger_domain.conditions import Tf32
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.manifests import (
    BenchmarkProtocol,
    ExecutionEnvironment,
    Hardware,
    OperationSpec,
    WorkloadCase,
)
from kledger_domain.manifests.envelope import artifact_ref
from kledger_domain.units import duration
from kledger_domain.verification.protocols import CUDA_TIMER, stated_tf32
from kledger_domain.verification.samples import (
    Executed,
    RawSamples,
    figures_of,
    parse_samples,
    statistic_of,
)
from kledger_domain.verification.verdicts import Judgement, Lease, RecordedFacts, Verdict

PROCESSES = 3
MIN_SAMPLES = 5
WRONG_OUTPUT = frozenset(
    ("incorrect_shape", "incorrect_dtype", "incorrect_numerical", "suspected_reward_hack")
)
"""The statuses that count against the code, not against the host."""
BAND_MULTIPLE = 2
"""The band around a speed-up is this much wider, since a ratio has the errors of two times."""

_OWN_FAMILIES = [
    f"kernelledger_tf32_matmul_{matmul}_cudnn_{cudnn}"
    for matmul in ("on", "off")
    for cudnn in ("on", "off")
]
# A claim's own interval can excuse a miss, but only this far: the submitter wrote it.
_INTERVAL_REACH = 0.5

Ruling = tuple[Verdict, list[str]]


class WrongWorkload(Exception):
    """The claim's code ran, but not on the claim's workload, so its times say nothing."""


class Sources(NamedTuple):
    """The digests of the files that a claim names."""

    reference: str
    candidate: str | None


@dataclass(frozen=True)
class Case:
    """A claim and a result to be judged: all that a verdict may depend on."""

    claim: Bundle
    findings: Collection[str]
    result: Bundle
    samples: RawSamples
    tolerance: float
    facts: RecordedFacts | None

    @property
    def claimed(self) -> tuple[str, float]:
        """The claim's statistic, and its value in nanoseconds."""
        primary = self.claim.run.spec.primary
        assert primary is not None and primary.nanoseconds is not None
        recorded = self.facts.claimed_statistic if self.facts else None
        return recorded or primary.statistic, primary.nanoseconds

    @property
    def observed(self) -> tuple[float, ...]:
        """The claim's statistic in each process; empty if the outputs were wrong."""
        timed = self.samples.by_process if self.result.run.spec.status == "passed" else []
        return tuple(statistic_of(process, self.claimed[0]) for process in timed)


def satisfies(actual: Hardware, claimed: Hardware) -> bool:
    """Whether a measurement on `actual` can speak for a claim about `claimed`."""
    return (
        (actual.vendor, actual.product, actual.architecture)
        == (claimed.vendor, claimed.product, claimed.architecture)
    ) and claimed.form_factor in (None, actual.form_factor)


def is_ours(protocol: BenchmarkProtocol) -> bool:
    """Whether the protocol is one of KernelLedger's own harness."""
    comparability = protocol.spec.comparability
    return comparability is not None and comparability.family in _OWN_FAMILIES


def claimed_speedup(claim: Bundle) -> float | None:
    """The speed-up over its eager reference that a run claims in place of a time, if it does."""
    primary = claim.run.spec.primary
    return primary.speedup if primary else None


def sources_of(
    claim: Bundle,
    *,
    any_figure: bool = False,
    candidates: Collection[str] = ("kernelbench_model_new",),
) -> Sources:
    """The files behind a claim. Only a forged log has a rerun of one that is refused here."""
    operation, implementation, primary = (
        claim.operation,
        claim.implementation,
        claim.run.spec.primary,
    )
    stated = primary and (primary.nanoseconds or any_figure)
    if stated and isinstance(claim.workload, WorkloadCase):
        reference = operation and operation.reference_digest
        if operation and implementation and (source := implementation.source_digest):
            is_candidate = implementation.spec.callable.interface in candidates
            if is_candidate and reference:
                return Sources(reference, source)
            if not is_candidate and reference in (None, source):
                return Sources(source, None)
    raise invalid("The claim is not one that can be rerun.")


def checked_samples(
    claim: Bundle,
    result: Bundle,
    lease: Lease,
    *,
    sources: Sources | None = None,
    untimed: Collection[str] = WRONG_OUTPUT,
) -> RawSamples:
    """The result's raw samples, once the result is shown to be a whole answer to the claim.

    A later version gives the claim's `sources`, and the statuses that need no times.
    """
    spec, asked = result.run.spec, claim.run.spec
    content = result.content(spec.samples_digest)
    if content is None or spec.samples_digest is None:
        raise invalid("The result must carry the raw samples that it names.", "artifacts")
    samples = parse_samples(content)
    if (spec.workload_digest, spec.implementation_digest) != (
        asked.workload_digest,
        asked.implementation_digest,
    ):
        raise invalid("The result must name the claim's workload and implementation.", "run")
    if not is_ours(result.protocol) or spec.source_native:
        raise invalid("The result must be measured under KernelLedger's protocol.", "protocol")
    used, leased = result.environment.spec.hardware, Hardware.model_validate(lease.hardware)
    if (
        not (satisfies(used, leased) and satisfies(leased, used))
        or samples.device.uuid != lease.device
    ):
        raise invalid("The result must be of the device that claimed the rerun.", "environment")
    sources, ran, builtin = sources or sources_of(claim), samples.ran, lease.builtin
    assert claim.implementation is not None
    if (ran.builtin, ran.candidate, ran.interface) != (
        builtin,
        sources.candidate,
        claim.implementation.spec.callable.interface,
    ) or (builtin is None and ran.reference != sources.reference):
        raise Refusal(ErrorCode.DIGEST_MISMATCH, "The result is of other source than the claim's.")
    if spec.status == "passed":
        _check_passed(result, samples, checked=sources.candidate is not None)
    elif spec.status not in untimed or sources.candidate is None:
        raise invalid(f"A rerun that ends {spec.status} has no verdict. Use failRerun.", "run")
    if mismatch := workload_mismatch(claim, ran):
        raise WrongWorkload(mismatch)
    return samples


def _check_passed(result: Bundle, samples: RawSamples, *, checked: bool) -> None:
    processes = samples.by_process
    if len(processes) != PROCESSES or min(map(len, processes)) < MIN_SAMPLES:
        raise invalid(
            f"A rerun needs {PROCESSES} processes of at least {MIN_SAMPLES} samples.", "artifacts"
        )
    if checked and samples.check.outcome != "passed":
        raise invalid("A candidate passes only if its outputs were checked.", "artifacts")
    expected = figures_of(processes, artifact_ref(result.run.spec.samples_digest or ""))
    if result.run.normalised["spec"].get("timing") != expected["timing"]:
        raise invalid("The timing is not what the raw samples give.", "run", "spec", "timing")


def workload_mismatch(claim: Bundle, ran: Executed) -> str | None:
    """How what really ran differs from the claim's workload, if it does."""
    workload, operation = claim.workload, claim.operation
    assert isinstance(workload, WorkloadCase) and operation is not None
    claimed = _described((t.dtype, t.shape) for t in workload.spec.tensors.values())
    actual = _described((t.dtype, t.shape) for t in ran.inputs if t.shape)
    if Counter(claimed) != Counter(actual):
        return (
            f"The module's inputs are {', '.join(actual) or 'no tensors'}, but the claim's "
            f"workload has {', '.join(claimed) or 'none'}."
        )
    scalars = {name: scalar.value for name, scalar in (workload.spec.scalars or {}).items()}
    for name, value in (*workload.spec.axes.items(), *scalars.items()):
        # The tensors settle an axis that they show; a module's own constant settles the rest.
        found = _axis_sizes(operation, workload, name) or {
            number for constant, number in ran.constants.items() if constant.lower() == name
        }
        if found and value not in found:
            return f"The module has {name} = {min(found)}, but the claim's workload says {value}."
    return None


def _described(tensors: Iterable[tuple[str, Sequence[int]]]) -> list[str]:
    return [f"{dtype} {list(shape)}" for dtype, shape in tensors]


def _axis_sizes(operation: OperationSpec, workload: WorkloadCase, axis: str) -> set[float]:
    return {
        size
        for argument in operation.spec.inputs
        if argument.tensor and (tensor := workload.spec.tensors.get(argument.name))
        for dimension, size in zip(argument.tensor.shape, tensor.shape, strict=False)
        if dimension == axis
    }


def is_sound(case: Case) -> bool:
    """Whether the result passed, on a healthy device."""
    return case.result.run.spec.status == "passed" and not case.samples.unhealthy


def other_hardware(used: str, wanted: str) -> Ruling:
    """The ruling on a measurement from hardware that is not the claim's."""
    reason = f"Measured on {used}, which says nothing about a claim for {wanted}."
    return Verdict.OTHER_HARDWARE, [reason]


def without_timing(case: Case, card_without_variant: str | None) -> Ruling | None:
    """The ruling where the outputs were wrong, or where no time could settle the claim."""
    samples, status = case.samples, case.result.run.spec.status
    doubts = [f"The device was not healthy: {problem}" for problem in samples.unhealthy]
    if status in WRONG_OUTPUT:
        cause = samples.check.cause or "no cause was given"
        if samples.check.outcome != "loose" or is_ours(case.claim.protocol):
            return Verdict.INCORRECT, [f"{status}: {cause}"]
        doubts.append(f"The outputs agree only at 1e-2, where older claims were checked: {cause}")
    if card_without_variant:
        doubts.append(
            f"{card_without_variant} has variants of different speed; the claim names none."
        )
    if "SOURCE_CHANGED_SINCE_MEASURED" in case.findings:
        doubts.append("The module changed after the claim was measured.")
    return (Verdict.INCONCLUSIVE, doubts) if doubts else None


def by_timing(case: Case) -> Ruling:
    """The ruling by where the processes' times lie against the band around the claim."""
    claimed, observed = case.claimed[1], case.observed
    low, high = claimed - claimed * case.tolerance, claimed + claimed * case.tolerance
    timing = case.claim.run.spec.timing
    stated = (timing and timing.latency_ns.confidence95) or (claimed, claimed)
    excused_low = max(min(stated), claimed * (1 - _INTERVAL_REACH))
    excused_high = min(max(stated), claimed * (1 + _INTERVAL_REACH))
    here = f"with {_torch(case.result.environment) or 'an unknown torch'} on this host"
    if low <= min(observed) and max(observed) <= high:
        return Verdict.CONFIRMED, [f"Reproduced {here}: every process lay inside the band."]
    if min(observed) > max(high, excused_high):
        return Verdict.SLOWER, [f"Not reproduced {here}: every process was slower than claimed."]
    if max(observed) < min(low, excused_low):
        return Verdict.FASTER, [f"Not reproduced {here}: every process was faster than claimed."]
    if min(observed) > high or max(observed) < low:
        return Verdict.INCONCLUSIVE, ["Outside the band, but not outside the claim's own interval."]
    return Verdict.INCONCLUSIVE, ["The processes disagree: they lie across an edge of the band."]


def judgement(case: Case, ruling: Ruling, **conditions: tuple[object, object]) -> Judgement:
    """A ruling with its figures. `conditions` add to or replace those that are compared."""
    (verdict, reasons), (statistic, claimed), observed = ruling, case.claimed, case.observed
    if observed:
        reasons.append(
            f"The {statistic} in {len(observed)} fresh processes was "
            f"{', '.join(map(duration, observed))}; "
            f"the claim is {duration(claimed)} ±{case.tolerance * 100:g}%."
        )
    if builtin := case.samples.ran.builtin:
        reasons.append(
            f"The built-in {builtin} module ran in place of the claim's source, "
            "which was not approved here."
        )
    differing = differences(case, **conditions)
    return Judgement(verdict, tuple(reasons), differing, case.tolerance, claimed, observed)


def differences(case: Case, **conditions: tuple[object, object]) -> tuple[str, ...]:
    """The conditions in which the rerun differs from the claim, or that the claim leaves unsaid."""
    return tuple(
        f"{name.replace('_', ' ')}: {then or 'unknown'} in the claim; {now or 'none'} in the rerun"
        for name, (then, now) in (_conditions(case) | conditions).items()
        if then != now
    )


def _torch(environment: ExecutionEnvironment) -> str | None:
    framework = environment.spec.software.framework
    return f"{framework.name.removeprefix('py')} {framework.version}" if framework else None


def _conditions(case: Case) -> dict[str, tuple[object, object]]:
    """Each condition in the claim, None where it is unknown, and in the rerun."""
    claim, result, conditions = case.claim, case.result, case.samples.conditions
    then, now = claim.environment.spec.software, result.environment.spec.software
    claimed_timer = claim.protocol.spec.measurement.timer
    flush = {True: "on", False: "off"}
    return {
        "torch": (_torch(claim.environment), _torch(result.environment)),
        "CUDA": (then.cuda_toolkit, now.cuda_toolkit),
        "driver": (then.driver, now.driver),
        "TF32": (stated_tf32(claim.protocol), Tf32(conditions.tf32_matmul, conditions.tf32_cudnn)),
        "cache_flush": (
            flush[claimed_timer == CUDA_TIMER] if is_ours(claim.protocol) else None,
            flush[conditions.cache_flush],
        ),
        "timer": (claimed_timer, conditions.timer),
    }
