"""`Checker`, as a training loop uses it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kledger import Checker, Client, Refusal
from tests.commands import eventually
from tests.gpu_agent.modules import brief_measurements, candidate, problem, written
from tests.gpu_agent.schemas import assert_fits_schemas

__all__ = ["brief_measurements"]

ADD_ONE, RIGHT = problem("return x + 1"), candidate("return 1 + x")


@pytest.fixture(scope="module")
def checker():
    with Checker(device="cpu") as opened:
        yield opened


def test_right_kernel_has_a_speed_up_and_bundles_that_a_ledger_takes(checker, tmp_path):
    slow = written(tmp_path / "slow.py", problem("time.sleep(0.02); return x + 1"))
    results = [checker.check(slow, RIGHT), checker.check(slow, RIGHT, timed=False)]
    results += [checker.check(slow, kernel) for kernel in (candidate("return x"), "def (:")]
    timed, untimed, *_ = results
    assert (timed.passed, timed.status, timed.cause) == (True, "passed", None)
    assert timed.speedup > 2
    assert timed.speedup_interval[0] <= timed.speedup <= timed.speedup_interval[1]
    assert (untimed.passed, untimed.speedup, untimed.speedup_interval) == (True, None, None)
    assert ("own", "passed", "") in untimed.trials and not results[3].trials
    assert ("own", "wrong", results[2].cause) in results[2].trials
    bundles = [bundle for result in results for bundle in result.bundles]
    for bundle in bundles:
        assert_fits_schemas(bundle)
    with Client(tmp_path / "kledger.db") as client:
        assert not client.ingest(bundles).user_errors
        runs = client.query("{ runs(orderBy: INGESTED) { nodes { status primaryNs } } }")["runs"]
    assert [(run["status"], bool(run["primaryNs"])) for run in runs["nodes"]] == [
        *(("passed", True), ("passed", True), ("incomplete_evidence", False)),
        *(("incorrect_numerical", False), ("compile_error", False)),
    ]


BAD = {
    "wrong": (candidate("y = x + 1; y[3, 5] = 9; return y"), "incorrect_numerical", "[3, 5] has 9"),
    "fenced": (f"```python\n{RIGHT}```", "compile_error", "The line is: ```python"),
    "empty": ("", "compile_error", "no ModelNew"),
    "no text": (None, "compile_error", "NoneType"),
    "a name": ("kernel.py", "compile_error", "Give a Path"),
    "half a character": ("x = '\ud800'", "compile_error", "not UTF-8"),
    "half a character in a comment": (f"{RIGHT}#\ud800", "compile_error", "not UTF-8"),
    "a null": ("x = 1\0", "compile_error", "null bytes"),
    "huge": ("#" * 50_000_000, "compile_error", "bytes"),
    "a crash": (
        candidate("import ctypes; os.write(2, b'index 9 of 8'); ctypes.string_at(0)"),
        "runtime_error",
        "(Segmentation fault) at line 10 of candidate.py in a call. It printed: index 9 of 8",
    ),
    "an exit": ("import os; os._exit(0)", "runtime_error", "exited with status 0"),
    "an interrupt": ("raise KeyboardInterrupt", "runtime_error", "KeyboardInterrupt"),
    "a hang": ("while True: pass", "timeout", "KLEDGER_COMPILE_TIMEOUT_SECONDS"),
    "a hoard": ("kept = bytearray(3 * 10**9)", "resource_exceeded", "out of memory"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_candidate_gives_a_cause_and_never_raises(checker, name, monkeypatch):
    kernel, status, cause = BAD[name]
    monkeypatch.setenv("KLEDGER_COMPILE_TIMEOUT_SECONDS", "1" if name == "a hang" else "60")
    monkeypatch.setenv("KLEDGER_CPU_MEMORY_GB", "2")
    result = checker.check(ADD_ONE, kernel)
    assert (result.passed, result.status, result.speedup) == (False, status, None)
    assert cause in result.cause
    assert ("FAILED_CHECK" in result.findings) == (name == "wrong")


def test_weak_problem_gives_a_finding_and_no_speed_up(checker):
    result = checker.check(problem("return x * 0"), candidate("return torch.zeros_like(x)"))
    assert (result.passed, result.speedup) == (True, None)
    assert "WEAK_PROBLEM" in result.findings


def test_problem_at_fault_is_not_blamed_on_the_candidate(checker, tmp_path):
    assert checker.check(problem("return 1 / 0"), RIGHT).status == "invalid_reference"
    with pytest.raises(Refusal, match=r"absent\.py: No such file"):
        checker.check(tmp_path / "absent.py", RIGHT)


def test_threads_get_their_own_answers_and_leave_nothing_open(checker):
    def check(number):
        return checker.check(ADD_ONE, candidate(f"return x + {number % 2}"), timed=False).passed

    check(1)
    this = psutil.Process()
    before = this.num_fds(), len(this.children())
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(check, range(6))) == [False, True] * 3
    assert (this.num_fds(), len(this.children())) == before


def test_closing_ends_a_check_in_progress_and_spares_other_checkers(checker):
    other = Checker(device="cpu")
    waiting = "import subprocess; subprocess.run(['sleep', '600'])"

    def close_once_running():
        eventually(lambda: "sleep" in [p.name() for p in psutil.Process().children(recursive=True)])
        other.close()

    threading.Thread(target=close_once_running).start()
    with pytest.raises(Refusal, match="closed"):
        other.check(ADD_ONE, waiting)
    assert checker.check(ADD_ONE, RIGHT, timed=False).passed
