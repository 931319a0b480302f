"""`python -m benchmarks.gpu_check.peers DEVICE FILE...`: what two other timers say, in JSON Lines.

It shares no code with the harness, whose second opinion it is.
"""

import json
import runpy
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

_FLUSH_BYTES = 256 * 2**20
_WARMUP_MS = 300
_REPEAT_MS = 500
# A recurrent layer launches thousands of kernels a call, and the profiler reads them back slowly.
_PROFILED_SECONDS = 0.1
_PROFILED_CALLS = range(3, 100)

Call = Callable[[], object]


def built(path: str, device: torch.device) -> Call:
    module = runpy.run_path(path)
    with device:
        inputs = module["get_inputs"]()
        model = module["Model"](*module["get_init_inputs"]())
    return lambda: model(*inputs)


def by_do_bench(call: Call) -> float:
    from triton.testing import do_bench

    return float(do_bench(call, warmup=_WARMUP_MS, rep=_REPEAT_MS, return_mode="median")) * 1e6


def by_profiler(call: Call, device: torch.device) -> float:
    """The median, in nanoseconds, of the time that one call's kernels add up to."""
    # No problem fills int32, so the flush's kernel also marks where each call begins.
    buffer = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=device)
    synchronize = torch.get_device_module(device).synchronize
    warm = time.monotonic() + _WARMUP_MS / 1000
    while time.monotonic() < warm:
        call()
        synchronize()

    def calls() -> None:
        end = time.monotonic() + _PROFILED_SECONDS
        for made in range(_PROFILED_CALLS.stop):
            if made >= _PROFILED_CALLS.start and time.monotonic() > end:
                return
            buffer.fill_(1)
            call()
            synchronize()

    marks = {name for name, _ in _kernels(lambda: [buffer.fill_(1) for _ in range(3)], device)}
    totals: list[float] = []
    for name, ns in _kernels(calls, device):
        if name in marks:
            totals.append(0)
        elif totals:
            totals[-1] += ns
    if not any(totals):
        raise RuntimeError("The profiler saw no kernel. Check that CUPTI may be used.")
    return median(totals)


def _kernels(work: Call, device: torch.device) -> list[tuple[str, float]]:
    """Names and nanoseconds, in the order of their start."""
    kind = device.type.upper()
    activity = getattr(torch.profiler.ProfilerActivity, kind)
    with torch.profiler.profile(activities=[activity]) as profile:
        work()
        torch.get_device_module(device).synchronize()
    events = [e for e in profile.events() or () if e.device_type.name == kind and not e.cpu_parent]
    events.sort(key=lambda event: event.time_range.start)
    return [(event.name, event.time_range.elapsed_us() * 1000) for event in events]


def main() -> None:
    device = torch.device(sys.argv[1])
    torch.get_device_module(device).set_device(device)
    torch.set_grad_enabled(False)
    calls = {path: built(path, device) for path in sys.argv[2:]}
    # do_bench goes first for all: a profiler that has once run can slow later launches.
    timers: dict[str, Callable[[Call], float]] = {
        "do_bench": by_do_bench,
        "profiler": partial(by_profiler, device=device),
    }
    for name, timer in timers.items():
        for path, call in calls.items():
            try:
                print(json.dumps({"file": path, "timer": name, "ns": timer(call)}), flush=True)
            except Exception:
                traceback.print_exc()


if __name__ == "__main__":
    main()
