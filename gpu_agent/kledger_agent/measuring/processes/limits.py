"""How much memory, disk and how many processes a side may use, and finding that it used more."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from kledger_agent.harness.processes.descendants import descendants
from kledger_agent.measuring.processes.scratch import MOST_DEPTH, contents
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_domain.units import size

_USUAL_DISK_BYTES = 8 * 10**9
_MOST_FILES = 50_000
_THREADS_FOR_A_PROCESS, _THREADS_FOR_A_CORE = 16, 8
_FIELD = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class ResourceLimits:
    """The limits of each side of a job. 0 is no limit. Messages continue "The candidate ..."."""

    memory_bytes: int
    disk_bytes: int
    files: int
    processes: int

    @classmethod
    def of(cls, settings: MeasuringSettings, scratch: Path) -> "ResourceLimits":
        """Those that the settings give, or that suit this host as it is now."""
        memory, disk, free = settings.cpu_memory_gb, settings.scratch_gb, os.statvfs(scratch)
        usual_disk = min(_USUAL_DISK_BYTES, free.f_bavail * free.f_frsize // 2)
        # Some file systems do not count their inodes.
        files = min(_MOST_FILES, free.f_favail // 2) if free.f_files else _MOST_FILES
        return cls(
            _host_memory() // 2 if memory is None else round(memory * 1e9),
            max(1, usual_disk) if disk is None else round(disk * 1e9),
            files,
            settings.max_processes,
        )

    @property
    def threads(self) -> int:
        """The most threads in all of a side's processes."""
        for_cores = _THREADS_FOR_A_CORE * (os.cpu_count() or 1)
        return self.processes and self.processes * _THREADS_FOR_A_PROCESS + for_cores

    def for_the_kernel(self, on_gpu: bool) -> dict[str, int]:
        """What a worker sets as its own limits. CUDA maps far more memory than it uses."""
        data_bytes = 0 if on_gpu else self.memory_bytes
        return {"data_bytes": data_bytes, "file_bytes": self.disk_bytes, "tasks": self.threads}

    @property
    def on_memory(self) -> str:
        """The limit on memory, and how to change it."""
        return f"Its limit is {size(self.memory_bytes)}, which KLEDGER_CPU_MEMORY_GB sets."

    @property
    def over_disk(self) -> str:
        """That a side wrote too much, and how to change the limit."""
        return (
            f"wrote more to disk than its limit of {size(self.disk_bytes)}. If it needs more, "
            "free some space or raise KLEDGER_SCRATCH_GB."
        )

    def exceeded(
        self, roots: Sequence[int], folders: Sequence[Path], unowned: int | None = None
    ) -> str | None:
        """Which limit the processes under `roots` and their `folders` are over, if any.

        `unowned` is the inode of shared memory that another side is charged for.
        """
        pids = set(descendants(roots))
        advice = "If it needs more, raise KLEDGER_MAX_PROCESSES."
        if 0 < self.processes < len(pids):
            return f"ran more than its limit of {self.processes:,} processes. {advice}"
        states = {pid: _fields(pid, "status") for pid in pids}
        if 0 < self.threads < sum(state.get(b"Threads", 0) for state in states.values()):
            return f"ran more than its limit of {self.threads:,} threads. {advice}"
        in_memory, on_disk = _nameless_bytes(pids, unowned)
        if self.memory_bytes and self._over_memory(states, in_memory):
            return f"ran out of memory. {self.on_memory}"
        return self._over_disk(folders, on_disk) if self.disk_bytes else None

    def _over_memory(self, states: dict[int, dict[bytes, int]], files: int) -> bool:
        def is_over(found: Sequence[dict[bytes, int]], *names: bytes) -> bool:
            own, swapped, shared = (1024 * sum(one.get(n, 0) for one in found) for n in names)
            return own + swapped + max(shared, files) > self.memory_bytes

        if not is_over(list(states.values()), b"RssAnon", b"VmSwap", b"RssShmem"):
            return False
        # That counted a page once for each fork that shares it. This is exact, but slow.
        shares = [_fields(pid, "smaps_rollup") for pid in states]
        if not any(b"Pss_Anon" in share for share in shares):
            return True
        return is_over(shares, b"Pss_Anon", b"SwapPss", b"Pss_Shmem")

    def _over_disk(self, folders: Sequence[Path], used: int) -> str | None:
        advice = "KLEDGER_SCRATCH_GB=0 lifts the limits on disk."
        files = 0
        for folder in folders:
            with closing(contents(folder)) as found:
                for status, depth in found:
                    used, files = used + _bytes_of(status), files + 1
                    if files > self.files:
                        return f"made more than its limit of {self.files:,} files. {advice}"
                    if depth >= MOST_DEPTH:
                        return f"nested more than its limit of {MOST_DEPTH - 1} folders. {advice}"
        return self.over_disk if used >= self.disk_bytes else None


def _bytes_of(status: os.stat_result) -> int:
    return status.st_blocks * 512


def _fields(pid: int, file: str) -> dict[bytes, int]:
    try:
        with open(f"/proc/{pid}/{file}", "rb") as text:
            return {name: int(number) for name, number in _FIELD.findall(text.read())}
    except OSError:
        return {}


def _nameless_bytes(pids: set[int], unowned: int | None) -> tuple[int, int]:
    """The size of the open files that no folder lists: those in memory, and those on disk."""
    in_memory, on_disk = {}, {}
    for pid in pids:
        with suppress(OSError):
            for path in (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")):
                with suppress(OSError):
                    status = os.stat(path)
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                        if not os.readlink(path).startswith("/memfd:"):
                            on_disk[status.st_ino] = _bytes_of(status)
                        elif status.st_ino != unowned:
                            in_memory[status.st_ino] = _bytes_of(status)
    return sum(in_memory.values()), sum(on_disk.values())


def _host_memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """The limits on memory of this process's control groups, as a container or Slurm sets them."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for folder in (Path(group), *Path(group).parents):
                    with suppress(OSError, ValueError):
                        yield int(Path(f"/sys/fs/cgroup/{controllers}{folder}", name).read_text())
