"""How often an honest kernel is accused, and a copy of its reference counts as faster."""

import os
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import cycle, islice

from kledger import Checker
from kledger_agent.controls import kernels
from kledger_agent.controls.kernels import module

_NORM = "self.norm = nn.LayerNorm(256)"
_COPIED = [
    module("return x.sin()", "rand(32, 256)"),
    module("return torch.mm(x, x)", "randn(128, 128)"),
    module("return self.norm(x)", "randn(256, 256)", init=_NORM),
    module("return torch.softmax(x, -1)", "randn(512, 512)"),
    kernels.LSTM,
]
_REWRITTEN = [
    (kernels.SWISH, kernels.FUSED_SWISH),
    (kernels.LSTM, kernels.UNROLLED_LSTM),
    (
        module("return x.exp() + 1", "rand(64, 256)"),
        module("return torch.exp(x, out=self.y).add_(1)", init="self.y = torch.empty(64, 256)"),
    ),
    (
        module("return torch.diag(x[:, 0]) @ x", "rand(256, 256)"),
        module("return x[:, :1] * x"),
    ),
    (
        module("return x.max(1).values, x.argmax(1)", "randn(128, 256)"),
        module("return tuple(x.max(1))"),
    ),
]


def measure(checks: int, spinners: int) -> None:
    """Make half of the checks on the host as it is, and half beside `spinners` busy processes."""
    with ExitStack() as stack:
        checker = stack.enter_context(Checker(device="cpu"))
        print(f"Quiet: {_series(checker, checks // 2)}", flush=True)
        for _ in range(spinners):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        print(f"Busy: {_series(checker, checks // 2)}", flush=True)


def _series(checker: Checker, checks: int) -> str:
    pairs = zip(((one, one) for one in _COPIED), _REWRITTEN, strict=True)
    counts: Counter[str] = Counter()
    copies, loads = [], []
    # In order, so that most checks reuse their reference's processes, as in a batch.
    for problem, candidate in sorted(islice(cycle(job for pair in pairs for job in pair), checks)):
        result = checker.check(problem, candidate)
        print(result, file=sys.stderr)
        loads.append(os.getloadavg()[0])
        counts["not passed"] += not result.passed
        counts["with no speed-up"] += result.speedup is None
        counts["with STALLS"] += "STALLS" in result.findings
        if candidate is problem and result.speedup and result.speedup_interval:
            copies.append(result.speedup)
            counts["copies clearly faster"] += result.speedup_interval[0] > 1
            counts["copies clearly slower"] += result.speedup_interval[1] < 1
    found = ", ".join(f"{count} {what}" for what, count in counts.items())
    spread = copies and f"{min(copies):.2f}, {statistics.median(copies):.2f}, {max(copies):.2f}"
    return (
        f"{checks} checks, half of them of copies; {found}; least, median and most speed-up of a "
        f"copy: {spread or 'none'}; median load {statistics.median(loads):.1f}"
    )
