"""`kledger measure --against`. Sleeps make the differences, so that no host is too busy."""

import json
import shutil
import subprocess

import pytest

from tests.e2e.libraries import SWEEP, Library, library, ops
from tests.gpu_agent.modules import brief_measurements, candidate, problem

__all__ = ["brief_measurements", "library"]

SLOWER = "--against HEAD --fail-if-slower 50%"
GATE = f"--axis dtype=fp32 {SLOWER}"
# One pair decides a change from no wait to this one, and a few do on a busy host.
ONE_POINT, WAIT = f"{GATE} --axis rows=2 --budget 0.001", "time.sleep(0.03)"
FALLS_BACK = """
try:
    from {} import DELAY
except ImportError:
    DELAY = 0.1
DELAY and time.sleep(DELAY)
"""


@pytest.fixture(autouse=True)
def short_pairs(monkeypatch):
    monkeypatch.setattr("kledger_agent.measuring.timing.gate._PAIR_SECONDS", 0)


def outcome(done):
    """The exit status, and the one point's answer without its degree of certainty."""
    assert done.stdout, done.stderr
    (point,) = json.loads(done.stdout)["points"]
    return done.returncode, point["answer"].removeprefix("PROBABLY_")


@pytest.mark.slow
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


@pytest.mark.slow
def test_summary_names_a_wrong_gradient_that_the_forward_pass_lets_through(library):
    library.write({"mylib/ops.py": ops("x = x.detach() + 3 * (x - x.detach())")})
    done = library.measure(
        "--axis dtype=fp32 --axis rows=2 --against HEAD --budget 0.001 --markdown"
    )
    assert done.returncode == 0, done.stderr
    assert ", NOT\\_GENERAL |" in done.stdout
    assert "GENERAL at rows = 2" in done.stdout and "gradient" in done.stdout


@pytest.mark.slow
def test_wrong_outputs_fail_and_an_undecided_point_only_if_asked(library):
    library.commit("Wait", {"mylib/ops.py": ops("time.sleep(0.005)")})
    library.write({"mylib/ops.py": ops()})
    done = library.measure(ONE_POINT)
    assert done.returncode == 0, done.stderr
    assert "Undecided at rows = 2 · dtype = fp32: Its budget of 0.001 s ended" in done.stdout
    assert library.measure(f"{ONE_POINT} --fail-if-undecided").returncode == 1
    library.write({"mylib/factors.py": "TWO = 3\n"})
    done = library.measure(f"{ONE_POINT} --json")
    (point,) = json.loads(done.stdout)["points"]
    assert (done.returncode, point["answer"]) == (1, "FAILED")
    assert "incorrect_numerical" in point["cause"]


@pytest.mark.slow
def test_mending_a_wrong_module_is_no_regression(library, monkeypatch):
    slow = "import time; time.sleep(0.005); return x + 1"
    library.commit("Add", {"add.py": problem("return x + 1"), "kernel.py": candidate("return x")})
    library.write({"kernel.py": candidate(slow)})
    monkeypatch.delenv("OMP_NUM_THREADS")
    done = library.run(f"measure add.py --candidate kernel.py --device cpu {SLOWER}")
    assert (done.returncode, "The old version was faster, but wrong" in done.stdout) == (0, True)
    assert "with one thread" in done.stdout


@pytest.mark.slow
def test_slow_version_that_uses_up_the_budget_never_passes(library):
    library.write({"mylib/ops.py": ops(WAIT)})
    done = library.measure(f"{ONE_POINT} --json")
    assert outcome(done) == (1, "SLOWER")
    (point,) = json.loads(done.stdout)["points"]
    assert point["newNs"] / point["oldNs"] == pytest.approx(point["ratio"])
    report = library.measure(ONE_POINT.replace("--fail-if-slower 50%", ""))
    assert (report.returncode, "the gate would fail" in report.stdout) == (0, True)


def test_version_that_stalls_on_every_tenth_call_fails(library):
    library.commit("Wait", {"mylib/ops.py": ops("time.sleep(0.001)")})
    stalls = "scale.calls += 1; scale.calls % 10 or time.sleep(0.15)"
    library.write({"mylib/ops.py": ops(stalls) + "scale.calls = 0\n"})
    assert outcome(library.measure(f"{ONE_POINT} --json")) == (1, "SLOWER")


def test_point_at_which_the_old_version_raises_fails(library):
    library.commit("Raise", {"mylib/ops.py": ops("raise ValueError('No such size.')")})
    library.write({"mylib/ops.py": ops()})
    done = library.measure(f"{ONE_POINT} --json")
    assert outcome(done) == (1, "NOT_COMPARED")
    assert "The old version raised ValueError" in done.stdout


@pytest.mark.slow
def test_new_function_passes_with_a_note_if_it_is_right(library):
    library.write({"mylib/new.py": ops(), "mylib/ops.py": ops() + "added = scale\n"})
    for function in ("mylib/new.py:scale", "mylib/ops.py:added"):
        done = library.measure(ONE_POINT, function)
        assert (done.returncode, f"has no {function} to time" in done.stdout) == (0, True)
    library.write({"mylib/factors.py": "TWO = 3\n"})
    assert outcome(library.measure(f"{ONE_POINT} --json", "mylib/new.py:scale")) == (1, "FAILED")


@pytest.fixture
def submodule(library, tmp_path, capfd):
    """The library's submodule `vendor/fast`, whose package is `fast`."""
    (tmp_path / "origin").mkdir()
    files = {"fast/__init__.py": "DELAY = 0\n"}
    Library(tmp_path / "origin", capfd).commit("Add", files)
    add = ("-c", "protocol.file.allow=always", "submodule", "add", "-q", "--name", "other")
    library.git(*add, str(tmp_path / "origin"), "vendor/fast")
    library.git("commit", "-qm", "Add a submodule")

    def commit(files):
        library.write({f"vendor/fast/{name}": text for name, text in files.items()})
        library.git("-C", "vendor/fast", "commit", "-qam", "Change")

    return commit


@pytest.mark.slow
def test_regression_in_a_submodule_fails(library, submodule):
    library.commit("Use it", {"mylib/ops.py": ops(FALLS_BACK.format("vendor.fast.fast"))})
    submodule({"fast/__init__.py": "DELAY = 0.03\n", "mylib/ops.py": ops(WAIT)})
    assert outcome(library.measure(f"{ONE_POINT} --json")) == (1, "SLOWER")
    inside = "vendor/fast/mylib/ops.py:scale"
    assert outcome(library.measure(f"{ONE_POINT} --json", inside)) == (1, "SLOWER")


def test_old_version_gets_its_own_copy_of_an_editable_install(library, submodule, monkeypatch):
    library.commit("Use it", {"mylib/ops.py": ops(FALLS_BACK.format("fast"))})
    submodule({"fast/__init__.py": "DELAY = 0.03\n"})
    monkeypatch.setenv("PYTHONPATH", str(library.root / "vendor/fast"))
    monkeypatch.syspath_prepend(library.root / "vendor/fast")
    assert outcome(library.measure(f"{ONE_POINT} --json")) == (1, "SLOWER")


@pytest.mark.slow
def test_removed_submodule_is_copied_unless_its_commit_is_gone(library, submodule):
    library.commit("Use it", {"mylib/ops.py": ops(FALLS_BACK.format("vendor.fast.fast"))})
    library.git("rm", "-q", "vendor/fast")
    library.write({"mylib/ops.py": ops(WAIT)})
    assert outcome(library.measure(f"{ONE_POINT} --json")) == (1, "SLOWER")
    shutil.rmtree(library.root / ".git/modules")
    done = library.measure(ONE_POINT)
    assert (done.returncode, "for the submodule vendor/fast" in done.stderr) == (1, True)


@pytest.mark.slow
def test_old_version_gets_the_ignored_module_that_only_it_imports(library):
    files = {"mylib/ops.py": ops(FALLS_BACK.format(".built")), ".gitignore": "built.py\n"}
    library.commit("Use it", files)
    library.write({"mylib/built.py": "DELAY = 0\n", "mylib/ops.py": ops(WAIT)})
    assert outcome(library.measure(f"{ONE_POINT} --json")) == (1, "SLOWER")


@pytest.mark.slow
def test_old_version_reads_its_own_data_though_the_sweep_imports_the_library(library):
    reads = "import pathlib\nDELAY = float(pathlib.Path(__file__).with_name('delay').read_text())\n"
    files = {"mylib/ops.py": ops("DELAY and time.sleep(DELAY)") + reads, "mylib/delay": "0"}
    library.commit("Read", files | {"bench_scale.py": f"import mylib.ops\n{SWEEP}"})
    library.write({"mylib/delay": "0.03"})
    assert outcome(library.measure(f"{ONE_POINT} --json")) == (1, "SLOWER")


def test_library_that_was_built_from_other_sources_is_refused(library):
    loads = "import ctypes; ctypes.CDLL(__file__.replace('ops.py', 'k.so'))\n"
    library.commit("Load", {"mylib/ops.py": ops() + loads, "k.c": "int k;", ".gitignore": "*.so"})
    library.write({"k.c": "int k = 1;"})
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "mylib/k.so", "k.c"], check=True)
    done = library.measure(ONE_POINT)
    assert (done.returncode, "mylib/k.so was built beforehand" in done.stderr) == (1, True)


@pytest.mark.slow
def test_revision_that_cannot_be_compared_with_is_refused(library):
    hidden = "import sys\nif 'absent' in sys.modules:\n    maybe = scale\n"
    library.commit("Add", {".gitignore": "made.py\n", "mylib/ops.py": ops() + hidden})
    library.write({"mylib/made.py": ops(), "mylib/ops.py": ops() + "maybe = scale\n"})
    for function, revision, message in (
        ("ops.py:scale", "nowhere", "has no commit 'nowhere'"),
        ("made.py:scale", "HEAD", "made.py, so it has no revisions"),
        ("ops.py:maybe", "HEAD", "The old version has no function maybe"),
    ):
        options = f"--axis rows=2 --axis dtype=fp32 --against {revision}"
        done = library.measure(options, f"mylib/{function}")
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
