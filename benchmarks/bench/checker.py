"""What a check costs in CPU seconds, beside one fresh process that checks as KernelBench does."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import psutil

from kledger import Checker
from tests.commands import COMMAND

_PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)

def get_inputs():
    return [torch.rand(16, 256)]

def get_init_inputs():
    return []
"""
_CANDIDATE = """
import torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.silu(x)
"""
_YARDSTICK = """
import time, torch
from problem import Model, get_inputs
from candidate import ModelNew

torch.set_grad_enabled(False)
reference, candidate = Model(), ModelNew()
for seed in range(5):
    torch.manual_seed(seed)
    inputs = get_inputs()
    assert torch.allclose(reference(*inputs), candidate(*inputs), 1e-4, 1e-4)
for _ in range(100):
    began = time.perf_counter_ns()
    candidate(*inputs)
    time.perf_counter_ns() - began
"""
_LONG_RUN, _SETTLED, _BATCH = 500, 50, 16
_IN_A_BATCH = f"Each of a batch of {_BATCH}"


def measure(folder: Path, rounds: int) -> None:
    (folder / "problem.py").write_text(_PROBLEM)
    (folder / "candidate.py").write_text(_CANDIDATE)
    command = [*COMMAND, "measure", "problem.py", "--candidate", "candidate.py", "--device", "cpu"]
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    with Checker(device="cpu") as checker:

        def check(*, timed: bool) -> None:
            if cause := checker.check(_PROBLEM, _CANDIDATE, timed=timed).cause:
                raise SystemExit(f"An honest kernel failed: {cause}")

        def batch(*, timed: bool) -> None:
            # Another problem each time, so that a batch pays for starting its references.
            problem = f"{_PROBLEM}# {next(numbers)}"
            distinct = [f"{_CANDIDATE}# {number}" for number in range(_BATCH)]
            for result in checker.check_many(problem, distinct, timed=timed):
                if result.cause:
                    raise SystemExit(f"An honest kernel failed: {result.cause}")

        numbers = count()
        check(timed=False)
        cases: dict[str, Callable[[], object]] = {
            "Yardstick": partial(run, [sys.executable, "-c", _YARDSTICK]),
            "kledger measure --candidate": partial(run, command),
            "A warm Checker, timed": partial(check, timed=True),
            "A warm Checker, untimed": partial(check, timed=False),
            f"{_IN_A_BATCH}, timed": partial(batch, timed=True),
            f"{_IN_A_BATCH}, untimed": partial(batch, timed=False),
        }
        found = [
            [
                cpu_seconds(case) / (_BATCH if name.startswith(_IN_A_BATCH) else 1)
                for name, case in cases.items()
            ]
            for _ in range(rounds)
        ]
        for column, name in enumerate(cases):
            seconds = statistics.median(row[column] for row in found)
            share = statistics.median(row[column] / row[0] for row in found)
            print(f"{name}: {seconds:.2f} CPU s, {share:.2f} yardsticks", flush=True)
        for number in range(1, _LONG_RUN + 1):
            check(timed=False)
            if number in (_SETTLED, _LONG_RUN):
                print(f"After {number} checks: {_holdings()}", flush=True)


def cpu_seconds(work: Callable[[], object]) -> float:
    before = _spent()
    work()
    # A worker's time counts once the fork server has collected it.
    time.sleep(0.05)
    return _spent() - before


def _spent() -> float:
    """The CPU seconds of this process and of all under it, living or ended."""
    living = psutil.Process().children(recursive=True)
    return sum(os.times()[:4]) + sum(float(sum(child.cpu_times()[:4])) for child in living)


def _holdings() -> str:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    megabytes = sum(process.memory_info().rss for process in family) / 1e6
    files = sum(process.num_fds() for process in family)
    return f"{len(family)} processes, {megabytes:.0f} MB, {files} open files"
