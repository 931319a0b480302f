"""Whether a claim can be rerun, what exactly will run, and which agent may run it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from kledger_domain.bundles import Bundle
from kledger_domain.digests import short
from kledger_domain.errors import ErrorCode, Refusal, invalid, source_unavailable
from kledger_domain.manifests import Hardware, WorkloadCase
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.hardware import card_name, satisfies
from kledger_domain.verification.kinds import KINDS, function
from kledger_domain.verification.rules.common import claimed_speedup
from kledger_domain.verification.verdicts import Plan


class HeldFile(Protocol):
    """A file that the ledger holds."""

    name: str
    approved: bool


def plan_claim(claim: Bundle) -> Plan:
    """What a rerun would execute, by the claim's manifests alone. Raises `Refusal`."""
    spec, primary = claim.run.spec, claim.run.spec.primary
    if spec.status == UNTIMED:
        raise invalid("It has no measurement for a rerun to confirm.")
    if spec.status != "passed":
        raise invalid(f"Only a passed run can be rerun; this one is {spec.status}.")
    speedup = claimed_speedup(claim)
    if not (primary and (speedup or (primary.metric == "latency" and primary.nanoseconds))):
        raise invalid(
            "Only a claim of a speed-up, or of a latency above zero in a unit of time, can be "
            "rerun."
        )
    if not speedup and primary.statistic not in ("mean", "median"):
        raise invalid(f"Only a mean or a median can be rerun, not {primary.statistic}.")
    plan = plan_code(claim)
    if speedup and not plan.candidate:
        raise invalid("It claims a speed-up, but names no candidate to time against its reference.")
    return plan


def plan_code(claim: Bundle) -> Plan:
    """What measuring a run's code would execute, whatever the run's result. Raises `Refusal`."""
    operation, workload, implementation = claim.operation, claim.workload, claim.implementation
    if not (operation and workload and implementation):
        absent = [r for r in ("workload", "implementation", "operation") if not getattr(claim, r)]
        raise source_unavailable(f"The ledger lacks this run's {' and '.join(absent)}.")
    if implementation.spec.operation.spec_digest != operation.digest:
        raise invalid("Its implementation and workload name different operations.")
    if not isinstance(workload, WorkloadCase):
        raise invalid("Agents rerun single workloads, and this run is of a suite.")
    interface = implementation.spec.callable.interface
    kinds = {name: kind for kind in KINDS.values() for name in kind.INTERFACES}
    if interface not in kinds:
        stated = f"has the interface {interface}" if interface else "does not say how it is called"
        raise invalid(
            f"Agents rerun PyTorch modules and functions, and this run's implementation {stated}. "
            f"They know these interfaces: {', '.join(kinds)}."
        )
    return kinds[interface].plan(claim)


def plan_rerun(claim: Bundle, held: Mapping[str, HeldFile], *, retracted: bool) -> Plan:
    """Plan a rerun, given the stored files by digest. A `Refusal` says how to fix what is wrong."""
    if retracted:
        raise invalid("It was retracted, so there is no claim left to check.")
    return with_files(plan_claim(claim), claim, held)


def with_files(plan: Plan, claim: Bundle, held: Mapping[str, HeldFile]) -> Plan:
    """Complete a plan. Raises `Refusal` unless its files are held, and its code is approved."""
    builtin = KINDS[plan.kind].BUILTIN_MODULES.get(plan.reference)
    if builtin and not (plan.reference in held and held[plan.reference].approved):
        plan = replace(plan, builtin=builtin)
    for digest, name in input_files(claim, plan).items():
        if digest not in held:
            raise source_unavailable(f"The ledger lacks {name}, which its inputs are read from.")
    for digest in plan.files:
        if digest not in held:
            raise source_unavailable(f"The ledger lacks the source file {digest}.")
        if not held[digest].approved:
            ref = short(claim.run.digest)
            raise Refusal(
                ErrorCode.APPROVAL_REQUIRED,
                f"A rerun executes {held[digest].name}, which no maintainer has approved. Read it "
                f"with `kledger show {ref} --source`, then run `kledger approve {ref}`.",
            )
    return plan


def input_files(claim: Bundle, plan: Plan) -> dict[str, str]:
    """The tensor files that a rerun reads, by digest. They are data, so they need no approval."""
    if plan.kind == function.NAME and isinstance(claim.workload, WorkloadCase):
        return claim.workload.input_files
    return {}


def without_times(plan: Plan) -> Plan:
    """A copy of the plan that only checks outputs. Raises `Refusal` if it has no candidate."""
    if not plan.candidate:
        raise invalid("This run times a reference, so it has no outputs to check. Time it instead.")
    return replace(plan, check_only=True)


@dataclass(frozen=True)
class Needs:
    """What a rerun asks of the agent that takes it."""

    kind: str
    hardware: Hardware | None
    """The GPU that the rerun needs; None if any hardware will do."""


@dataclass(frozen=True)
class Offer:
    """An agent's hardware, and the kinds of claim that it can run."""

    hardware: Hardware
    kinds: Collection[str]

    def objection(self, needs: Needs) -> str | None:
        """Why this agent may not take such a rerun; None if it may."""
        if needs.kind not in self.kinds:
            return f"The rerun needs an agent that knows the kind {needs.kind}. Upgrade the agent."
        if needs.hardware and not satisfies(self.hardware, needs.hardware):
            wanted, offered = (card_name(h.label) for h in (needs.hardware, self.hardware))
            return f"The rerun needs {wanted}; this is {offered}."
        return None
