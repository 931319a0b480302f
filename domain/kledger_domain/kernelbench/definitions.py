"""The operation, workload and implementation of a module in KernelBench's form."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from kledger_domain.digests import Json, digest_bytes
from kledger_domain.manifests.envelope import artifact_ref, manifest, manifest_digest
from kledger_domain.provenance import slugify
from kledger_domain.verification.kinds.module import CANDIDATE, EAGER, INTERFACES, MEDIA_TYPE

_MODEL_LEVEL = 3
_NAMED = ("attention", "layernorm", "rmsnorm", "groupnorm", "batchnorm", "instancenorm")
# The family is inside an operation's digest: these patterns and their order are KernelIndex's.
_PATTERNS = (
    *((word, word) for word in _NAMED),
    ("norm", "normalization"),
    ("matmul|matrix|gemm|linear|^b?mm$", "gemm"),
    ("conv", "conv"),
    ("softmax", "softmax"),
    ("pool", "pooling"),
    ("crossentropy", "cross-entropy"),
    ("^kl", "kl-divergence"),
    ("cosine", "cosine-similarity-loss"),
    ("loss|mse|hinge|huber|triplet|smoothl1", "loss"),
    ("cumsum|cumprod|scan|exclusive", "scan"),
    ("^(sum|mean|max|min|argmax|argmin|product|reduction|reduce)$", "reduction"),
    ("elu|sigmoid|tanh|swish|silu|softplus|softsign|mish|swiglu|geglu", "activation"),
)


def family_of(title: str, level: int | None) -> str:
    """KernelIndex's family for a problem, such as `gemm`, from its level and title."""
    if level == _MODEL_LEVEL:
        return "model"
    for word in re.findall(r"[a-z0-9]+", title.lower()):
        for pattern, family in _PATTERNS:
            if re.search(pattern, word):
                return family
    return "other"


REPOSITORY = "https://github.com/ScalingIntelligence/KernelBench"
LICENCE = "MIT"
PYTHON = MEDIA_TYPE
PRECISIONS = ("fp32", "fp16", "bf16")
OUTPUT_AXIS = "out"
"""The placeholder axis for a module's output, whose shape is unknown until the module runs."""

_FLOATING = frozenset((*PRECISIONS, "fp64"))
_VARIABLE = {"role": "variable", "type": "integer"}


@dataclass(frozen=True)
class Input:
    """One input tensor of a problem."""

    name: str
    shape: tuple[int | str, ...]
    """The tensor's dimensions, each a size or the name of an axis."""
    dtype: str = "fp32"


@dataclass(frozen=True)
class ProblemShape:
    """A problem's input tensors, the sizes of its named axes, and its constructor's constants."""

    inputs: tuple[Input, ...]
    axes: dict[str, int] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)

    def sizes(self, tensor: Input) -> list[int]:
        """An input's shape, with each axis name replaced by its size."""
        return [self.axes[size] if isinstance(size, str) else size for size in tensor.shape]

    def at_precision(self, precision: str | None) -> "ProblemShape":
        """A copy with floating-point inputs cast to `precision`; None leaves them as written."""
        cast = (
            replace(tensor, dtype=precision) if precision and tensor.dtype in _FLOATING else tensor
            for tensor in self.inputs
        )
        return replace(self, inputs=tuple(cast))


@dataclass(frozen=True)
class ModuleFile:
    """A Python file's name, digest and size, which is how a manifest refers to it."""

    file_name: str
    digest: str
    size_bytes: int

    @classmethod
    def of(cls, file_name: str, content: bytes) -> "ModuleFile":
        """Describe a file by its name and content."""
        return cls(file_name, digest_bytes(content), len(content))

    @property
    def title(self) -> str:
        """The file's name as a title: `Matmul Sigmoid Sum` for `56_Matmul_Sigmoid_Sum.py`."""
        stem = re.sub(r"^\d+_|\.py$", "", self.file_name, flags=re.IGNORECASE)
        return " ".join(stem.replace("_", " ").split()) or self.file_name


def problem_uri(commit: str, level: int, file_name: str) -> str:
    """The address of a problem's file on GitHub, at one commit of KernelBench."""
    return f"{REPOSITORY}/blob/{commit}/KernelBench/level{level}/{file_name}"


def operation_of(
    shape: ProblemShape,
    reference: ModuleFile,
    *,
    uri: str | None = None,
    level: int | None = None,
    precision: str | None = None,
) -> Json:
    """The OperationSpec manifest of a reference module.

    Without `uri`, the reference is named as an artifact that travels in the bundle.
    """
    inputs = shape.at_precision(precision).inputs
    spec = {
        "family": family_of(reference.title, level),
        "axes": {axis: dict(_VARIABLE) for axis in (*shape.axes, OUTPUT_AXIS)},
        "inputs": [
            {"name": tensor.name, "tensor": {"shape": list(tensor.shape), "dtype": tensor.dtype}}
            for tensor in inputs
        ],
        "outputs": [{"name": "out", "tensor": {"shape": [OUTPUT_AXIS], "dtype": "float"}}],
        "semantics": {"mutation": "none", "determinism": "unspecified"},
        "reference": {
            "language": "python",
            "artifact": artifact_ref(reference.digest) | ({"uri": uri} if uri else {}),
        },
    }
    prefix = "" if level is None else f"kernelbench-l{level}-"
    name = slugify(prefix + reference.file_name.removesuffix(".py"))
    return manifest("OperationSpec", name, reference.title, spec)


def workload_of(shape: ProblemShape, operation: Json) -> Json:
    """The WorkloadCase manifest with the sizes of `shape` and the dtypes of `operation`."""
    dtypes = {item["name"]: item["tensor"]["dtype"] for item in operation["spec"]["inputs"]}
    spec: Json = {
        "operationSpecDigest": manifest_digest(operation),
        "axes": dict(shape.axes),
        "tensors": {
            tensor.name: {"shape": shape.sizes(tensor), "dtype": dtypes[tensor.name]}
            for tensor in shape.inputs
        },
        "correctness": {"comparator": "not_asserted"},
    }
    if shape.scalars:
        spec["scalars"] = {name: _scalar(value) for name, value in shape.scalars.items()}
    # Shortest name first, as KernelIndex's pages list them.
    axes = sorted(shape.axes, key=lambda axis: (len(axis), axis))
    parts = [f"{axis} = {shape.axes[axis]}" for axis in axes]
    parts = parts or ["×".join(map(str, shape.sizes(tensor))) for tensor in shape.inputs]
    title = " · ".join([*parts, *dict.fromkeys(dtypes.values())])
    return manifest("WorkloadCase", f"{operation['metadata']['name']}-workload", title, spec)


def _scalar(value: float) -> Json:
    if value == int(value):
        return {"dtype": "int32", "value": int(value)}
    return {"dtype": "fp32", "value": value}


def implementation_of(
    operation: Json,
    source: ModuleFile | None,
    *,
    interface: str = EAGER,
    licence: str | None = None,
    title: str | None = None,
    version: str | None = None,
) -> Json:
    """The ImplementationRevision manifest for one way of computing an operation.

    `source` is the reference module, or the candidate's file where `interface` is CANDIDATE.
    Without a source, only `version` tells one implementation of the operation from another.
    """
    symbol = "ModelNew.forward" if interface == CANDIDATE else "Model.forward"
    spec: Json = {
        "projectRevision": {"version": version} if version else {},
        "operation": {"specDigest": manifest_digest(operation)},
        "callable": {"language": "python", "symbol": symbol, "interface": interface},
        "support": {"hardwareArchitectures": [], "dtypes": []},
        "licensing": {"declared": licence, "concluded": licence} if licence else {},
    }
    if source:
        spec["source"] = {"contentDigest": source.digest, "fileName": source.file_name[:200]}
        if source.size_bytes:
            spec["source"]["sizeBytes"] = source.size_bytes
    title = title or _title(interface, source)
    name = f"{operation['metadata']['name']}-{slugify(title)[:90]}"
    return manifest("ImplementationRevision", name, title, spec)


def _title(interface: str, source: ModuleFile | None) -> str:
    known = INTERFACES.get(interface)
    if known is None:
        return interface
    if known.candidate:
        return source.file_name if source else "Candidate"
    return pytorch_title(known.backend, known.mode)


def pytorch_title(backend: str | None, mode: str = "default") -> str:
    """The title for running a reference eagerly, or through a backend of `torch.compile`."""
    if backend is None:
        return "PyTorch eager"
    return (
        f"torch.compile ({backend})" if mode == "default" else f"torch.compile ({backend}, {mode})"
    )


def pytorch_project() -> Json:
    """The project of every eager or compiled reference module."""
    spec = {"name": "PyTorch", "repository": "https://github.com/pytorch/pytorch"}
    return manifest("SoftwareProject", "pytorch", "PyTorch", spec)


@dataclass(frozen=True)
class KernelBenchProblem:
    """One KernelBench problem at one precision, from which its manifests are built."""

    level: int
    module: ModuleFile
    shape: ProblemShape
    commit: str | None
    """The KernelBench commit that the reference's URI cites; None if no known commit has it."""
    precision: str | None = None

    @cached_property
    def operation(self) -> Json:
        """The problem's OperationSpec manifest."""
        uri = self.commit and problem_uri(self.commit, self.level, self.module.file_name)
        return operation_of(
            self.shape, self.module, uri=uri, level=self.level, precision=self.precision
        )

    @cached_property
    def workload(self) -> Json:
        """The problem's WorkloadCase manifest."""
        return workload_of(self.shape, self.operation)
