"""What it costs in CPU seconds to bring a large output to the reference, and to compare it."""

import statistics
from functools import partial

from benchmarks.bench.checker import cpu_seconds
from kledger_agent.controls.kernels import module
from kledger_agent.measuring import Job, SourceFile, probe
from kledger_agent.measuring.checks.outputs import CheckSummary, OutputChecker
from kledger_agent.measuring.job import Host
from kledger_agent.measuring.sides import sides_for
from kledger_agent.protocol.messages import Inputs
from kledger_domain.verification.checks import CheckDetails

_PROBLEM = module("return x * 3", "randn(2**27)")
_CANDIDATES = {"identical": "return x * 3", "rounded differently": "return x * 1.1 * (3 / 1.1)"}


def measure(rounds: int) -> None:
    for name, forward in _CANDIDATES.items():
        job = Job(SourceFile(_PROBLEM.encode()), SourceFile(module(forward).encode()))
        with sides_for(job, Host(probe("cpu"))) as sides:
            checker = OutputChecker(sides, sides.pair(), CheckSummary(CheckDetails()))
            seconds = []
            for inputs in map(Inputs, range(rounds)):
                expected = checker.expect("check", inputs, whole=True)
                checker.caller.call(checker.pair.candidate, "check", inputs)
                seconds.append(cpu_seconds(partial(checker.compare_whole, expected, inputs)))
        print(f"537 MB, {name}: {statistics.median(seconds):.2f} CPU s", flush=True)
