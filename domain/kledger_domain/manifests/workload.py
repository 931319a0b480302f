"""WorkloadCase and WorkloadSuite: the sizes and data that an operation is run on."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from kledger_domain.digests import Json, digest, digest_bytes
from kledger_domain.manifests.envelope import ArtifactRef, Manifest
from kledger_domain.manifests.fields import (
    Digest,
    Integer,
    Natural,
    NonNegative,
    Number,
    Opt,
    Positive,
    Ratio,
    Strict,
    Text200,
    Text500,
    Token,
)

_Policy = Literal["reject", "exact_match", "ignore"]
_TEXT = "text"
_LONGEST_LABEL = 200


def text_scalar(text: str) -> tuple[str, Json]:
    """Encode a text setting, such as a type's name, as a label and a scalar of a workload.

    A scalar can only be a number, so its value is 48 bits of the text's digest.
    """
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL - 20]}… {_number_of(text)}"
    return text, {"dtype": _TEXT, "value": _number_of(text)}


def _number_of(text: str) -> int:
    return int(digest_bytes(text.encode(errors="replace"))[7:19], 16)


class _Workload(Manifest):
    @cached_property
    def correctness_digest(self) -> str:
        """The digest of the rule for correct outputs, which enters the comparison key."""
        return digest({"correctness": self.normalised["spec"]["correctness"]})


class TensorData(Strict):
    """Where an input tensor's values come from: a generator, and perhaps a file."""

    generator: Token
    seed: Opt[Natural] = None
    parameters: Opt[dict[Token, Number]] = None
    artifact: Opt[ArtifactRef] = None


class Tensor(Strict):
    """An input tensor with all of its sizes fixed."""

    shape: Annotated[list[Natural], Field(min_length=1)]
    dtype: Token
    strides: Opt[list[Integer]] = None
    alignment_bytes: Opt[Positive] = None
    data: Opt[TensorData] = None


class Scalar(Strict):
    """A scalar input and its value."""

    dtype: Token
    value: Number


class CaseCorrectness(Strict):
    """The comparator and tolerances by which a workload's outputs count as correct."""

    comparator: Token
    max_absolute_error: Opt[NonNegative] = None
    max_relative_error: Opt[NonNegative] = None
    required_matched_ratio: Opt[Ratio] = None
    nan_policy: Opt[_Policy] = None
    infinity_policy: Opt[_Policy] = None


class CaseSpec(Strict):
    """The digested part of a workload: its operation, sizes, inputs and tolerances."""

    operation_spec_digest: Digest
    axes: dict[Token, Integer]
    tensors: dict[Token, Tensor]
    scalars: Opt[dict[Token, Scalar]] = None
    correctness: CaseCorrectness


class WorkloadCase(_Workload):
    """The manifest of an operation at one set of sizes and dtypes."""

    kind: Literal["WorkloadCase"]
    spec: CaseSpec

    @property
    def input_files(self) -> dict[str, str]:
        """The address of each file that its inputs are read from, by the file's digest."""
        stated = (tensor.data.artifact for tensor in self.spec.tensors.values() if tensor.data)
        return {file.digest: file.uri.partition("#")[0] for file in stated if file}

    @property
    def texts(self) -> dict[str, str]:
        """The workload's text settings by name: the labels whose digests match their scalars."""
        labels = self.metadata.labels or {}
        return {
            name: labels[name]
            for name, scalar in (self.spec.scalars or {}).items()
            if name in labels and text_scalar(labels[name])[1] == scalar.document()
        }


class SuiteCase(Strict):
    """One case of a suite: its id at the source, and its sizes."""

    external_id: Text200
    axes: dict[Token, Integer]


class SuiteCorrectness(Strict):
    """How a suite's outputs are checked."""

    comparator: Token
    description: Opt[Text500] = None


class Aggregation(Strict):
    """How the figures of a suite's cases are combined into one."""

    metric: Token
    statistic: Token


class SuiteSpec(Strict):
    """The digested part of a suite: its operation, cases, check and aggregation."""

    operation_spec_digest: Digest
    cases: Annotated[list[SuiteCase], Field(min_length=1)]
    correctness: SuiteCorrectness
    aggregation: Aggregation


class WorkloadSuite(_Workload):
    """The manifest of an operation at several sets of sizes, which share one figure."""

    kind: Literal["WorkloadSuite"]
    spec: SuiteSpec


Workload = WorkloadCase | WorkloadSuite
