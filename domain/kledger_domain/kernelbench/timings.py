"""One entry of a KernelBench baseline timing file as a bundle."""

import math
import unicodedata
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from kledger_domain.digests import Json
from kledger_domain.kernelbench.definitions import (
    LICENCE,
    REPOSITORY,
    KernelBenchProblem,
    implementation_of,
    pytorch_project,
    pytorch_title,
)
from kledger_domain.manifests.envelope import manifest, manifest_digest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.manifests.fields import Positive, Strict
from kledger_domain.provenance import slugify
from kledger_domain.verification.kinds.module import EAGER, compile_interface
from kledger_domain.verification.protocols import CUDA_TIMER

# Eleven days, which keeps every figure in nanoseconds below 2^53.
MOST_MS = 1e9
_LEAST_MS = 1e-6
_Z_95 = 1.96
_Milliseconds = Annotated[float, Field(ge=0, le=MOST_MS)]


class RuntimeStats(Strict):
    """KernelBench's timing statistics, in milliseconds. Fields that forks add are ignored."""

    model_config = ConfigDict(extra="ignore", alias_generator=None)

    mean: Annotated[float, Field(ge=_LEAST_MS, le=MOST_MS)]
    std: _Milliseconds
    min: _Milliseconds
    max: _Milliseconds
    num_trials: Positive
    hardware: object = None

    @model_validator(mode="after")
    def _mean_lies_among_the_samples(self) -> Self:
        if not self.min <= self.mean <= self.max:
            raise ValueError(
                f"The mean, {self.mean:g}, is not between min and max ({self.min:g} and "
                f"{self.max:g}). All three should be in milliseconds."
            )
        return self

    def run_fields(self) -> Json:
        """The `timing` and `measurements` of a run's spec, with the mean's 95% interval."""
        half_width = _Z_95 * self.std / math.sqrt(self.num_trials)
        low = max(self.mean - half_width, self.min)
        latency = {
            "mean": nanoseconds(self.mean),
            "minimum": nanoseconds(self.min),
            "maximum": nanoseconds(self.max),
            "confidence95": [nanoseconds(low), nanoseconds(self.mean + half_width)],
        }
        std = {"metric": "latency", "statistic": "std", "unit": "ns"}
        return {
            "timing": {
                "primaryStatistic": "mean",
                "samples": self.num_trials,
                "latencyNs": latency,
            },
            "measurements": [std | {"value": nanoseconds(self.std)}],
        }

    def metrics(self) -> Json:
        """The figures as the source gave them, for a run's `sourceNative.metrics`."""
        return {"mean_ms": self.mean, "std_ms": self.std, "min_ms": self.min, "max_ms": self.max}


def nanoseconds(milliseconds: float) -> int:
    """Milliseconds as whole nanoseconds, with halves rounded up."""
    return math.floor(milliseconds * 1e6 + 0.5)


def card_name(stated: object) -> str | None:
    """Clean up a `hardware` field into a GPU's name; None if it is empty or unprintable."""
    name = " ".join(unicodedata.normalize("NFC", stated).split()) if isinstance(stated, str) else ""
    return name if name and name.isprintable() else None


LAMBDA_HOST = "H100_PCIe_LambdaLabs"
MODAL_HOST = "H100_Modal"
PUBLISHED_HOSTS = {LAMBDA_HOST: "Lambda Labs", MODAL_HOST: "Modal"}
PUBLISHED_SOURCE = {
    "slug": "kernelbench",
    "name": "KernelBench baseline timings",
    "license": LICENCE,
    "attribution": "KernelBench, Scaling Intelligence Lab, Stanford University",
    "url": REPOSITORY,
}

_PUBLISHED_SAMPLES = 100
# This text is inside the digest of every published run, so it must never change.
_NOTES = (
    "Mean of {} timed forward passes (CUDA events, warm-up excluded) of the reference module on "
    "fixed inputs; the 95% interval is the mean's, from the reported standard deviation. The "
    "upstream JSON records no torch or CUDA version. Comparable only within one problem and one "
    "timing host."
)


@dataclass(frozen=True)
class Baseline:
    """What one timing file measured: a host and a way of running the modules."""

    host: str
    backend: str | None = None
    mode: str = "default"

    @property
    def interface(self) -> str:
        """The implementation's interface, such as `torch_eager` or `torch_compile_inductor`."""
        return compile_interface(self.backend, self.mode) if self.backend else EAGER

    @property
    def key(self) -> str:
        """The baseline's part of run names and external ids, such as `torch` for eager."""
        return self.interface.replace("_", "-") if self.backend else "torch"

    @property
    def file_name(self) -> str:
        """The name that KernelBench gives this baseline's timing file."""
        if self.backend is None:
            return "baseline_time_torch.json"
        # KernelBench spells out the default mode only for inductor, the one backend with modes.
        modeless = self.backend != "inductor" and self.mode == "default"
        suffix = self.backend if modeless else f"{self.backend}_{self.mode}"
        return f"baseline_time_torch_compile_{suffix}.json"


def timing_bundle(
    baseline: Baseline,
    problem: KernelBenchProblem,
    figures: RuntimeStats,
    device_name: str,
    observed_at: str,
) -> Json:
    """One problem's baseline timing as a bundle, without artifacts or provenance."""
    how = pytorch_title(baseline.backend, baseline.mode)
    definitions = {
        "protocol": _protocol(baseline.host, figures.num_trials),
        "environment": environment_of(device_name, baseline.host),
        "workload": problem.workload,
        "implementation": implementation_of(
            problem.operation,
            problem.module,
            interface=baseline.interface,
            licence=LICENCE,
            title=how,
        ),
    }
    file_name = problem.module.file_name
    spec = {
        **digests_of(definitions),
        "status": "passed",
        **figures.run_fields(),
        "sourceNative": {
            "source": "kernelbench",
            "benchmark": f"{baseline.host}/{baseline.file_name}",
            "externalId": f"{baseline.host}/{baseline.key}/level{problem.level}/{file_name}",
            "metrics": figures.metrics(),
        },
        "observedAt": observed_at,
    }
    stem = slugify(f"l{problem.level}-{file_name.removesuffix('.py')}")
    name = f"{slugify(f'kernelbench-{baseline.host}-{baseline.key}')}-{stem}"[:200]
    title = f"{problem.module.title} · {how} · {PUBLISHED_HOSTS.get(baseline.host, baseline.host)}"
    return {
        "run": manifest("BenchmarkRun", name, title, spec),
        **definitions,
        "operation": problem.operation,
        "project": pytorch_project(),
    }


def digests_of(definitions: dict[str, Json]) -> Json:
    """The `<role>Digest` fields of a run's spec, given its manifests by role."""
    return {f"{role}Digest": manifest_digest(item) for role, item in definitions.items()}


def environment_of(device_name: str, host: str | None = None) -> Json:
    """The environment manifest of a KernelBench host, of which only the GPU is known."""
    hardware = hardware_named(device_name)
    name, title = hardware.label, f"KernelBench host · {hardware.label.removeprefix('NVIDIA ')}"
    # Hosts with the same GPU share this manifest, so only the published pages' host is named in it.
    if host == LAMBDA_HOST:
        name, title = host, f"{title} ({PUBLISHED_HOSTS[host]})"
    spec = {"hardware": hardware.document(), "software": {}}
    return manifest("ExecutionEnvironment", f"kernelbench-{slugify(name)}", title, spec)


def _protocol(host: str, samples: int) -> Json:
    name, title, notes = "kernelbench-timing", "KernelBench baseline timing", _NOTES.format(samples)
    if host not in PUBLISHED_HOSTS or samples != _PUBLISHED_SAMPLES:
        name, title = f"{name}-{slugify(host)}", f"{title} · {host}"
        notes += f" Host: {host}."
    spec = {
        "harness": {"name": "KernelBench timing scripts", "repository": REPOSITORY},
        "measurement": {"timer": CUDA_TIMER, "primaryStatistic": "mean"},
        "comparability": {"family": "kernelbench_baseline_timing", "notes": notes},
    }
    return manifest("BenchmarkProtocol", f"{name}-v1", title, spec)
