"""Views of what runs refer to: definitions, sources and files."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, select

from kledger.store import blobs
from kledger.store.database import AnyRow
from kledger.views.acts import ActView, act_at, noted
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.tables import among, at_position, definitions, files
from kledger_domain.bundles import Artifact, decode_manifest
from kledger_domain.digests import Json, flattened
from kledger_domain.errors import Unavailable
from kledger_domain.functions.revisions import is_dirty
from kledger_domain.manifests import (
    BenchmarkProtocol,
    ExecutionEnvironment,
    ImplementationRevision,
    OperationSpec,
    SoftwareProject,
    Workload,
    WorkloadCase,
)
from kledger_domain.manifests.envelope import Author, SourceRef
from kledger_domain.units import field_words
from kledger_domain.verification.hardware import card_name
from kledger_domain.verification.methods import known_pass

_COLUMNS = select(definitions.c.key, definitions.c.role, definitions.c.document)
_BY_KEY = _COLUMNS.where(among(definitions.c.key), at_position(definitions))
_BY_ROLE = _COLUMNS.where(
    definitions.c.role == bindparam("role"), at_position(definitions)
).order_by(definitions.c.since)


class Named(NamedTuple):
    """A name with its value, such as an axis and its size."""

    name: str
    value: Any


@dataclass(frozen=True)
class TensorView:
    """One of a workload's tensors: its name, dtype and shape."""

    name: str
    dtype: str
    shape: list[int]


class ManifestView:
    """A stored definition; `model` is its parsed manifest."""

    model: Any

    def __init__(self, snapshot: Snapshot, digest: str, document: bytes) -> None:
        self.snapshot = snapshot
        self.digest = digest
        self._document = document
        self.model = decode_manifest(document)
        metadata = self.model.metadata
        self.name: str = metadata.name
        self.title: str | None = metadata.title
        self.description: str | None = metadata.description
        self.authors: list[Author] = metadata.authors or []
        self.source_refs: list[SourceRef] = metadata.source_refs or []

    @lazy
    def manifest(self) -> Json:
        """The whole manifest as JSON."""
        document: Json = orjson.loads(self._document)
        return document

    @property
    def fields(self) -> list[Named]:
        """Every field that the spec states, by its dotted path, as text."""
        return [Named(*field) for field in flattened(self.manifest["spec"]).items()]


class OperationView(ManifestView):
    """An operation: what is to be computed, apart from any one set of sizes."""

    model: OperationSpec

    @property
    def family(self) -> str:
        """The kind of operation, as its manifest states it."""
        return self.model.spec.family

    @property
    def problem_id(self) -> str:
        """The digest of its reference module, or its own digest if it has none."""
        return self.model.problem

    @property
    def constants(self) -> list[Named]:
        """The axes whose size the operation fixes."""
        return [Named(n, a.value) for n, a in self.model.spec.axes.items() if a.value is not None]


class WorkloadView(ManifestView):
    """A workload: one case of sizes and dtypes, or a suite of cases."""

    model: Workload

    @property
    def axes(self) -> list[Named]:
        """The size of each axis; empty for a suite."""
        axes = self.model.spec.axes if isinstance(self.model, WorkloadCase) else {}
        return [Named(*axis) for axis in axes.items()]

    @property
    def tensors(self) -> list[TensorView]:
        """The tensors with their dtypes and shapes; empty for a suite."""
        tensors = self.model.spec.tensors if isinstance(self.model, WorkloadCase) else {}
        return [TensorView(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]

    @property
    def scalars(self) -> list[Named]:
        """The numeric arguments with their values; empty for a suite."""
        if not isinstance(self.model, WorkloadCase):
            return []
        scalars, texts = self.model.spec.scalars or {}, self.model.texts
        return [Named(name, scalar.value) for name, scalar in scalars.items() if name not in texts]

    @property
    def settings(self) -> list[str]:
        """The text settings and, if there are no tensors, the scalars, each as `name = value`."""
        texts = self.model.texts if isinstance(self.model, WorkloadCase) else {}
        numbers = [] if self.tensors else self.scalars
        return [f"{name} = {value}" for name, value in (*texts.items(), *numbers)]

    @property
    def cases(self) -> int:
        """The number of cases, which is 1 unless this is a suite."""
        return 1 if isinstance(self.model, WorkloadCase) else len(self.model.spec.cases)

    @property
    def comparator(self) -> str:
        """The name of the method by which outputs are checked."""
        return self.model.spec.correctness.comparator

    @property
    def summary(self) -> str:
        """The sizes, dtypes and settings in one line, such as `m = 128 · bf16`."""
        if not isinstance(self.model, WorkloadCase):
            return f"suite of {self.cases} cases"
        dtypes = sorted({tensor.dtype for tensor in self.tensors})
        sizes = [f"{name} = {value}" for name, value in self.axes]
        sizes = sizes or [str(tensor.shape) for tensor in self.tensors]
        return " · ".join([*sizes, *dtypes, *self.settings])


class ImplementationView(ManifestView):
    """One revision of the code that a run measured."""

    model: ImplementationRevision

    def __init__(self, snapshot: Snapshot, digest: str, document: bytes) -> None:
        super().__init__(snapshot, digest, document)
        spec = self.model.spec
        self.language = spec.callable.language
        self.interface = spec.callable.interface
        self.revision = spec.project_revision.commit or spec.project_revision.version
        self.commit = spec.project_revision.commit
        self.license = spec.licensing.concluded or spec.licensing.declared

    @property
    def dirty(self) -> bool:
        """Whether its files differ from its commit's."""
        return is_dirty(self.model)

    @property
    def source_digest(self) -> str | None:
        """The digest of its source, if it names one."""
        return self.model.source_digest


class ProjectView(ManifestView):
    """The software project that an implementation belongs to."""

    model: SoftwareProject

    def __init__(self, snapshot: Snapshot, digest: str, document: bytes) -> None:
        super().__init__(snapshot, digest, document)
        self.name = self.model.spec.name
        self.repository = self.model.spec.repository


class ProtocolView(ManifestView):
    """How a run was measured: its harness, timer and primary statistic."""

    model: BenchmarkProtocol

    def __init__(self, snapshot: Snapshot, digest: str, document: bytes) -> None:
        super().__init__(snapshot, digest, document)
        spec = self.model.spec
        self.harness = spec.harness.name
        self.timer = spec.measurement.timer
        self.primary_statistic = spec.measurement.primary_statistic
        self.comparability_family = spec.comparability and spec.comparability.family
        self.notes = spec.comparability and spec.comparability.notes

    @property
    def timed_pass(self) -> str | None:
        """The pass that was timed, if the protocol says."""
        return known_pass(self.model)


class EnvironmentView(ManifestView):
    """The hardware and software that a run was measured on."""

    model: ExecutionEnvironment

    def __init__(self, snapshot: Snapshot, digest: str, document: bytes) -> None:
        super().__init__(snapshot, digest, document)
        hardware = self.model.spec.hardware
        self.vendor = hardware.vendor
        self.product = hardware.product
        self.architecture = hardware.architecture
        self.form_factor = hardware.form_factor
        self.hardware = hardware.label
        self.card = card_name(hardware.label)

    @property
    def summary(self) -> str:
        """The GPU and the software in one line, from the spec alone.

        The title is not used: it may name one host, while all hosts with this spec share the
        manifest.
        """
        software = flattened(self.manifest["spec"].get("software", {}))
        if framework := software.pop("framework.name", None):
            software = {framework: software.pop("framework.version", "")} | software
        named = (
            f"{field_words(name.rpartition('.')[2])} {value}" for name, value in software.items()
        )
        return " · ".join([self.card, *named])


class SourceView:
    """Where imported runs came from, with the licence and attribution that go with them."""

    def __init__(self, snapshot: Snapshot, key: str, document: bytes) -> None:
        self.snapshot = snapshot
        self.document: Json = orjson.loads(document)
        self.slug = key.partition("/")[0]
        self.name: str = self.document["name"]
        self.license: str | None = self.document.get("license")
        self.attribution: str | None = self.document.get("attribution")
        self.url: str | None = self.document.get("url")
        self.terms: str | None = self.document.get("terms")


_VIEWS = {
    "operation": OperationView,
    "workload": WorkloadView,
    "implementation": ImplementationView,
    "project": ProjectView,
    "protocol": ProtocolView,
    "environment": EnvironmentView,
    "source": SourceView,
}


def view_of(snapshot: Snapshot, row: AnyRow) -> Any:
    """Build the view that fits a definition row's role."""
    return _VIEWS[row.role](snapshot, row.key, row.document)


def fetch_definitions(
    snapshot: Snapshot, wanted: Collection[tuple[str, str]]
) -> dict[tuple[str, str], Any]:
    """Load the views of definitions by (role, key), leaving out those that the ledger lacks."""
    rows = snapshot.rows_for(_BY_KEY, {key for _, key in wanted})
    return {(row[1], row[0]): view_of(snapshot, row) for row in rows if row[1] in _VIEWS}


def all_of_role(snapshot: Snapshot, role: str) -> list[Any]:
    """Return the views of all definitions with this role, in the order of their last change."""
    return [view_of(snapshot, row) for row in snapshot.rows(_BY_ROLE, role=role)]


_FILES = select(files).where(among(files.c.digest), files.c.since <= bindparam("position"))


class ArtifactRole(StrEnum):
    """A file's role in a run. A reference that is itself what was timed counts as REFERENCE."""

    REFERENCE = "REFERENCE"
    SOURCE = "SOURCE"
    SAMPLES = "SAMPLES"
    OTHER = "OTHER"


class ArtifactView:
    """A stored file, such as source code or samples. Its content is read only when asked for."""

    def __init__(
        self,
        snapshot: Snapshot,
        row: AnyRow,
        name: str | None = None,
        role: ArtifactRole | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.digest: str = row.digest
        self.name: str = name or row.name
        self.media_type: str = row.media_type
        self.size: int = row.size
        self.approved = snapshot.has_reached(row.approved_since)
        self._approved = noted(snapshot, row.approved_since if self.approved else None)
        self.role = role
        self.url = f"{snapshot.site}/artifacts/{self.digest}"

    @property
    def approval(self) -> ActView | None:
        """Who let agents execute it, and when; None unless it is approved."""
        return act_at(self.snapshot, self._approved)

    @lazy
    def content(self) -> bytes:
        """The file's bytes, which count against the limit on one answer's size."""
        self.snapshot.count_blob_bytes(self.size)
        content = blobs.artifacts.get(self.snapshot.reader, self.digest)
        if content is None:
            raise Unavailable(self.digest, "An artifact is missing. Run `kledger log verify`.")
        return content

    @property
    def base64(self) -> str:
        """The file's bytes in base64."""
        return base64.b64encode(self.content).decode()

    def whole(self) -> Artifact:
        """Return the file with its content, as a bundle carries it."""
        return Artifact(self.digest, self.name, self.media_type, self.content)


def fetch_files(snapshot: Snapshot, digests: Collection[str]) -> dict[str, AnyRow]:
    """Load the rows of stored files by digest, without their content."""
    return {row.digest: row for row in snapshot.rows_for(_FILES, digests)}


def find_artifact(snapshot: Snapshot, digest: str) -> ArtifactView | None:
    """Return the stored file with this digest, or None."""
    row = fetch_files(snapshot, [digest]).get(digest)
    return None if row is None else ArtifactView(snapshot, row)
