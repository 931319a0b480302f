"""OperationSpec: what is computed."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from kledger_domain.manifests.envelope import ArtifactRef, Manifest
from kledger_domain.manifests.fields import Dimension, Integer, Opt, Slug, Strict, Text2000, Token

_Expression = Annotated[str, StringConstraints(max_length=200, pattern=r"^[a-z0-9_+\-*%/() ]+$")]


class Axis(Strict):
    """A named size in an operation's shapes: free, fixed, or derived from other axes."""

    role: Literal["variable", "constant", "derived"]
    type: Literal["integer"]
    value: Opt[Integer] = None
    minimum: Opt[Integer] = None
    maximum: Opt[Integer] = None
    expression: Opt[_Expression] = None


class TensorType(Strict):
    """A tensor argument's dtype and shape. A dimension is a size or an axis name."""

    shape: Annotated[list[Dimension], Field(min_length=1)]
    dtype: Token
    layout: Opt[Literal["row_major", "col_major", "contiguous", "strided"]] = None


class ScalarType(Strict):
    """A scalar argument's dtype."""

    dtype: Token


class Argument(Strict):
    """A named input or output of an operation."""

    name: Token
    tensor: Opt[TensorType] = None
    scalar: Opt[ScalarType] = None


class Semantics(Strict):
    """What an operation computes, what it overwrites, and whether it is deterministic."""

    expression: Opt[Text2000] = None
    mutation: Literal["none", "in_place", "destination"]
    determinism: Literal["deterministic", "nondeterministic", "unspecified"]


class Reference(Strict):
    """The code that defines an operation's correct outputs."""

    language: Token
    artifact: Opt[ArtifactRef] = None


class Spec(Strict):
    """The digested part of an operation: its signature, semantics and reference."""

    family: Slug
    axes: dict[Token, Axis]
    inputs: Annotated[list[Argument], Field(min_length=1)]
    outputs: Annotated[list[Argument], Field(min_length=1)]
    semantics: Semantics
    reference: Opt[Reference] = None


class OperationSpec(Manifest):
    """The manifest that says what is to be computed, whatever the sizes."""

    kind: Literal["OperationSpec"]
    spec: Spec

    @property
    def reference_digest(self) -> str | None:
        """The digest of the reference's file; None if the manifest names none."""
        reference = self.spec.reference
        return reference.artifact.digest if reference and reference.artifact else None

    @property
    def problem(self) -> str:
        """The id of the operation's problem. Operations with the same reference module share it."""
        return self.reference_digest or self.digest
