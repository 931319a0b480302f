"""`rerun_claim` gives what the server needs for a verdict, or an error that gives none."""

import threading
from dataclasses import replace

import pytest

from kledger_agent.measuring import Host, Job, MeasurementError, SourceFile, rerun_claim
from kledger_agent.measuring.submissions import measure_job
from kledger_domain.bundles import parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.errors import Refusal
from kledger_domain.kernelbench.builtin import SAMPLE_PROBLEMS
from kledger_domain.limits import Limits
from kledger_domain.manifests.envelope import manifest_digest
from kledger_domain.verification.plan import plan_claim
from kledger_domain.verification.protocols import CPU_TIMER, measuring_protocol
from kledger_domain.verification.verdicts import Verdict
from tests.claims import kernelbench_claim
from tests.gpu_agent.modules import device, judged, planned, problem
from tests.gpu_agent.schemas import assert_fits_schemas
from tests.quiet_host import report_no_load

# The module is sound until TORCH_TEST_FAULT is set, so that it can first make a true claim.
FAULTY = """
if "TORCH_TEST_FAULT" in os.environ:
    torch.empty(2**58)
time.sleep(0.05)
assert x.dtype == torch.float16 and torch.backends.cuda.matmul.allow_tf32
return x + 1
"""


def claim_of(job):
    result = measure_job(replace(job, processes=1), Host(device()))[-1]
    assert result.status == "passed", result.cause
    return parse_bundle(result.bundle, Limits())


@pytest.fixture(scope="module")
def steady():
    source = SourceFile(problem(FAULTY).encode())
    return claim_of(Job(source, conditions=Conditions(precision="fp16", tf32_matmul=True)))


@pytest.mark.timing
@pytest.mark.slow
def test_true_claim_is_confirmed_at_its_own_precision_and_tf32(steady, monkeypatch):
    report_no_load(monkeypatch.setattr)
    document = rerun_claim(steady, planned(steady), device())
    assert_fits_schemas(document)
    judgement = judged(steady, document, device())
    assert (judgement.verdict, judgement.differences) == (Verdict.CONFIRMED, ())
    assert len(judgement.observed_ns) == 3


def test_claim_without_its_source_or_a_builtin_is_never_run():
    claim = parse_bundle(next(iter(SAMPLE_PROBLEMS["layernorm"].bundles().values())), Limits())
    with pytest.raises(MeasurementError, match=r"^incomplete_evidence: .* without the source file"):
        rerun_claim(claim, plan_claim(claim), device())


def test_source_that_does_not_hash_to_its_name_is_never_run(steady):
    swapped = tuple(replace(artifact, content=b"import os") for artifact in steady.artifacts)
    with pytest.raises(MeasurementError, match=r"^incomplete_evidence: "):
        rerun_claim(replace(steady, artifacts=swapped), planned(steady), device())


def test_trouble_on_the_host_has_a_cause_and_no_verdict(steady, monkeypatch):
    monkeypatch.setenv("TORCH_TEST_FAULT", "memory")
    with pytest.raises(MeasurementError, match=r"^resource_exceeded: .* out of memory"):
        rerun_claim(steady, planned(steady), device())


def test_cancelled_rerun_gives_no_result(steady):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(MeasurementError, match=r"^cancelled: "):
        rerun_claim(steady, planned(steady), device(), cancel=cancel)


@pytest.mark.parametrize(
    "forward",
    [
        "assert mask.is_floating_point(); return x * mask",
        # KernelBench could not have timed this one with its inputs cast.
        "return x[mask]",
    ],
)
def test_kernelbench_claim_is_rerun_with_the_inputs_that_it_was_timed_on(forward):
    inputs = "torch.rand(8, 16), torch.randint(0, 2, (8, 16)).bool()"
    source = problem(forward, inputs, arguments="x, mask")
    claim = parse_bundle(kernelbench_claim("lab", 1.0, source=source), Limits())
    result = rerun_claim(claim, planned(claim), device())
    assert judged(claim, result, device()).verdict == "OTHER_HARDWARE"
    notes = result["protocol"]["spec"]["comparability"]["notes"]
    assert ("cast to floating point" in notes) == ("assert" in forward)


@pytest.mark.slow
def test_result_of_another_pass_than_the_claims_gets_no_verdict():
    source = SourceFile(problem("return x * x", "torch.rand(4)").encode())
    claim = claim_of(Job(source, conditions=Conditions(passes="backward")))
    plan = planned(claim)
    assert plan.passes == "backward"
    result = rerun_claim(claim, plan, device())
    assert judged(claim, result, device()).observed_ns
    result["protocol"] = other = measuring_protocol(CPU_TIMER, Conditions(passes="full"))
    result["run"]["spec"]["protocolDigest"] = manifest_digest(other)
    with pytest.raises(Refusal, match="must be measured in the claim's pass"):
        judged(claim, result, device())
