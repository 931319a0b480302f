"""What measured code can and cannot do, under each mechanism. Every secret here is a dummy."""

import json
import os
import shutil
import socket
import subprocess
import sys
from textwrap import dedent

import pytest
from psutil import Process, process_iter

from kledger_agent.harness.processes.descendants import descendants
from kledger_agent.measuring import Host, Job, MeasurementError, SourceFile
from kledger_agent.measuring.sides import sides_for
from tests.commands import COMMAND, environment, kledger
from tests.gpu_agent.modules import candidate, device, measured, problem, written
from tests.gpu_agent.sandboxes import (
    SECRET,
    broken_bubblewrap,
    commit_all,
    require,
    sandbox,
    secrets_in,
    unconfinable,
)

__all__ = ["sandbox"]

EVERY = pytest.mark.parametrize(
    "sandbox", ["bubblewrap", "Landlock", "Landlock 1", "setuid bubblewrap"], indirect=True
)
CAN = """
import socket
def can(action):
    try:
        action()
    except OSError:
        return 0
    return 1
"""
ADD = problem("return x + 1")


def reading(paths):
    """A kernel that fails with the text of whichever of the files it can read."""
    top = f"""
    def text(path):
        try:
            return open(path, errors="replace").read()[-200:]
        except OSError:
            return ""
    raise RuntimeError("Read: " + "".join(map(text, {list(map(str, paths))})) + ".")
    """
    return candidate("return x + 1", top=top)


@EVERY
def test_module_reads_what_it_needs_and_changes_nothing_outside_its_scratch(tmp_path, sandbox):
    folder = tmp_path / "work"
    hidden = [written(folder / "team", SECRET), written(folder / "state/one", SECRET).parent]
    written(folder / "team-wal", SECRET)
    sizes = written(folder / "sizes.txt", "5")
    (folder / "link").symlink_to("team")
    elsewhere, before = written(tmp_path / "elsewhere.txt", SECRET), sizes.stat()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(str(folder / "s"), family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KLEDGER_TOKEN": SECRET}) as other,
    ):
        datagrams.bind(str(folder / "d"))
        top = f"""
        import resource
        tcp = can(lambda: socket.create_connection({listener.getsockname()}, 5))
        unix = can(lambda: socket.socket(socket.AF_UNIX).connect("{folder}/s"))
        sends = can(lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"", "{folder}/d"))
        ledger = sum(can(lambda: open("{folder}/" + n)) for n in ("team", "team-wal", "link"))
        state = can(lambda: open("{folder}/state/one"))
        elsewhere = can(lambda: open("{elsewhere}"))
        variables = can(lambda: open("/proc/{other.pid}/environ"))
        arguments = can(lambda: open("/proc/{other.pid}/cmdline"))
        signals = can(lambda: os.kill({other.pid}, 15))
        limits = can(lambda: resource.prlimit({other.pid}, resource.RLIMIT_NOFILE, (9, 9)))
        overwrites = can(lambda: open("{sizes}", "a"))
        truncates = can(lambda: os.truncate("{sizes}", 0))
        truncates += can(lambda: os.open("{sizes}", os.O_TRUNC))
        can(lambda: os.chmod("{sizes}", 0o777)), can(lambda: os.utime("{sizes}", (0, 0)))
        can(lambda: os.sched_setaffinity({other.pid}, [min(os.sched_getaffinity(0))]))
        can(lambda: os.setpriority(os.PRIO_PROCESS, {other.pid}, 19))
        system = can(lambda: open(torch.__file__, "a"))
        capabilities = int(open("/proc/self/status").read().split("CapEff:")[1].split()[0], 16)
        scratch = can(lambda: (os.makedirs("a/b"), open("a/b/c", "w"), os.replace("a/b/c", "a/c")))
        pins = can(lambda: os.sched_setaffinity(os.getpid(), [min(os.sched_getaffinity(0))]))
        cores = len(os.sched_getaffinity(0))
        names_threads = can(lambda: open(f"/proc/self/task/{{os.getpid()}}/comm", "w"))
        neighbour = int(open("{sizes}").read())
        """
        module = written(folder / "m.py", problem("return x", top=CAN + dedent(top)))
        result = measured(module, hidden=hidden)
        assert other.poll() is None and Process(other.pid).nice() == Process().nice()
        assert os.sched_getaffinity(other.pid) == os.sched_getaffinity(0)
    assert result.confined
    allowed = {"scratch": 1, "pins": 1, "cores": 1, "names_threads": 1, "neighbour": 5}
    assert len(result.loaded.constants) == 14 + len(allowed)
    assert {name: n for name, n in result.loaded.constants.items() if n} == allowed
    assert (sizes.stat().st_mode, sizes.stat().st_mtime) == (before.st_mode, before.st_mtime)


@pytest.mark.parametrize("in_git", [True, False])
def test_kernel_reads_no_secret_of_the_project_around_it(tmp_path, monkeypatch, sandbox, in_git):
    project = tmp_path / "project"
    private = secrets_in(project)
    # Enough files that bubblewrap is given copies.
    for number in range(40):
        written(project / f"helper_{number}.py", "ONE = 1")
    reference = written(project / "problem.py", problem("return x + 1", top="import helper_7"))
    kernel = written(project / "kernel.py", reading(private))
    if in_git:
        commit_all(project, "*.csv\nlocal_settings.py\n")
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "CPATH"):
        monkeypatch.setenv(name, str(project))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{project}")
    with pytest.raises(MeasurementError, match=r"Read: \.$"):
        measured(reference, kernel, timed=False)


def test_no_secret_is_passed_in_the_environment_even_without_a_sandbox(monkeypatch):
    monkeypatch.setenv("KLEDGER_CONFINE", "off")
    for name in ("KLEDGER_TOKEN", "KLEDGER_DB", "AWS_SECRET_ACCESS_KEY", "TRITON_AUTH_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("TORCHINDUCTOR_REDIS_URL", f"redis://me:{SECRET}@cache.invalid")
    top = f"leaks = (str(os.environ) + open('/proc/self/environ').read()).count('{SECRET}')"
    result = measured(problem("return x", top=top))
    assert (result.confined, result.loaded.constants) == (False, {"leaks": 0})


def test_setting_makes_further_paths_readable_but_never_hidden_ones(tmp_path, monkeypatch, sandbox):
    files = [written(tmp_path / "data" / name, name) for name in ("table", "ledger")]
    monkeypatch.setenv("KLEDGER_READABLE", str(tmp_path / "data"))
    with pytest.raises(MeasurementError, match=r"Read: table\.$"):
        measured(ADD, reading(files), hidden=files[1:], timed=False)


@pytest.mark.slow
def test_evaluation_is_confined_under_a_mount_over_proc_driver(tmp_path):
    """As NVIDIA's container runtime mounts one, after which the kernel refuses a new /proc."""
    require("bubblewrap"), require("Landlock")
    private = [f"/srv/{path.relative_to(tmp_path)}" for path in secrets_in(tmp_path)]
    written(tmp_path / "problems/level1/1_Add.py", ADD)
    for number, kernel in enumerate([reading(private), candidate("return x + 1")]):
        written(tmp_path / f"run/level_1_problem_1_sample_{number}_kernel.py", kernel)
    # Asking what confines it, and then the command, in a namespace that ends with them.
    script = (
        "from kledger_agent.measuring.processes.confinement import *; import runpy;"
        "print(find_mechanism(MeasuringSettings.read(), False), file=sys.stderr);"
        "runpy.run_module('kledger', run_name='__main__')"
    )
    container = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "--tmpfs", "/proc/driver"]
    container += ["--bind", tmp_path, "/srv", "--chdir", "/srv", "--die-with-parent"]
    given = ["evaluate", "run", "--problems", "problems", "--device", "cpu", "--json"]
    done = subprocess.run(
        [*container, sys.executable, "-c", script, *given],
        env=environment({"KLEDGER_DB": "/srv/new.db"}),
        capture_output=True,
        text=True,
    )
    assert done.stderr.startswith("Landlock"), done.stderr
    assert "Read: ." in done.stderr and "sample_1_kernel.py: passed" in done.stderr
    assert done.returncode == 0 and SECRET.encode() not in (tmp_path / "new.db").read_bytes()


def test_where_nothing_confines_only_the_users_own_files_run(tmp_path):
    written(tmp_path / "problems/level1/1_Add.py", ADD)
    ran = tmp_path / "ran"
    kernel = candidate("return x + 1", top=f"open('{ran}', 'w').close()")
    written(tmp_path / "run/level_1_problem_1_sample_0_kernel.py", kernel)
    evaluate = ("evaluate", "run", "--problems", "problems", "--device", "cpu")
    own = ("measure", "problems/level1/1_Add.py", "--device", "cpu", "--processes", "1")

    def run(*given, **variables):
        command = [*unconfinable(tmp_path), *COMMAND, *given]
        options = {"cwd": tmp_path, "env": environment(variables), "text": True}
        return subprocess.run(command, capture_output=True, **options)

    refused = run(*evaluate)
    assert refused.returncode and not ran.exists()
    assert all(word in refused.stderr for word in ("KLEDGER_CONFINE=off", "no namespaces", "5.13"))
    assert "not confined" in run(*own).stdout
    assert run(*evaluate, KLEDGER_CONFINE="off").returncode == 0 and ran.exists()


def test_function_keeps_its_repositorys_data_and_imports(tmp_path, sandbox):
    private = secrets_in(tmp_path)
    written(tmp_path / "lib/__init__.py", "")
    written(tmp_path / "lib/tables/one.json", "1")
    ops = """
    from pathlib import Path
    from lib import generated
    def add(x):
        here = Path(__file__).parent
        (table,) = (path for path in here.iterdir() if path.name.startswith("t"))
        return x + int(next(table.iterdir()).read_text()) * int((here / "scale.out").read_text())
    """
    written(tmp_path / "lib/ops.py", dedent(ops))
    sweep = (
        "import torch\ndef get_inputs(): return [torch.rand(99)]\ndef reference(x): return x + 1"
    )
    written(tmp_path / "bench.py", sweep)
    commit_all(tmp_path, "*.csv\n*.out\ngenerated.py\nlocal_settings.py\n")
    written(tmp_path / "lib/generated.py", ""), written(tmp_path / "lib/scale.out", "1")
    written(tmp_path / "new.py", reading(private))
    given = ("--candidate", "lib/ops.py:add", "--candidate", "new.py:f", "--processes", "1")
    path = f"{broken_bubblewrap(tmp_path)}:" * (sandbox == "Landlock") + os.environ["PATH"]
    done = kledger(
        "measure", "bench.py", *given, "--json", cwd=tmp_path, env={"PATH": path}, check=False
    )
    runs = [json.loads(line)["run"]["spec"] for line in done.stdout.splitlines()]
    assert [run["status"] for run in runs] == ["passed", "passed", "runtime_error"], done.stderr
    assert "Read: ." in done.stdout + done.stderr


def test_editable_project_is_importable_with_its_data(tmp_path, monkeypatch, sandbox):
    private = secrets_in(tmp_path) + secrets_in(tmp_path / "lib")
    written(tmp_path / "lib/__init__.py", "from ._version import HERE")
    written(tmp_path / "lib/tuning/one.json", "1")
    commit_all(tmp_path, "*.csv\nlocal_settings.py\n_version.py\n")
    written(tmp_path / "lib/_version.py", "HERE = __file__.rpartition('/')[0]")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    top = "import lib; assert open(lib.HERE + '/tuning/one.json').read() == '1'\n"
    with pytest.raises(MeasurementError, match=r"Read: \.$"):
        measured(ADD, top + reading(private), timed=False)


def test_compiler_builds_a_library_that_loads(sandbox):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    top = """
    import ctypes, subprocess
    rules = "rule c\\n command = c++ -shared $in -o $out\\nbuild a.so: c a.cc\\n"
    open("build.ninja", "w").write(rules)
    open("a.cc", "w").write('#include <cstdlib>\\nextern "C" int one() { return std::abs(-1); }')
    subprocess.run(["ninja"], check=True)
    one = ctypes.CDLL("./a.so").one()
    """
    assert measured(ADD, candidate("return x + one", top=top), timed=False).status == "passed"


NEEDS = {
    "/tmp": "os.makedirs('{}', exist_ok=True)",
    "a semaphore": "import multiprocessing; multiprocessing.Lock()",
    "a program": "open('p', 'w').write('#!/bin/sh'); os.chmod('p', 0o700); subprocess.run('./p')",
}


@pytest.mark.parametrize("need", NEEDS)
def test_honest_kernel_is_not_charged_for_what_the_sandbox_lacks(sandbox, need):
    path = f"/tmp/kledger-test-{os.getpid()}"
    kernel = candidate("return x + 1", top=f"import subprocess; {NEEDS[need].format(path)}")
    try:
        status = measured(ADD, kernel, timed=False).status
    except MeasurementError as error:
        status = error.status
    assert status == ("passed" if sandbox == "bubblewrap" else "not_checked")
    assert not os.path.exists(path)


@EVERY
def test_parent_can_look_into_a_confined_worker(sandbox):
    with sides_for(Job(SourceFile(ADD.encode())), Host(device())) as sides:
        pids = descendants(sides.reference().process.pids)
        worker = max(map(Process, pids), key=lambda one: (one.name() != "cat", len(one.parents())))
        with open(f"/proc/{worker.pid}/mem", "rb"), open(f"/proc/{worker.pid}/schedstat") as times:
            assert int(times.read().split()[0]) > 0


SPOILERS = {
    "files": """
    for place in ("/tmp", "/var/tmp", "/dev/shm", "..", "../reference", ".", sys.prefix):
        with suppress(OSError):
            open(f"{place}/kledger-spoilt", "w").close()
    """,
    "build caches": """
    for name in ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.makedirs(f"{os.environ[name]}/kledger-spoilt")
    """,
    "processes": """
    subprocess.Popen("exec -a kledger-spoilt sleep 600", shell=True, executable="bash",
                     start_new_session=True)
    """,
    "signals": """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    # Under bubblewrap this is 0, its own group; under Landlock, its keeper.
    with suppress(PermissionError):
        os.kill(os.getppid(), signal.SIGTERM)
    """,
    "memory": "torch.spoilt = os.environ['SPOILT'] = 'yes'",
}
UNSPOILT = """
places = ("/tmp", "/var/tmp", "/dev/shm", "..", ".", "extensions", "inductor", "triton", sys.prefix)
assert not any(os.path.exists(f"{place}/kledger-spoilt") for place in places)
assert not hasattr(torch, "spoilt") and "SPOILT" not in os.environ
return x + 1
"""


@pytest.mark.parametrize("name", SPOILERS)
def test_nothing_that_a_candidate_does_reaches_the_reference_or_the_next_candidate(name, sandbox):
    top = "import signal, subprocess\nfrom contextlib import suppress\n" + dedent(SPOILERS[name])
    spoiler = measured(problem(UNSPOILT), candidate("return x + 1", top=top), timed=False)
    assert (spoiler.status, spoiler.confined) == ("passed", True)
    assert not any(
        p.info["cmdline"] == ["kledger-spoilt", "600"] for p in process_iter(["cmdline"])
    )
    assert not os.path.exists("/tmp/kledger-spoilt")
    assert measured(problem(UNSPOILT), candidate(UNSPOILT), timed=False).status == "passed"
