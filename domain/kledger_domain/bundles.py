"""Bundles: a run together with the manifests and files that it refers to, with digests checked."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

import orjson

from kledger_domain.digests import Json, digest, digest_bytes
from kledger_domain.errors import ErrorCode, Refusal, at_field, invalid
from kledger_domain.limits import Limits
from kledger_domain.manifests import (
    KINDS,
    BenchmarkProtocol,
    BenchmarkRun,
    ExecutionEnvironment,
    ImplementationRevision,
    Manifest,
    OperationSpec,
    SoftwareProject,
    Workload,
    parse_manifest,
)
from kledger_domain.manifests.fields import Digest, Strict, Text200, parse
from kledger_domain.provenance import Provenance, slugify

DEFINITION_ROLES = ("project", "operation", "workload", "implementation", "protocol", "environment")
SAMPLES_FILE_NAME = "samples.json"

_KEYS = frozenset(("run", *DEFINITION_ROLES, "artifacts", "provenance"))
_CACHED_MANIFEST_BYTES = 10_000
# Each artifact is listed in the run's event, which has to fit on one line of a log export.
MOST_ARTIFACTS = 1000


class _EncodedArtifact(Strict):
    digest: Digest
    name: Text200
    media_type: Text200
    base64: str


@dataclass(frozen=True)
class Artifact:
    """A file that is included in a bundle, such as a source file or raw samples."""

    digest: str
    name: str
    media_type: str
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, name: str, media_type: str, content: bytes) -> "Artifact":
        """Make an artifact from its content. The name is cut to 200 characters."""
        return cls(digest_bytes(content), name[:200], media_type, content)

    def document(self) -> Json:
        """The artifact as a bundle's JSON holds it, with its content in base64."""
        encoded = base64.b64encode(self.content).decode()
        return {
            "digest": self.digest,
            "name": self.name,
            "mediaType": self.media_type,
            "base64": encoded,
        }


@dataclass(frozen=True)
class Bundle:
    """A run with the manifests and files that came with it. A part that is absent is None."""

    run: BenchmarkRun
    protocol: BenchmarkProtocol
    environment: ExecutionEnvironment
    operation: OperationSpec | None = None
    workload: Workload | None = None
    implementation: ImplementationRevision | None = None
    project: SoftwareProject | None = None
    artifacts: tuple[Artifact, ...] = ()
    provenance: Provenance | None = None

    @property
    def source_slug(self) -> str | None:
        """The slug of the publisher that the provenance names; None if it names none."""
        source, native = self.provenance and self.provenance.source, self.run.spec.source_native
        if not source:
            return None
        return source.slug or (native.source if native else slugify(source.name))

    @property
    def source_key(self) -> str | None:
        """The key under which a ledger stores the run's publisher: `<slug>/<name>`."""
        source = self.provenance and self.provenance.source
        return f"{self.source_slug}/{source.name}" if source else None

    def definitions(self) -> Iterator[tuple[str, Manifest]]:
        """Yield each manifest except the run, with its role. Dependencies come first."""
        for role in DEFINITION_ROLES:
            if (definition := getattr(self, role)) is not None:
                yield role, definition

    def content(self, content_digest: str | None) -> bytes | None:
        """The bytes of the artifact with this digest; None if the bundle lacks it."""
        return next((a.content for a in self.artifacts if a.digest == content_digest), None)


def parse_bundle(document: object, limits: Limits) -> Bundle:
    """Validate a bundle. A `Refusal` gives the path to the bad field from the bundle's root."""
    if not isinstance(document, dict):
        raise invalid("Expected a bundle: an object with run, protocol and environment.")
    for key in document.keys() - _KEYS:
        raise invalid(f"Unknown field. A bundle may have {', '.join(sorted(_KEYS))}.", key)
    for key in ("run", "protocol", "environment"):
        if key not in document:
            raise invalid("Missing. A bundle needs run, protocol and environment.", key)
    parts: dict[str, Any] = {}
    for key, value in document.items():
        try:
            parts[key] = _part(key, value, limits)
        except Refusal as refusal:
            raise refusal.under(key) from None
    bundle = Bundle(**parts)
    _check_names(bundle)
    return bundle


def parse_sized_manifest(document: object, limits: Limits) -> Manifest:
    """Validate a manifest, and refuse one that is over the size limit or holds a NUL."""
    try:
        encoded = orjson.dumps(document)
    except TypeError:
        parse_manifest(document)
        raise invalid("It holds a value that is not JSON, such as invalid Unicode.") from None
    limits.check("max_manifest_bytes", len(encoded), "The manifest has {} bytes")
    if known := _cache_slot(encoded):
        return known[0]
    try:
        manifest = parse_manifest(orjson.loads(encoded))
    except Refusal:
        # orjson turns NaN into null, so parse the original to report the right one of the two.
        parse_manifest(document)
        raise
    _refuse_nul(encoded)
    # The normalised form is the one that is stored, and that the views and agents parse next.
    stored = orjson.dumps(manifest.normalised)
    limits.check("max_manifest_bytes", len(stored), "In its normal form the manifest has {} bytes")
    known[:] = _cache_slot(stored)[:] = [manifest]
    return manifest


def decode_manifest(encoded: bytes) -> Manifest:
    """Parse a manifest that the ledger has stored, with no check of limits."""
    if not (known := _cache_slot(encoded)):
        known[:] = [parse_manifest(orjson.loads(encoded))]
    return known[0]


def stored_manifest(document: Json) -> tuple[bytes, Manifest]:
    """Encode and parse a manifest that an event holds, with no check of limits."""
    encoded = orjson.dumps(document)
    if not (known := _cache_slot(encoded)):
        known[:] = [parse_manifest(document)]
    return encoded, known[0]


def _cache_slot(encoded: bytes) -> list[Manifest]:
    """A list that holds the parsed manifest if it was parsed recently, and is otherwise empty.

    The cache pays off because runs share most of their definitions.
    """
    return _recent(encoded) if len(encoded) <= _CACHED_MANIFEST_BYTES else []


@lru_cache(maxsize=1536)
def _recent(encoded: bytes) -> list[Manifest]:
    return []


def _refuse_nul(encoded: bytes) -> None:
    # PostgreSQL's text cannot hold NUL, and a ledger must be able to move there.
    if b"\\u0000" in encoded and b"\\u0000" in encoded.replace(b"\\\\", b""):
        raise invalid("The text holds a NUL character. Remove it.")


def _part(key: str, value: object, limits: Limits) -> object:
    if key == "provenance":
        provenance = parse(Provenance, value)
        encoded = _encoded_provenance(provenance)
        limits.check("max_manifest_bytes", len(encoded), "The provenance has {} bytes")
        return provenance
    if key == "artifacts":
        if not isinstance(value, list):
            raise invalid("Expected a list of {digest, name, mediaType, base64}.")
        if len(value) > MOST_ARTIFACTS:
            raise invalid(f"A bundle may carry {MOST_ARTIFACTS:,} artifacts. Pack the others.")
        return tuple(_artifact(index, item, limits) for index, item in enumerate(value))
    manifest = parse_sized_manifest(value, limits)
    kind = cast("Json", value)["kind"]
    if KINDS[kind][0] != key:
        raise invalid(f"A {kind} belongs under {KINDS[kind][0]}, not here.", "kind")
    return manifest


def _encoded_provenance(provenance: Provenance) -> bytes:
    try:
        encoded = orjson.dumps(provenance.document())
    except (TypeError, ValueError):
        raise invalid("The text holds invalid Unicode (a lone surrogate). Remove it.") from None
    _refuse_nul(encoded)
    return encoded


def _artifact(index: int, document: object, limits: Limits) -> Artifact:
    with at_field(index):
        given = parse(_EncodedArtifact, document)
    if "\0" in given.name + given.media_type:
        raise invalid("The text holds a NUL character. Remove it.", index)
    try:
        content = base64.b64decode(given.base64, validate=True)
    except ValueError:
        raise invalid("Not standard base64. Encode the file again.", index, "base64") from None
    limits.check("max_blob_bytes", len(content), "The artifact has {} bytes", (index,))
    artifact = Artifact.of(given.name, given.media_type, content)
    _must_match(given.digest, artifact.digest, "artifact's content", index, "digest")
    return artifact


def _must_match(named: str, actual: str, what: str, *path: str | int) -> None:
    if named != actual:
        raise Refusal(
            ErrorCode.DIGEST_MISMATCH,
            f"This digest is {named}, but the {what} has the digest {actual}. "
            "One of them was changed: restore it, or correct the digest.",
            path,
        )


def _check_names(bundle: Bundle) -> None:
    spec = bundle.run.spec
    for role in ("protocol", "environment", "workload", "implementation"):
        if (definition := getattr(bundle, role)) is not None:
            named = getattr(spec, f"{role}_digest")
            _must_match(named, definition.digest, role, "run", "spec", f"{role}Digest")

    # The workload decides a run's operation: real implementations sometimes name a different one.
    if bundle.operation and bundle.workload:
        named = bundle.workload.spec.operation_spec_digest
        path: tuple[str, ...] = ("workload", "spec", "operationSpecDigest")
        _must_match(named, bundle.operation.digest, "operation", *path)
    elif bundle.operation and bundle.implementation:
        named = bundle.implementation.spec.operation.spec_digest
        path = ("implementation", "spec", "operation", "specDigest")
        _must_match(named, bundle.operation.digest, "operation", *path)

    source = bundle.implementation.spec.source if bundle.implementation else None
    if source and bundle.content(source.content_digest) is None:
        reference = bundle.operation.reference_digest if bundle.operation else None
        for artifact in bundle.artifacts:
            if artifact.name == source.file_name and artifact.digest != reference:
                path = ("implementation", "spec", "source", "contentDigest")
                _must_match(source.content_digest, artifact.digest, "artifact of that name", *path)
    if spec.samples_digest and bundle.content(spec.samples_digest) is None:
        for artifact in bundle.artifacts:
            if artifact.name == SAMPLES_FILE_NAME:
                path = ("run", "spec", "timing", "rawSamples", "digest")
                _must_match(spec.samples_digest, artifact.digest, "samples artifact", *path)


def metric_key(run: BenchmarkRun) -> str:
    """What a run's primary figure measures, such as `latency:mean:ns`; `none` without one."""
    primary = run.spec.primary
    return f"{primary.metric}:{primary.statistic}:{primary.unit}" if primary else "none"


def comparison_key(run: BenchmarkRun, workload: Workload) -> str:
    """The digest by which KernelIndex names a run's comparison group."""
    return digest(
        {
            "v": 1,
            "operation": workload.spec.operation_spec_digest,
            "workload": run.spec.workload_digest,
            "protocol": run.spec.protocol_digest,
            "environment": run.spec.environment_digest,
            "correctness": workload.correctness_digest,
            "metric": metric_key(run),
        }
    )
