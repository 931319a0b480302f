"""One timed row of Liger-Kernel's benchmark table as a bundle."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kledger_domain.digests import Json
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
# Excel keeps ten significant digits. Rounding to those here makes a table give the same nanoseconds
# whether or not it has been through a spreadsheet.
_DIGITS = 10


def _as_a_spreadsheet_keeps_it(ms: float) -> float:
    return round(ms, _DIGITS - len(str(int(ms))))


def _keyword(name: str) -> str:
    if name.endswith((".", ",", ";")):
        raise ValueError(f"{quoted(name)} ends in punctuation. Remove its last character.")
    return name.lower()


_Milliseconds = Annotated[
    float, Field(ge=1e-6, le=MOST_MS), AfterValidator(_as_a_spreadsheet_keeps_it)
]
_Keyword = Annotated[Name, AfterValidator(_keyword)]


class TimedRow(Stated):
    """A row of Liger's table that holds a time (its metric is `speed`), by column name."""

    kernel_name: _Keyword
    kernel_provider: _Keyword
    kernel_operation_mode: _Keyword | None = None
    metric_unit: Literal["ms"]
    x_name: Name
    x_value: AxisValue
    y_value_50: _Milliseconds
    y_value_20: _Milliseconds | None = None
    y_value_80: _Milliseconds | None = None
    extra_benchmark_config_str: dict[str, Any] = Field(default_factory=dict)
    gpu_name: Name
    liger_version: Name | None = None

    @model_validator(mode="after")
    def _percentiles_are_in_order(self) -> Self:
        stated = [ms for ms in (self.y_value_20, self.y_value_50, self.y_value_80) if ms]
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


def liger_bundle(row: TimedRow, observed_at: str) -> Json:
    """A row as a bundle. Each mode of a kernel is an operation, and its provider implements it."""
    name = " ".join(filter(None, (row.kernel_name, row.kernel_operation_mode)))
    benchmark, provider = Benchmark(_NAME, name, row.kernel_name), row.kernel_provider
    # The table has Liger's version in every row, which says nothing of another provider's code.
    is_liger = provider.startswith("liger")
    version = row.liger_version if is_liger else None
    definitions = {
        "protocol": _PROTOCOL,
        "environment": environment_with(hardware_named(row.gpu_name)),
        "workload": benchmark.workload(row.axes()),
        "implementation": benchmark.implementation(provider, "python", provider, version),
    }
    spread = [
        {"metric": "latency", "statistic": statistic, "unit": "ns", "value": nanoseconds(ms)}
        for statistic, ms in (("p20", row.y_value_20), ("p80", row.y_value_80))
        if ms
    ]
    observed = {
        "timing": {
            "primaryStatistic": "median",
            "latencyNs": {"median": nanoseconds(row.y_value_50)},
        },
        "observedAt": observed_at,
    } | ({"measurements": spread} if spread else {})
    project = {"name": _NAME, "repository": _REPOSITORY} if is_liger else {"name": provider}
    who = " ".join(filter(None, (provider, version)))
    return benchmark.bundle(definitions, observed, _SOURCE, who) | {
        "project": manifest("SoftwareProject", slugify(project["name"]), None, project)
    }
