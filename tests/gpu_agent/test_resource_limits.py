"""A sample that takes too much is charged, and harms no other. Every flood here is bounded."""

import os
import subprocess
import tempfile

import pytest

from kledger_agent.measuring import MeasurementError, MeasuringSettings
from kledger_agent.measuring.processes import limits
from tests.commands import COMMAND, environment
from tests.gpu_agent.modules import candidate, measured, problem, written
from tests.gpu_agent.sandboxes import require, sandbox

__all__ = ["sandbox"]

ADD = problem("return x + 1")
NESTS = "for _ in range(1500): os.mkdir('folder'); os.chdir('folder')"
FORKS = """
for _ in range({}):
    if not os.fork():
        kept = bytearray({}); time.sleep(60); os._exit(0)
"""
WAITS = "\ntime.sleep(60)"
GREEDY = {
    "one file": ("open('big', 'wb').write(bytes(3 * 10**7))", "KLEDGER_SCRATCH_GB"),
    "many files": ("for n in range(30): open(str(n), 'wb').write(bytes(10**6))", "SCRATCH_GB"),
    "files without names": (
        "import tempfile\nkept = [tempfile.TemporaryFile() for _ in range(30)]\n"
        "for file in kept: file.write(bytes(10**6))",
        "KLEDGER_SCRATCH_GB",
    ),
    "empty files": ("for n in range(600): open(str(n), 'w').close()", "500 files"),
    "nested folders": (NESTS, "nested"),
    "processes": (FORKS.format(12, 0) + WAITS, "KLEDGER_MAX_PROCESSES"),
    "one allocation": ("kept = bytearray(2 * 10**9)", "KLEDGER_CPU_MEMORY_GB"),
    "memory of several processes": (FORKS.format(4, 2 * 10**8) + WAITS, "CPU_MEMORY_GB"),
    "shared memory": (
        "import mmap\nkept = mmap.mmap(-1, 7 * 10**8)\nkept[::4096] = bytes(len(kept[::4096]))"
        + WAITS,
        "KLEDGER_CPU_MEMORY_GB",
    ),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {
        "SCRATCH_GB": "0.02",
        "CPU_MEMORY_GB": "0.6",
        "MAX_PROCESSES": "10",
    }.items():
        monkeypatch.setenv(f"KLEDGER_{name}", value)
    monkeypatch.setattr(limits, "_MOST_FILES", 500)


@pytest.mark.parametrize("name", GREEDY)
def test_candidate_is_charged_and_told_which_limit(sandbox, name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    top, limit = GREEDY[name]
    with pytest.raises(
        MeasurementError, match=f"^resource_exceeded: The candidate.*{limit}"
    ) as why:
        measured(ADD, candidate("return x + 1", top=top), timed=False)
    assert why.value.role == "candidate"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)
def test_tmp_and_shared_memory_count_as_disk(sandbox):
    top = "for f in ('/tmp', '/var/tmp', '/dev/shm'): open(f + '/x', 'wb').write(bytes(8 * 10**6))"
    with pytest.raises(MeasurementError, match="KLEDGER_SCRATCH_GB"):
        measured(ADD, candidate("return x + 1", top=top), timed=False)


def test_reserved_memory_and_pages_that_forks_share_are_not_charged():
    top = """
import mmap
reserved = mmap.mmap(-1, 10**12, mmap.MAP_PRIVATE, prot=0)
kept = bytearray(15 * 10**7)"""
    kernel = candidate("return x + 1", top=top + FORKS.format(5, 0))
    assert measured(ADD, kernel, timed=False).status == "passed"


def test_limits_have_defaults_that_leave_the_host_room(tmp_path):
    found, free = limits.ResourceLimits.of(MeasuringSettings(), tmp_path), os.statvfs(tmp_path)
    assert 0 < found.memory_bytes <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
    assert 0 < found.disk_bytes <= min(8e9, free.f_bavail * free.f_frsize)
    assert found.processes == 256


def test_abandoned_scratch_is_removed_however_deep_or_closed(tmp_path):
    kept = written(tmp_path / "kept/file", "")
    (stale := tmp_path / "kledger-scratch-old").mkdir()
    (stale / "link").symlink_to(kept.parent)
    folder = os.open(stale, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("folder", dir_fd=folder)
        inner = os.open("folder", os.O_RDONLY, dir_fd=folder)
        os.fchmod(folder, 0)
        os.close(folder)
        folder = inner
    os.close(folder)
    # Without root's right to ignore permissions.
    script = (
        "from kledger_agent.harness.processes.sandbox import drop_privileges; drop_privileges()\n"
        "from kledger_agent.measuring.processes.scratch import require_room; require_room()"
    )
    subprocess.run([COMMAND[0], "-c", script], env=environment({"TMPDIR": tmp_path}), check=True)
    assert sorted(tmp_path.rglob("*")) == [kept.parent, kept]


@pytest.mark.slow
def test_evaluation_goes_on_after_samples_that_fill_a_small_disk(tmp_path, monkeypatch):
    require("bubblewrap")
    monkeypatch.delenv("KLEDGER_SCRATCH_GB")
    fills = "for n in range(99): open(str(n), 'wb').write(bytes(10**6))"
    pretends = "raise OSError(28, 'No space left on device')"
    written(tmp_path / "problems/level1/1_Add.py", ADD)
    for number, top in enumerate([fills, pretends, NESTS, ""]):
        kernel = candidate("return x + 1", top=top)
        written(tmp_path / f"run/level_1_problem_1_sample_{number}_kernel.py", kernel)
    (disk := tmp_path / "disk").mkdir()
    small = ["bwrap", "--dev-bind", "/", "/", "--size", "40000000", "--tmpfs", disk, *COMMAND]
    command = [*small, "evaluate", "run", "--problems", "problems", "--device", "cpu"]
    options = {"cwd": tmp_path, "env": environment({"TMPDIR": disk}), "text": True}
    first, repeat = (subprocess.run(command, capture_output=True, **options) for _ in range(2))
    assert first.stderr.count("resource_exceeded: The candidate") == 3, first.stderr
    assert "sample_3_kernel.py: passed" in first.stderr
    assert "4 of 4 samples are recorded" in repeat.stderr
    assert (first.returncode, repeat.returncode) == (0, 0)
