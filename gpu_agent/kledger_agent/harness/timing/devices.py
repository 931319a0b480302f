"""The devices that a child measures on, CPU and CUDA: their facts, timers and cache flush."""

import ctypes
import hashlib
import math
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.tensors import is_castable
from kledger_agent.harness.timing.cuda_driver import CudaDriver
from kledger_agent.harness.timing.nvml import NvmlMonitor
from kledger_agent.harness.timing.peak_memory import peak_on_gpu, peak_on_host
from kledger_agent.protocol.messages import DeviceFacts, Memory, Sample

# What do_bench and KernelBench overwrite. It keeps an H100 busy for some 80 µs, in which the host
# can queue the start event and a short kernel, so that launch delay stays out of the window.
_LEAST_FLUSH_BYTES = 256 * 2**20
_WITHHELD_ELEMENTS = 256
_SOFTWARE = platform.system(), str(torch.__version__)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Older versions refuse the second. Keeping still larger blocks could use up the host's memory.
_KEPT_BLOCK_BYTES = 32 * 2**20, 256 * 2**20

Call = Callable[[], object]
Timed = tuple[object, Sample]
"""What a timed call returned, and its timings."""


class Device(Protocol):
    """What the worker needs from a CPU or a GPU."""

    where: torch.device

    def facts(self) -> DeviceFacts:
        """The device's name, id and versions."""

    def prepare(self) -> None:
        """Allocate what timing needs. It comes before any user code."""

    def seed(self, seed: int) -> None:
        """Seed torch's random generators for the host and for this device."""

    def time(
        self, call: Call, withheld: Sequence[torch.Tensor], flushes: int, idle_start: bool
    ) -> Timed:
        """Time one call, after `flushes` cache flushes.

        The `withheld` inputs do not hold all their values until the timed window opens. With
        `idle_start` the flushes are waited for, so that the launch latency is timed.
        """

    def wait(self) -> None:
        """Wait until the device has done all the work that it was given."""

    def peak_of(self, call: Call) -> int:
        """The most bytes that torch allocates at a time during a call."""

    def release(self) -> Memory:
        """Give back the memory that no tensor uses, and say how much is in use."""


def cuda_count() -> int:
    """The number of NVIDIA GPUs that torch can use."""
    # ROCm builds answer to torch.cuda too, but have neither NVML nor these events' meaning.
    return torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0


def open_device(name: str) -> Device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`. Raises `Failure` if there is none."""
    count = 0 if name == "cpu" else cuda_count()
    if name == "cpu" or (name == "auto" and not count):
        return Cpu()
    index = int(name.partition(":")[2] or 0)
    if not count:
        why = "sees no card" if torch.version.cuda else "was built without it"
        raise Failure(
            "host",
            f"CUDA is not available: torch {torch.__version__} {why}. Install NVIDIA's driver and "
            'a CUDA build of torch (pip install ".[agent]" in the checkout), or use --device cpu.',
        )
    if index >= count:
        raise Failure("host", f"There is no {name}. Use cuda:0 to cuda:{count - 1}.")
    return Cuda(index)


class Cpu:
    """The host's processor, timed by `perf_counter_ns`."""

    def __init__(self) -> None:
        self.where = torch.device("cpu")
        self._clock = time.perf_counter_ns

    def facts(self) -> DeviceFacts:
        """The processor's name and architecture, the host's id and torch's thread count."""
        identity = "cpu", cpu_name(), host_id(), platform.machine()
        return DeviceFacts(*identity, *_SOFTWARE, threads=torch.get_num_threads())

    def prepare(self) -> None:
        """Have glibc keep freed memory, as torch does on a GPU.

        Left alone, it decides by what the process has freed so far. The reference's has compared
        outputs, so it would be spared page faults that can triple a candidate's time.
        """
        if platform.libc_ver()[0] != "glibc":
            return
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, -1)
        for size in _KEPT_BLOCK_BYTES:
            mallopt(_M_MMAP_THRESHOLD, size)

    def seed(self, seed: int) -> None:
        """Seed torch's generator for the host."""
        torch.default_generator.manual_seed(seed)

    def time(
        self, call: Call, withheld: Sequence[torch.Tensor], flushes: int, idle_start: bool
    ) -> Timed:
        """Time one call. A CPU has no flush and no streams, so the other arguments are unused."""
        clock = self._clock
        start = clock()
        result = call()
        return result, Sample(clock() - start)

    def wait(self) -> None:
        """Do nothing: a CPU has no queue."""

    def peak_of(self, call: Call) -> int:
        """Count torch's allocations in a call."""
        return peak_on_host(call)

    def release(self) -> Memory:
        """Do nothing: memory is accounted for only on a GPU."""
        return Memory()


class Cuda:
    """One NVIDIA GPU, timed by CUDA events after its L2 cache is overwritten."""

    def __init__(self, index: int) -> None:
        self.where = torch.device("cuda", index)
        self._properties = torch.cuda.get_device_properties(index)
        self._earlier_peaks: list[int] = []

    def facts(self) -> DeviceFacts:
        """What torch and the driver report about the GPU and its software."""
        gpu = self._properties
        cudnn = str(torch.backends.cudnn.version() or "") or None  # type: ignore[no-untyped-call]
        with closing(NvmlMonitor(str(gpu.uuid))) as monitor:
            identity = str(self.where), gpu.name, monitor.uuid, f"sm_{gpu.major}{gpu.minor}"
            from_torch = DeviceFacts(*identity, *_SOFTWARE, memory_bytes=gpu.total_memory)
            return monitor.completed(replace(from_torch, cuda=torch.version.cuda, cudnn=cudnn))

    def prepare(self) -> None:
        """Select the GPU, and allocate the flush buffer and the timing events."""
        torch.cuda.set_device(self.where)
        size = max(2 * self._properties.L2_cache_size, _LEAST_FLUSH_BYTES)
        self._flush = torch.empty(size // 4, dtype=torch.int32, device=self.where)
        self._clock = time.perf_counter_ns
        self._stream = torch.cuda.current_stream(self.where)
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(5)]  # type: ignore[no-untyped-call]
        # torch makes the CUDA event when it is first recorded.
        for event in self._events:
            event.record(self._stream)
        self._driver = CudaDriver()

    def seed(self, seed: int) -> None:
        """Seed torch's generators for the host and for the GPU."""
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed(seed)

    def time(
        self, call: Call, withheld: Sequence[torch.Tensor], flushes: int, idle_start: bool
    ) -> Timed:
        """Flush the cache and time one call."""
        flushing, start, end, all_streams, drained = self._events
        stream, clock = self._stream, self._clock
        torch.cuda.set_stream(stream)
        poisoned = _poison(withheld)
        torch.cuda.synchronize(self.where)
        self._driver.release_persisting_l2()
        flushing.record(stream)
        began = clock()
        for _ in range(flushes):
            self._flush.zero_()
        for elements, values in poisoned:
            elements.copy_(values)
        if idle_start:
            stream.synchronize()
        start.record(stream)
        called = clock()
        result = call()
        end.record(stream)
        queued = clock()
        # The GPU itself waits for the other streams, so that no host time counts as theirs.
        if lag_is_exact := self._driver.record_all_streams(all_streams):
            stream.wait_event(all_streams)
        else:
            torch.cuda.synchronize(self.where)
        drained.record(stream)
        drained.synchronize()
        return result, Sample(
            ns=_between(start, end),
            lag_ns=_between(end, drained),
            cover_ns=_between(flushing, start),
            launch_ns=queued - called,
            queue_ns=queued - began,
            lag_is_exact=lag_is_exact,
        )

    def wait(self) -> None:
        """Wait for all of the GPU's streams."""
        torch.cuda.synchronize(self.where)

    def peak_of(self, call: Call) -> int:
        """Read the allocator's peak for a call."""
        self._earlier_peaks.append(torch.cuda.max_memory_reserved(self.where))
        return peak_on_gpu(call, self.where)

    def release(self) -> Memory:
        """Empty torch's cache of GPU memory, and say how much is in use."""
        torch.cuda.synchronize(self.where)
        torch.cuda.empty_cache()
        self._driver.trim_pool()
        free, total = torch.cuda.mem_get_info(self.where)
        peak = max([torch.cuda.max_memory_reserved(self.where), *self._earlier_peaks])
        return Memory(torch.cuda.memory_reserved(self.where), peak, total - free, total)


def _between(first: torch.cuda.Event, second: torch.cuda.Event) -> int:
    return round(float(first.elapsed_time(second)) * 1e6)


def _poison(tensors: Sequence[torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Put NaN here and there in the largest input, and return those places with their values.

    A stream that does not wait for ours could start during the flush, ahead of the start event.
    It then reads NaN. One input is enough, and each would cost a launch.
    """
    usable = [t for t in tensors if is_castable(t) and t.is_contiguous()]
    if not usable:
        return []
    flat = max(usable, key=torch.numel).view(-1)
    elements = flat[:: max(flat.numel() // _WITHHELD_ELEMENTS, 1)]
    values = elements.clone()
    elements.fill_(math.nan)
    return [(elements, values)]


def cpu_name() -> str:
    """The processor's model name, or the nearest that the system gives."""
    fields = {}
    for line in _text("/proc/cpuinfo").partition("\n\n")[0].splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = " ".join(value.split())
    if "model name" not in fields and "CPU part" in fields:
        return f"Arm {fields.get('CPU implementer')} {fields['CPU part']}"
    return fields.get("model name") or f"{platform.machine()} CPU"


def host_id() -> str:
    """A stable hash that identifies this host, as a UUID identifies a GPU."""
    # Machines made from one image share a machine id, and containers may have none.
    identity = f"kernelledger\n{_text('/etc/machine-id')}\n{platform.node()}\n{cpu_name()}"
    return "CPU-" + hashlib.sha256(identity.encode()).hexdigest()[:32]


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
