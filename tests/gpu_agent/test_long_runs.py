"""Too long for every change: they run where LONG_TESTS is set."""

import os
import runpy
from statistics import median

import pytest

from kledger_agent.measuring import Host, Job
from kledger_agent.measuring.submissions import measure_job, read_source
from kledger_domain.bundles import parse_bundle
from kledger_domain.evidence.comparison import ComparisonAnswer, compare_processes
from kledger_domain.limits import Limits
from kledger_domain.verification.rules.common import workload_mismatch
from kledger_domain.verification.samples import parse_samples
from tests.gpu_agent.modules import ITSELF, device, measured, problem
from tests.gpu_agent.schemas import assert_fits_schemas
from tests.shared_data import kernelbench_dir

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="LONG_TESTS is not set"),
    pytest.mark.timeout(0),
]


def test_reference_against_itself_twenty_times_over_is_never_faster_or_slower():
    reference = problem("return self.layer(x).tanh()", init="self.layer = nn.Linear(256, 512)")
    for _ in range(20):
        result = measured(reference, ITSELF, processes=3)
        assert result.status == "passed", result.cause
        sides = (map(median, result.samples[role]) for role in ("reference", "candidate"))
        found = compare_processes(*map(list, sides))
        print(found)
        assert found.answer not in (ComparisonAnswer.FASTER, ComparisonAnswer.SLOWER)


def bytes_of_inputs_and_weights(path):
    import torch
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with FakeTensorMode(shape_env=ShapeEnv()):
        module = runpy.run_path(str(path))
        inputs = module["get_inputs"]()
    try:
        with torch.device("meta"):
            model = module["Model"](*module["get_init_inputs"]())
    except RuntimeError:
        # Some constructors read a tensor's values.
        model = module["Model"](*module["get_init_inputs"]())
    tensors = [*inputs, *model.parameters(), *model.buffers()]
    return sum(t.numel() * t.element_size() for t in tensors if isinstance(t, torch.Tensor))


def test_every_small_kernelbench_problem_is_measured():
    pytest.importorskip("einops", reason="two of the problems import einops")
    paths = sorted(kernelbench_dir().glob("KernelBench/level[123]/*.py"))
    small = [path for path in paths if bytes_of_inputs_and_weights(path) < 64e6]
    print(f"{len(small)} of {len(paths)} problems are small")
    failures = {}
    for path in small:
        (result,) = measure_job(Job(read_source(path), processes=1), Host(device()))
        assert_fits_schemas(result.bundle)
        bundle = parse_bundle(result.bundle, Limits())
        samples = bundle.content(bundle.run.spec.samples_digest)
        fault = result.cause or workload_mismatch(bundle, parse_samples(samples).ran)
        print(path.parent.name, path.name, fault or bundle.run.spec.primary.nanoseconds, flush=True)
        if fault:
            failures[path.name] = fault
    assert small
    assert not failures
