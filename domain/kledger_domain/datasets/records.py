"""The definitions, workloads, solutions and traces of FlashInfer-Bench and SOL-ExecBench."""

import ast
import posixpath
import warnings
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from kledger_domain.harnesses.definitions import Name, Stated
from kledger_domain.manifests.fields import Natural, NonNegative, Ratio, quoted

_SPELT = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_SPELT |= {"float4_e2m1": "float4_e2m1fn_x2"}
_DTYPES = {*_SPELT.values(), "float8_e4m3fn", "float8_e5m2", "bool", "uint8"}
_DTYPES |= {f"int{bits}" for bits in (8, 16, 32, 64)}


class Harness(StrEnum):
    """The benchmark that a record is from. The two generate inputs, check and time differently."""

    FLASHINFER = "flashinfer-bench"
    SOL = "sol-execbench"


def _dtype(text: str) -> str:
    name = text.strip().lower().removeprefix("torch.")
    if _SPELT.get(name, name) not in _DTYPES:
        raise ValueError(f"{quoted(text)} is not a dtype. Write one such as bfloat16 or int32.")
    return _SPELT.get(name, name)


_Identifier = Annotated[str, Field(max_length=100, pattern=r"^[A-Za-z_]\w*$")]
_Path = Annotated[str, AfterValidator(lambda path: posixpath.normpath(path.replace("\\", "/")))]
_Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)


class _Record(Stated):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class Axis(_Record):
    """A tensor dimension: a constant, a value that each workload gives, or an expression."""

    type: Literal["const", "var", "expr"]
    value: Natural | None = None
    expression: Annotated[str, Field(max_length=200)] | None = None

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        for kind, field in (("const", "value"), ("expr", "expression")):
            if self.type == kind and getattr(self, field) is None:
                raise ValueError(f"An axis of the type {kind} needs its {field}. Add it.")
        return self


class Argument(_Record):
    """An input or output of a definition. One without a shape is a Python number."""

    shape: list[str] | None = None
    dtype: Annotated[str, AfterValidator(_dtype)]
    description: str = ""


class Definition(_Record):
    """What is to be computed: axes, typed inputs and outputs, and a reference with `run`."""

    name: Name
    op_type: str = ""
    description: str = ""
    axes: dict[_Identifier, Axis] = Field(default_factory=dict)
    inputs: Annotated[dict[_Identifier, Argument], Field(min_length=1)]
    outputs: Annotated[dict[_Identifier, Argument], Field(min_length=1)]
    reference: str
    custom_inputs_entrypoint: _Identifier | None = None

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        for name, argument in (self.inputs | self.outputs).items():
            for size in argument.shape or ():
                if not (size in self.axes or (size.isdecimal() and len(size) < 16)):
                    raise ValueError(f"The shape of {name} has the unknown axis {quoted(size)}.")
        # Take the order from `run`, since a tool that sorts JSON keys would reorder the arguments.
        if sorted(order := _parameters_of_run(self.reference)) == sorted(self.inputs):
            self.inputs.update({name: self.inputs.pop(name) for name in order})
        return self


def _parameters_of_run(reference: str) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(reference).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"Its reference is not Python: {error}.") from None
    for node in reversed(body):
        if isinstance(node, ast.FunctionDef) and node.name == "run":
            return [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
    raise ValueError("Its reference defines no function run.")


class Input(_Record):
    """How a workload produces one input: at random, as a scalar, from a file or by custom code."""

    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = Field(default=None, union_mode="smart")
    path: Annotated[_Path, Field(max_length=1000)] = ""
    tensor_key: Annotated[str, Field(max_length=200)] = ""

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.type == "scalar" and self.value is None:
            raise ValueError("A scalar needs its value. Add it.")
        if self.type == "safetensors" and not (self.path and self.tensor_key):
            raise ValueError("An input from a file needs its path and tensor_key. Add them.")
        return self


class Tolerance(_Record):
    """The errors that SOL-ExecBench allows in an output, with its defaults."""

    max_atol: NonNegative = 1e-2
    max_rtol: NonNegative = 1e-2
    required_matched_ratio: Ratio = 0.99


class Workload(_Record):
    """The values of a definition's variable axes, and its inputs. An unlisted input is random."""

    axes: dict[str, Natural]
    inputs: dict[str, Input] = Field(default_factory=dict)
    uuid: Annotated[str, Field(max_length=100)] = ""
    tolerance: Tolerance | None = None

    @property
    def files(self) -> list[str]:
        """The paths of the files that the workload's inputs are read from."""
        return sorted({one.path for one in self.inputs.values() if one.type == "safetensors"})


class CompileOptions(_Record):
    """A C++ solution's flags, with SOL-ExecBench's defaults."""

    cflags: list[str] = Field(default_factory=list)
    cuda_cflags: list[str] = Field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] = Field(default_factory=lambda: ["-lcuda"])


class BuildSpec(_Record):
    """How a solution is built and called. FlashInfer-Bench has `language`, and SOL `languages`."""

    language: str = ""
    languages: list[str] = Field(default_factory=list)
    entry_point: str
    destination_passing_style: bool = True
    binding: str = ""
    compile_options: CompileOptions | None = None


class Source(_Record):
    """One source file of a solution. If `content` is absent, it is read from beside the record."""

    path: _Path
    content: str | None = None


class Solution(_Record):
    """An implementation of a dataset's definition, with its source files."""

    name: Name
    definition: Name
    author: Annotated[str, Field(max_length=200)] = ""
    description: str = ""
    spec: BuildSpec
    sources: list[Source]

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        paths = [source.path for source in self.sources]
        if not self.languages:
            raise ValueError("Its spec names no language. Add language or languages.")
        if not self.entry[1] or self.entry[0] not in paths:
            message = f"Its entry_point is {quoted(self.spec.entry_point)}."
            raise ValueError(f"{message} Write FILE::FUNCTION, with a file of its sources.")
        if len(set(paths)) < len(paths):
            raise ValueError("Two of its sources have the same path. Keep one of them.")
        return self

    @property
    def entry(self) -> tuple[str, str]:
        """The solution's entry point, as a file's path and a function's name."""
        file, _, function = self.spec.entry_point.strip().partition("::")
        return posixpath.normpath(file.replace("\\", "/")), function

    @property
    def languages(self) -> list[str]:
        """The solution's languages, in lower case."""
        stated = self.spec.languages or [self.spec.language]
        return [name.strip().lower() for name in stated if name.strip()]

    @property
    def harness(self) -> Harness:
        """The benchmark harness that the solution was written for."""
        return Harness.SOL if self.spec.languages else Harness.FLASHINFER


class _Environment(_Record):
    hardware: Name
    libs: dict[Name, Annotated[str, Field(max_length=100)]] = Field(default_factory=dict)


class _Errors(_Record):
    model_config = ConfigDict(allow_inf_nan=True)

    max_absolute_error: float | None = None
    max_relative_error: float | None = None


class _Performance(_Record):
    latency_ms: Annotated[float, Field(ge=0, le=1e9)]
    reference_latency_ms: Annotated[float, Field(ge=0, le=1e9)] = 0
    speedup_factor: Annotated[float, Field(ge=0, le=1e15)] = 0


class Evaluation(_Record):
    """The status, errors and latency (in milliseconds) that a harness reported for a solution."""

    status: Annotated[
        Literal[
            "PASSED",
            "INCORRECT_SHAPE",
            "INCORRECT_DTYPE",
            "INCORRECT_NUMERICAL",
            "COMPILE_ERROR",
            "RUNTIME_ERROR",
            "TIMEOUT",
            "INVALID_REFERENCE",
            "REWARD_HACK",
        ],
        _Upper,
    ]
    environment: _Environment
    timestamp: str
    log: str = ""
    correctness: _Errors | None = None
    performance: _Performance | None = None


class Trace(_Record):
    """One solution's result on one workload. With neither, the record only lists the workload."""

    definition: Name
    workload: Workload
    solution: Name | None = None
    evaluation: Evaluation | None = None
