"""A run put back together as the bundle that an import reads, and what a rerun of it needs."""

from collections.abc import Collection
from dataclasses import asdict, replace

from kledger.views.definitions import ArtifactView
from kledger.views.runs.view import RunView
from kledger_domain.bundles import DEFINITION_ROLES, Bundle
from kledger_domain.digests import Json, short
from kledger_domain.errors import Refusal, source_unavailable
from kledger_domain.manifests.fields import timestamp_of
from kledger_domain.proofs.entries import from_micros
from kledger_domain.verification.kinds.module import BUILTIN_MODULES
from kledger_domain.verification.plan import input_files, plan_rerun
from kledger_domain.verification.verdicts import Plan


def claim_of(run: RunView) -> Bundle:
    """Rebuild a run's bundle with its manifests alone: no files and no provenance."""
    views = {role: getattr(run, role) for role in DEFINITION_ROLES}
    return Bundle(run.model, **{role: view.model for role, view in views.items() if view})


def claim_with_samples(run: RunView) -> Bundle:
    """Rebuild a run's bundle with its manifests and, if the ledger holds them, its raw samples."""
    samples = run.artifact(run.model.spec.samples_digest)
    return replace(claim_of(run), artifacts=(samples.whole(),) if samples else ())


def bundle_document(run: RunView, artifacts: Collection[str] | None = None) -> Json:
    """Rebuild a run's bundle as JSON, with the artifacts that have these digests, or with all."""
    views = {role: getattr(run, role) for role in DEFINITION_ROLES}
    document: Json = {"run": run.document} | {
        role: view.manifest for role, view in views.items() if view
    }
    stored = () if artifacts == () else run.artifacts
    files = [a for a in stored if artifacts is None or a.digest in artifacts]
    if files:
        what = (
            f"The run {short(run.digest)} has {{}} bytes of files, too many for one answer. "
            "Fetch each by its digest, as `kledger export` does"
        )
        run.snapshot.settings.check("max_request_bytes", sum(file.size for file in files), what)
        document["artifacts"] = [artifact.whole().document() for artifact in files]
    return document | {"provenance": _provenance(run)}


def _provenance(run: RunView) -> Json:
    facts = run.facts
    retraction, supersession = facts.retraction, facts.supersession
    stated = {
        "source": run.source and run.source.document,
        "aliases": list(facts.details.aliases),
        "publishedAt": facts.details.published_at or timestamp_of(run.published_at),
        "retraction": retraction
        and {"reason": retraction.reason, "at": timestamp_of(from_micros(retraction.at))},
        "supersession": supersession
        and {k: v for k, v in (("by", supersession.by), ("reason", supersession.reason)) if v},
        "findings": [asdict(finding) for finding in facts.recorded_findings],
    }
    return {key: value for key, value in stated.items() if value}


def source_files(run: RunView) -> list[ArtifactView]:
    """Return the files that a rerun of a run executes. Raises `Refusal` if the ledger lacks one."""
    reference = run.operation.model.reference_digest if run.operation else None
    named = [digest for digest in dict.fromkeys((reference, run.module)) if digest]
    files = [artifact for digest in named if (artifact := run.artifact(digest))]
    missing = set(named).difference(BUILTIN_MODULES, (file.digest for file in files))
    if missing or not named:
        what = f"the source file {min(missing)}" if missing else "any source for this run"
        raise source_unavailable(f"The ledger lacks {what}.").under("run")
    return files


def plan_of(run: RunView) -> Plan:
    """Work out what an agent may execute to rerun this run. Raises `Refusal`."""
    stored = {artifact.digest: artifact for artifact in run.artifacts}
    return plan_rerun(claim_of(run), stored, retracted=run.facts.retraction is not None)


def job_document(run: RunView, plan: Plan | None) -> Json:
    """The claim's bundle as sent to an agent, with the source and input files of its plan."""
    plan = plan or plan_of(run)
    return bundle_document(run, [*plan.files, *input_files(claim_of(run), plan)])


def rerun_refusal(run: RunView) -> Refusal | None:
    """Return why a run cannot be rerun, or None if it can."""
    try:
        plan_of(run)
    except Refusal as refusal:
        return refusal
    return None
