"""Turning a dataset's definition and workloads into manifests, and into input for the harness."""

import re
from collections.abc import Callable
from functools import cached_property

from kledger_domain.datasets.generators import RANDOM, generator_of
from kledger_domain.datasets.records import (
    Argument,
    Definition,
    Harness,
    Input,
    Tolerance,
    Workload,
)
from kledger_domain.datasets.sizes import keys_of, shape_at, sizes_at
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.functions.definitions import artifact_of
from kledger_domain.functions.packs import SourcePack
from kledger_domain.kernelbench.definitions import family_of
from kledger_domain.manifests import WorkloadCase
from kledger_domain.manifests.envelope import artifact_ref, manifest, manifest_digest
from kledger_domain.manifests.fields import parse
from kledger_domain.manifests.workload import text_scalar
from kledger_domain.provenance import slugify
from kledger_domain.verification.kinds.function import ABSENT_FILE, OWN_EVALUATOR, point_of

_ROLES = {"const": "constant", "var": "variable", "expr": "derived"}
_EXPRESSION = re.compile(r"[a-z0-9_+\-*%/() ]{1,200}")
_REFERENCE_FILE = "reference.py"

DigestOfFile = Callable[[str], str | None]
"""A function from an input file's path in a dataset to its digest, or None if it is missing."""


class DatasetProblem:
    """A dataset's problem definition, and the manifests built from it. Equal copies are equal."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self._keys = keys_of([*definition.axes, *definition.inputs, *definition.outputs])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatasetProblem) and self.definition == other.definition

    def __hash__(self) -> int:
        return hash(self.definition.name)

    @classmethod
    def of_pack(cls, pack: SourcePack) -> "DatasetProblem":
        """Rebuild a problem from the source pack of its reference. Raises `Refusal`."""
        stated: Json = {"name": "unnamed", "reference": pack.files.get(_REFERENCE_FILE, "")}
        stated |= pack.definition or {}
        for side in ("inputs", "outputs"):
            try:
                stated[side] = {argument["name"]: argument for argument in stated[side]}
            except (KeyError, TypeError):
                raise invalid("Expected a list of named arguments.", "definition", side) from None
        return cls(parse(Definition, stated))

    @cached_property
    def pack(self) -> SourcePack:
        """The reference's source and its inputs' specification as a pack, without descriptions."""
        definition = self.definition
        stated = definition.model_dump(
            include={"axes", "custom_inputs_entrypoint"}, exclude_none=True
        )
        for side, arguments in (("inputs", definition.inputs), ("outputs", definition.outputs)):
            stated[side] = [
                {"name": name, "shape": argument.shape, "dtype": argument.dtype}
                for name, argument in arguments.items()
            ]
        fields = {"function": "run", "module": "kledger_reference", "entry": _REFERENCE_FILE}
        files = {_REFERENCE_FILE: definition.reference}
        return SourcePack.of(fields | {"files": files, "definition": stated})

    @cached_property
    def operation(self) -> Json:
        """The problem's OperationSpec manifest."""
        definition, name = self.definition, self.definition.name
        family = slugify(definition.op_type) if definition.op_type else family_of(name, None)
        spec = {
            "family": family,
            "axes": {self._keys[axis]: self._axis(axis) for axis in definition.axes},
            "inputs": [self._argument(*item) for item in definition.inputs.items()],
            "outputs": [self._argument(*item) for item in definition.outputs.items()],
            "semantics": {"mutation": "none", "determinism": "unspecified"},
            "reference": {
                "language": "python",
                "artifact": artifact_ref(artifact_of(self.pack).digest),
            },
        }
        return described(
            manifest("OperationSpec", slugify(name), name, spec), definition.description
        )

    def workload(self, stated: Workload, harness: Harness, digest_of: DigestOfFile) -> Json:
        """Build a WorkloadCase with the harness's distributions and tolerance. Raises `Refusal`."""
        definition, sizes = self.definition, sizes_at(self.definition.axes, stated.axes)
        for name in stated.inputs.keys() - definition.inputs.keys():
            raise invalid(f"{definition.name} has no such input.", "inputs", name[:100])
        axes = {name: sizes[name] for name, axis in definition.axes.items() if axis.type == "var"}
        tensors, scalars = {}, {}
        labels: Json = {}
        shown: Json = dict(axes)
        for name, argument in definition.inputs.items():
            key, given = self._keys[name], stated.inputs.get(name, Input())
            if given.value is not None and given.type == "scalar":
                scalars[key] = {"dtype": argument.dtype, "value": float(given.value)}
                shown[name] = given.value if given.value % 1 == 0 else f"{given.value:.4g}"
            elif shape := shape_at(argument, sizes):
                data: Json = {"generator": given.type}
                if given.type == "random":
                    data = {"generator": generator_of(definition, name, shape, harness)}
                elif given.type == "safetensors":
                    data = _stored(given, digest_of(given.path))
                    labels |= {key: given.path[-200:]} if "artifact" not in data else {}
                tensors[key] = {"shape": shape, "dtype": argument.dtype, "data": data}
            elif given.type == "safetensors":
                message = "A single number cannot be read from a file. Give it as a scalar."
                raise invalid(message, "inputs", name)
            if given.type == "custom" and not definition.custom_inputs_entrypoint:
                raise invalid("Its definition has no custom_inputs_entrypoint.", "inputs", name)
        spec = {
            "operationSpecDigest": manifest_digest(self.operation),
            "axes": {self._keys[name]: size for name, size in axes.items()},
            "tensors": tensors,
            "correctness": self._correctness(stated, harness),
        } | ({"scalars": scalars} if scalars else {})
        title = " · ".join(f"{name} = {value}" for name, value in shown.items()) or definition.name
        found = manifest("WorkloadCase", slugify(f"{definition.name} {title}"), title, spec)
        found["metadata"] |= {"labels": labels} if labels else {}
        return found

    def point(self, workload: WorkloadCase) -> Json:
        """The sizes, inputs and outputs that our harness needs for a workload. Raises `Refusal`."""
        definition, spec = self.definition, workload.spec
        given = {name: spec.axes[key] for name, key in self._keys.items() if key in spec.axes}
        sizes = sizes_at(definition.axes, given)
        made = {tensor.data.generator for tensor in spec.tensors.values() if tensor.data}
        inputs = []
        for name, argument in definition.inputs.items():
            key, how = self._keys[name], {"generator": "custom" if "custom" in made else RANDOM}
            if scalar := (spec.scalars or {}).get(key):
                how = {"generator": "scalar"} | scalar.document()
            elif (tensor := spec.tensors.get(key)) and tensor.data:
                how = tensor.data.document()
            inputs.append(_argument_spec(name, argument, sizes) | how)
        return point_of(workload) | {
            "sizes": sizes,
            "inputs": inputs,
            "outputs": [_argument_spec(*output, sizes) for output in definition.outputs.items()],
        }

    def _axis(self, name: str) -> Json:
        axis = self.definition.axes[name]
        found: Json = {"role": _ROLES[axis.type], "type": "integer"}
        text = re.sub(r"\w+", lambda word: self._keys.get(word[0], word[0]), axis.expression or "")
        if axis.type == "expr" and _EXPRESSION.fullmatch(text):
            found["expression"] = text
        return found | ({"value": axis.value} if axis.type == "const" else {})

    def _argument(self, name: str, argument: Argument) -> Json:
        if not argument.shape:
            return {"name": self._keys[name], "scalar": {"dtype": argument.dtype}}
        shape = [self._keys.get(size) or int(size) for size in argument.shape]
        return {"name": self._keys[name], "tensor": {"shape": shape, "dtype": argument.dtype}}

    def _correctness(self, stated: Workload, harness: Harness) -> Json:
        """The workload's own tolerance, or else the harness's default for this definition."""
        tolerance, definition = stated.tolerance or Tolerance(), self.definition
        ratio = tolerance.required_matched_ratio
        if harness is Harness.FLASHINFER:
            if definition.op_type == "sampling" or definition.name.startswith("dsa_topk_indexer"):
                return {"comparator": OWN_EVALUATOR}
            is_moe = definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name
            ratio = 0.95 if is_moe else 1
        return {
            "comparator": "elementwise_close",
            "maxAbsoluteError": tolerance.max_atol,
            "maxRelativeError": tolerance.max_rtol,
            "requiredMatchedRatio": ratio,
        }


def described(found: Json, description: str) -> Json:
    """A copy of a manifest with the description added to its metadata, unless that is empty."""
    text = " ".join(description.replace("\0", " ").split())[:2000]
    return found | {"metadata": found["metadata"] | ({"description": text} if text else {})}


def _stored(given: Input, digest: str | None) -> Json:
    uri = f"{given.path.replace('#', '%23')}#{given.tensor_key}"
    if digest:
        return {"generator": given.type, "artifact": {"uri": uri, "digest": digest}}
    # Hash in the path, so that workloads which differ only in a missing file get different digests.
    return {"generator": ABSENT_FILE, "parameters": {"place": text_scalar(uri)[1]["value"]}}


def _argument_spec(name: str, argument: Argument, sizes: dict[str, int]) -> Json:
    return {"name": name, "shape": shape_at(argument, sizes), "dtype": argument.dtype}
