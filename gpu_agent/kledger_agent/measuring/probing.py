"""Finding out, in a child process, what a device is."""

import ctypes
import importlib.util
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from kledger_agent.measuring.errors import MeasurementError, blaming_the_host
from kledger_agent.measuring.processes.children import ChildProcesses, Phase
from kledger_agent.measuring.processes.scratch import require_room
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.protocol.replies import Cards, DeviceFacts, Reply
from kledger_domain.errors import invalid
from kledger_domain.manifests import Hardware
from kledger_domain.manifests.environment import CPU_FORM_FACTOR, hardware_named
from kledger_domain.verification.hardware import card_name

A = TypeVar("A", bound=Reply)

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
        """Whether the device is a card rather than the CPU."""
        return self.device != "cpu"

    @property
    def name(self) -> str:
        """The name that the driver or system gives, with `MIG` added for a slice of a card."""
        sliced = self.facts.mig and "MIG" not in self.facts.name
        return (f"{self.facts.name} MIG" if sliced else self.facts.name)[:200]

    @property
    def uuid(self) -> str:
        """The card's UUID; for a CPU, a hash that identifies its host."""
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
    """Find out what a device is. `auto` is the first card if there is one, and else the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise invalid(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.")
    return Probe(_ask("probe", DeviceFacts, device=device))


def cuda_devices() -> list[str]:
    """The host's cards, as `cuda:N`; empty on a host without CUDA."""
    return [f"cuda:{index}" for index in range(_ask("count_cards", Cards).count)]


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _ask(operation: str, shape: type[A], **arguments: str) -> A:
    advice = 'Run pip install ".[agent]" in the checkout.'
    if importlib.util.find_spec("torch") is None:
        raise invalid(f"Measuring needs torch, which is not installed. {advice}")
    settings = MeasuringSettings.read()
    # A good guess lets the measurement fork from the same server.
    cuda = arguments.get("device") != "cpu" and _has_cuda_driver()
    # Unconfined: no user code runs, and the driver may have its device nodes still to make.
    try:
        require_room()
        with ChildProcesses(settings, cuda=cuda) as processes:
            try:
                with blaming_the_host():
                    (child,) = processes.start(["reference"])
            except MeasurementError as error:
                raise invalid(f"torch could not be started. {error.cause} {advice}") from None
            with blaming_the_host():
                return child.ask(Phase("start", settings), operation, shape, b"", **arguments)
    except MeasurementError as error:
        raise invalid(error.cause) from None
