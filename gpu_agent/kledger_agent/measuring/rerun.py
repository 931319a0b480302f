"""Measuring a claim again, from the files that came with it."""

import threading
from collections.abc import Sequence
from pathlib import Path

from kledger_agent.measuring.job import Job, SourceFile, builtin_path
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.records import run_bundle
from kledger_agent.measuring.rounds import measure
from kledger_agent.measuring.trouble import Trouble
from kledger_domain.bundles import Bundle
from kledger_domain.digests import Json, digest_bytes
from kledger_domain.errors import Refusal
from kledger_domain.interfaces import EAGER, INTERFACES
from kledger_domain.manifests import WorkloadCase
from kledger_domain.protocols import Tf32, stated_tf32

_PRECISIONS = frozenset(("fp64", "fp32", "fp16", "bf16"))


def rerun_claim(
    claim: Bundle,
    builtin: str | None,
    device: Probe,
    *,
    hidden: Sequence[Path] = (),
    cancel: threading.Event | None = None,
) -> Json:
    """The new run's bundle, also for a wrong or cheating candidate. Raises `Trouble`."""
    try:
        job = _job(claim, builtin)
        measurement = measure(job, device, hidden=hidden, cancel=cancel)
    except (Refusal, OSError) as error:
        raise Trouble("runtime_error", str(error)) from None
    assert claim.implementation
    subject = claim.implementation.metadata.title or claim.implementation.metadata.name
    names = {
        "workloadDigest": claim.run.spec.workload_digest,
        "implementationDigest": claim.run.spec.implementation_digest,
    }
    title = f"{subject[:120]} · rerun on {device.hardware.label}"
    return run_bundle(measurement, "candidate" if job.candidate else "reference", title, names)


def _job(claim: Bundle, builtin: str | None) -> Job:
    if not (claim.operation and claim.implementation and isinstance(claim.workload, WorkloadCase)):
        cause = "The claim came without its operation, workload case or implementation."
        raise Trouble("incomplete_evidence", cause)
    interface = claim.implementation.spec.callable.interface or ""
    if interface not in INTERFACES:
        cause = f"This agent cannot run the interface {interface!r}. Upgrade the agent."
        raise Trouble("runtime_error", cause)
    is_candidate = INTERFACES[interface].candidate
    own = claim.implementation.source_digest
    if builtin:
        reference = SourceFile(builtin_path(builtin).read_bytes())
    else:
        reference = _source(claim, claim.operation.reference_digest if is_candidate else own)
    floats = {tensor.dtype for tensor in claim.workload.spec.tensors.values()} & _PRECISIONS
    return Job(
        reference,
        candidate=_source(claim, own) if is_candidate else None,
        interface=EAGER if is_candidate else interface,
        precision=floats.pop() if len(floats) == 1 else None,
        tf32=stated_tf32(claim.protocol) or Tf32(),
        builtin=builtin,
    )


def _source(claim: Bundle, digest: str | None) -> SourceFile:
    content = claim.content(digest)
    if content is None or digest_bytes(content) != digest:
        cause = f"The claim came without the source file that it names ({digest or 'none'})."
        raise Trouble("incomplete_evidence", cause)
    return SourceFile(content)
