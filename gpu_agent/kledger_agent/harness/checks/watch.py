"""Noticing what user code changes inside its process: the TF32 flags and the harness itself.

These checks name the cause of the plain tricks. A candidate can switch them off, so the defences
that count are in the parent and in the reference's process.
"""

import sys
import time
from collections.abc import Iterable
from typing import Any

import torch

from kledger_domain.conditions import Tf32

_TIMING = (
    (time, ("perf_counter_ns", "perf_counter")),
    (torch.cuda, ("synchronize", "set_stream", "Event")),
    (torch.cuda.Event, ("record", "synchronize", "elapsed_time")),
    (torch._C, ("_cuda_synchronize",)),
    (torch.Tensor, ("zero_", "copy_")),
)
# Whoever sees the inputs being made can start before the window opens.
_DRAWING = (
    (torch, ("rand", "randn", "randint", "randperm", "take")),
    (torch.cuda, ("manual_seed",)),
    (torch.Tensor, ("to", "clone")),
)


def _precision_switches() -> list[Any]:
    """The backends with an `fp32_precision` (torch 2.9 on). Each overrides those before it."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    cudnn, cpu = backends.cudnn, backends.mkldnn
    return [
        backends,
        backends.cuda.matmul,
        cudnn,
        cudnn.conv,
        cudnn.rnn,
        cpu.matmul,
        cpu.conv,
        cpu.rnn,
    ]


def set_tf32(allowed: Tf32) -> None:
    """Allow TF32 just where the flags say, whichever of torch's switches user code has touched."""
    for switch in _precision_switches():
        switch.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_tf32 = allowed.matmul
    torch.backends.cudnn.allow_tf32 = allowed.cudnn


def tf32_state() -> object:
    """A value that changes when the precision of any kind of fp32 operation does."""
    if switches := _precision_switches():
        return [switch.fp32_precision.replace("none", "ieee") for switch in switches]
    return torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()


class TamperWatch:
    """Notices when user code replaces a timing function, harness code or an object's attribute."""

    def __init__(self, objects: Iterable[object]) -> None:
        modules = [
            m for name, m in sys.modules.items() if name.startswith("kledger_agent.harness.")
        ]
        classes = [
            value
            for module in modules
            for value in vars(module).values()
            if isinstance(value, type) and value.__module__ == module.__name__
        ]
        own = [(owner, _names(owner)) for owner in (*modules, *classes, *objects)]
        self._originals = [
            (owner, name, getattr(owner, name, None))
            for owner, names in (*_TIMING, *_DRAWING, *own)
            for name in names
            # A class method is a new object each time that it is read.
            if getattr(owner, name, None) is getattr(owner, name, None)
        ]

    def replaced(self) -> str | None:
        """The name of the first watched attribute that has been replaced, or None."""
        for owner, name, original in self._originals:
            if getattr(owner, name, None) is not original:
                return f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
        return None


def _names(owner: object) -> list[str]:
    return [name for name in vars(owner) if not name.startswith("__")]
