"""One row of CUDA-L1's release as a bundle: a speed-up on a KernelBench problem, with no time."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from kledger_domain.bundles import Artifact
from kledger_domain.digests import Json
from kledger_domain.errors import at_field
from kledger_domain.evidence.scores import CUDA_L1_RESULTS
from kledger_domain.kernelbench.definitions import (
    PYTHON,
    KernelBenchProblem,
    ModuleFile,
    implementation_of,
)
from kledger_domain.kernelbench.descriptions import description_of
from kledger_domain.kernelbench.module_reader import read_module
from kledger_domain.kernelbench.timings import digests_of, environment_of
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.fields import AboveZero, Positive, Strict
from kledger_domain.manifests.run import SPEEDUP, SPEEDUP_UNIT
from kledger_domain.provenance import slugify
from kledger_domain.verification.kinds.module import CANDIDATE
from kledger_domain.verification.methods import CUDA_L1_FAMILY
from kledger_domain.verification.protocols import CUDA_TIMER

_REPOSITORY = "https://github.com/deepreinforce-ai/CUDA-L1"
_LICENCE = "MIT"
_SOURCE = {
    "slug": CUDA_L1_RESULTS,
    "name": "CUDA-L1",
    "license": _LICENCE,
    "attribution": "CUDA-L1, DeepReinforce. Its problems are KernelBench's.",
    "url": _REPOSITORY,
}
_LEVEL_PROBLEMS = {1: 100, 2: 100, 3: 50}
_CHECK = {"comparator": "allclose", "maxAbsoluteError": 0.01, "maxRelativeError": 0.01}
_PROTOCOL = manifest(
    "BenchmarkProtocol",
    "cuda-l1-v1",
    "CUDA-L1 evaluation",
    {
        "harness": {"name": "CUDA-L1 evaluation script", "repository": _REPOSITORY},
        "measurement": {"timer": CUDA_TIMER, "primaryStatistic": "mean"},
        "correctness": {"reference": "The reference module in eval mode", "comparator": "allclose"},
        "comparability": {
            "family": CUDA_L1_FAMILY,
            "notes": "The eager reference's time over the kernel's, both by CUDA events in "
            "training mode, in turns and with no cache flush. Outputs are checked in eval mode, "
            "by allclose at 1e-2. The release holds no times, and names no host, torch or CUDA "
            "version.",
        },
    },
)


def _none_if_absent(value: object) -> object:
    # The release writes missing code both as null and as the text "None".
    return None if isinstance(value, str) and value.strip() in ("", "None") else value


_Score = Annotated[AboveZero | None, BeforeValidator(_none_if_absent)]


class ReleaseRow(Strict):
    """One problem's line in the release. A score is a baseline's time over the kernel's."""

    model_config = ConfigDict(extra="ignore", alias_generator=None)

    level_id: Annotated[Positive, Field(lt=10**4)]
    task_id: Annotated[Positive, Field(lt=10**6)]
    ref_code: str
    custom_code: Annotated[str | None, BeforeValidator(_none_if_absent)] = None
    score_default: _Score
    """The speed-up over the eager reference."""
    score_torch_compile_default: _Score = None
    score_torch_compile_reduce_overhead: _Score = None
    score_cuda_graph: _Score = None
    score_cudnn: _Score = None

    def metrics(self) -> Json:
        """The run's `sourceNative.metrics`: its place in an evaluation, and all of its scores."""
        scored = int(self.score_default is not None)
        place = {"level": self.level_id, "problem": self.task_id, "sample": 0}
        if self.level_id in _LEVEL_PROBLEMS:
            place["level_problems"] = _LEVEL_PROBLEMS[self.level_id]
        scores = {key: value for key, value in self if key.startswith("score_") and value}
        return place | {"compiled": scored, "correct": scored} | scores


@dataclass(frozen=True)
class Release:
    """The name, GPU and date of one CUDA-L1 file, which its rows do not state."""

    name: str
    gpu: str
    observed_at: str


def release_bundle(release: Release, row: ReleaseRow) -> Json:
    """Build a row's bundle, with its reference and kernel as artifacts. Raises `Refusal`.

    A row without a score becomes an `incomplete_evidence` run, since CUDA-L1's mean counts it.
    """
    stem = f"level_{row.level_id}_problem_{row.task_id}"
    reference = Artifact.of(f"{stem.capitalize()}.py", PYTHON, row.ref_code.encode())
    kernel = None
    if row.custom_code:
        kernel = Artifact.of(f"{stem}_sample_0_kernel.py", PYTHON, row.custom_code.encode())
    problem = _problem(row.level_id, reference)
    definitions = {
        "protocol": _PROTOCOL,
        "environment": environment_of(release.gpu),
        "workload": problem.workload | {"spec": problem.workload["spec"] | {"correctness": _CHECK}},
        "implementation": implementation_of(
            problem.operation,
            ModuleFile.of(kernel.name, kernel.content) if kernel else None,
            interface=CANDIDATE,
            licence=_LICENCE,
            title=release.name,
            version=release.name,
        ),
    }
    place = f"level{row.level_id}/{row.task_id}/0"
    spec = {
        **digests_of(definitions),
        "status": "incomplete_evidence",
        "sourceNative": {
            "source": CUDA_L1_RESULTS,
            "benchmark": release.name,
            "externalId": f"{release.name}/{place}",
            "metrics": row.metrics(),
        },
        "observedAt": release.observed_at,
    }
    if row.score_default is not None:
        figure = {"metric": SPEEDUP, "statistic": "mean", "unit": SPEEDUP_UNIT}
        spec |= {"status": "passed", "measurements": [figure | {"value": row.score_default}]}
    name, title = f"{slugify(release.name)}-{slugify(place)}", problem.module.title
    project = {"name": "CUDA-L1", "repository": _REPOSITORY}
    return {
        "run": manifest("BenchmarkRun", name, f"{title} · {release.name}", spec),
        **definitions,
        "operation": _described(problem.operation, reference),
        "project": manifest("SoftwareProject", CUDA_L1_RESULTS, "CUDA-L1", project),
        "artifacts": [file.document() for file in (reference, kernel) if file],
        "provenance": {"source": _SOURCE},
    }


def _described(operation: Json, reference: Artifact) -> Json:
    """The release only numbers its problems. A description is metadata, so no digest covers it."""
    text = description_of(reference.content)
    return operation | {"metadata": operation["metadata"] | ({"description": text} if text else {})}


def _problem(level: int, reference: Artifact) -> KernelBenchProblem:
    with at_field("ref_code"):
        shape = read_module(reference.content)
    return KernelBenchProblem(
        level, ModuleFile.of(reference.name, reference.content), shape, commit=None
    )
