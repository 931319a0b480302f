"""The five KernelBench problems and their timings that are built into every ledger (see NOTICE)."""

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product

from kledger_domain.bundles import Bundle, parse_bundle
from kledger_domain.digests import Json
from kledger_domain.kernelbench.definitions import (
    Input,
    KernelBenchProblem,
    ModuleFile,
    ProblemShape,
)
from kledger_domain.kernelbench.timings import (
    LAMBDA_HOST,
    MODAL_HOST,
    PUBLISHED_SOURCE,
    Baseline,
    RuntimeStats,
    timing_bundle,
)
from kledger_domain.limits import Limits
from kledger_domain.manifests.fields import parse
from kledger_domain.provenance import Provenance
from kledger_domain.verification.kinds.module import BUILTIN_MODULES

_DIGESTS = {name: digest for digest, name in BUILTIN_MODULES.items()}
_COMMIT = "423217d9fda91e0c2d67e4a43bf62f96f6d104f1"
_OBSERVED_AT = "2026-03-05T08:38:15.000Z"
_DEVICES = {LAMBDA_HOST: "NVIDIA H100 PCIe", MODAL_HOST: "NVIDIA H100 80GB HBM3"}
_BASELINES = [Baseline(*pair) for pair in product(_DEVICES, (None, "inductor"))]


@dataclass(frozen=True)
class SampleProblem:
    """A built-in KernelBench problem, with its published timings."""

    level: int
    module: ModuleFile
    shape: ProblemShape
    timings: tuple[tuple[float, float, float, float], ...]
    """Mean, standard deviation, minimum and maximum in ms: eager, then inductor, for each host."""

    def bundles(self) -> dict[Baseline, Json]:
        """The problem's published runs as bundles, one for each host and way of running it."""
        problem = KernelBenchProblem(self.level, self.module, self.shape, _COMMIT)
        bundles = {}
        for baseline, (mean, std, least, most) in zip(_BASELINES, self.timings, strict=True):
            figures = RuntimeStats(mean=mean, std=std, min=least, max=most, num_trials=100)
            device = _DEVICES[baseline.host]
            bundles[baseline] = timing_bundle(baseline, problem, figures, device, _OBSERVED_AT)
        return bundles


SAMPLE_PROBLEMS = {
    "lstm": SampleProblem(
        3,
        ModuleFile("35_LSTM.py", _DIGESTS["lstm"], 2119),
        ProblemShape(
            (Input("input_1", ("batch_size", "sequence_length", "input_size")),),
            {"batch_size": 10, "sequence_length": 512, "input_size": 128},
            {"hidden_size": 256, "num_layers": 6, "output_size": 10, "dropout": 0},
        ),
        (
            (29.4, 0.412, 29.1, 31.1),
            (38.7, 6.99, 29.3, 44.9),
            (27.2, 0.259, 26.1, 28.3),
            (37.4, 1.34, 36.0, 39.4),
        ),
    ),
    "gru": SampleProblem(
        3,
        ModuleFile("39_GRU.py", _DIGESTS["gru"], 1886),
        ProblemShape(
            (
                Input("input_1", ("seq_len", "batch_size", "input_size")),
                Input("input_2", ("num_layers", "batch_size", "hidden_size")),
            ),
            {
                "seq_len": 512,
                "batch_size": 10,
                "input_size": 128,
                "num_layers": 6,
                "hidden_size": 256,
            },
        ),
        (
            (21.7, 0.406, 21.5, 23.8),
            (22.1, 0.652, 21.8, 25.3),
            (39.1, 0.145, 38.9, 39.5),
            (41.3, 0.144, 40.9, 41.9),
        ),
    ),
    "conv3d_chain": SampleProblem(
        2,
        ModuleFile("48_Conv3d_Scaling_Tanh_Multiply_Sigmoid.py", _DIGESTS["conv3d_chain"], 1069),
        ProblemShape(
            (Input("input_1", ("batch_size", "in_channels", "depth", "height", "width")),),
            {"batch_size": 128, "in_channels": 3, "depth": 16, "height": 64, "width": 64},
            {"out_channels": 16, "kernel_size": 3, "scaling_factor": 2},
        ),
        (
            (5.9, 0.0126, 5.89, 5.93),
            (3.84, 0.0188, 3.83, 3.89),
            (3.35, 0.0361, 3.34, 3.7),
            (1.96, 0.0412, 1.95, 2.36),
        ),
    ),
    "layernorm": SampleProblem(
        1,
        ModuleFile("40_LayerNorm.py", _DIGESTS["layernorm"], 1009),
        ProblemShape(
            (Input("x", ("batch_size", "features", "dim1", "dim2")),),
            {"batch_size": 16, "features": 64, "dim1": 256, "dim2": 256},
        ),
        (
            (9.01, 0.00367, 9.0, 9.03),
            (0.81, 0.0112, 0.782, 0.835),
            (8.12, 0.00745, 8.1, 8.15),
            (0.46, 0.0302, 0.45, 0.738),
        ),
    ),
    "matmul_sigmoid_sum": SampleProblem(
        2,
        ModuleFile("56_Matmul_Sigmoid_Sum.py", _DIGESTS["matmul_sigmoid_sum"], 815),
        ProblemShape(
            (Input("input_1", ("batch_size", "input_size")),),
            {"batch_size": 128, "input_size": 32768},
            {"hidden_size": 32768},
        ),
        (
            (10.9, 0.463, 9.28, 11.6),
            (10.3, 0.278, 10.1, 11.0),
            (5.29, 0.0132, 5.28, 5.34),
            (5.31, 0.0128, 5.29, 5.35),
        ),
    ),
}
"""The built-in problems, by the name of the built-in module that can replace each one's source."""


def sample_bundles() -> list[Json]:
    """The bundles of all built-in runs, equal to those from importing a KernelBench checkout.

    They have no provenance, which the ledger adds on ingestion.
    """
    return [bundle for problem in SAMPLE_PROBLEMS.values() for bundle in problem.bundles().values()]


_PAGES = Baseline(LAMBDA_HOST)
_PAGES_PUBLISHED_AT = "2026-08-26T00:00:00.000Z"


@dataclass
class _Known:
    """The sample bundles by workload and implementation digest, and provenance by run digest."""

    workloads: dict[str, Bundle] = field(default_factory=dict)
    implementations: dict[str, Bundle] = field(default_factory=dict)
    provenance: dict[str, Provenance] = field(default_factory=dict)


@cache
def _known() -> _Known:
    known = _Known()
    for problem in SAMPLE_PROBLEMS.values():
        for baseline, document in problem.bundles().items():
            bundle = parse_bundle(document, Limits())
            known.workloads[bundle.run.spec.workload_digest] = bundle
            known.implementations[bundle.run.spec.implementation_digest] = bundle
            published = {"publishedAt": _PAGES_PUBLISHED_AT} if baseline == _PAGES else {}
            provenance = parse(Provenance, {"source": PUBLISHED_SOURCE} | published)
            known.provenance[bundle.run.digest] = provenance
    return known


def complete(bundle: Bundle) -> Bundle:
    """Add the built-in definitions that the run names and the bundle lacks."""
    known, spec = _known(), bundle.run.spec
    by_workload = known.workloads.get(spec.workload_digest)
    by_implementation = known.implementations.get(spec.implementation_digest)
    if by_workload is None and by_implementation is None:
        return bundle
    if by_workload:
        bundle = _with_operation(
            replace(bundle, workload=bundle.workload or by_workload.workload), by_workload
        )
    if by_implementation:
        bundle = replace(
            _with_operation(bundle, by_implementation),
            implementation=bundle.implementation or by_implementation.implementation,
            project=bundle.project or by_implementation.project,
        )
    if provenance := known.provenance.get(bundle.run.digest):
        given = bundle.provenance or provenance
        stated = {name: value for name, value in given if value is not None}
        bundle = replace(bundle, provenance=provenance.model_copy(update=stated))
    return bundle


def _with_operation(bundle: Bundle, sample: Bundle) -> Bundle:
    """Give a bundle the sample's operation, unless its workload refers to a different one."""
    assert sample.operation is not None
    named = sample.operation.digest
    if bundle.workload and bundle.workload.spec.operation_spec_digest != named:
        return bundle
    if bundle.operation and bundle.operation.digest == named:
        return bundle
    return replace(bundle, operation=sample.operation)
