"""What runs name: operations, workloads, implementations, protocols, environments and files."""

import strawberry
from strawberry.scalars import JSON

from kledger.api.types.common import Act, Long, NamedNumber, Paged, Property, ShownFrom, about
from kledger.views.definitions import ArtifactRole, ArtifactView, OperationView, SourceView
from kledger.views.paging import Page


@strawberry.type(description="An author credited in a manifest. The ledger does not verify it.")
class Author:
    name: str | None = about("The author's name.")
    github: str | None = about("The author's GitHub handle.")


@strawberry.type(description="Where a manifest's content came from.")
class SourceRef:
    url: str = about("The link as it was submitted. The ledger does not check it.")


@strawberry.type
class Manifested:
    """The fields of every definition that is stored as a manifest."""

    digest: str = about("SHA-256 of the manifest's version, kind and spec.")
    name: str = about("The manifest's name. It is outside the digest, and need not be unique.")
    title: str | None = about("The manifest's display title.")
    description: str | None = about("The description in the manifest's metadata.")
    authors: list[Author] = about("The authors that the manifest credits.")
    source_refs: list[SourceRef] = about("Links to where the manifest's content came from.")
    fields: list[Property] = about("Every field of the manifest's spec, as text.")
    manifest: JSON = about("The whole manifest as JSON.")


@strawberry.type(description="A named dimension and its size.")
class Axis:
    name: str = about("The axis's name, such as `batch_size`.")
    value: Long = about("The axis's size.")


@strawberry.type(description="One input of a workload.")
class Tensor:
    name: str = about("The argument's name.")
    dtype: str = about("The tensor's dtype, such as `fp32`.")
    shape: list[Long] = about("The tensor's dimensions.")


@strawberry.type(description="The computation that a run performs, apart from its sizes.")
class Operation(Manifested):
    family: str = about("The operation's family, such as `gemm` or `layernorm`.")
    problem_id: str = about("Its problem's id: the reference module's digest, or else its own.")
    constants: list[Axis] = about("The axes whose sizes the operation fixes.")


@strawberry.type(description="A page of operations.")
class OperationConnection(Paged, ShownFrom[Page[OperationView]]):
    nodes: list[Operation] = about("The operations, in the order of their last change.")


@strawberry.type(description="The sizes that an operation was run on.")
class Workload(Manifested):
    axes: list[Axis] = about("The workload's named sizes; empty for a suite.")
    tensors: list[Tensor] = about("The workload's input tensors; empty for a suite.")
    scalars: list[NamedNumber] = about("The workload's numeric arguments.")
    settings: list[str] = about("Settings given in place of tensors, such as `dtype = bf16`.")
    cases: int = about("The number of cases: 1, unless the workload is a suite.")
    comparator: str = about("The method by which outputs are compared with the reference's.")
    summary: str = about("The workload's sizes, dtypes and settings on one line.")


@strawberry.type(description="The code that was measured.")
class Implementation(Manifested):
    language: str = about("The code's language, such as `python` or `cuda`.")
    interface: str | None = about("How the code is called, such as `torch_eager`.")
    revision: str | None = about("The commit or version of the code's project.")
    commit: str | None = about("The commit that the code is from, if it names one.")
    dirty: bool = about("Whether the code had changes that were not in that commit.")
    license: str | None = about("The code's licence: the concluded one, or else the declared one.")
    source_digest: str | None = about("The digest of the code's source file.")


@strawberry.type(description="The project that an implementation belongs to.")
class Project(Manifested):
    repository: str | None = about("The repository's URL as submitted, which is not checked.")


@strawberry.type(description="The method by which a run was timed.")
class Protocol(Manifested):
    harness: str = about("The name of the benchmark harness.")
    timer: str = about("The timer that the protocol names, such as `cuda_events`.")
    primary_statistic: str = about("The statistic that the harness reports.")
    timed_pass: str | None = about("`forward`, `backward` or `full`; null if it does not say.")
    comparability_family: str | None = about("The family of protocols that it belongs to.")
    notes: str | None = about("The protocol's notes on what its times can be compared with.")


@strawberry.type(description="The hardware and software that a time was taken on.")
class Environment(Manifested):
    vendor: str = about("The hardware's vendor, such as `nvidia`.")
    product: str = about("The hardware's product name, such as `NVIDIA H100`.")
    architecture: str = about("The hardware's architecture, such as `sm_90`.")
    form_factor: str | None = about("The hardware's form factor, such as `PCIe`.")
    hardware: str = about("The product name and form factor together.")
    card: str = about("The canonical name of the GPU.")
    summary: str = about("The GPU and software on one line. Unlike the title, it names no host.")


@strawberry.type(description="Who published runs, and on what terms.")
class Source(ShownFrom[SourceView]):
    slug: str = about("The publisher's short name, which the `source` filter takes.")
    name: str = about("The publisher's name.")
    license: str | None = about("The licence of the publisher's data.")
    attribution: str | None = about("The credit line that the publisher asks for.")
    url: str | None = about("The publisher's URL as submitted, which is not checked.")
    terms: str | None = about("Further terms of use.")


@strawberry.type(description="A file that the ledger holds: source, raw samples or a log.")
class Artifact(ShownFrom[ArtifactView]):
    digest: str = about("The SHA-256 digest of the file's bytes.")
    name: str = about("The name under which the file was submitted.")
    media_type: str = about("The file's media type, as submitted.")
    size: Long = about("The file's size in bytes.")
    approved: bool = about("Whether a maintainer has allowed agents to execute the file.")
    approval: Act | None = about("Who approved the file, and when; null unless it is approved.")
    role: ArtifactRole | None = about("The file's role in a run; null if not reached through one.")
    url: str = about("The URL from which the file can be downloaded.")
    base64: str = about("The file's bytes in base64.")
