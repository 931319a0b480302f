"""What the driver says about a card. Only readings: no setting is ever changed."""

from collections.abc import Callable
from typing import Any

from kledger_agent.harness.wire import Message

# nvmlClocksEventReasons, by bit.
_REASONS = {
    0x1: "idle",
    0x2: "applications_clocks",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal_slowdown",
    0x40: "hardware_thermal_slowdown",
    0x80: "hardware_power_brake",
    0x100: "display_clocks",
}


class Monitor:
    """A reading that the card or the container does not offer is None."""

    def __init__(self, bare_uuid: str) -> None:
        self.uuid = f"GPU-{bare_uuid}"
        self._fault: str | None = None
        try:
            import pynvml
        except ImportError:
            self._fault = "nvidia-ml-py is not installed"
            return
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self._find(bare_uuid)
        except pynvml.NVMLError as error:
            self._fault = str(error)

    def _find(self, bare_uuid: str) -> None:
        # By UUID, since CUDA_VISIBLE_DEVICES renumbers CUDA's devices but not NVML's.
        nvml = self._nvml
        self._device = self._ask(nvml.nvmlDeviceGetHandleByUUID, self.uuid)
        if self._device is None:
            self._device = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{bare_uuid}")
            self.uuid = f"MIG-{bare_uuid}"
        # Clocks, power and temperature belong to the whole card, processes to the slice.
        self._card = self._device
        if self._ask(nvml.nvmlDeviceIsMigDeviceHandle, self._device):
            self._card = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._device)

    def _ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return query(*arguments)
        except self._nvml.NVMLError:
            return None

    def facts(self) -> Message:
        if self._fault:
            return {}
        nvml = self._nvml
        milliwatts = self._ask(nvml.nvmlDeviceGetEnforcedPowerLimit, self._card)
        mig_modes = self._ask(nvml.nvmlDeviceGetMigMode, self._card)
        return {
            "driver": self._ask(nvml.nvmlSystemGetDriverVersion),
            "power_limit_watts": milliwatts / 1000 if milliwatts else None,
            "mig": bool(mig_modes and mig_modes[0] == nvml.NVML_DEVICE_MIG_ENABLE),
            "processes": self._processes(),
        }

    def reading(self) -> Message:
        if self._fault:
            return {"unreadable": self._fault}
        nvml, card = self._nvml, self._card
        # Drivers before 535 have the query only under its older name.
        mask = self._ask(nvml.nvmlDeviceGetCurrentClocksEventReasons, card)
        if mask is None:
            mask = self._ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)
        milliwatts = self._ask(nvml.nvmlDeviceGetPowerUsage, card)
        reasons = None if mask is None else [name for bit, name in _REASONS.items() if mask & bit]
        return {
            "smClockMhz": self._ask(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM),
            "memoryClockMhz": self._ask(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_MEM),
            "temperatureC": self._ask(
                nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU
            ),
            "powerWatts": None if milliwatts is None else milliwatts / 1000,
            "throttleReasons": reasons,
            "processes": self._processes(),
        }

    def _processes(self) -> int | None:
        # A count, since NVML gives the host's process ids, which mean nothing in a container.
        running = self._ask(self._nvml.nvmlDeviceGetComputeRunningProcesses, self._device)
        return None if running is None else len(running)
