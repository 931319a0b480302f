"""OperationSpec: what is computed."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from kledger_domain.manifests.envelope import ArtifactRef, Manifest
from kledger_domain.manifests.fields import Dimension, Integer, Opt, Slug, Strict, Text2000, Token

_Expression = Annotated[str, StringConstraints(max_length=200, pattern=r"^[a-z0-9_+\-*%/() ]+$")]


class Axis(Strict):
    role: Literal["variable", "constant", "derived"]
    type: Literal["integer"]
    value: Opt[Integer] = None
    minimum: Opt[Integer] = None
    maximum: Opt[Integer] = None
    expression: Opt[_Expression] = None


class TensorType(Strict):
    shape: Annotated[list[Dimension], Field(min_length=1)]
    dtype: Token
    layout: Opt[Literal["row_major", "col_major", "contiguous", "strided"]] = None


class ScalarType(Strict):
    dtype: Token


class Argument(Strict):
    name: Token
    tensor: Opt[TensorType] = None
    scalar: Opt[ScalarType] = None


class Semantics(Strict):
    expression: Opt[Text2000] = None
    mutation: Literal["none", "in_place", "destination"]
    determinism: Literal["deterministic", "nondeterministic", "unspecified"]


class Reference(Strict):
    language: Token
    artifact: Opt[ArtifactRef] = None


class Spec(Strict):
    family: Slug
    axes: dict[Token, Axis]
    inputs: Annotated[list[Argument], Field(min_length=1)]
    outputs: Annotated[list[Argument], Field(min_length=1)]
    semantics: Semantics
    reference: Opt[Reference] = None


class OperationSpec(Manifest):
    kind: Literal["OperationSpec"]
    spec: Spec

    @property
    def reference_digest(self) -> str | None:
        reference = self.spec.reference
        return reference.artifact.digest if reference and reference.artifact else None

    @property
    def problem(self) -> str:
        """Operations with the same reference module are the same problem."""
        return self.reference_digest or self.digest
