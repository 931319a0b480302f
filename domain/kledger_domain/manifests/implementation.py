"""ImplementationRevision and SoftwareProject: the code that was measured, and whose it is."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from kledger_domain.manifests.envelope import Manifest
from kledger_domain.manifests.fields import (
    Commit,
    Digest,
    Name,
    Opt,
    Positive,
    Strict,
    Text50,
    Text100,
    Text200,
    Text500,
    Text1000,
    Text2000,
    Token,
)


def _sorted_set(items: list[str]) -> list[str]:
    # By UTF-16 code unit, which is how KernelIndex's JavaScript sorts.
    return sorted(set(items), key=lambda item: item.encode("utf-16-be"))


_SET = AfterValidator(_sorted_set)


class ProjectRevision(Strict):
    repository: Opt[Text2000] = None
    commit: Opt[Commit] = None
    version: Opt[Text100] = None
    tree_digest: Opt[Digest] = None


class OperationRef(Strict):
    spec_digest: Digest


class EntryPoint(Strict):
    language: Token
    path: Opt[Text500] = None
    symbol: Opt[Text200] = None
    interface: Opt[Token] = None


class Support(Strict):
    hardware_architectures: Annotated[list[Token], _SET]
    products_tested: Opt[Annotated[list[Text100], _SET]] = None
    axes: Opt[Annotated[list[Text200], _SET]] = None
    dtypes: Annotated[list[Token], _SET]
    layouts: Opt[Annotated[list[Text50], _SET]] = None


class SourceFile(Strict):
    content_digest: Digest
    file_name: Opt[Text200] = None
    size_bytes: Opt[Positive] = None


class Install(Strict):
    kind: Literal["git", "pip", "package", "container", "source"]
    repository: Opt[Text2000] = None
    commit: Opt[Commit] = None
    package: Opt[Text200] = None
    version: Opt[Text100] = None
    command: Opt[Text1000] = None


class BuildVariant(Strict):
    name: Name
    install: Install
    requirements: Opt[dict[Token, Text200]] = None


class LicenceEvidence(Strict):
    path: Text500
    digest: Opt[Digest] = None


class Licensing(Strict):
    declared: Opt[Text200] = None
    concluded: Opt[Text200] = None
    evidence: Opt[LicenceEvidence] = None


class RevisionSpec(Strict):
    project_revision: ProjectRevision
    operation: OperationRef
    callable: EntryPoint
    support: Support
    source: Opt[SourceFile] = None
    build_variants: Opt[list[BuildVariant]] = None
    licensing: Licensing


class ImplementationRevision(Manifest):
    kind: Literal["ImplementationRevision"]
    spec: RevisionSpec

    @property
    def source_digest(self) -> str | None:
        return self.spec.source.content_digest if self.spec.source else None


class Host(Strict):
    kind: Literal["github", "huggingface", "gitlab", "other"]
    id: Text200


class Package(Strict):
    ecosystem: Token
    name: Text200


class ProjectSpec(Strict):
    name: Text200
    kind: Opt[Literal["library", "individual", "vendor"]] = None
    repository: Opt[Text2000] = None
    homepage: Opt[Text2000] = None
    host: Opt[Host] = None
    packages: Opt[list[Package]] = None


class SoftwareProject(Manifest):
    kind: Literal["SoftwareProject"]
    spec: ProjectSpec
