"""`Checker.measure` and the pytest fixture, as a library's maintainer uses them."""

import subprocess
import sys
from functools import partial

import pandas
import pytest

from kledger import Checker, Refusal
from tests.docs_examples import blocks
from tests.e2e.libraries import library
from tests.gpu_agent.modules import brief_measurements

__all__ = ["brief_measurements", "library"]

TESTS, NOTEBOOK = blocks("docs/python.md", "python")
WRONG_BACKWARD = """
import torch

class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, beta):
        return x * torch.sigmoid(beta * x)

    @staticmethod
    def backward(ctx, upstream):
        return upstream, None

def swish(x, beta):
    return Swish.apply(x, beta)
"""
MORE_TESTS = """
import sys

def test_nothing_is_loaded_so_far():
    loaded = {name for name in sys.modules if name.startswith(("kledger.", "kledger_agent"))}
    assert loaded == {"kledger.pytest_plugin"}

def test_wrong_backward(kledger):
    kledger.assert_matches("bench_swish.py", "mylib/wrong.py:swish")
"""


@pytest.fixture
def manuals_library(library, monkeypatch):
    files = {text.split()[1]: text for text in blocks("docs/functions.md", "python")}
    brief = TESTS.replace('"HEAD"', '"HEAD", margin="300%", budget=0.01')
    library.commit("Add", files | {"mylib/wrong.py": WRONG_BACKWARD, "test_swish.py": brief})
    monkeypatch.syspath_prepend(library.root)
    yield library
    for name in [name for name in sys.modules if name.startswith("mylib")]:
        del sys.modules[name]


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "--kledger-device", "cpu", *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_manuals_tests_pass_and_a_failure_gives_its_counterexample(manuals_library):
    manuals_library.write({"test_more.py": MORE_TESTS})
    printed = run_pytest()
    assert "1 failed, 3 passed" in printed, printed
    failure, table = printed.split("= kledger =")
    assert '>       kledger.assert_matches("bench_swish.py", "mylib/wrong.py:swish")' in failure
    assert all(said in failure for said in ("The gradient of", "where the reference has", "--seed"))
    assert "pytest_fixture.py" not in failure
    assert all(f"::test_{name}" in table for name in ("wrong_backward", "swish_is_no_slower"))


@pytest.mark.slow
def test_slower_version_fails_its_test(manuals_library):
    slow = "import time, torch\ndef swish(x, beta):\n    time.sleep(0.05)\n"
    manuals_library.write({"mylib/swish.py": f"{slow}    return x * (beta * x).sigmoid()"})
    assert "slower against HEAD at 1 of 1 point" in run_pytest("-k", "no_slower", "-n", "1")


@pytest.mark.slow
def test_larger_version_fails_a_test_that_gives_a_memory_margin(manuals_library):
    test = TESTS.replace('"HEAD"', '"HEAD", margin="900%", memory_margin="5%", budget=0.01')
    large = "import torch\ndef swish(x, beta):\n    torch.empty(10**6)\n"
    large += "    return x * (beta * x).sigmoid()"
    manuals_library.write({"mylib/swish.py": large, "test_swish.py": test})
    assert "is larger at 1 of 1 point" in run_pytest("-k", "no_slower")


def test_manuals_notebook_gives_a_table_and_a_data_frame(manuals_library, capfd):
    names = {}
    exec(NOTEBOOK.replace("Checker()", "Checker('cpu')"), names)
    (point,) = results = names["results"]
    assert (point.passed, point.passes) == (True, "forward")
    assert point.axes == {"rows": 128, "dtype": "bf16"}
    assert min(point.time_ns, point.base_ns, point.peak_bytes, point.base_peak_bytes) > 0
    assert pandas.DataFrame(results)["peak_bytes"].tolist() == [point.peak_bytes]
    assert "Peak memory" in capfd.readouterr().out
    results.notes.append("<script>")
    assert "<td>forward</td>" in results._repr_html_() and "<script>" not in results._repr_html_()


def test_what_cannot_be_measured_is_refused_with_its_cause(manuals_library):
    from mylib.ops import rms_norm

    cases = {
        "top level of a file": {"candidate": lambda x, weight: x},
        "not a lambda, a partial": {"candidate": partial(rms_norm)},
        "passes: Expected one of": {"passes": "both"},
        "Give at least one value": {"axes": {"rows": []}},
        "margin: Write it as a percentage": {"margin": 5},
        "rows is never 7": {"axes": {"rows": [1, 7]}},
        "nothing to check or to compare": {"candidate": None, "against": "HEAD"},
    }
    with Checker("cpu") as checker:
        for cause, options in cases.items():
            with pytest.raises(Refusal, match=cause):
                checker.measure("bench_rms.py", **{"candidate": rms_norm} | options)
    with pytest.raises(Refusal, match="closed"):
        checker.measure("bench_rms.py", rms_norm)
