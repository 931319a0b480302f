"""Timing the same problems with the harness, do_bench and the profiler, turn about."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from benchmarks.gpu_check.targets import GPU_BOUND, SHORT_KERNEL, Timings
from kledger_agent.measuring import Job, Probe, SourceFile, builtin_path, measure
from kledger_domain.kernelbench.sample_problems import SAMPLE_PROBLEMS

ROOT = Path(__file__).resolve().parents[2]
PROBLEMS = {name: builtin_path(name) for name in SAMPLE_PROBLEMS}
PROBLEMS[SHORT_KERNEL] = Path(__file__).resolve().with_name(f"{SHORT_KERNEL}.py")

# The five processes of a GPU-bound problem, by round. The other problems get one a round.
_PROCESSES = (3, 2)
_PEERS_SECONDS = 300


def time_in_alternation(device: Probe, problems: Mapping[str, Path]) -> list[Timings]:
    found = {path: Timings(name) for name, path in problems.items()}
    for processes in _PROCESSES:
        for path, timings in found.items():
            count = processes if timings.name in GPU_BOUND else 1
            result = measure(Job(SourceFile(path.read_bytes()), processes=count), device)
            timings.harness += map(median, result.samples["reference"])
            timings.unhealthy += [c for c in result.unhealthy if c not in timings.unhealthy]
        for file, figures in ask_peers(device, list(found)).items():
            found[Path(file)].do_bench.append(figures["do_bench"])
            found[Path(file)].profiler.append(figures["profiler"])
    return list(found.values())


def ask_peers(device: Probe, paths: list[Path]) -> dict[str, dict[str, float]]:
    """In a process of their own, which must leave the card before the harness comes back."""
    command = [sys.executable, "-m", "benchmarks.gpu_check.peers", device.device, *map(str, paths)]
    done = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=_PEERS_SECONDS
    )
    figures: dict[str, dict[str, float]] = json.loads(done.stdout.splitlines()[-1])
    return figures
