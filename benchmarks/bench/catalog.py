"""A generated catalog with the proportions of KernelIndex's.

That has, for 7,857 runs, 449 operations, 4,250 implementations and 1,912 comparison groups.
"""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count, islice
from pathlib import Path

import orjson
import zstandard

from kledger_domain.digests import Json, digest_bytes
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.manifests.fields import timestamp_of

FAMILIES = ("gemm", "rmsnorm", "attention", "softmax", "conv", "moe", "sampling", "rope")
DTYPES = ("bf16", "fp16", "fp32")
CARDS = (
    *("NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H200", "NVIDIA B200"),
    *("NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-40GB", "NVIDIA GeForce RTX 4090"),
)
LANGUAGES = ("cuda", "triton", "python")
RUNS_PER_OPERATION = 16
_START = datetime(2025, 1, 1, tzinfo=UTC)
_SOURCE = {"slug": "generated", "name": "Generated runs", "license": "Apache-2.0"}
_PROTOCOL = {
    "harness": {"name": "generated", "repository": "https://example.com/harness"},
    "measurement": {"timer": "cuda_events", "primaryStatistic": "mean"},
    "comparability": {"family": "generated", "notes": "The figures are random numbers. " * 6},
}

Part = tuple[Json, str]


def _part(kind: str, name: str, title: str, spec: Json) -> Part:
    document = manifest(kind, name, title, spec)
    return document, parse_manifest(document).digest


def operation_name(number: int) -> str:
    return f"{FAMILIES[number % len(FAMILIES)]}-n{number}"


def _operation(number: int, dtype: str) -> Part:
    def tensor(name: str, *shape: str) -> Json:
        return {"name": name, "tensor": {"dtype": dtype, "shape": list(shape)}}

    axes = {"m": {"role": "variable", "type": "integer"}}
    sizes = {"n": 128 + number, "k": 1024 << number % 4}
    spec = {
        "family": FAMILIES[number % len(FAMILIES)],
        "axes": axes
        | {n: {"role": "constant", "type": "integer", "value": v} for n, v in sizes.items()},
        "inputs": [tensor("a", "m", "k"), tensor("b", "n", "k")],
        "outputs": [tensor("c", "m", "n")],
        "reference": {"language": "python"},
        "semantics": {"mutation": "none", "determinism": "unspecified"},
    }
    name = operation_name(number)
    return _part("OperationSpec", name, name.replace("-", "_"), spec)


def _workload(number: int, operation: Part, dtype: str, m: int) -> Part:
    n, k = 128 + number, 1024 << number % 4
    spec = {
        "operationSpecDigest": operation[1],
        "axes": {"m": m, "n": n, "k": k},
        "tensors": {"a": {"dtype": dtype, "shape": [m, k]}, "b": {"dtype": dtype, "shape": [n, k]}},
        "correctness": {"comparator": "elementwise_close"},
    }
    name = operation_name(number)
    return _part("WorkloadCase", f"{name}-m{m}", f"{name} · m={m}, n={n}, k={k}", spec)


def _implementation(number: int, operation: Part, dtype: str, entry: int) -> Part:
    name = f"{operation_name(number)}-entry-{entry}"
    spec = {
        "operation": {"specDigest": operation[1]},
        "projectRevision": {"version": f"entry-{entry}"},
        "source": {"fileName": "kernel.py", "contentDigest": digest_bytes(name.encode())},
        "callable": {"language": LANGUAGES[entry % len(LANGUAGES)]},
        "support": {"dtypes": [dtype], "hardwareArchitectures": ["sm_90"]},
        "licensing": {"declared": "Apache-2.0"},
    }
    return _part("ImplementationRevision", name, name.replace("-", " "), spec)


def _bundles() -> Iterator[Json]:
    """Run N is called `run-N`."""
    protocol = _part("BenchmarkProtocol", "generated", "Generated protocol", _PROTOCOL)
    project = manifest("SoftwareProject", "generated", None, {"name": "Generated kernels"})
    environments = [
        _part(
            "ExecutionEnvironment",
            f"host-{n}",
            card,
            {"hardware": hardware_named(card).document(), "software": {}},
        )
        for n, card in enumerate(CARDS)
    ]
    for number in count():
        chance, dtype = random.Random(number), DTYPES[number % len(DTYPES)]
        operation, environment = _operation(number, dtype), chance.choice(environments)
        workloads = [_workload(number, operation, dtype, 16 << step) for step in range(4)]
        entries = [_implementation(number, operation, dtype, entry) for entry in range(8)]
        for index in range(RUNS_PER_OPERATION):
            parts = {"workload": workloads[index // 4], "implementation": entries[index % 8]}
            parts |= {"protocol": protocol, "environment": environment}
            run = _run(number * RUNS_PER_OPERATION + index, parts, chance)
            named = {role: part[0] for role, part in parts.items()}
            rest = {"operation": operation[0], "project": project}
            yield {"run": run, **named, **rest, "provenance": {"source": _SOURCE}}


@cache
def _first() -> Json:
    return next(_bundles())


def one_group(number: int) -> Json:
    """Run `number` of a catalog that is one comparison group, with an implementation each."""
    first = _first()
    parts = {
        role: (first[role], first["run"]["spec"][f"{role}Digest"])
        for role in ("workload", "protocol", "environment")
    }
    operation = (first["operation"], first["workload"]["spec"]["operationSpecDigest"])
    parts["implementation"] = _implementation(0, operation, DTYPES[0], number)
    run = _run(number, parts, random.Random(number))
    return first | {"run": run, "implementation": parts["implementation"][0]}


def _run(number: int, parts: dict[str, Part], chance: random.Random) -> Json:
    mean = round(10 ** chance.uniform(4.5, 7))
    latency = {"mean": mean, "minimum": mean * 9 // 10, "maximum": mean * 12 // 10}
    spec = {f"{role}Digest": part[1] for role, part in parts.items()} | {
        "status": "passed",
        "observedAt": timestamp_of(_START + timedelta(seconds=chance.randrange(365 * 86400))),
        "timing": {"primaryStatistic": "mean", "samples": 100, "latencyNs": latency},
        "measurements": [
            {"metric": "latency", "unit": "ns", "statistic": "std", "value": mean // 50}
        ],
        "sourceNative": {"source": "generated", "externalId": f"generated/{number}"},
    }
    title = " · ".join(
        parts[role][0]["metadata"]["title"] for role in ("implementation", "environment")
    )
    return manifest("BenchmarkRun", f"run-{number}", title, spec)


def write_catalog(path: Path, runs: int) -> Path:
    return write_bundles(path, islice(_bundles(), runs))


def write_bundles(path: Path, bundles: Iterator[Json]) -> Path:
    with zstandard.open(path, "wb") as file:
        for bundle in bundles:
            file.write(orjson.dumps(bundle, option=orjson.OPT_APPEND_NEWLINE))
    return path
