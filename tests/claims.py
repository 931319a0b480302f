"""Made-up claims about a small module, as bundles."""

from kledger_domain.bundles import Artifact
from kledger_domain.digests import digest_bytes
from kledger_domain.hardware import hardware_named
from kledger_domain.interfaces import CANDIDATE, EAGER
from kledger_domain.kernelbench.definitions import (
    Input,
    ModuleFile,
    ProblemShape,
    implementation_of,
    operation_of,
    pytorch_project,
    workload_of,
)
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.envelope import manifest

H100 = hardware_named("NVIDIA H100 80GB HBM3")
PCIE = hardware_named("NVIDIA H100 PCIe")
MS = 1_000_000

_PROTOCOL = {
    "harness": {"name": "test bench"},
    "measurement": {"timer": "cuda_events", "primaryStatistic": "median"},
}


def module(forward="return x + 1", shape=(64, 256)):
    return (
        "import os, time\nimport torch\n\n\nclass Model(torch.nn.Module):\n"
        f"    def forward(self, x):\n        {forward}\n\n\n"
        f"def get_inputs():\n    return [torch.rand{tuple(shape)}]\n\n\n"
        "def get_init_inputs():\n    return []\n"
    )


def digest_of(document):
    """Of a manifest, or of a bundle's run."""
    return parse_manifest(document.get("run", document)).digest


def claim(
    name="claim",
    ns=MS,
    *,
    hardware=H100,
    shape=(64, 256),
    source=None,
    kernel=None,
    files=True,
    interval=None,
    observed_at="2026-03-05T08:00:00.000Z",
    **spec,
):
    """Claims of one hardware, shape and source share a comparison group.

    `kernel` is a candidate's text. `spec` overrides fields of the run, and None drops one.
    """
    texts = {"add_one.py": source or module(shape=shape)} | (
        {"kernel.py": kernel} if kernel else {}
    )
    held = [ModuleFile.of(file_name, text.encode()) for file_name, text in texts.items()]
    inputs = ProblemShape((Input("x", tuple(shape), "fp32"),))
    operation = operation_of(inputs, held[0])
    parts = {
        "workload": workload_of(inputs, operation),
        "implementation": implementation_of(
            operation, held[-1], interface=CANDIDATE if kernel else EAGER
        ),
        "protocol": manifest("BenchmarkProtocol", "test-bench", None, _PROTOCOL),
        "environment": manifest(
            "ExecutionEnvironment", "host", None, {"hardware": hardware.document(), "software": {}}
        ),
    }
    latency = {"median": ns} | ({"confidence95": list(interval)} if interval else {})
    stated = {f"{role}Digest": digest_of(part) for role, part in parts.items()} | {
        "status": "passed",
        "observedAt": observed_at,
        "timing": {"primaryStatistic": "median", "samples": 100, "latencyNs": latency},
        # A name is outside the digest, and each name should be a run of its own.
        "evidence": {
            "logs": {"uri": f"https://example.com/{name}", "digest": digest_bytes(name.encode())}
        },
    }
    stated = {field: value for field, value in (stated | spec).items() if value is not None}
    artifacts = [
        Artifact.of(n, "text/x-python", text.encode()).document() for n, text in texts.items()
    ]
    return parts | {
        "run": manifest("BenchmarkRun", name, None, stated),
        "operation": operation,
        "project": pytorch_project(),
        "artifacts": artifacts if files else [],
    }
