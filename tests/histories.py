"""Made-up runs of a function at the commits of a repository."""

from dataclasses import replace

from kledger_domain.evidence.memory import peak_measurement
from kledger_domain.manifests.envelope import manifest
from tests.claims import claim, digest_of


def run_at(revision, ns, name=None, function="scale", dirty=False, peak=None, **given):
    revision = replace(revision, dirty=dirty)
    bundle = claim(
        name or revision.version, ns, interval=(ns * 98 // 100, ns * 102 // 100), **given
    )
    spec = bundle["implementation"]["spec"] | {"projectRevision": revision.project_revision()}
    spec["callable"] = {"language": "python", "symbol": function, "interface": "function"}
    code = manifest("ImplementationRevision", function, f"{function} @ {revision.version}", spec)
    code["metadata"]["labels"] = revision.labels()
    bundle["run"]["spec"]["implementationDigest"] = digest_of(code)
    if peak is not None:
        bundle["run"]["spec"].setdefault("measurements", []).append(peak_measurement(peak))
    return bundle | {"implementation": code}
