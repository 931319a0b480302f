"""What `kledger doctor` reports about a host, with what to do about each problem."""

import importlib.metadata
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from kledger_agent.measuring import Probe
from kledger_agent.measuring.processes.confinement import find_mechanism
from kledger_agent.measuring.processes.toolchain import cuda_problem, cxx_path, cxx_problem
from kledger_agent.measuring.processes.variables import nvcc_path
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.telemetry import complaints, gauge_of
from kledger_domain.digests import Json
from kledger_domain.units import counted

_FIRST_DRIVER_OF_CUDA_12_5 = 555


@dataclass(frozen=True)
class Fact:
    """One fact about the host. A `problem` says what is wrong with it, and what to do."""

    name: str
    value: str
    problem: str | None = None


def describe_host(device: Probe) -> Iterator[Fact]:
    """The facts that bear on measuring with a device. Ask before anything runs on it."""
    facts = device.facts
    on_cpu = "No time from a CPU says anything about a GPU. For a GPU, give --device cuda."
    yield Fact("device", f"{device.name} ({device.device})", None if device.is_cuda else on_cpu)
    built_for = f", for CUDA {facts.cuda} with cuDNN {facts.cudnn}" if facts.cuda else ""
    yield Fact("torch", facts.torch + built_for)
    yield Fact("C++ compiler", _version(cxx_path(), 0), cxx_problem())
    yield _sandbox(device)
    yield _load()
    if device.is_cuda:
        yield Fact("nvcc", _version(nvcc_path(), -2), cuda_problem(facts.architecture))
        triton = next((d.version for d in importlib.metadata.distributions(name="triton")), None)
        lacking = (
            "Triton kernels cannot be checked here. Install a CUDA build of torch that has it."
        )
        yield Fact("Triton", triton or "not installed", None if triton else lacking)
        with gauge_of(device) as gauge:
            yield from _gpu(device, gauge())


def _version(program: object, line: int) -> str:
    try:
        said = subprocess.run([str(program), "--version"], capture_output=True, errors="replace")
        return said.stdout.splitlines()[line]
    except (OSError, IndexError):
        return "not found"


def _sandbox(device: Probe) -> Fact:
    settings = MeasuringSettings.read()
    found = find_mechanism(settings, device.is_cuda)
    if not isinstance(found, str):
        return Fact("sandbox", str(found))
    consequence = {
        "off": "Any measured code runs with your user's rights. Unset it.",
        "on": "No code is run, since KLEDGER_CONFINE is on.",
        "auto": "Your own files run with your user's rights. Other code is refused, unless you "
        "set KLEDGER_CONFINE=off.",
    }
    return Fact("sandbox", "none", f"{found} {consequence[settings.confine]}")


def _load() -> Fact:
    load, cores = os.getloadavg()[0], os.cpu_count() or 1
    busy = "Times from a busy host confirm and contradict nothing. Stop other programs."
    return Fact(
        "host load", f"{load:.1f} on {counted(cores, 'core')}", busy if load > cores else None
    )


def _gpu(device: Probe, reading: Json) -> Iterator[Fact]:
    facts = device.facts
    if "unreadable" in reading:
        advice = "Every measurement will count as unhealthy. Install nvidia-ml-py, and in a "
        advice += "container add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        yield Fact("driver", "unknown", f"NVML cannot be read: {reading['unreadable']}. {advice}")
        return
    major = (facts.driver or "").partition(".")[0]
    old = major.isdigit() and int(major) < _FIRST_DRIVER_OF_CUDA_12_5
    upgrade = "It is older than CUDA 12.5, so a kernel that hides work gets no speed-up, but "
    upgrade += "cannot be accused of it. Upgrade the driver."
    yield Fact("driver", facts.driver or "unknown", upgrade if old else None)
    exclusive = "A candidate and its reference need a process each, so no candidate can be "
    exclusive += "checked. Run: nvidia-smi --compute-mode=DEFAULT"
    mode = facts.compute_mode
    yield Fact("compute mode", mode or "unknown", None if mode in (None, "default") else exclusive)
    clocks = f"SM {reading.get('smClockMhz', '?')} of {facts.max_sm_mhz or '?'} MHz, "
    clocks += f"memory {reading.get('memoryClockMhz', '?')} of {facts.max_memory_mhz or '?'} MHz"
    problems = [
        f"{slowdown} Check its cooling and power." for slowdown in complaints([reading], 10**6)
    ]
    if "applications_clocks" in reading.get("throttleReasons", ()):
        problems.append(
            "They are locked, so fewer claims can be confirmed or contradicted. To unlock them: "
            "nvidia-smi --reset-gpu-clocks"
        )
    yield Fact("clocks", clocks, " ".join(problems) or None)
    limit, default = facts.power_limit_watts, facts.default_power_limit_watts
    lowered = limit and default and limit < default
    restore = (
        f"It is below the default, which can slow the GPU. Run: nvidia-smi -pl {default or 0:g}"
    )
    yield Fact("power limit", f"{limit:g} W" if limit else "unknown", restore if lowered else None)
    others = reading.get("processes")
    shared = "Times from a shared GPU count as unhealthy. Stop them, or choose another --device."
    yield Fact(
        "other users",
        "unknown" if others is None else counted(others, "program"),
        shared if others else None,
    )
