"""WorkloadCase and WorkloadSuite: the sizes and data that an operation is run on."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from kledger_domain.digests import digest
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


class _Workload(Manifest):
    @cached_property
    def correctness_digest(self) -> str:
        return digest({"correctness": self.normalised["spec"]["correctness"]})


class TensorData(Strict):
    generator: Token
    seed: Opt[Natural] = None
    parameters: Opt[dict[Token, Number]] = None
    artifact: Opt[ArtifactRef] = None


class Tensor(Strict):
    shape: Annotated[list[Natural], Field(min_length=1)]
    dtype: Token
    strides: Opt[list[Integer]] = None
    alignment_bytes: Opt[Positive] = None
    data: Opt[TensorData] = None


class Scalar(Strict):
    dtype: Token
    value: Number


class CaseCorrectness(Strict):
    comparator: Token
    max_absolute_error: Opt[NonNegative] = None
    max_relative_error: Opt[NonNegative] = None
    required_matched_ratio: Opt[Ratio] = None
    nan_policy: Opt[_Policy] = None
    infinity_policy: Opt[_Policy] = None


class CaseSpec(Strict):
    operation_spec_digest: Digest
    axes: dict[Token, Integer]
    tensors: dict[Token, Tensor]
    scalars: Opt[dict[Token, Scalar]] = None
    correctness: CaseCorrectness


class WorkloadCase(_Workload):
    kind: Literal["WorkloadCase"]
    spec: CaseSpec


class SuiteCase(Strict):
    external_id: Text200
    axes: dict[Token, Integer]


class SuiteCorrectness(Strict):
    comparator: Token
    description: Opt[Text500] = None


class Aggregation(Strict):
    metric: Token
    statistic: Token


class SuiteSpec(Strict):
    operation_spec_digest: Digest
    cases: Annotated[list[SuiteCase], Field(min_length=1)]
    correctness: SuiteCorrectness
    aggregation: Aggregation


class WorkloadSuite(_Workload):
    kind: Literal["WorkloadSuite"]
    spec: SuiteSpec


Workload = WorkloadCase | WorkloadSuite
