"""Whatever a module does, it gets a clear status in time and leaves no process behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from kledger_agent.harness.processes import descendants as process_tree
from kledger_agent.measuring import MeasurementError
from kledger_agent.measuring.processes import forks
from tests.gpu_agent.modules import candidate, measured, problem, written
from tests.shared_data import ROOT

GOOD = problem("return x + 1")
DAEMON = """
import subprocess
subprocess.run("sleep 600 &", shell=True, start_new_session=True)
"""


def survivors():
    """The live processes that measurements started, however indirectly, but for the fork server."""
    kept = {os.getpid(), *(server.process.pid for server in forks._servers.values())}
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            # What an earlier test's commands were forked from.
            if "from multiprocessing." in " ".join(child.cmdline()):
                kept.add(child.pid)
            if child.cmdline()[-4:] == ["--ro-bind", "/", "/", "cat"]:
                kept |= {child.pid, *(inner.pid for inner in child.children(recursive=True))}
    return [
        process.info["name"]
        for process in psutil.process_iter(["name", "environ"])
        if (process.info["environ"] or {}).get("LC_TEST_MARK") == os.environ["LC_TEST_MARK"]
        and process.pid not in kept
    ]


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


FAILURES = {
    "no get_inputs": (GOOD.replace("get_inputs", "inputs"), "invalid_reference", "no get_inputs"),
    "a syntax error": ("x = 1\ndef (:\n", "compile_error", "syntax error at line 2"),
    "a missing package": ("import not_there", "not_checked", "imports not_there at line 1"),
    "sys.exit": (problem("sys.exit(0)"), "invalid_reference", "called sys.exit(0)"),
    "an exception": (
        problem("raise ValueError('bad\\n\\0\\x1b[2J\\ud800' * 999)"),
        "invalid_reference",
        "ValueError at line",
    ),
    "a segmentation fault": (
        problem("import ctypes; ctypes.string_at(0)", top=DAEMON),
        "runtime_error",
        "SIGSEGV",
    ),
    "no memory": (problem("return torch.empty(2**58)"), "resource_exceeded", "out of memory"),
    "the kernel's killer": (problem("os.kill(os.getpid(), 9)"), "resource_exceeded", "memory"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_failure_has_a_status_and_a_cause_in_one_paragraph(name):
    module, status, cause = FAILURES[name]
    with pytest.raises(MeasurementError) as raised:
        measured(module)
    text = str(raised.value)
    assert text.startswith(f"{status}: ")
    assert cause in text
    assert text.isprintable() and len(text) < 2000
    until(lambda: not survivors(), 5)


def test_candidate_without_its_class_is_the_candidates_trouble():
    with pytest.raises(
        MeasurementError, match=r"^compile_error: The candidate has no ModelNew"
    ) as raised:
        measured(GOOD, "")
    assert raised.value.role == "candidate"


@pytest.mark.parametrize(
    "inputs", ["torch.rand(64, 8, generator=OWN)", "torch.tensor(default_rng().random((64, 8)))"]
)
def test_problem_whose_inputs_no_seed_settles_passes_no_wrong_kernel(inputs):
    top = "from numpy.random import default_rng; OWN = torch.Generator()"
    with pytest.raises(MeasurementError, match=r"^invalid_reference: .* other inputs for the same"):
        measured(problem("return x + 3", inputs, top=top), candidate("return x + 4"))


def test_endless_loop_that_prints_ends_at_its_phases_deadline(monkeypatch):
    monkeypatch.setenv("KLEDGER_COMPILE_TIMEOUT_SECONDS", "1")
    with pytest.raises(MeasurementError, match=r"^timeout: .* a call .*COMPILE_TIMEOUT_SECONDS"):
        measured(problem("while True: print('x' * 1000)", top=DAEMON))
    until(lambda: not survivors(), 5)


@pytest.mark.parametrize("listed", [True, False])
def test_descendants_are_found_with_or_without_the_kernels_lists(listed, monkeypatch):
    monkeypatch.setattr(process_tree, "_LISTS_CHILDREN", listed and process_tree._LISTS_CHILDREN)
    with subprocess.Popen(["sh", "-c", "setsid sh -c 'sleep 600; true' & wait"]) as shell:
        until(lambda: "sleep" in survivors())
        process_tree.signal_descendants([shell.pid], signal.SIGSTOP)
        found = psutil.Process(shell.pid).children(recursive=True)
        try:
            until(lambda: [process.status() for process in found] == ["stopped"] * 2, 10)
        finally:
            for process in found:
                process.kill()


def test_printing_and_a_leftover_child_do_no_harm(monkeypatch, capfd):
    monkeypatch.setenv("KLEDGER_CONFINE", "off")
    result = measured(problem("print('{}' * 50_000); return x", top=DAEMON))
    assert len(result.samples["reference"][0]) >= 5
    assert not result.confined
    assert not survivors()
    assert capfd.readouterr() == ("", "")


def test_cancelling_ends_a_measurement():
    cancel = threading.Event()

    def cancel_once_running():
        until(lambda: "sleep" in survivors())
        cancel.set()

    threading.Thread(target=cancel_once_running).start()
    with pytest.raises(MeasurementError, match=r"^cancelled: "):
        measured(problem("time.sleep(600)", top=DAEMON), cancel=cancel)
    until(lambda: not survivors(), 5)


@pytest.mark.parametrize("confine", ["auto", "off"])
def test_children_die_with_a_killed_parent(confine, tmp_path):
    script = (
        "import sys; from tests.gpu_agent.modules import measured; measured(sys.argv[1])",
        problem("time.sleep(600)", top=DAEMON),
    )
    variables = os.environ | {"KLEDGER_CONFINE": confine, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", *script], cwd=ROOT, env=variables) as parent:
        try:
            until(lambda: "sleep" in survivors(), 120)
        finally:
            parent.send_signal(signal.SIGKILL)
    until(lambda: not survivors(), 10)


def test_each_module_imports_its_own_neighbours_whatever_their_names(tmp_path):
    for folder, size in (("problem", 4), ("kernel", 9)):
        written(tmp_path / folder / "statistics.py", f"from app import SIZE\nassert SIZE == {size}")
        written(tmp_path / folder / "app/__init__.py", "from .sizes import SIZE")
        written(tmp_path / folder / "app/sizes.py", f"SIZE = {size}")
        written(tmp_path / folder / "domain/rules.py", f"SIZE = {size}")
    top = "import app.sizes, statistics\nfrom domain.rules import SIZE"
    # torch's own late import of `statistics` must still find the standard library's.
    forward = """
    import statistics as late
    assert late.SIZE == app.sizes.SIZE == SIZE == {}
    assert __import__("importlib").import_module("statistics").median([1]) == 1
    return x + 1
    """
    reference = problem(forward.format(4), "torch.rand(statistics.SIZE)", top=top)
    result = measured(
        written(tmp_path / "problem/model.py", reference),
        written(tmp_path / "kernel/model.py", candidate(forward.format(9), top=top)),
    )
    assert result.status == "passed", result.cause
    assert result.loaded.inputs[0].shape == [4]
    assert result.neighbours["reference"] == ["app", "domain", "statistics"]


def test_compilers_error_is_found_among_all_that_a_verbose_build_prints():
    build = """
    print("/scratch/build/cuda.cu(7): error: identifier \\"blok\\" is undefined")
    print("note: in a template, and not out of memory\\n" * 5000)
    raise RuntimeError("Error building extension 'fused'")
    """
    with pytest.raises(
        MeasurementError, match=r'^compile_error: .* cuda.cu\(7\): error: identifier "blok"'
    ):
        measured(GOOD, candidate("return x + 1", top=build))
