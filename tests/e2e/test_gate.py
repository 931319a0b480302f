"""`kledger measure --against`. Sleeps make the differences, so that no host is too busy."""

import json

import pytest

from tests.e2e.libraries import SWEEP, library, ops
from tests.gpu_agent.modules import brief_measurements, candidate, problem

__all__ = ["brief_measurements", "library"]

SLOWER = "--against HEAD --fail-if-slower 50%"
GATE = f"--axis dtype=fp32 {SLOWER}"


@pytest.fixture(autouse=True)
def short_pairs(monkeypatch):
    monkeypatch.setattr("kledger_agent.measuring.timing.gate._PAIR_SECONDS", 0)


def test_only_the_point_that_slowed_fails_though_the_sweep_imports_the_new_library(library):
    files = {"mylib/ops.py": ops("time.sleep(0.002)"), "mylib/__init__.py": "from . import ops"}
    library.commit("Wait | @all", files | {"bench_scale.py": f"import mylib\n{SWEEP}"})
    library.write({"mylib/ops.py": ops("time.sleep(0.01 if len(x) == 8 else 0.002)")})
    before = library.git("status", "--porcelain", "--ignored"), library.git("ls-files", "-s")
    done = library.measure(f"{GATE} --markdown")
    lines = done.stdout.splitlines()
    assert done.returncode == 1, done.stderr
    assert lines[0].startswith("**The gate failed: 1 slower, 1 not slower.** mylib/ops.py:scale")
    assert lines[0].endswith("(Wait \\| @\u200ball)")
    assert [(row.split(" | ")[0], row.split(" | ")[-1]) for row in lines[4:6]] == [
        ("| rows = 2 · dtype = fp32", "not slower |"),
        ("| rows = 8 · dtype = fp32", "slower |"),
    ]
    assert (
        library.git("status", "--porcelain", "--ignored"),
        library.git("ls-files", "-s"),
    ) == before


def test_wrong_outputs_fail_and_an_undecided_point_only_if_asked(library):
    short = f"{GATE} --budget 0.001 --axis rows=2"
    done = library.measure(short)
    assert done.returncode == 0, done.stderr
    assert "Undecided at rows = 2 · dtype = fp32: Its budget of 0.001 s ended" in done.stdout
    assert library.measure(f"{short} --fail-if-undecided").returncode == 1
    library.write({"mylib/factors.py": "TWO = 3\n"})
    done = library.measure(f"{short} --json")
    (point,) = json.loads(done.stdout)["points"]
    assert (done.returncode, point["answer"]) == (1, "FAILED")
    assert "incorrect_numerical" in point["cause"]


def test_mending_a_wrong_module_is_no_regression(library, monkeypatch):
    slow = "import time; time.sleep(0.005); return x + 1"
    library.commit("Add", {"add.py": problem("return x + 1"), "kernel.py": candidate("return x")})
    library.write({"kernel.py": candidate(slow)})
    monkeypatch.delenv("OMP_NUM_THREADS")
    done = library.run(f"measure add.py --candidate kernel.py --device cpu {SLOWER}")
    assert (done.returncode, "The old version was faster, but wrong" in done.stdout) == (0, True)
    assert "with one thread" in done.stdout


def test_revision_that_cannot_be_compared_with_is_refused(library):
    library.write({"mylib/new.py": ops(), "mylib/ops.py": ops() + "renamed = scale\n"})
    for function, revision, message in (
        ("ops.py:scale", "nowhere", "has no commit 'nowhere'"),
        ("new.py:scale", "HEAD", "has no file mylib/new.py"),
        ("ops.py:renamed", "HEAD", "The old version has no function renamed"),
    ):
        options = f"--axis rows=2 --axis dtype=fp32 --against {revision}"
        done = library.measure(options, f"mylib/{function}")
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
