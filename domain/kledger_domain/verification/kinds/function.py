"""Claims about a function: a callable at one point of a sweep, or one workload of a dataset."""

from collections.abc import Mapping
from dataclasses import asdict, replace

from kledger_domain.bundles import Bundle
from kledger_domain.digests import Json
from kledger_domain.errors import invalid, source_unavailable
from kledger_domain.manifests import WorkloadCase
from kledger_domain.verification.checks import stated_tolerance
from kledger_domain.verification.methods import conditions_of
from kledger_domain.verification.verdicts import RULES_VERSION, Plan

NAME = "function"
CANDIDATE = "function"
REFERENCE = "function_reference"
INTERFACES = (CANDIDATE, REFERENCE)
MEDIA_TYPE = "application/vnd.kernelledger.source+json"
INPUT_MEDIA_TYPE = "application/octet-stream"
BUILTIN_MODULES: Mapping[str, str] = {}
ABSENT_FILE = "absent_file"
"""The generator name for an input whose file was missing from its dataset, and has no digest."""
OWN_EVALUATOR = "own_evaluator"
"""The comparator for workloads such as sampling, whose correct outputs may differ between runs."""


def plan(claim: Bundle) -> Plan:
    """What a rerun of a function executes. Both of its files are source packs."""
    assert claim.operation and claim.implementation and isinstance(claim.workload, WorkloadCase)
    interface = claim.implementation.spec.callable.interface or ""
    source, reference = claim.implementation.source_digest, claim.operation.reference_digest
    if source is None or reference is None:
        raise source_unavailable("It names no source for its function, or none for the reference.")
    if interface == REFERENCE and source != reference:
        raise invalid(
            f"Its interface {interface} runs the operation's reference, but its source differs. "
            "Measure that as a candidate, so that its outputs are checked."
        )
    _require_checkable(claim.workload)
    theirs = conditions_of(claim)
    return Plan(
        kind=NAME,
        rules=RULES_VERSION,
        reference=reference,
        candidate=source if interface == CANDIDATE else None,
        interface=interface,
        loose_tolerance=stated_tolerance(claim.workload),
        **asdict(replace(theirs, cover_launch=not theirs.idle_start)),
    )


def _require_checkable(workload: WorkloadCase) -> None:
    if workload.spec.correctness.comparator == OWN_EVALUATOR:
        raise invalid(
            "Its harness checks this operation with a special test, because correct outputs may "
            "differ from the reference's. Agents only compare outputs, so they cannot check it."
        )
    for name, tensor in workload.spec.tensors.items():
        if tensor.data and tensor.data.generator == ABSENT_FILE:
            file = (workload.metadata.labels or {}).get(name, "a file")
            raise source_unavailable(f"Its input {name} is read from {file}, which was missing.")


def point_of(workload: WorkloadCase) -> Json:
    """The sizes, scalars and tensors that the harness needs to build a workload's inputs."""
    spec = workload.normalised["spec"]
    scalars = {name: scalar["value"] for name, scalar in spec.get("scalars", {}).items()}
    return {"numbers": spec["axes"] | scalars, "tensors": spec["tensors"]}
