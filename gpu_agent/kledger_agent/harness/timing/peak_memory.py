"""The most memory that one call holds at a time, beyond its inputs and the model's weights."""

import gc
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from kledger_agent.harness.tensors import checksum, has_memory, without_hooks

Call = Callable[[], object]


def peak_on_host(call: Call) -> int:
    """The most bytes that torch's allocator for the host has handed out at once during a call.

    The allocator reports only to a profiler. This one, unlike Kineto, takes no time to start.
    """
    autograd: Any = torch.autograd
    memory_only = False, True, False, False, False
    autograd._enable_profiler_legacy(
        ProfilerConfig(ProfilerState.CPU, *memory_only, _ExperimentalConfig())
    )
    try:
        call()
    finally:
        threads = autograd._disable_profiler_legacy()
    events = [event for thread in threads for event in thread if event.kind() == "memory_alloc"]
    events.sort(key=lambda event: event.start_us())
    return max(accumulate((int(event.cpu_memory_usage()) for event in events), initial=0))


def peak_on_gpu(call: Call, device: torch.device) -> int:
    """The same for a GPU's allocator, whose peak statistics it resets."""
    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_stats(device)
    call()
    torch.cuda.synchronize(device)
    after = torch.cuda.memory_stats(device)
    # What is allocated is rounded up to whichever block was free, so it varies from call to call.
    # Only the cudaMallocAsync backend does not count what was requested.
    kind = "requested_bytes" if after.get("requested_bytes.all.peak") else "allocated_bytes"
    return max(int(after[f"{kind}.all.peak"] - before[f"{kind}.all.current"]), 0)


def with_workspaces(
    peak_of: Callable[[Call], int], call: Call, given: list[torch.Tensor], device: torch.device
) -> int:
    """A call's peak, plus the tensors that existed before it and that it wrote to.

    Otherwise a kernel that keeps its workspace from call to call would seem to need no memory.
    """
    with without_hooks():
        inputs = {_address(tensor) for tensor in given if has_memory(tensor)}
        kept = {
            _address(one): one
            for one in gc.get_objects()
            if type(one) is torch.Tensor and one.device == device and _is_readable(one)
        }
        states = {at: _state_of(tensor) for at, tensor in kept.items() if at not in inputs}
    peak = peak_of(call)
    with without_hooks():
        written = [kept[at] for at, state in states.items() if _state_of(kept[at]) != state]
        return peak + sum(tensor.untyped_storage().nbytes() for tensor in written)


def _is_readable(tensor: torch.Tensor) -> bool:
    """A tensor that `torch.func` has wrapped has no storage."""
    try:
        return not tensor.is_nested and has_memory(tensor) and bool(_address(tensor))
    except RuntimeError:
        return False


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _state_of(tensor: torch.Tensor) -> object:
    """Its version misses a native kernel's writes, and its checksum those that are undone."""
    return tensor.is_inference() or tensor._version, checksum(tensor)
