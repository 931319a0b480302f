"""The bandwidth and the arithmetic rate that a time implies, beside the device's peaks."""

from typing import NamedTuple

from kledger_agent.measuring import Measurement, Probe
from kledger_domain.verification.hardware import CARDS, card_of

# Each second, a core at 6 GHz loads two 64-byte lines a cycle at most, and does 64 FLOPs a cycle
# in fp32, or 1,024 in half precision on a matrix unit.
_CORE_BYTES, _CORE_FLOPS, _CORE_HALF_FLOPS = 6e9 * 128, 6e9 * 64, 6e9 * 1024


class Rate(NamedTuple):
    """Bytes or FLOPs per second."""

    per_second: float
    peak: float | None
    """The GPU's published peak, if it is known."""
    possible: bool
    """False if the device cannot reach it, so that the call does less work than the reference."""


class Throughput(NamedTuple):
    """The reference's work divided by a time. `unit` is the dtype of its matrix arithmetic."""

    memory: Rate
    arithmetic: Rate
    unit: str


def throughput_of(measurement: Measurement, ns: int) -> Throughput | None:
    """The rates at which the reference's work would be done in `ns`, if that work was counted."""
    work, gpu = measurement.work, card_of(measurement.device.hardware.label)
    if not work or not ns:
        return None
    unit, tf32 = measurement.loaded.precision or "fp32", measurement.job.conditions.tf32
    if unit == "fp32" and (tf32.cudnn if work.mostly_convolution else tf32.matmul):
        unit = "tf32"
    peak_bytes = gpu.gb_per_second * 1e9 if gpu and gpu.gb_per_second else None
    peak_flops = gpu.tflops[unit] * 1e12 if gpu and unit in gpu.tflops else None
    most_bytes, most_flops = _ceilings(measurement.device, unit)
    moved, flops = work.bytes_moved / ns * 1e9, work.flops / ns * 1e9
    return Throughput(
        Rate(moved, peak_bytes, moved <= (peak_bytes or most_bytes)),
        Rate(flops, peak_flops, flops <= (peak_flops or most_flops)),
        unit,
    )


def _ceilings(device: Probe, unit: str) -> tuple[float, float]:
    """The most bytes and FLOPs per second that any device of this kind reaches."""
    if device.is_cuda:
        tflops = max(max(gpu.tflops.values(), default=0) for gpu in CARDS)
        return max(gpu.gb_per_second or 0 for gpu in CARDS) * 1e9, tflops * 1e12
    threads = device.facts.threads or 1
    flops = _CORE_HALF_FLOPS if unit in ("fp16", "bf16") else _CORE_FLOPS
    return threads * _CORE_BYTES, threads * flops
