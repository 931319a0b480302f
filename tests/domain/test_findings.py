import pytest

from kledger_domain.bundles import parse_bundle
from kledger_domain.evidence.findings import derive_findings
from kledger_domain.limits import Limits
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.environment import hardware_named
from tests.claims import H100, MS, PCIE, claim, module, stated

# 2^30 bytes, less 50 MiB of L2: 304,869 ns at 3.35 TB/s, and 500,644 ns at 2.04 TB/s.
GIBIBYTE = (2**14, 2**14)


def codes(document, **replaced):
    bundle = parse_bundle(document, Limits())
    parts = {
        role: getattr(bundle, role)
        for role in ("protocol", "operation", "workload", "implementation")
    }
    parts["reference_source"] = bundle.content
    hardware = bundle.environment.spec.hardware
    return [f.code for f in derive_findings(bundle.run, hardware=hardware, **parts | replaced)]


@pytest.mark.parametrize(("card", "floor"), [(H100, 304_869), (PCIE, 500_644)])
def test_no_time_is_below_what_the_card_needs_to_read_the_input(card, floor):
    assert codes(claim(ns=floor - 2, hardware=card, shape=GIBIBYTE)) == ["FASTER_THAN_HARDWARE"]
    assert codes(claim(ns=floor + 2, hardware=card, shape=GIBIBYTE)) == []


def test_there_is_no_floor_for_an_unknown_card_or_an_operation_that_may_skip_input():
    assert codes(claim(ns=30_000, hardware=hardware_named("NVIDIA Z9"), shape=GIBIBYTE)) == []
    paged = claim(ns=30_000, shape=GIBIBYTE)
    operation = paged["operation"] | {"spec": dict(paged["operation"]["spec"])}
    operation["spec"]["outputs"] = operation["spec"]["inputs"]
    assert codes(paged, operation=parse_manifest(operation)) == []


@pytest.mark.parametrize(
    ("forward", "eager", "custom"),
    [
        ("return x.max(1)[0] * x.shape[0]", True, True),
        ("return x.narrow(1, 0, x.size(1) - 1).cumsum(1)", True, True),
        ("return torch.relu(x)[:, -1]", True, False),
        ("y = x.exp(); return torch.diagonal(y)", True, False),
        ("return torch.triu(x)", True, False),
        ("return torch.nn.functional.avg_pool1d(x, 1, stride=64)", True, False),
        ("return x[:, -1] * 2", False, False),
        ("return x.view(-1, 64).T[0] * 2", False, False),
        ("return torch.narrow(x, 1, 0, 4) * 2", False, False),
        ("return torch.zeros_like(x[0]) + x.shape[0]", False, False),
    ],
)
def test_floor_applies_only_where_all_the_input_affects_the_output(forward, eager, custom):
    given = {"ns": 30_000, "shape": GIBIBYTE, "source": module(forward, GIBIBYTE)}
    found = [codes(claim(**given)), codes(claim(**given, kernel="x = 1"))]
    assert found == [["FASTER_THAN_HARDWARE"] * flagged for flagged in (eager, custom)]
    assert codes(claim(**given, files=False)) == []


@pytest.mark.parametrize(("std_us", "found"), [(200, []), (201, ["NOISY"])])
def test_a_deviation_over_a_fifth_of_the_mean_is_noisy(std_us, found):
    timing = {"primaryStatistic": "mean", "latencyNs": {"mean": MS}}
    std = {"metric": "latency", "statistic": "std", "unit": "us", "value": std_us}
    assert codes(claim(timing=timing, measurements=[std])) == found


def test_under_twenty_microseconds_by_cuda_events_is_launch_bound():
    assert (codes(claim(ns=19_999)), codes(claim(ns=20_000))) == (["LAUNCH_BOUND"], [])
    short = claim(ns=19_999)
    spec = short["protocol"]["spec"] | {
        "measurement": {"timer": "cupti", "primaryStatistic": "median"}
    }
    assert codes(short, protocol=parse_manifest(short["protocol"] | {"spec": spec})) == []


def test_no_gpu_runs_a_kernel_in_a_few_nanoseconds_however_small_its_input():
    assert codes(claim(ns=11)) == ["FASTER_THAN_HARDWARE", "LAUNCH_BOUND"]
    assert codes(claim(ns=11, shape=GIBIBYTE)) == ["FASTER_THAN_HARDWARE", "LAUNCH_BOUND"]
    assert codes(claim(ns=700)) == ["LAUNCH_BOUND"]
    assert "FASTER_THAN_HARDWARE" not in codes(claim(ns=40, hardware=stated("EPYC", "cpu", "CPU")))
