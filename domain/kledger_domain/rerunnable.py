"""Which claims can be rerun, what a rerun executes, and whether a result answers its claim."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kledger_domain.aggregates.rerun import Lease
from kledger_domain.bundles import Bundle
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.hardware import satisfies
from kledger_domain.interfaces import INTERFACES
from kledger_domain.manifests import Hardware, OperationSpec, WorkloadCase
from kledger_domain.manifests.envelope import artifact_ref
from kledger_domain.manifests.run import WRONG_OUTPUT
from kledger_domain.protocols import is_ours
from kledger_domain.samples import (
    MIN_SAMPLES,
    RERUN_PROCESSES,
    Ran,
    RawSamples,
    figures_of,
    parse_samples,
)


@dataclass(frozen=True)
class Sources:
    """The digests of the files that a rerun executes."""

    reference: str
    candidate: str | None

    @property
    def digests(self) -> list[str]:
        return [self.reference, *([self.candidate] if self.candidate else [])]


def sources_of(claim: Bundle) -> Sources:
    """What a rerun of this claim would execute; a refusal if it cannot be rerun."""
    spec, primary = claim.run.spec, claim.run.spec.primary
    if spec.status != "passed":
        raise invalid(f"Only a passed run can be rerun; this one is {spec.status}.")
    if not (primary and primary.metric == "latency" and primary.nanoseconds):
        raise invalid("Only a claim of latency, above zero and in a unit of time, can be rerun.")
    if primary.statistic not in ("mean", "median"):
        raise invalid(f"Only a mean or a median can be rerun, not {primary.statistic}.")
    operation, workload, implementation = claim.operation, claim.workload, claim.implementation
    if not (operation and workload and implementation):
        absent = [r for r in ("workload", "implementation", "operation") if not getattr(claim, r)]
        raise _unavailable(f"The ledger lacks this run's {' and '.join(absent)}.")
    if implementation.spec.operation.spec_digest != operation.digest:
        raise invalid("Its implementation and workload name different operations.")
    interface = implementation.spec.callable.interface
    if not isinstance(workload, WorkloadCase):
        raise invalid("Agents rerun single workloads, and this run is of a suite.")
    if interface not in INTERFACES:
        stated = f"has the interface {interface}" if interface else "does not say how it is called"
        raise invalid(
            f"Agents rerun PyTorch modules, and this run's implementation {stated}. "
            f"They know these interfaces: {', '.join(INTERFACES)}."
        )
    source, reference = implementation.source_digest, operation.reference_digest
    if source is None:
        raise _unavailable("Its implementation names no source file.")
    if INTERFACES[interface].candidate:
        if reference is None:
            raise _unavailable("Its operation names no reference module to check against.")
        return Sources(reference, source)
    if reference not in (None, source):
        raise invalid(
            f"Its interface {interface} runs the operation's reference module, but its source is "
            "another file. Measure that file as a candidate, so that its outputs are checked."
        )
    return Sources(source, None)


def _unavailable(why: str) -> Refusal:
    advice = "Import a bundle or checkout that includes it: kledger import PATH --approve"
    return Refusal(ErrorCode.SOURCE_UNAVAILABLE, f"{why} {advice}")


def checked_samples(claim: Bundle, result: Bundle, lease: Lease) -> RawSamples:
    """The result's raw samples, once the result is shown to be a whole answer to the claim."""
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

    sources, ran, builtin = sources_of(claim), samples.ran, lease.builtin
    assert claim.implementation is not None
    if (ran.builtin, ran.candidate, ran.interface) != (
        builtin,
        sources.candidate,
        claim.implementation.spec.callable.interface,
    ) or (builtin is None and ran.reference != sources.reference):
        raise Refusal(ErrorCode.DIGEST_MISMATCH, "The result is of other source than the claim's.")

    if spec.status == "passed":
        _check_passed(result, samples, checked=sources.candidate is not None)
    elif spec.status not in WRONG_OUTPUT or sources.candidate is None:
        raise invalid(f"A rerun that ends {spec.status} has no verdict. Use failRerun.", "run")
    return samples


def _check_passed(result: Bundle, samples: RawSamples, *, checked: bool) -> None:
    processes = samples.by_process
    if len(processes) != RERUN_PROCESSES or min(map(len, processes)) < MIN_SAMPLES:
        raise invalid(
            f"A rerun needs {RERUN_PROCESSES} processes of at least {MIN_SAMPLES} samples.",
            "artifacts",
        )
    if checked and samples.check.outcome != "passed":
        raise invalid("A candidate passes only if its outputs were checked.", "artifacts")
    expected = figures_of(processes, artifact_ref(result.run.spec.samples_digest or ""))
    if result.run.normalised["spec"].get("timing") != expected["timing"]:
        raise invalid("The timing is not what the raw samples give.", "run", "spec", "timing")


def workload_mismatch(claim: Bundle, ran: Ran) -> str | None:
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
