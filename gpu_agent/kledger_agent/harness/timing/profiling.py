"""What torch's profiler sees of a call: its kernels on a GPU, or its operators on a CPU."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import torch
from torch._C._autograd import DeviceType
from torch.autograd import profiler

T = TypeVar("T")


class Span(NamedTuple):
    """One kernel, copy or operator, with its start and end in nanoseconds."""

    start: int
    end: int
    name: str


def profiled(call: Callable[[], T], device: torch.device) -> tuple[T, list[Span]]:
    """A call's result, and what it ran on the device in the order of starting."""
    on_gpu = device.type == "cuda"
    # What it prints would otherwise be quoted as the candidate's, after a crash.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with profiler.profile(
        use_cpu=not on_gpu, use_device="cuda" if on_gpu else None, use_kineto=True
    ) as session:
        result = call()
    wanted = DeviceType.CUDA if on_gpu else DeviceType.CPU
    return result, sorted(
        Span(event.start_ns(), event.start_ns() + event.duration_ns(), event.name())
        for event in session.kineto_results.events()
        if event.device_type() == wanted
    )


def busy_ns(spans: Iterable[Span]) -> int:
    """For how long at least one of the spans was running. They are in the order of starting."""
    total = reached = 0
    for span in spans:
        total += max(span.end - max(span.start, reached), 0)
        reached = max(reached, span.end)
    return total
