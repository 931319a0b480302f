"""What a check costs in CPU seconds, beside one fresh process that checks as KernelBench does."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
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
_LONG_RUN, _SETTLED = 500, 50


def measure(folder: Path, rounds: int) -> None:
    (folder / "problem.py").write_text(_PROBLEM)
    (folder / "candidate.py").write_text(_CANDIDATE)
    command = [*COMMAND, "measure", "problem.py", "--candidate", "candidate.py", "--device", "cpu"]
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    with Checker(device="cpu") as checker:

        def check(*, timed: bool) -> None:
            if cause := checker.check(_PROBLEM, _CANDIDATE, timed=timed).cause:
                raise SystemExit(f"An honest kernel failed: {cause}")

        check(timed=False)
        cases: dict[str, Callable[[], object]] = {
            "Yardstick": partial(run, [sys.executable, "-c", _YARDSTICK]),
            "kledger measure --candidate": partial(run, command),
            "A warm Checker, timed": partial(check, timed=True),
            "A warm Checker, untimed": partial(check, timed=False),
        }
        found = [[cpu_seconds(case) for case in cases.values()] for _ in range(rounds)]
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
