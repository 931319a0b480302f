"""`python -m tests.frozen.record_rules`: record cases for the newest rules, until their release.

The cases lie on both sides of every threshold. They are kept as a log export, which verifies only
while the rules give the same verdict and figures for each.
"""

import tempfile
from itertools import product
from pathlib import Path
from typing import get_args

import zstandard

from kledger_domain.conditions import Conditions
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.verification.protocols import (
    CPU_TIMER,
    CUDA_TIMER,
    CUPTI_TIMER,
    measuring_protocol,
)
from kledger_domain.verification.rules import RULES
from kledger_domain.verification.samples import ControlSubject
from tests.app.audit.histories import KERNEL, Stage
from tests.asking import change
from tests.claims import H100, MS, PCIE, claim, kernelbench_claim, paper_claim, stated
from tests.runners import Runner, clocks, control, missed, paired

_TIMES = (
    *([900_000, MS, 1_100_000], [899_999, MS, MS], [MS, MS, 1_100_001], 1_100_001, 899_999),
    *(1_200_000, 1_200_001, 800_000, 799_999),
)
_CLAIMED_AND_USED = (
    (stated("NVIDIA H100", "sm_90"), H100.label),
    (stated("NVIDIA H100", "sm_90", "runner:H100"), H100.label),
    (stated("NVIDIA A100", "sm_80"), "NVIDIA A100-SXM4-40GB"),
    (stated("NVIDIA B200"), "NVIDIA B200"),
    (hardware_named("NVIDIA H200"), "NVIDIA H200"),
    (hardware_named("NVIDIA H200"), "NVIDIA H200 NVL"),
    (hardware_named("NVIDIA GH200 480GB"), "NVIDIA GH200 480GB"),
    (hardware_named("NVIDIA H100 PCIe"), H100.label),
)

LIMITED = {
    "generalTrials": [{"name": "sizes", "outcome": "wrong", "detail": "It pads with zeros."}],
    "kernels": [{"name": "gemm", "origin": "library", "share": 1}],
    "noOwnKernel": "It defines no kernel of its own.",
}
_CHECKS = (
    {"details": LIMITED},
    {"details": LIMITED, "host": control("honest_kernel")},
    *(missed(), missed(draw="signed"), missed(weights="varied"), missed(excuse="ties")),
    *(missed() | {"wrong": "loose"}, {"details": {"weak": True}}),
    *({"check_only": True}, missed() | {"check_only": True}),
)
# The claim is 2x, and the reference takes 10 ms.
_SPEEDUPS = (
    *(paired([4_166_667, 5 * MS, 6_250_000]), paired([4_166_666, 5 * MS, 5 * MS])),
    *map(paired, (6_312_500, 6_312_501, 4_066_667, 4_066_666)),
    *(paired(7 * MS, coverNs=2 * MS), paired(5 * MS, matters=True), paired(5 * MS, waitShare=1)),
    paired(5 * MS) | {"details": {"weak": True}},
    # Slow calls count once they add a quarter to the mean.
    *(paired([[5 * MS] * 4 + [slow]] * 3) for slow in (11_200_000, 11_300_000, 50 * MS)),
)


def claim_of_a_pass(passes):
    protocol = measuring_protocol(CUDA_TIMER, Conditions(passes=passes))
    return claim(passes, kernel=KERNEL, protocol=protocol)


def cases():
    """Each is a claim, the runner's card, and what `Script.result` takes, or `check_only`."""
    for ns in _TIMES:
        yield claim(), H100.label, {"ns": ns}
        yield kernelbench_claim("H100_together", 1.0), H100.label, {"ns": ns}
    for ns in (1_500_000, 1_500_001, 500_000, 499_999):
        yield claim("wide", interval=(1, 100 * MS)), H100.label, {"ns": ns}
    for number, (claimed, used) in enumerate(_CLAIMED_AND_USED):
        yield claim(f"card-{number}", hardware=claimed), used, {}
    for host in ("H100_Modal", "elsewhere"):
        yield kernelbench_claim(host, 0.0132), H100.label, {"ns": 8000}
    traced = {"harness": {"name": "tracer"}, "measurement": {"timer": CUPTI_TIMER}}
    traced["measurement"]["primaryStatistic"] = "median"
    for ns in (1_110_000, 1_110_001):
        protocol = manifest("BenchmarkProtocol", "tracer", None, traced)
        yield claim("traced", protocol=protocol), H100.label, {"ns": ns}
    finding = {"code": "SOURCE_CHANGED_SINCE_MEASURED", "message": "It was resized."}
    yield claim("changed") | {"provenance": {"findings": [finding]}}, H100.label, {}
    yield claim(), H100.label, {"unhealthy": ["Too hot."]}
    for sign, limit in (("waitShare", 0.1), ("loadPerCore", 2)):
        for figure in (limit, limit + 0.001):
            yield claim(), H100.label, {"ns": 3 * MS, "said": {sign: figure}}
    kernel = claim("kernel", kernel=KERNEL)
    for hidden in (399_999, 400_000):
        yield kernel, H100.label, {"ns": MS // 2, "said": {"launchNs": hidden, "coverNs": MS}}
    yield kernel, H100.label, {"ns": 8 * MS, "details": {"tf32SetBy": "candidate"}}
    yield kernel, H100.label, {"wrong": True}
    yield kernel, "NVIDIA H100 PCIe", {"wrong": True}
    ours = claim(
        "ours",
        kernel=KERNEL,
        protocol=measuring_protocol(CUDA_TIMER, Conditions(cover_launch=False)),
    )
    for options in _CHECKS:
        for bundle, card in product((kernel, ours), (H100.label, PCIE.label)):
            yield bundle, card, options
    for passes in ("backward", "full"):
        yield claim_of_a_pass(passes), H100.label, {}
    for options in _SPEEDUPS:
        yield paper_claim(), H100.label, options
    for subject, options in product(get_args(ControlSubject), ({}, {"ns": 3 * MS}, missed())):
        for outcome in ("failed", "undecided"):
            yield ours, H100.label, options | {"host": control(subject, outcome)}
    for busy in (2_399_999, 2_400_000, None):
        said = {"launchNs": 3 * MS} | ({"gpuBusyNs": busy} if busy else {})
        yield claim(), H100.label, {"ns": 3 * MS, "said": said}
    yield claim("bare", software={}), H100.label, {"ns": 9 * MS}
    yield kernel, H100.label, {"details": {"timingDoubt": "The GPU was hot."}}
    for ns in (1_540_000, 1_550_000):
        yield claim(), H100.label, {"ns": ns, "host": clocks(1410, locked=True)}
        yield (
            claim(),
            H100.label,
            {"ns": ns, "host": clocks(), "settings": {"powerLimitWatts": 500}},
        )
    for ns in (450_000, 449_999):
        yield claim("locked", settings={"clocksLocked": True}), H100.label, {"ns": ns}


def remeasured():
    """Each is a runner's measurement and its rerun, as `Script.result` takes them."""
    drifts = ((6_600_000, 12), (6_600_001, 12), (11 * MS, 30), (11_000_001, 30))
    for n, (ns, reference_ms) in enumerate((*drifts, (3_600_000, 8), (3_599_999, 8))):
        pair = paired(5 * MS, launchNs=n), paired(ns, reference_ms * MS, launchNs=n)
        yield tuple(one | {"timer": CPU_TIMER} for one in pair)
    for ns in (MS, 9 * MS):
        yield {"ns": 5 * MS, "said": {"waitShare": 1}}, {"ns": ns}


def record(path):
    with tempfile.TemporaryDirectory() as folder, Stage(f"{folder}/ledger.db") as stage:
        runners = {}
        for bundle, card, options in cases():
            if card not in runners:
                name = f"gpu-{len(runners)}"
                runners[card] = Runner.on(stage.ledger, name, hardware=hardware_named(card))
            run = stage.operator.ingest([bundle], approve=True).runs[0]
            result = dict(options)
            asked = {"anyHardware": True, "checkOnly": result.pop("check_only", False)}
            change(stage.operator, "requestRerun", run=run.id, **asked)
            runners[card].complete(**result)
        for first, second in remeasured():
            runners[H100.label].measure_twice(stage.operator, first, second)
        path.write_bytes(zstandard.compress(b"".join(stage.operator.log_export()), 19))


if __name__ == "__main__":
    record(Path(__file__).with_name(f"rules-{max(RULES)}.jsonl.zst"))
