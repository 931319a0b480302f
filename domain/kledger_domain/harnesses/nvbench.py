"""Turning one state of an nvbench benchmark into a bundle. nvbench gives seconds, as text."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from kledger_domain.digests import MAX_SAFE_INTEGER, Json
from kledger_domain.errors import invalid
from kledger_domain.harnesses.definitions import (
    TERMS,
    AxisValue,
    Benchmark,
    Name,
    Stated,
    environment_with,
    nanoseconds,
)
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.manifests.fields import quoted
from kledger_domain.provenance import slugify
from kledger_domain.verification.protocols import CUDA_TIMER

PRIMARY = "nv/cold/time/gpu/mean"

_REPOSITORY = "https://github.com/NVIDIA/nvbench"
_SOURCE = {
    "slug": "nvbench",
    "name": "nvbench results",
    "license": "Apache-2.0 WITH LLVM-exception",
    "attribution": "Measured with nvbench, NVIDIA Corporation",
    "url": _REPOSITORY,
    "terms": TERMS,
}
_NOTES = (
    "nvbench's cold measurement: the mean of single launches by CUDA events, each after a flush of "
    "the L2 cache. The 95% interval is the mean's, from the stated noise. Outputs are not checked. "
    "The file records no host, driver or CUDA version."
)
_TYPES = {"int64": int, "float64": float, "string": str}
_LATENCIES = {"mean": "mean", "median": "median", "minimum": "min", "maximum": "max"}
_LEAST_SECONDS, _MOST_SECONDS = 1e-9, 1e6
_Z_95 = 1.96
_NULL_IS_EMPTY = BeforeValidator(lambda value: [] if value is None else value)
# In the layout of 2021, lists are objects whose keys are the names, and summaries have no tags.
_TAGS_OF_2021 = {
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average GPU Time (Cold)": PRIMARY,
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Average CPU Time (Cold)": "nv/cold/time/cpu/mean",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
    "Number of Samples (Batch)": "nv/batch/sample_size",
}
_NOT_FINITE = {"value": {"type": "float64", "value": "nan"}}


def _is_null(summary: Any) -> bool:
    """Until June 2021 numbers were not text, so an infinite noise was written as null."""
    return isinstance(summary, dict) and summary.get("value") == {"type": "float64", "value": None}


def _listed(values: Any) -> Any:
    """Named values as a list, from either layout."""
    if isinstance(values, dict):
        return [v | {"name": name} if isinstance(v, dict) else v for name, v in values.items()]
    return [] if values is None else values


class _Value(Stated):
    name: Name
    type: Literal["int64", "float64", "string"]
    value: Any

    def typed(self) -> AxisValue:
        with suppress(ValueError):
            value: AxisValue = _TYPES[self.type](str(self.value))
            return value if not isinstance(value, float) or math.isfinite(value) else str(value)
        raise invalid(f"{quoted(self.value)} is not of the type {self.type}.", self.name)


class _Summary(Stated):
    tag: str
    data: Annotated[list[_Value], BeforeValidator(_listed)] = Field(default_factory=list)


class State(Stated):
    """An nvbench state: one benchmark on one device, at one value of each axis."""

    device: int
    axis_values: Annotated[list[_Value], BeforeValidator(_listed)] = Field(default_factory=list)
    summaries: Annotated[list[_Summary], _NULL_IS_EMPTY] = Field(default_factory=list)
    is_skipped: bool = False
    skip_reason: str = ""

    @field_validator("summaries", mode="before")
    @staticmethod
    def _tagged(summaries: Any) -> Any:
        if not isinstance(summaries, dict):
            return summaries
        return [
            {"tag": _TAGS_OF_2021.get(key, key), "data": _NOT_FINITE if _is_null(data) else data}
            for key, data in summaries.items()
        ]

    def figures(self) -> dict[str, AxisValue]:
        """Each summary's value by its tag. Raises `Refusal`."""
        for summary in self.summaries:
            if summary.tag.startswith("nv/cold/") and "value" not in (v.name for v in summary.data):
                raise invalid('Its data has no entry named "value". Restore it.', summary.tag)
        return {s.tag: v.typed() for s in self.summaries for v in s.data if v.name == "value"}


class BenchmarkStates(Stated):
    """A benchmark's name and its states, which are parsed one by one."""

    name: Name
    states: Annotated[list[Any], BeforeValidator(_listed)]


class _Device(Stated):
    id: int
    name: Name
    sm_version: Annotated[int, Field(gt=0, lt=10**5)] | None = None


class _Version(Stated):
    major: int = 1
    string: Name | None = None


class _Versions(Stated):
    file: _Version = Field(default_factory=_Version, alias="json")
    nvbench: _Version = Field(default_factory=_Version)


class _Meta(Stated):
    argv: Annotated[list[str], _NULL_IS_EMPTY] = Field(default_factory=list)
    version: _Versions = Field(default_factory=_Versions)


class ResultsFile(Stated):
    """What nvbench writes with `--json`."""

    meta: _Meta = Field(default_factory=_Meta)
    devices: list[_Device]
    benchmarks: list[Any]

    @property
    def program(self) -> str:
        """The benchmark program's file name, without its folder."""
        return re.split(r"[/\\]", self.meta.argv[0])[-1][:100] if self.meta.argv else ""


def nvbench_bundle(file: ResultsFile, benchmark: str, state: State, name: str, at: str) -> Json:
    """Build the bundle of one state, for the build `name`, observed `at`. Raises `Refusal`.

    The program's name is part of the operation, since suites reuse one benchmark name.
    """
    device = next((device for device in file.devices if device.id == state.device), None)
    if device is None:
        raise invalid(f"The file lists no device with the id {state.device}.", "device")
    architecture = f"sm_{device.sm_version // 10}" if device.sm_version else "unknown"
    title = f"{benchmark} ({file.program})" if file.program else benchmark
    named = Benchmark("nvbench", title, benchmark)
    definitions = {
        "protocol": _protocol(file.meta.version.nvbench.string),
        "environment": environment_with(hardware_named(device.name, architecture)),
        "workload": named.workload((axis.name, axis.typed()) for axis in state.axis_values),
        "implementation": named.implementation(name, "cuda", benchmark, name),
    }
    observed = _observed(state.figures()) | {"observedAt": at}
    project = file.program or "nvbench"
    return named.bundle(definitions, observed, _SOURCE, f"device {device.id}") | {
        "project": manifest("SoftwareProject", slugify(project), None, {"name": project})
    }


def _observed(stated: dict[str, AxisValue]) -> Json:
    """The timing fields of a run's spec. Noise that nvbench gives as infinite is left out."""
    figures = {
        tag: value
        for tag, value in stated.items()
        if not isinstance(value, str) and 0 <= value <= MAX_SAFE_INTEGER
    }
    mean = figures.get(PRIMARY, 0)
    if not _LEAST_SECONDS <= mean <= _MOST_SECONDS:
        raise invalid(f"{quoted(stated[PRIMARY])} is not a time in seconds.", PRIMARY)
    tags = {name: f"nv/cold/time/gpu/{tag}" for name, tag in _LATENCIES.items()}
    latency: Json = {
        name: nanoseconds(figures[tag]) for name, tag in tags.items() if tag in figures
    }
    timing: Json = {"primaryStatistic": "mean", "latencyNs": latency}
    metrics = {re.sub(r"[^a-z0-9]+", "_", tag.lower()): figures[tag] for tag in figures}
    metrics = {name: value for name, value in metrics.items() if name[:1].isalpha()}
    observed: Json = {"timing": timing, "sourceNative": {"metrics": metrics}}
    if samples := int(figures.get("nv/cold/sample_size", 0)):
        timing["samples"] = samples
    if (noise := figures.get("nv/cold/time/gpu/stdev/relative")) is not None:
        std = {
            "metric": "latency",
            "statistic": "std",
            "unit": "ns",
            "value": nanoseconds(noise * mean),
        }
        observed["measurements"] = [std]
        if samples > 1:
            half = _Z_95 * noise * mean / math.sqrt(samples)
            latency["confidence95"] = [nanoseconds(max(mean - half, 0)), nanoseconds(mean + half)]
    return observed


def _protocol(version: str | None) -> Json:
    harness = {"name": "nvbench", "repository": _REPOSITORY}
    spec = {
        "harness": harness | ({"version": version[:100]} if version else {}),
        "measurement": {"timer": CUDA_TIMER, "primaryStatistic": "mean"},
        "comparability": {"family": "nvbench_cold", "notes": _NOTES},
    }
    return manifest("BenchmarkProtocol", "nvbench-cold-v1", "nvbench cold measurement", spec)
