"""A device's readings and the host's load, taken by the parent.

Newer drivers list only the processes of the asker's PID namespace, so a child in bubblewrap would
always find itself alone on the GPU.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from kledger_agent.harness.processes.descendants import descendants
from kledger_agent.harness.timing.nvml import NvmlMonitor
from kledger_agent.harness.timing.threads import schedules, since, thread_states
from kledger_agent.measuring.probing import Probe
from kledger_agent.protocol.messages import DeviceFacts
from kledger_domain.digests import Json
from kledger_domain.units import counted
from kledger_domain.verification.samples import Clocks, Telemetry

Gauge = Callable[[], Json]

# Code that mostly sleeps, or a very short measurement, must not make one late wake-up a busy host.
_LEAST_WANTED_SHARE = 0.25
_LEAST_WANTED_NS = 100_000_000
# Some GPUs stay a little below their highest clock even when nothing holds them back.
_LOCKED_SHARE = 0.85


@contextmanager
def gauge_of(device: Probe, idle_processes: Callable[[], int] = int) -> Iterator[Gauge]:
    """Yield a function that takes one reading of the device, with the figures that it offers.

    Our own `idle_processes` are not counted among those that use it.
    """
    if not device.is_cuda:
        yield lambda: {"load": round(os.getloadavg()[0], 2)}
        return
    with closing(NvmlMonitor(device.uuid)) as monitor:

        def reading() -> Json:
            found: Json = {k: v for k, v in monitor.reading().items() if v is not None}
            if "processes" in found:
                found["processes"] = max(found["processes"] - idle_processes(), 0)
            return found

        yield reading


class HostLoad:
    """How busy the host is while some processes measure, by Linux's own account.

    The load average would not do: it lags by a minute, and knows nothing of a container's quota.
    """

    def __init__(self, roots: Sequence[Sequence[int]]) -> None:
        """`roots` has, for each side, the processes under which its own run."""
        self._sides = [descendants(pids) for pids in roots]
        self._before = [schedules(side) for side in self._sides]
        self._began, self._own = time.monotonic_ns(), time.thread_time_ns()
        self._runnable: list[float] = []

    def note(self) -> None:
        """Count other programs' threads that want a core."""
        own = 1 + sum(thread_states(side).count("R") for side in self._sides)
        everyone = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        self._runnable.append(max(everyone - own, 0))

    def telemetry(self) -> Telemetry:
        """The figures that say how busy the host has been."""
        found = Telemetry()
        found.load_per_core = round(median(self._runnable) / (os.cpu_count() or 1), 2)
        found.wait_share = round(self._wait_share(), 3)
        return found

    def _wait_share(self) -> float:
        waited = wanted = 0
        for side, before in zip(self._sides, self._before, strict=True):
            spans = since(before, schedules(side))
            # One late thread holds up the whole call.
            waited += max((span.waited_ns for span in spans), default=0)
            wanted += max((span.ran_ns + span.waited_ns for span in spans), default=0)
        # The parent's own work pushes threads aside too, but only between calls.
        waited -= time.thread_time_ns() - self._own
        least = max(_LEAST_WANTED_SHARE * (time.monotonic_ns() - self._began), _LEAST_WANTED_NS)
        return max(waited, 0) / max(wanted, least)


# The power cap is not among them: large matrix products run at it on a healthy GPU.
_SLOWDOWNS = {
    "hardware_slowdown": "The GPU's hardware slowed its clocks.",
    "hardware_power_brake": "The power supply slowed the GPU's clocks.",
    "hardware_thermal_slowdown": "The GPU was too hot, and its hardware slowed its clocks.",
    "software_thermal_slowdown": "The GPU was too hot, and its driver slowed its clocks.",
}


def complaints(readings: Sequence[Json], own_processes: int) -> list[str]:
    """Sentences on why the GPU was unhealthy: unreadable, throttled or shared. Empty if none."""
    found = [
        f"The GPU's health could not be read through NVML: {reading['unreadable']}."
        for reading in readings
        if "unreadable" in reading
    ][:1]
    reasons = {reason for reading in readings for reason in reading.get("throttleReasons") or ()}
    found += [complaint for reason, complaint in _SLOWDOWNS.items() if reason in reasons]
    others = max((reading.get("processes") or 0 for reading in readings), default=0) - own_processes
    if others > 0:
        found.append(f"The card was shared with {counted(others, 'other program')}.")
    return found


def clocks_of(readings: Sequence[Json], facts: DeviceFacts) -> Clocks | None:
    """A GPU's clocks over some readings. NVML does not report a lock, so its signs are read."""
    clocks = Clocks()
    clocks.sm_mhz, clocks.memory_mhz = (
        round(median([reading[key] for reading in readings if key in reading] or [0]))
        for key in ("smClockMhz", "memoryClockMhz")
    )
    clocks.max_sm_mhz, clocks.max_memory_mhz = facts.max_sm_mhz or 0, facts.max_memory_mhz or 0
    reasons = {reason for reading in readings for reason in reading.get("throttleReasons") or ()}
    throttled = not reasons.isdisjoint(("power_cap", *_SLOWDOWNS))
    clocks.locked = (
        "applications_clocks" in reasons
        or (clocks.sm_mhz < _LOCKED_SHARE * clocks.max_sm_mhz and not throttled)
        or 0 < clocks.memory_mhz < _LOCKED_SHARE * clocks.max_memory_mhz
    )
    return clocks if clocks.sm_mhz else None
