"""The manifests of a sweep, of its points and of a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kledger_domain.bundles import Artifact
from kledger_domain.digests import Json
from kledger_domain.functions.packs import SourcePack
from kledger_domain.functions.revisions import Revision
from kledger_domain.kernelbench.definitions import family_of, pytorch_project
from kledger_domain.manifests.envelope import artifact_ref, manifest, manifest_digest
from kledger_domain.provenance import slugify
from kledger_domain.verification.kinds.function import CANDIDATE, MEDIA_TYPE, REFERENCE

SIZE = "size"
"""The type of a sweep axis that holds integers. Other axes become scalars of the workload."""


class AxisValue(NamedTuple):
    """One value of one of a sweep's axes."""

    axis: str
    label: str
    """The value as the user writes it, such as `128` or `bf16`."""
    key: str
    """The axis's name in a workload."""
    type: str
    number: float
    """The number stored in the workload: the value, or its index in `AXES` if not numeric."""


Point = tuple[AxisValue, ...]


def point_title(point: Point) -> str:
    """A point in one line, such as `rows = 128 · dtype = bf16`."""
    return " · ".join(f"{value.axis} = {value.label}" for value in point) or "its one point"


def token_of(name: str) -> str:
    """A Python name as the name of an axis or an argument in a manifest."""
    token = slugify(name, "unnamed").replace("-", "_")
    return token if token[0].isalpha() else f"n_{token}"


def artifact_of(pack: SourcePack) -> Artifact:
    """A source pack as an artifact, which is how a bundle carries it."""
    return Artifact.of(pack.name, MEDIA_TYPE, pack.content)


def sweep_operation(pack: SourcePack, axes: Sequence[str], parameters: Sequence[str]) -> Json:
    """The OperationSpec that all of a sweep's points share. It has no shapes or dtypes."""
    title = (pack.entry or "").rpartition("/")[2].removesuffix(".py")
    spec = {
        "family": family_of(title, None),
        "axes": {axis: {"role": "variable", "type": "integer"} for axis in axes},
        "inputs": [{"name": token_of(name)} for name in parameters or ["unspecified"]],
        "outputs": [{"name": "out"}],
        "semantics": {"mutation": "none", "determinism": "unspecified"},
        "reference": {"language": "python", "artifact": artifact_ref(artifact_of(pack).digest)},
    }
    return manifest("OperationSpec", slugify(title), title, spec)


def sweep_workload(operation: Json, point: Point, tensors: Mapping[str, Json]) -> Json:
    """The WorkloadCase of one point of a sweep, with its tensors' actual shapes and dtypes."""
    spec = {
        "operationSpecDigest": manifest_digest(operation),
        "axes": {value.key: value.number for value in point if value.type == SIZE},
        "tensors": dict(tensors),
        "correctness": {"comparator": "scaled_tolerance"},
    }
    if scalars := {v.key: {"dtype": v.type, "value": v.number} for v in point if v.type != SIZE}:
        spec["scalars"] = scalars
    title = point_title(point)
    return manifest(
        "WorkloadCase", slugify(f"{operation['metadata']['name']} {title}"), title, spec
    )


@dataclass(frozen=True)
class Function:
    """A function's source pack, and the commit that it came from."""

    pack: SourcePack
    revision: Revision | None = None

    def implementation(self, operation: Json, *, title: str | None = None) -> Json:
        """The function's ImplementationRevision, as a candidate or as the reference."""
        pack, revision, artifact = self.pack, self.revision, artifact_of(self.pack)
        is_reference = self._defines(operation)
        version = revision.version if revision else next(iter((pack.installed or {}).values()), "")
        stated = {"version": version[:100]} if version else {}
        entry = {"language": "cuda" if pack.build else "python", "symbol": pack.function}
        spec: Json = {
            "projectRevision": revision.project_revision() if revision else stated,
            "operation": {"specDigest": manifest_digest(operation)},
            "callable": entry
            | {"path": pack.entry or pack.module}
            | {"interface": REFERENCE if is_reference else CANDIDATE},
            "support": {"hardwareArchitectures": [], "dtypes": []},
            "source": {
                "contentDigest": artifact.digest,
                "fileName": artifact.name,
                "sizeBytes": len(artifact.content),
            },
            "licensing": {},
        }
        named = f"{pack.name} @ {version}" if version else pack.name
        title = title or ("Reference" if is_reference else named)
        name = f"{operation['metadata']['name']}-{slugify(title)[:90]}"
        found = manifest("ImplementationRevision", name, title, spec)
        if revision:
            found["metadata"]["labels"] = revision.labels()
        return found

    def project(self, operation: Json) -> Json:
        """The SoftwareProject of the function's repository or package; PyTorch for a reference."""
        if self._defines(operation):
            return pytorch_project()
        spec = {"name": next(iter(self.pack.installed or ()), "Custom kernels")}
        if self.revision and "/" in (repository := self.revision.repository):
            spec = {"name": repository.rpartition("/")[2][:200], "repository": repository}
        return manifest("SoftwareProject", slugify(spec["name"]), None, spec)

    def _defines(self, operation: Json) -> bool:
        named: str = operation["spec"]["reference"]["artifact"]["digest"]
        return artifact_of(self.pack).digest == named
