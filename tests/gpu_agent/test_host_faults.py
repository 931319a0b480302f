"""What the host lacks is never charged to a kernel, and what it has reaches the sandbox."""

import json
import shutil

import pytest

from kledger import Checker
from kledger_agent.measuring import MeasurementError
from tests.commands import kledger, kledger_json
from tests.gpu_agent.modules import candidate, measured, problem, written

ADD = problem("return x + 1")
COMPILES = """
import subprocess
done = subprocess.run(["c++", "-fsyntax-only", "-xc++", "-", *{flags}], input={source!r}, text=True,
                      capture_output=True)
if done.returncode:
    raise RuntimeError("Error building extension 'mine': " + done.stderr)
"""
NO_TOOLKIT = "raise OSError('CUDA_HOME environment variable is not set.')"


def compiling(source, flags="[]"):
    return candidate("return x + 1", top=COMPILES.format(source=source, flags=flags))


def status_of(kernel, reference=ADD):
    try:
        return measured(reference, kernel, timed=False).status
    except MeasurementError as error:
        return error.status


@pytest.mark.parametrize(
    ("kernel", "status"),
    [
        (candidate("return x.cuda() + 1"), "not_checked"),
        (candidate("assert x.is_cuda, 'x must be a CUDA tensor'"), "not_checked"),
        (candidate("return x + 1", top=NO_TOOLKIT), "not_checked"),
        (candidate("return x + 1", top="import tilelang.language"), "not_checked"),
        (compiling("#include <cutlass/gemm/gemm.h>"), "not_checked"),
        (candidate("return x + 1", top="import made_up_package"), "runtime_error"),
        (compiling("#include <made_up.h>"), "compile_error"),
        (candidate("raise RuntimeError('Ninja is required to load C++')"), "runtime_error"),
        (
            candidate(
                "raise sys.modules['kledger_agent.harness.failures'].Failure('unsupported', '')"
            ),
            "runtime_error",
        ),
    ],
)
def test_sample_is_not_checked_only_where_the_host_really_lacks_something(kernel, status):
    assert status_of(kernel) == status


def test_package_that_the_problem_needs_is_the_hosts_fault():
    with Checker("cpu") as checker:
        result = checker.check(problem("return x", top="import rare_package"), ADD, timed=False)
    assert (result.status, result.passed) == ("not_checked", False)
    assert "rare_package" in result.cause


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("CPATH", "[]"),
        pytest.param("CPLUS_INCLUDE_PATH", "[]", marks=pytest.mark.slow),
        *(
            pytest.param(name, f"['-I', os.environ['{name}']]", marks=pytest.mark.slow)
            for name in ("CUTLASS_DIR", "THUNDERKITTENS_ROOT", "LIBRARY_PATH")
        ),
        ("CXXFLAGS", "os.environ['CXXFLAGS'].split()"),
    ],
)
def test_headers_that_a_variable_names_are_visible_in_the_sandbox(
    tmp_path, monkeypatch, name, flags
):
    folder = written(tmp_path / "library" / "mine.h", "int mine;").parent
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(name, f"-O2 -I{folder}" if name == "CXXFLAGS" else "library")
    assert status_of(compiling("#include <mine.h>", flags)) == "passed"


@pytest.mark.slow
def test_evaluation_says_what_was_not_checked_and_a_repeat_tries_it_again(tmp_path):
    written(tmp_path / "problems/level1/1_Add.py", ADD)
    build = "import subprocess; subprocess.run([os.environ['CXX'], '--version'], check=True)"
    written(
        tmp_path / "run/level_1_problem_1_sample_0_kernel.py", candidate("return x + 1", top=build)
    )
    given = ("evaluate", "run", "--problems", "problems", "--device", "cpu", "--results", "r.json")
    lacking = kledger(*given, cwd=tmp_path, env={"CXX": "/absent/g++"})
    assert "not_checked: This host has no C++ compiler" in lacking.stderr
    assert "Not checked, because the host lacked something" in lacking.stdout
    (entry,) = json.loads((tmp_path / "r.json").read_text())["1"]
    assert not entry["compiled"] and entry["metadata"]["other_error"].startswith("Not checked.")
    score = kledger_json(*given, cwd=tmp_path, env={"CXX": shutil.which("g++")})
    assert score["claimed"]["correct"] == 1
