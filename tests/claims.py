"""Made-up claims about a small module, as bundles."""

from kledger_domain.bundles import Artifact
from kledger_domain.digests import digest_bytes
from kledger_domain.kernelbench.cuda_l1 import Release, ReleaseRow, release_bundle
from kledger_domain.kernelbench.definitions import (
    Input,
    KernelBenchProblem,
    ModuleFile,
    ProblemShape,
    implementation_of,
    operation_of,
    pytorch_project,
    workload_of,
)
from kledger_domain.kernelbench.module_reader import read_module
from kledger_domain.kernelbench.timings import Baseline, RuntimeStats, timing_bundle
from kledger_domain.manifests import Hardware, parse_manifest
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.verification.kinds.module import CANDIDATE, EAGER

H100 = hardware_named("NVIDIA H100 80GB HBM3")
PCIE = hardware_named("NVIDIA H100 PCIe")
MS = 1_000_000
TORCH = {"framework": {"name": "pytorch", "version": "2.10.0"}}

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


def stated(product, architecture="unknown", form_factor=None):
    """Hardware as some source wrote it."""
    written = {"vendor": "nvidia", "product": product, "architecture": architecture}
    return Hardware.model_validate(written | ({"formFactor": form_factor} if form_factor else {}))


def kernelbench_claim(host, ms, observed_at="2026-03-05T08:00:00.000Z", timer=None, source=None):
    """A baseline timing on an H100 80GB HBM3, with its source. It is named for host and time."""
    source = (source or module()).encode()
    shape = read_module(source)
    problem = KernelBenchProblem(1, ModuleFile.of("1_Add.py", source), shape, None)
    figures = RuntimeStats(mean=ms, std=0.0, min=ms, max=ms, num_trials=100)
    bundle = timing_bundle(Baseline(host), problem, figures, H100.label, observed_at)
    bundle["run"]["metadata"] = {"name": f"{host}-{ms}".lower()} | (
        {"labels": {"timer": timer}} if timer else {}
    )
    return bundle | {"artifacts": [Artifact.of("1_Add.py", "text/x-python", source).document()]}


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
    protocol=None,
    software=None,
    settings=None,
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
        "protocol": protocol or manifest("BenchmarkProtocol", "test-bench", None, _PROTOCOL),
        "environment": manifest(
            "ExecutionEnvironment",
            "host",
            None,
            {"hardware": hardware.document(), "software": TORCH if software is None else software}
            | ({"settings": settings} if settings else {}),
        ),
    }
    latency = {"median": ns} | ({"confidence95": list(interval)} if interval else {})
    fields = {f"{role}Digest": digest_of(part) for role, part in parts.items()} | {
        "status": "passed",
        "observedAt": observed_at,
        "timing": {"primaryStatistic": "median", "samples": 100, "latencyNs": latency},
        # A name is outside the digest, and each name should be a run of its own.
        "evidence": {
            "logs": {"uri": f"https://example.com/{name}", "digest": digest_bytes(name.encode())}
        },
    }
    fields = {field: value for field, value in (fields | spec).items() if value is not None}
    artifacts = [
        Artifact.of(n, "text/x-python", text.encode()).document() for n, text in texts.items()
    ]
    return parts | {
        "run": manifest("BenchmarkRun", name, None, fields),
        "operation": operation,
        "project": pytorch_project(),
        "artifacts": artifacts if files else [],
    }


def paper_claim(speedup=2.0):
    """A claim of a speed-up, which states no time."""
    row = ReleaseRow(
        level_id=1, task_id=1, ref_code=module(), custom_code="x = 1", score_default=speedup
    )
    return release_bundle(Release("paper", H100.label, "2026-03-05T08:00:00.000Z"), row)
