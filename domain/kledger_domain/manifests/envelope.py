"""What every manifest has: a version, a kind, metadata outside the digest, and a spec inside it."""

from functools import cached_property
from typing import Literal

from kledger_domain.digests import Json, digest
from kledger_domain.manifests.fields import (
    Digest,
    Name,
    Opt,
    Strict,
    Text100,
    Text200,
    Text2000,
    Token,
)

API_VERSION = "kernelindex.dev/v1alpha1"


class Author(Strict):
    """A person credited in a manifest's metadata."""

    name: Opt[Text200] = None
    github: Opt[Text100] = None


class SourceRef(Strict):
    """A link to where a manifest's content came from."""

    url: Text2000


class Metadata(Strict):
    """A manifest's names, labels and credits. They are outside its digest."""

    name: Name
    title: Opt[Text200] = None
    description: Opt[Text2000] = None
    labels: Opt[dict[Token, Text200]] = None
    authors: Opt[list[Author]] = None
    source_refs: Opt[list[SourceRef]] = None


class ArtifactRef(Strict):
    """A file that a manifest names, by its address and the digest of its content."""

    uri: Text2000
    digest: Digest


class Manifest(Strict):
    """The base of all manifests. Each kind adds its `kind` and its `spec`."""

    api_version: Literal["kernelindex.dev/v1alpha1"]
    metadata: Metadata

    @cached_property
    def normalised(self) -> Json:
        """The manifest as JSON, in the form that is stored and hashed. Do not modify it."""
        return self.document()

    @cached_property
    def digest(self) -> str:
        """The manifest's identity: a digest of its version, kind and spec."""
        return manifest_digest(self.normalised)


def manifest_digest(document: Json) -> str:
    """The digest of a manifest that is already in normal form."""
    return digest({key: document[key] for key in ("apiVersion", "kind", "spec")})


def manifest(kind: str, name: str, title: str | None, spec: Json) -> Json:
    """Build a manifest as JSON from its kind, name, title and spec."""
    metadata = {"name": name} | ({"title": title[:200]} if title else {})
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def artifact_ref(content_digest: str) -> Json:
    """An `ArtifactRef`, as JSON, to a file that is included in the manifest's bundle."""
    return {"uri": f"kernelledger:artifact/{content_digest}", "digest": content_digest}
