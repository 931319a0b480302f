"""How often the gate fails 1.5 times the work, and unchanged code, on a busy machine."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.commands import COMMAND

SWEEP = """
import torch

AXES = {"rows": [512], "dtype": ["fp32"]}

def get_inputs(rows, dtype):
    return [torch.randn(rows, 512, dtype=dtype), torch.randn(512, dtype=dtype)]

def reference(x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, 1e-6)
"""
LIBRARY = """
import torch

def rms_norm(x, weight):
    for _ in range({passes}):
        y = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight
    return y
"""
_GATE = "measure bench_rms.py --candidate ops.py:rms_norm --device cpu --json"
_OPTIONS = "--against HEAD --fail-if-slower 5%"
_PASSES = {"1.5 times the work": 3, "unchanged": 2}


def measure(folder: Path, tries: int, spinners: int) -> None:
    """Try both changes side by side, beside `spinners` processes that only use up a core."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        for _ in range(spinners):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        for line in pool.map(partial(_series, folder, tries), _PASSES):
            print(line, flush=True)


def _series(folder: Path, tries: int, change: str) -> str:
    root = _repository(folder / f"gate-{_PASSES[change]}", _PASSES[change])
    answers: Counter[str] = Counter()
    failed, seconds, pairs, loads = 0, [], [], []
    for number in range(1, tries + 1):
        began, command = time.monotonic(), [*COMMAND, *_GATE.split(), *_OPTIONS.split()]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if not done.stdout:
            raise SystemExit(done.stderr)
        (point,) = json.loads(done.stdout)["points"]
        failed += bool(done.returncode)
        answers[point["answer"].lower().replace("_", " ")] += 1
        seconds.append(time.monotonic() - began)
        pairs.append(point["pairs"])
        loads.append(os.getloadavg()[0])
        print(f"{change}, try {number}: {point['answer']} in {seconds[-1]:.0f} s", file=sys.stderr)
    return (
        f"{change}: failed {failed} of {tries} "
        f"({', '.join(f'{count} {answer}' for answer, count in answers.items())}); "
        f"median {statistics.median(seconds):.0f} s and {statistics.median(pairs):g} pairs, "
        f"at most {max(seconds):.0f} s and {max(pairs)} pairs, {sum(seconds):.0f} s in all; "
        f"load {min(loads):.1f} to {max(loads):.1f}"
    )


def _repository(root: Path, passes: int) -> Path:
    root.mkdir()
    (root / "bench_rms.py").write_text(SWEEP)
    (root / "ops.py").write_text(LIBRARY.format(passes=_PASSES["unchanged"]))
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"]
    for arguments in ("init -q", "add .", "-c commit.gpgsign=false commit -qm Begin"):
        subprocess.run([*git, *arguments.split()], cwd=root, check=True)
    (root / "ops.py").write_text(LIBRARY.format(passes=passes))
    return root
