"""How often `--bisect` names the one commit of 16 that doubles the time."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.bench.gate import LIBRARY, SWEEP
from tests.commands import COMMAND

_COMMITS = 16
_BISECT = "measure bench_rms.py --candidate ops.py:rms_norm --device cpu --json --bisect"


def measure(folder: Path, tries: int) -> None:
    """Bisect a new repository in each try. The slow commit takes every place in turn."""
    places = random.Random(0).sample(range(1, _COMMITS + 1), _COMMITS)
    outcomes: Counter[str] = Counter()
    seconds, pairs = [], []
    for number in range(tries):
        root, place = folder / f"bisect-{number}", places[number % _COMMITS]
        slow, began = _history(root, place), time.monotonic()
        command = [*COMMAND, *_BISECT.split(), f"--commits=HEAD~{_COMMITS}..HEAD"]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if not done.stdout:
            raise SystemExit(done.stderr)
        found = json.loads(done.stdout)
        named = [slowdown["commit"] for slowdown in found["slowdowns"]]
        outcome = "named it" if named == [slow] else "named another" if named else "named none"
        outcomes[outcome] += 1
        seconds.append(time.monotonic() - began)
        pairs.append(sum(step["pairs"] for step in found["steps"]))
        print(
            f"try {number + 1}, commit {place}: {outcome} in {seconds[-1]:.0f} s", file=sys.stderr
        )
    print(
        f"bisect: named it in {outcomes['named it']} of {tries} tries, another in "
        f"{outcomes['named another']} and none in {outcomes['named none']}; "
        f"median {statistics.median(seconds):.0f} s and {statistics.median(pairs):g} pairs, "
        f"{sum(seconds):.0f} s in all"
    )


def _history(root: Path, slow: int) -> str:
    """Make the commits, and return the slow one. Each edits the function, so each step is timed."""

    def git(*arguments: str) -> str:
        options = ("user.name=Bench", "user.email=bench@example.invalid", "commit.gpgsign=false")
        command = ["git", *(word for option in options for word in ("-c", option)), *arguments]
        return subprocess.check_output(command, cwd=root, text=True).strip()

    root.mkdir()
    git("init", "-q")
    (root / "bench_rms.py").write_text(SWEEP)
    for number in range(_COMMITS + 1):
        source = LIBRARY.format(passes=4 if number >= slow else 2)
        (root / "ops.py").write_text(f"{source}\nREVISION = {number}\n")
        git("add", ".")
        git("commit", "-qm", f"Change {number}")
    return git("rev-parse", f"HEAD~{_COMMITS - slow}")
