"""Reading a GPU's facts and health from the driver, through NVML. No setting is ever changed."""

from dataclasses import replace
from typing import Any

from kledger_agent.protocol.messages import DeviceFacts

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
_COMPUTE_MODES = {0: "default", 2: "prohibited", 3: "exclusive process"}
# Drivers and bindings have one name or both, by their age.
_REASON_QUERIES = "GetCurrentClocksEventReasons", "GetCurrentClocksThrottleReasons"
_TEMPERATURE_QUERIES = "GetTemperature", "GetTemperatureV"


class NvmlMonitor:
    """Reads one GPU through NVML. A figure that the GPU or container does not offer is None."""

    def __init__(self, uuid: str) -> None:
        """Find the GPU. torch gives the UUID bare, and NVML wants `GPU-` or `MIG-` in front."""
        bare = uuid.removeprefix("GPU-").removeprefix("MIG-")
        self.uuid = f"GPU-{bare}"
        self._fault: str | None = None
        self._started = False
        try:
            import pynvml
        except ImportError:
            self._fault = "nvidia-ml-py is not installed"
            return
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self._started = True
            self._find(bare)
        except pynvml.NVMLError as error:
            self._fault = str(error)

    def close(self) -> None:
        """Shut NVML down, if it was started."""
        if self._started:
            self._nvml.nvmlShutdown()

    def _find(self, bare_uuid: str) -> None:
        # By UUID, since CUDA_VISIBLE_DEVICES renumbers CUDA's devices but not NVML's.
        self._device = self._ask("GetHandleByUUID", self.uuid)
        if self._device is None:
            self._device = self._nvml.nvmlDeviceGetHandleByUUID(f"MIG-{bare_uuid}")
            self.uuid = f"MIG-{bare_uuid}"
        # Clocks, power and temperature belong to the whole GPU, processes to the slice.
        self._card = self._device
        if self._ask("IsMigDeviceHandle", self._device):
            self._card = self._nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._device)

    def _ask(self, names: str | tuple[str, ...], *arguments: object) -> Any:
        for name in (names,) if isinstance(names, str) else names:
            try:
                if query := getattr(self._nvml, f"nvmlDevice{name}", None):
                    return query(*arguments)
            except self._nvml.NVMLError:
                continue
        return None

    def completed(self, facts: DeviceFacts) -> DeviceFacts:
        """The facts with the driver's version, and the GPU's limits and modes, if NVML works."""
        if self._fault:
            return facts
        nvml, gpu = self._nvml, self._card
        mig_modes = self._ask("GetMigMode", gpu)
        return replace(
            facts,
            driver=nvml.nvmlSystemGetDriverVersion(),
            power_limit_watts=self._watts("GetEnforcedPowerLimit"),
            default_power_limit_watts=self._watts("GetPowerManagementDefaultLimit"),
            max_sm_mhz=self._ask("GetMaxClockInfo", gpu, nvml.NVML_CLOCK_SM),
            max_memory_mhz=self._ask("GetMaxClockInfo", gpu, nvml.NVML_CLOCK_MEM),
            compute_mode=_COMPUTE_MODES.get(self._ask("GetComputeMode", gpu)),
            mig=bool(mig_modes and mig_modes[0] == nvml.NVML_DEVICE_MIG_ENABLE),
        )

    def _watts(self, query: str) -> float | None:
        milliwatts = self._ask(query, self._card)
        return milliwatts / 1000 if milliwatts else None

    def reading(self) -> dict[str, Any]:
        """The GPU's clocks, temperature, power, throttling and process count, or `unreadable`."""
        if self._fault:
            return {"unreadable": self._fault}
        nvml, card = self._nvml, self._card
        mask = self._ask(_REASON_QUERIES, card)
        reasons = None if mask is None else [name for bit, name in _REASONS.items() if mask & bit]
        # Only counted: some drivers give the host's process ids, which mean nothing in a container.
        running = self._ask("GetComputeRunningProcesses", self._device)
        return {
            "smClockMhz": self._ask("GetClockInfo", card, nvml.NVML_CLOCK_SM),
            "memoryClockMhz": self._ask("GetClockInfo", card, nvml.NVML_CLOCK_MEM),
            "temperatureC": self._ask(_TEMPERATURE_QUERIES, card, nvml.NVML_TEMPERATURE_GPU),
            "powerWatts": self._watts("GetPowerUsage"),
            "throttleReasons": reasons,
            "processes": None if running is None else len(running),
        }
