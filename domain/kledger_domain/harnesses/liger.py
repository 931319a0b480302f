"""One row of Liger-Kernel's benchmark table as a bundle."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kledger_domain.digests import Json
from kledger_domain.evidence.memory import BYTES, TOTAL
from kledger_domain.harnesses.definitions import (
    TERMS,
    AxisValue,
    Benchmark,
    Name,
    Stated,
    environment_with,
)
from kledger_domain.kernelbench.timings import MOST_MS, nanoseconds
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.manifests.fields import quoted
from kledger_domain.provenance import slugify
from kledger_domain.verification.protocols import CUDA_TIMER

_NAME = "Liger-Kernel"
_REPOSITORY = "https://github.com/linkedin/Liger-Kernel"
_SOURCE = {
    "slug": "liger-kernel",
    "name": "Liger-Kernel benchmarks",
    "license": "BSD-2-Clause",
    "attribution": "Liger-Kernel, LinkedIn Corporation",
    "url": _REPOSITORY,
    "terms": TERMS,
}
_PROTOCOL = manifest(
    "BenchmarkProtocol",
    "liger-kernel-v1",
    "Liger-Kernel benchmark",
    {
        "harness": {"name": "Liger-Kernel benchmark scripts", "repository": _REPOSITORY},
        "measurement": {"timer": CUDA_TIMER, "primaryStatistic": "median"},
        "comparability": {
            "family": "liger_kernel",
            "notes": "The median by triton.testing.do_bench, which clears the L2 cache before each "
            "call. The 20th and 80th percentiles are the samples' spread, not a confidence "
            "interval. Outputs are not checked. The table records no sample count, host, torch, "
            "Triton or CUDA version, so runs of different dates may differ in those.",
        },
    },
)
_MEMORY_PROTOCOL = manifest(
    "BenchmarkProtocol",
    "liger-kernel-memory-v1",
    "Liger-Kernel memory benchmark",
    {
        "harness": {"name": "Liger-Kernel benchmark scripts", "repository": _REPOSITORY},
        "measurement": {"timer": "none", "primaryStatistic": "median"},
        "comparability": {
            "family": "liger_kernel_memory",
            "notes": "The median over calls of torch's max_memory_allocated. It counts all that "
            "the process holds on the GPU, such as inputs, weights and gradients, so it cannot be "
            "compared with a peak beyond the inputs.",
        },
    },
)
# Excel keeps ten significant digits. Rounding to those here makes a table give the same nanoseconds
# whether or not it has been through a spreadsheet.
_DIGITS = 10


def _as_a_spreadsheet_keeps_it(value: float) -> float:
    return round(value, _DIGITS - len(str(int(value))))


def _bytes(mb: float) -> int:
    """Liger's MB are 2^20 bytes. Allocations are multiples of 512, which ten digits only blur."""
    return round(mb * 2**20 / 128) * 128


def _keyword(name: str) -> str:
    if name.endswith((".", ",", ";")):
        raise ValueError(f"{quoted(name)} ends in punctuation. Remove its last character.")
    return name.lower()


_Milliseconds = Annotated[
    float, Field(ge=1e-6, le=MOST_MS), AfterValidator(_as_a_spreadsheet_keeps_it)
]
_Megabytes = Annotated[float, Field(ge=0, le=1e8), AfterValidator(_as_a_spreadsheet_keeps_it)]
_Keyword = Annotated[Name, AfterValidator(_keyword)]


class Row(Stated):
    """A row of Liger's table, by column name."""

    kernel_name: _Keyword
    kernel_provider: _Keyword
    kernel_operation_mode: _Keyword | None = None
    metric_unit: str
    x_name: Name
    x_value: AxisValue
    y_value_50: float
    y_value_20: float | None = None
    y_value_80: float | None = None
    extra_benchmark_config_str: dict[str, Any] = Field(default_factory=dict)
    gpu_name: Name
    liger_version: Name | None = None

    @model_validator(mode="after")
    def _percentiles_are_in_order(self) -> Self:
        stated = [y for y in (self.y_value_20, self.y_value_50, self.y_value_80) if y is not None]
        if stated != sorted(stated):
            raise ValueError(
                f"The median, {self.y_value_50:g}, is not between y_value_20 and y_value_80. "
                "Check the order of the columns, and their decimal marks."
            )
        return self

    def axes(self) -> Iterator[tuple[str, AxisValue]]:
        """Yield the row's swept axis, and then its other settings in order of name."""
        yield self.x_name, self.x_value
        for name, value in sorted(self.extra_benchmark_config_str.items()):
            if value is not None and (name, value) != (self.x_name, self.x_value):
                yield name, value if type(value) in (int, float, str) else json.dumps(value)


class TimedRow(Row):
    """A row whose metric is `speed`."""

    metric_unit: Literal["ms"]
    y_value_50: _Milliseconds
    y_value_20: _Milliseconds | None = None
    y_value_80: _Milliseconds | None = None

    def figures(self) -> Json:
        """The `timing` and `measurements` of its run."""
        spread = [
            {"metric": "latency", "statistic": statistic, "unit": "ns", "value": nanoseconds(ms)}
            for statistic, ms in (("p20", self.y_value_20), ("p80", self.y_value_80))
            if ms
        ]
        timing = {
            "primaryStatistic": "median",
            "latencyNs": {"median": nanoseconds(self.y_value_50)},
        }
        return {"timing": timing} | ({"measurements": spread} if spread else {})


class MemoryRow(Row):
    """A row whose metric is `memory`. It is a run of its own, with no time."""

    metric_unit: Literal["MB"]
    y_value_50: _Megabytes
    y_value_20: _Megabytes | None = None
    y_value_80: _Megabytes | None = None

    def figures(self) -> Json:
        """The `measurements` of its run."""
        stated = {"median": self.y_value_50, "p20": self.y_value_20, "p80": self.y_value_80}
        return {
            "measurements": [
                {"metric": TOTAL, "statistic": statistic, "unit": BYTES, "value": _bytes(mb)}
                for statistic, mb in stated.items()
                if mb is not None
            ]
        }


def liger_bundle(row: TimedRow | MemoryRow, observed_at: str) -> Json:
    """A row as a bundle. Each mode of a kernel is an operation, and its provider implements it."""
    name = " ".join(filter(None, (row.kernel_name, row.kernel_operation_mode)))
    benchmark, provider = Benchmark(_NAME, name, row.kernel_name), row.kernel_provider
    # The table has Liger's version in every row, which says nothing of another provider's code.
    is_liger = provider.startswith("liger")
    version = row.liger_version if is_liger else None
    is_memory = isinstance(row, MemoryRow)
    definitions = {
        "protocol": _MEMORY_PROTOCOL if is_memory else _PROTOCOL,
        "environment": environment_with(hardware_named(row.gpu_name)),
        "workload": benchmark.workload(row.axes()),
        "implementation": benchmark.implementation(provider, "python", provider, version),
    }
    observed = row.figures() | {"observedAt": observed_at}
    project = {"name": _NAME, "repository": _REPOSITORY} if is_liger else {"name": provider}
    who = " ".join(filter(None, (provider, version, "memory" * is_memory)))
    return benchmark.bundle(definitions, observed, _SOURCE, who) | {
        "project": manifest("SoftwareProject", slugify(project["name"]), None, project)
    }
