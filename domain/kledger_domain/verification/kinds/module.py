"""Claims about a module: a PyTorch problem in KernelBench's form, alone or against a candidate."""

from dataclasses import asdict, dataclass, replace

from kledger_domain.bundles import Bundle
from kledger_domain.errors import invalid, source_unavailable
from kledger_domain.manifests import WorkloadCase
from kledger_domain.verification.checks import stated_tolerance
from kledger_domain.verification.methods import conditions_of
from kledger_domain.verification.verdicts import RULES_VERSION, Plan

NAME = "module"
EAGER = "torch_eager"
CANDIDATE = "kernelbench_model_new"
MEDIA_TYPE = "text/x-python"
FLOATS = frozenset(("fp64", "fp32", "fp16", "bf16"))

BUILTIN_MODULES = {
    "sha256:6bd5d8260dbba650dfd57809e125fc4df10e93db3c6a8c2608e0425075319698": "lstm",
    "sha256:6aabf4586f15af75dd6a429b4ff1ba9b3fdc22604d6bff2315ced96a06d3f88e": "gru",
    "sha256:a2f6bc6b97dfff819695956bdfb21f3a1c6873f81eb6c31e19377b1079a0a157": "conv3d_chain",
    "sha256:8d975d7cee6946513dcfb6ba84c971e53a890f9d9c6f0a4fb828904941f25975": "layernorm",
    "sha256:00070bf8cc6a0d0ff1c4cbb78729620575164e67cb03ef1d646bbab332ae1fa3": "matmul_sigmoid_sum",
}
"""From the digest of KernelBench's module to the built-in that issues the same ATen calls."""

# This list is fixed, because submitters choose the interface and it selects code to load.
_COMPILE_MODES = {
    "inductor": ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
    "cudagraphs": ("default",),
}


@dataclass(frozen=True)
class Interface:
    """How an implementation's source is called."""

    candidate: bool = False
    """Whether the source holds a `ModelNew`, to be checked against the operation's reference."""
    backend: str | None = None
    """The backend for `torch.compile`; None for eager."""
    mode: str = "default"


def compile_interface(backend: str, mode: str = "default") -> str:
    """The name of the interface that runs the reference through `torch.compile`."""
    suffix = "" if mode == "default" else f"_{mode}"
    return f"torch_compile_{backend}{suffix}".replace("-", "_")


COMPILED = compile_interface("inductor")
INTERFACES = {EAGER: Interface(), CANDIDATE: Interface(candidate=True)} | {
    compile_interface(backend, mode): Interface(backend=backend, mode=mode)
    for backend, modes in _COMPILE_MODES.items()
    for mode in modes
}


def plan(claim: Bundle) -> Plan:
    """What a rerun of a module executes."""
    assert claim.operation and claim.implementation and isinstance(claim.workload, WorkloadCase)
    interface = claim.implementation.spec.callable.interface or ""
    source, reference = claim.implementation.source_digest, claim.operation.reference_digest
    is_candidate = INTERFACES[interface].candidate
    if source is None:
        raise source_unavailable("Its implementation names no source file.")
    if is_candidate and reference is None:
        raise source_unavailable("Its operation names no reference module to check against.")
    if not is_candidate and reference not in (None, source):
        raise invalid(
            f"Its interface {interface} runs the operation's reference module, but its source is "
            "another file. Measure that file as a candidate, so that its outputs are checked."
        )
    dtypes = {tensor.dtype for tensor in claim.workload.spec.tensors.values()}
    floats, theirs = dtypes & FLOATS, conditions_of(claim)
    conditions = replace(
        theirs,
        precision=min(floats) if len(floats) == 1 else None,
        cast_inputs=theirs.cast_inputs and dtypes != floats,
        # A reference alone is timed as its claim was. A candidate gets new inputs for each call,
        # which adds far more launch latency than one cache flush can hide.
        cover_launch=theirs.cover_launch or is_candidate,
    )
    return Plan(
        kind=NAME,
        rules=RULES_VERSION,
        reference=reference or source,
        candidate=source if is_candidate else None,
        interface=interface,
        loose_tolerance=stated_tolerance(claim.workload),
        **asdict(conditions),
    )
