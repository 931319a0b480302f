"""How much of a problem's input affects its output, found by changing one element at a time."""

import math
import random
from collections.abc import Callable

import torch

from kledger_agent.harness.tensors import FLOATS, size_of

_PROBES = 48
# Large enough to move the mean of a billion elements, and still finite at half precision.
_PROBE_VALUE = 30_000


def needed_bytes(run: Callable[..., list[torch.Tensor]]) -> int:
    """A lower bound on the input bytes that a right kernel must read. Integers count as none.

    `run(change=f)` calls the reference on the same inputs, once `f` has changed them in place.
    """
    total = 0

    def probe(inputs: list[torch.Tensor]) -> None:
        nonlocal total
        floats = [t for t in inputs if t.dtype in FLOATS.values() and t.is_contiguous()]
        if total := size_of(floats):
            (tensor,) = chooser.choices(floats, [t.nbytes for t in floats])
            tensor.view(-1)[chooser.randrange(tensor.numel())] = _PROBE_VALUE

    def differs(outputs: list[torch.Tensor]) -> bool:
        return not all(map(torch.equal, outputs, usual))

    chooser, usual = random.SystemRandom(), run()
    if differs(run()):
        return 0
    share = sum(differs(run(change=probe)) for _ in range(_PROBES)) / _PROBES
    # Hoeffding's bound: the true share is lower than this less than once in a thousand times.
    return round(total * max(share - math.sqrt(math.log(1000) / 2 / _PROBES), 0))
