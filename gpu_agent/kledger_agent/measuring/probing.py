"""Finding out, in a child process, what a device is."""

import ctypes
import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from kledger_agent.measuring.errors import MeasurementError, blaming_the_host
from kledger_agent.measuring.processes.children import Child, ChildOptions
from kledger_agent.measuring.processes.scratch import require_room
from kledger_agent.measuring.processes.starting import ChildProcesses
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.protocol.messages import DeviceFacts
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.errors import invalid
from kledger_domain.manifests import Hardware
from kledger_domain.manifests.environment import CPU_FORM_FACTOR, hardware_named
from kledger_domain.verification.hardware import card_name

R = TypeVar("R")

_CPU_VENDORS = ("amd", "intel", "apple", "arm")


@dataclass(frozen=True)
class Probe:
    """A device, as a child process found it."""

    facts: DeviceFacts

    @property
    def device(self) -> str:
        """torch's name for the device: `cpu` or `cuda:N`."""
        return self.facts.device

    @property
    def is_cuda(self) -> bool:
        """Whether the device is a GPU rather than the CPU."""
        return self.device != "cpu"

    @property
    def name(self) -> str:
        """The name that the driver or system gives, with `MIG` added for a slice of a GPU."""
        sliced = self.facts.mig and "MIG" not in self.facts.name
        return (f"{self.facts.name} MIG" if sliced else self.facts.name)[:200]

    @property
    def uuid(self) -> str:
        """The GPU's UUID; for a CPU, a hash that identifies its host."""
        return self.facts.uuid

    @property
    def card(self) -> str:
        """The name that people are shown."""
        return card_name(self.hardware.label)

    @cached_property
    def hardware(self) -> Hardware:
        """The device as an environment manifest states it."""
        if self.is_cuda:
            return hardware_named(self.name, self.facts.architecture)
        words = re.findall(r"[a-z]+", self.name.lower())
        return Hardware.model_validate(
            {
                "vendor": next((word for word in words if word in _CPU_VENDORS), "unknown"),
                "product": self.name,
                "architecture": re.sub(r"\W", "_", self.facts.architecture.lower()) or "unknown",
                "formFactor": CPU_FORM_FACTOR,
            }
        )


def probe(device: str) -> Probe:
    """Find out what a device is. `auto` is the first GPU if there is one, and else the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise invalid(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.")
    return Probe(_ask(lambda child: child.ask("start", EitherSide.probe, device), device != "cpu"))


def cuda_devices() -> list[str]:
    """The host's GPUs, as `cuda:N`; empty on a host without CUDA."""
    count = _ask(lambda child: child.ask("start", EitherSide.count_gpus), True)
    return [f"cuda:{index}" for index in range(count)]


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _ask(question: Callable[[Child], R], wants_gpu: bool) -> R:
    advice = 'Run pip install ".[agent]" in the checkout.'
    if importlib.util.find_spec("torch") is None:
        raise invalid(f"Measuring needs torch, which is not installed. {advice}")
    # GPU and CPU jobs have a fork server each. A right guess lets the measurement reuse this one.
    options = ChildOptions(
        MeasuringSettings.read(), "" if wants_gpu and _has_cuda_driver() else None
    )
    # Unconfined: no user code runs, and the driver may have its device nodes still to make.
    try:
        require_room()
        with ChildProcesses(options) as processes:
            try:
                with blaming_the_host():
                    (child,) = processes.start(["reference"])
            except MeasurementError as error:
                raise invalid(f"torch could not be started. {error.cause} {advice}") from None
            with blaming_the_host():
                return question(child)
    except MeasurementError as error:
        raise invalid(error.cause) from None
