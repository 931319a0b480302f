"""The small kernel library that `kledger demo` writes, commits and measures."""

import os
import subprocess
from collections.abc import Iterator

from kledger.workflows.session import Session
from kledger_agent.measuring.sources.locating import locate_in
from kledger_agent.measuring.sources.sweeps import SweepPlanner
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate
from kledger_domain.conditions import Conditions

_SWEEP_FILE = "bench_normalize.py"
RIGHT = "x / x.abs().sum(-1, keepdim=True)"
WRONG = "x / x.sum(-1, keepdim=True)"
"""Right on the sweep's own inputs, none of which is negative."""

_SWEEP = f"""import torch

AXES = {{"rows": [32]}}


def get_inputs(rows):
    return [torch.rand(rows, 512)]


def reference(x):
    return {RIGHT}
"""
_HISTORY = {
    "Add normalize": RIGHT,
    "Name the dimension": "x / x.abs().sum(dim=-1, keepdim=True)",
    "Call torch.abs": "x / torch.abs(x).sum(dim=-1, keepdim=True)",
    "Go row by row, to save memory": "torch.stack([row / torch.abs(row).sum() for row in x])",
    "Shorten a name": "torch.stack([r / torch.abs(r).sum() for r in x])",
    "Call abs as a method": "torch.stack([r / r.abs().sum() for r in x])",
}
# The same commits every time, however git is set up, so that a second demo adds to the same trend.
_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "kledger demo"), ("EMAIL", ""), ("DATE", "2026-01-01T00:00:00Z"))
}


class DemoLibrary:
    """A library of one function, in an empty folder, and the device that it is measured on."""

    def __init__(self, session: Session) -> None:
        self._host, self._planner = session.host, SweepPlanner(session.host, session.new_folder)
        self._root = session.new_folder() / "library"
        self._root.mkdir()
        (self._root / _SWEEP_FILE).write_text(_SWEEP)

    def measure_wrong_kernel(self) -> list[MeasuredRun]:
        """Check the version that leaves out `abs`. Its run is the last."""
        self._write(WRONG)
        return self._measure()

    def measure_commits(self) -> Iterator[tuple[str, list[MeasuredRun]]]:
        """Make each commit, and yield its subject and its runs. One of them slows the function."""
        self._git("init")
        for subject, expression in _HISTORY.items():
            self._write(expression)
            self._git("add", ".")
            self._git("commit", "--message", subject)
            yield subject, self._measure()

    def _write(self, expression: str) -> None:
        source = f"import torch\n\n\ndef normalize(x):\n    return {expression}\n"
        (self._root / "ops.py").write_text(source)

    def _measure(self) -> list[MeasuredRun]:
        candidates = {"ops.py:normalize": locate_in(self._root / "ops.py", "normalize")}
        (batch,) = self._planner.batches(self._root / _SWEEP_FILE, candidates, {}, Conditions())
        return measure_candidate(batch.job, self._host)

    def _git(self, *arguments: str) -> None:
        variables = _GIT | {"PATH": os.environ.get("PATH", os.defpath)}
        subprocess.run(
            ["git", *arguments], cwd=self._root, env=variables, check=True, capture_output=True
        )
