"""A small KernelBench checkout, with modules written for these tests."""

import json
import os
import subprocess

from tests.app.importers.reading import write

MEASURED_AT = "2026-02-01T10:00:00.000Z"
TIMING_FILE = "results/timing/lab/baseline_time_torch.json"
NAMES = ("1_Double_ReLU.py", "2_Row_Sum.py", "3_Softmax.py")


def module(rows):
    return (
        "import torch\n\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x.relu()\n\n"
        f"rows = {rows}\n\n"
        "def get_inputs():\n"
        "    return [torch.rand(rows, 8), torch.randint(0, 3, (rows,))]\n\n"
        "def get_init_inputs():\n"
        "    return []\n"
    )


def timing(mean=2.0, **changes):
    figures = {"mean": mean, "std": 0.1, "min": 1.0, "max": 9.0, "num_trials": 100}
    return figures | {"hardware": "NVIDIA H100 PCIe", "device": "cuda:0"} | changes


def timings(**level1):
    return json.dumps({"level1": {name: timing() for name in NAMES} | level1}, indent=4)


def git(folder, *arguments, when="2026-02-01T02:00:00-08:00"):
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(
        ["git", "-C", str(folder), *identity, *arguments],
        env=os.environ | isolated | {"GIT_COMMITTER_DATE": when},
        check=True,
        capture_output=True,
        text=True,
    ).stdout.strip()


def commit(folder, **when):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Change", **when)
    return git(folder, "rev-parse", "HEAD")


def make_checkout(folder, with_git=True):
    for rows, name in enumerate(NAMES, 4):
        write(folder / "KernelBench" / "level1" / name, module(rows))
    write(folder / TIMING_FILE, timings())
    write(folder / "results" / "timing" / "README.md", "Timings.\n")
    if with_git:
        git(folder, "init")
        commit(folder)
    return folder
