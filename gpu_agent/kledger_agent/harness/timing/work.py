"""The work of a call: its operators, and the bytes and FLOPs for the rates in a report."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kledger_agent.harness.tensors import size_of, tensors_in
from kledger_agent.protocol.messages import WorkCounts

T = TypeVar("T")


class _FlopCounter(TorchDispatchMode):
    """Applies torch's formulas. Its `FlopCounterMode` would take seconds to load the compiler."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.counts: Counter[str] = Counter()
        self.operators: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        self.operators.append(str(func))
        if formula := flop_registry.get(func.overloadpacket):
            self.counts[str(func)] += formula(*args, **(kwargs or {}), out_val=result)
        return result


def traced(call: Callable[[], T]) -> tuple[T, list[str]]:
    """A call's result, and the operators that it ran."""
    with _FlopCounter() as counter:
        return call(), counter.operators


def work_of(model: Any, inputs: list[Any]) -> WorkCounts:
    """Count one call's bytes and FLOPs. The FLOPs are 0 where they cannot all be counted."""
    with _FlopCounter() as counter:
        result = model(*inputs)
    total = counter.counts.total()
    convolution = sum(count for operator, count in counter.counts.items() if "conv" in operator)
    # torch has no formula for a recurrent layer, and a part of the count would mislead.
    recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules())
    moved = size_of([*tensors_in([inputs, result]), *model.parameters()])
    return WorkCounts(moved, 0 if recurrent else total, mostly_convolution=convolution > total / 2)
