"""What a C++ kernel's build costs in CPU seconds, beside plain `load_inline`."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.bench.checker import cpu_seconds
from kledger_agent.measuring import Host, Job, SourceFile, precompile, probe, rounds

_PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x + {number}

def get_inputs():
    return [torch.rand(16, 256)]

def get_init_inputs():
    return []
"""
_CANDIDATE = '''
import torch
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>
torch::Tensor shift(torch::Tensor given) {{
    auto x = given.contiguous(), y = torch::empty_like(x);
    const float *from = x.data_ptr<float>();
    float *to = y.data_ptr<float>();
    for (int64_t i = 0; i < x.numel(); i++) to[i] = from[i] + {number};
    return y;
}}
"""
extension = load_inline("shift", source, functions=["shift"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.shift(x)
'''


def measure(folder: Path) -> None:
    host = Host(probe("cpu"))
    variables = os.environ | {
        "TORCH_EXTENSIONS_DIR": str(folder / "plain"),
        "PATH": f"{os.environ['PATH']}:{os.path.dirname(sys.executable)}",
    }
    python = partial(subprocess.run, env=variables, check=True)
    # A warm worker has imported torch already.
    plain = cpu_seconds(partial(python, [sys.executable, "-c", _CANDIDATE.format(number=1)]))
    plain -= cpu_seconds(partial(python, [sys.executable, "-c", "import torch"]))
    print(f"Plain load_inline: {plain:.1f} CPU s", flush=True)

    def report(name: str, seconds: float, base: float, of: str) -> float:
        print(f"{name}: {seconds:.1f} CPU s, {seconds / base:.2f} of {of}", flush=True)
        return seconds

    def build(number: int) -> float:
        return cpu_seconds(partial(precompile, _job(number), host))

    def check() -> None:
        if (status := rounds.measure(_job(3), host).status) != "passed":
            raise SystemExit(f"An honest kernel failed: {status}")

    first = report("The first C++ kernel", build(1), plain, "plain")
    report("The same kernel again", build(1), first, "the first")
    report("The second, which precompiles torch's header", build(2), plain, "plain")
    report("A new kernel after that", build(3), plain, "plain")
    report("A whole untimed check of a built kernel", cpu_seconds(check), first, "the first")


def _job(number: int) -> Job:
    texts = (text.format(number=number) for text in (_PROBLEM, _CANDIDATE))
    problem, candidate = (SourceFile(text.encode()) for text in texts)
    return Job(problem, candidate, timed=False)
