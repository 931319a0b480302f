"""Extensions are built once, where no candidate runs, and nothing passes between candidates."""

import fcntl
import glob
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from textwrap import dedent

import pytest

from kledger_agent.harness.builds.recipes import Extension, Unportable
from kledger_agent.measuring import Host, Job, MeasurementError, SourceFile, measure, precompile
from kledger_agent.measuring.builds.builder import Builder
from kledger_agent.measuring.builds.cache import BuildCache
from kledger_agent.measuring.processes.children import Phase, TimeLimit
from kledger_agent.measuring.processes.starting import ChildProcesses
from kledger_agent.measuring.processes.toolchain import describe_toolchain, lack_behind
from kledger_agent.measuring.processes.variables import build_cache_folder, nvcc_path
from kledger_agent.measuring.sides import sides_for
from kledger_agent.protocol.builds import Recipe
from kledger_agent.protocol.requests import EitherSide
from tests.gpu_agent.modules import (  # noqa: F401
    brief_measurements,
    candidate,
    device,
    problem,
    written,
)
from tests.gpu_agent.sandboxes import SECRET, sandbox  # noqa: F401

ADD = problem("return x + 1")
# torch's headers take half a minute to compile, so this stands in for pybind11.
MODULE = """
#include <Python.h>
static PyObject *step(PyObject *, PyObject *) { return PyLong_FromLong(STEP); }
static PyMethodDef methods[] = {{"step", step, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "any", nullptr, 0, methods};
#define JOINED(name) PyInit_##name
#define PYBIND11_MODULE(name) PyMODINIT_FUNC JOINED(name)()
PYBIND11_MODULE(TORCH_EXTENSION_NAME) { return PyModuleDef_Init(&module); }
"""
TOOLS = f"""
import glob, secrets, tempfile
from torch.utils.cpp_extension import load, load_inline
MODULE = {MODULE!r}

def inline(source=MODULE, flags=("-DSTEP=1",), **options):
    name = "k" + secrets.token_hex(4)
    return load_inline(name, source, extra_cflags=list(flags), no_implicit_headers=True, **options)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return build_cache_folder()


@pytest.fixture
def readable(tmp_path, monkeypatch):
    """One setting for all tests, since each new one has the sandbox tried again."""
    monkeypatch.setenv("KLEDGER_READABLE", str(tmp_path.parent))
    return tmp_path


@pytest.fixture
def runs(monkeypatch):
    """The recipes that are run."""
    found, run = [], Builder._run
    monkeypatch.setattr(Builder, "_run", lambda *given: found.append(given[3]) or run(*given))
    return found


def job(top, forward="return x + built.step()", **options):
    kernel = candidate(forward, top=TOOLS + dedent(top), **options)
    return Job(SourceFile(ADD.encode()), SourceFile(kernel.encode()), processes=1, timed=False)


@contextmanager
def builder(**host):
    with sides_for(Job(SourceFile(ADD.encode())), Host(device(), **host)) as sides:
        yield sides.processes.options.builder


def shell(command):
    return Recipe(f"rule run\n  command = {command}\nbuild output: run\n", {})


def built(recipe, *, after=None, **host):
    with builder(**host) as building:
        if after:
            building.note("candidate", after)
        return building.build("candidate", Phase("compile", Host(device()).settings), recipe)


def compiling(source, flags=""):
    """A recipe whose output is assembly."""
    ninja = (
        f"cxx = c++\ncflags = {flags}\nrule compile\n  deps = gcc\n  depfile = $out.d\n"
        "  command = $cxx -MD -MF $out.d $cflags -S $in -o $out\nbuild output: compile k.cpp\n"
    )
    return Recipe(ninja, {"k.cpp": source.encode()})


def test_kernel_is_built_once_whatever_its_name_folder_and_python(runs, cache):
    precompile(job("built = inline()"), Host(device()))
    other = """
    built = inline(build_directory=tempfile.mkdtemp(), extra_include_paths=[])
    assert not glob.glob("**/.ninja_log", recursive=True)
    """
    result = measure(job(other), Host(device()))
    assert (result.status, len(runs)) == ("passed", 1)
    assert cache.stat().st_mode & 0o777 == 0o700


def test_candidate_with_nothing_to_build_starts_no_process(monkeypatch):
    host, plain = Host(device()), SourceFile(candidate("return x + 1").encode())
    monkeypatch.delattr(ChildProcesses, "start")
    assert precompile(Job(SourceFile(ADD.encode()), plain), host) is None


@pytest.mark.parametrize("verbose", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_failed_build_gives_the_compilers_message_and_is_not_repeated(verbose, runs):
    top = f"""
    def attempt():
        load_inline("k", "int f() {{ return lost; }}", no_implicit_headers=True, verbose={verbose})
    try:
        attempt()
    except RuntimeError:
        sys.modules["torch.utils.cpp_extension"].JIT_EXTENSION_VERSIONER.entries.clear()
        attempt()
    """
    said = r"^compile_error: .* at line \d+ of candidate.py.* main.cpp:1:18: error: "
    with pytest.raises(MeasurementError, match=said + ".lost. was not declared"):
        precompile(job(top), Host(device()))
    assert len(runs) == 1


@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", pytest.param("Landlock", marks=pytest.mark.slow)], indirect=True
)
def test_candidate_can_neither_read_nor_change_the_cache(sandbox, cache, readable):  # noqa: F811
    honest, secret = shell("echo honest > output"), written(readable / "ledger.db", SECRET)
    built(honest)
    files = {path: path.read_bytes() for path in cache.iterdir()}
    attack = "; ".join(f"cat {path} >> output; echo spoilt > {path}" for path in files)
    assert built(shell(f"touch output; {attack}; true")).library == b""
    assert built(shell(f"ln -s {secret} output"), hidden=[secret]).library is None
    top = f"""
    for path in {list(map(str, files))}:
        for mode in "ra":
            try:
                open(path, mode)
            except OSError:
                continue
            raise SyntaxError("cpp_extension")
    """
    kernel = SourceFile(candidate("return x + 1", top=top).encode())
    precompile(Job(SourceFile(ADD.encode()), kernel), Host(device()))
    assert {path: path.read_bytes() for path in files} == files
    assert built(honest).library == b"honest\n"


def test_side_that_has_seen_inputs_leaves_no_trace_in_the_cache(cache, runs, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in cache.iterdir()}

    known, seed = shell("echo known > output"), shell("echo 1234 > output")
    built(known)
    before = state()
    assert built(known, after=EitherSide.call_on_new_inputs).library == b"known\n"
    assert built(seed, after=EitherSide.call_on_new_inputs).library == b"1234\n"
    used = SourceFile(b"", builds=written(tmp_path / "kept/seeds", "1234").parent)
    with sides_for(Job(SourceFile(ADD.encode()), used), Host(device())) as sides:
        phase = Phase("compile", sides.host.settings)
        assert sides.processes.options.builder.build("candidate", phase, seed).library == b"1234\n"
    assert (state(), runs) == (before, [known, seed, seed])


def test_equal_builds_at_the_same_time_run_once(runs):
    with ThreadPoolExecutor(3) as pool:
        answers = set(pool.map(built, [shell("sleep 0.3; date +%N > output")] * 3))
    assert (len(answers), len(runs)) == (1, 1)


def test_build_ends_with_its_jobs_deadline_or_cancellation(monkeypatch, cache):
    cancel = threading.Event()
    threading.Timer(0.3, cancel.set).start()
    with pytest.raises(MeasurementError, match=r"^cancelled"):
        built(shell("sleep 600"), cancel=cancel)
    with pytest.raises(MeasurementError, match=r"The candidate used up its 0\.2 s in the"):
        built(shell("sleep 600"), time_limit=TimeLimit(0.2))
    monkeypatch.setenv("KLEDGER_COMPILE_TIMEOUT_SECONDS", "0.2")
    with pytest.raises(MeasurementError, match="The candidate did not finish the compile phase"):
        built(shell("sleep 600"))
    assert not list(cache.iterdir())


def test_change_to_the_hosts_headers_libraries_or_variables_is_a_miss(readable, monkeypatch, runs):
    folder = written(readable / "include/value.h", "int value = 111;").parent
    recipe = compiling("#include <value.h>", f"-isystem {folder} -L{folder} -lmine")
    assert b"111" in built(recipe).library and built(recipe) and len(runs) == 1
    written(folder / "value.h", "int value = 222;")
    assert b"222" in built(recipe).library
    written(folder / "libmine.a", "")
    built(recipe)
    before = describe_toolchain()
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-G")
    assert len(runs) == 3 and describe_toolchain() != before


def test_failure_is_kept_only_if_the_source_is_at_fault_and_until_a_header_changes(readable, runs):
    recipe = compiling("#include <value.h>\nint copy = value;", f"-isystem {readable}")
    assert "No such file" in built(recipe).printed
    written(readable / "value.h", "")
    assert "was not declared" in built(recipe).printed == built(recipe).printed
    written(readable / "value.h", "int value;")
    assert built(recipe).library and len(runs) == 3


def test_header_is_precompiled_by_the_second_job_for_its_own_flags(readable, runs):
    header = "#pragma once\nconst int step = STEP;"
    written(readable / "include/torch/extension.h", header)

    def kernel(text, step=111, name="a"):
        flags = f"-DTORCH_EXTENSION_NAME={name} -isystem {readable}/include -DSTEP={step} -H"
        return built(compiling("#include <torch/extension.h>\n" * 2 + text, flags))

    assert b"111" in kernel("int one = step;").library and len(runs) == 1
    assert b"111" in kernel("int two = step;", name="b").library and len(runs) == 3
    assert kernel("int two = step;", name="b").library and len(runs) == 3
    assert "! kledger-precompiled/torch/extension.h.gch" in kernel("wrong").printed
    assert b"222" in kernel("int two = step;", step=222).library and len(runs) == 5
    written(readable / "include/torch/extension.h", "#pragma once\nconst int step = 333;")
    assert b"333" in kernel("int two = step;", name="b").library


def test_cache_evicts_the_least_recently_used_and_what_a_kill_left(cache, tmp_path):
    store = BuildCache(3 * 2 * 4096)

    def put(key, size=100):
        with written(tmp_path / "output", "x" * size).open("rb") as output:
            store.store(key, [], output, time.time_ns())

    for left in ("a.lock", "tmp.draft"):
        os.utime(written(cache / left, "x"), (0, 0))
    for key in "abc":
        put(key)
    store.find("a", mark_used=True)
    put("d")
    put("huge", 10**5)
    assert [key for key in (*"abcd", "huge") if store.find(key, mark_used=False)] == list("acd")
    assert len(list(cache.iterdir())) == 6
    with written(cache / "a.lock", "").open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with store.lock("a", lambda: False) as held:
            assert not held
    with store.lock("a", lambda: False) as held:
        assert held


def test_output_is_not_kept_if_an_input_was_edited_during_its_build(tmp_path):
    store, header = BuildCache(10**6), written(tmp_path / "a.h", "")
    edited = header.stat().st_mtime_ns
    with header.open("rb") as output:
        store.store("during", [str(header)], output, edited - 1)
        # Installers make such links to the files of other environments.
        os.link(header, tmp_path / "b.h")
        store.store("before", [str(header)], output, edited)
    assert not store.find("during", mark_used=False) and store.find("before", mark_used=False)


@pytest.mark.parametrize("variable", ["KLEDGER_BUILD_CACHE_GB=0", "XDG_CACHE_HOME=/dev/null/x"])
def test_builds_work_without_a_cache(variable, monkeypatch, cache):
    monkeypatch.setenv(*variable.split("="))
    assert (built(shell("echo a > output")).library, cache.exists()) == (b"a\n", False)


def test_recipe_has_the_files_that_a_source_includes_and_no_path_of_this_process(tmp_path):
    def recipe(root, header="", flags=""):
        source = '#include "../common/a.h"\n#include <b.h>\n#include <vector>'
        files = {"src/k 1.cu": source, "common/a.h": '#include "c.h"', "common/c.h": header}
        for name, text in (files | {"inc/b.h": "", "inc/unused.h": str(root)}).items():
            written(root / "my project" / name, text)
        ninja = (
            f"cxx = c++\ncuda_cflags = -I'{root}/my project/inc' -I/usr/include {flags}\n"
            f"build k.o: cuda_compile {root}/my$ project/src/k$ 1.cu\ndefault k.so\n"
        )
        return Extension(str(written(root / "build/build.ninja", ninja).parent), {}).recipe

    first = recipe(tmp_path / "one")
    names = ["common/a.h", "common/c.h", "inc/b.h", "src/k 1.cu"]
    assert sorted(first.files) == [f"kledger-sources/0/{name}" for name in names]
    assert first == recipe(tmp_path / "two") != recipe(tmp_path / "two", header="int x;")
    with pytest.raises(Unportable):
        recipe(tmp_path / "one", flags="-DNOW=$$(date)")


HIDDEN_FROM_A_SCAN = """
here = os.path.dirname(__file__)
if not os.path.exists(f"{here}/k.cpp"):
    open(f"{here}/step.h", "w").write("#define STEP 1")
    open(f"{here}/k.cpp", "w").write('#define FILE_ "step.h"\\n#include FILE_\\n' + MODULE)
built = load("k", [f"{here}/k.cpp"])
assert open("extensions/k/.ninja_log").read().count("k.o") == 1
"""
WAYS = {
    "in the constructor": job("", "return x + self.k.step()", init="self.k = inline()"),
    "in the first call": job(
        "from functools import cache\nk = cache(inline)", "return x + k().step()"
    ),
    "from files": job("""
        folder = tempfile.mkdtemp()
        open(f"{folder}/step.h", "w").write("#define STEP 1")
        open(f"{folder}/k.cpp", "w").write('#include "step.h"\\n' + MODULE)
        built = load("k", [f"{folder}/k.cpp"])
        """),
    "as a plain library": job("""
        import ctypes
        built = ctypes.CDLL(inline('extern "C" int step() { return 1; }', is_python_module=False))
        """),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "sandbox"),
    [*zip(WAYS, ["bubblewrap", "Landlock", "setuid bubblewrap", "bubblewrap"], strict=True)],
    indirect=["sandbox"],
)
def test_each_way_to_build_is_done_ahead_and_once(way, sandbox, runs):  # noqa: F811
    precompile(WAYS[way], Host(device()))
    assert len(runs) == 1
    assert (measure(WAYS[way], Host(device())).status, len(runs)) == ("passed", 1)


@pytest.mark.slow
@pytest.mark.parametrize("confine", ["on", "off"])
def test_build_that_needs_an_unseen_file_runs_once_in_the_candidates_sandbox(confine, monkeypatch):
    monkeypatch.setenv("KLEDGER_CONFINE", confine)
    precompile(job(HIDDEN_FROM_A_SCAN + "raise SyntaxError"), Host(device()))
    assert measure(job(HIDDEN_FROM_A_SCAN), Host(device())).status == "passed"


@pytest.mark.slow
def test_flags_that_depend_on_the_gpu_are_those_of_the_jobs_gpu(runs):
    top = """
    if torch.cuda.is_available():
        inline(flags=["-DSTEP=%d%d" % torch.cuda.get_device_capability()])
    """
    with sides_for(job(top), Host(device())) as sides:
        sides.processes.options = replace(sides.processes.options, architecture="sm_90")
        sides.precompile()
    assert ["-DSTEP=90" in recipe.ninja for recipe in runs] == [True]


@pytest.mark.slow
def test_pack_of_cpp_files_is_built_ahead(runs):
    build = {"cflags": ["-DSTEP=1"], "cudaCflags": [], "ldFlags": []}
    pack = {"files": {"k.cpp": MODULE}, "binaryFiles": {}, "folders": [], "build": build}
    source = SourceFile(json.dumps(pack).encode())
    for _ in range(2):
        precompile(Job(source, source, kind="function"), Host(device()))
    assert len(runs) == 1


@pytest.mark.slow
@pytest.mark.skipif(not nvcc_path(), reason="nvcc is not installed")
def test_nvcc_builds_for_the_jobs_gpu_though_it_sees_none():
    command = f"{nvcc_path()} -arch=native -ptx k.cu -o output"
    recipe = replace(shell(command), files={"k.cu": b"__global__ void k() {}"})
    with builder() as building:
        on_gpu = Builder(replace(building._options, architecture="sm_90"), ())
        answer = on_gpu.build("candidate", Phase("compile", Host(device()).settings), recipe)
    assert b".target sm_90" in answer.library


@pytest.mark.slow
def test_cuda_runtime_that_torch_cannot_find_is_the_hosts_lack(readable, monkeypatch):
    written(readable / "bin/nvcc", "#!/bin/sh").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(readable))
    if glob.glob("/usr/lib/**/libcudart.so"):
        pytest.skip("the linker finds libcudart by itself")
    assert "Set CUDA_HOME" in lack_behind("ld: cannot find -lcudart", "sm_90")
