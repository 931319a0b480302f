"""The least that one call must move, and the FLOPs that torch can count in it."""

from typing import Any

import torch

from kledger_agent.harness.tensors import size_of, tensors_in
from kledger_agent.harness.wire import Message


def work_of(model: torch.nn.Module, inputs: list[Any]) -> Message:
    # Imported late: counting loads the compiler, which takes seconds.
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        result = model(*inputs)
    counts = counter.get_flop_counts().get("Global", {})
    total = sum(counts.values())
    convolution = sum(count for operator, count in counts.items() if "conv" in str(operator))
    # torch has no formula for a recurrent layer, and a part of the count would mislead.
    recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules())
    return {
        "bytes_moved": size_of([*tensors_in([inputs, result]), *model.parameters()]),
        "flops": 0 if recurrent else total,
        "mostly_convolution": convolution > total / 2,
    }
