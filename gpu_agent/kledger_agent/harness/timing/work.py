"""The work of a call: its operators, and the bytes and FLOPs for the rates in a report."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.flop_counter import flop_registry

from kledger_agent.harness.tensors import OperatorMode, size_of, tensors_in
from kledger_agent.protocol.messages import WorkCounts

T = TypeVar("T")


class _FlopCounter(OperatorMode):
    """Applies torch's formulas. Its `FlopCounterMode` would take seconds to load the compiler."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.operators: list[str] = []

    def on_operator(self, operator: Any, args: Any, kwargs: Any) -> object:
        result = operator(*args, **kwargs)
        self.operators.append(str(operator))
        if formula := flop_registry.get(operator.overloadpacket):
            self.counts[str(operator)] += formula(*args, **kwargs, out_val=result)
        return result


def traced(call: Callable[[], T]) -> tuple[T, list[str]]:
    """A call's result, and the operators that it ran."""
    with _FlopCounter() as counter:
        return call(), counter.operators


def work_of(model: Any, inputs: list[Any], call: Callable[[], object]) -> WorkCounts:
    """Count one call's bytes and FLOPs. The FLOPs are 0 where they cannot all be counted."""
    with _FlopCounter() as counter:
        result = call()
    total = counter.counts.total()
    convolution = sum(count for operator, count in counter.counts.items() if "conv" in operator)
    # torch has no formula for a recurrent layer, and a part of the count would mislead.
    recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules())
    moved = size_of([*tensors_in([inputs, result]), *model.parameters()])
    return WorkCounts(moved, 0 if recurrent else total, mostly_convolution=convolution > total / 2)
