"""The trials that vary a problem's inputs. To add one, write a function and add it to `TRIALS`.

Each changes the random numbers inside `get_inputs`, so that whatever the problem does with them
next, such as `triu` or `softmax`, still holds. The candidate must match the reference on all.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

Distribution = Callable[[torch.Tensor, bool], object]
"""Changes new random numbers in place. The flag is True for uniform ones, False for normal."""


def _signed(numbers: torch.Tensor, uniform: bool) -> object:
    # Normal numbers have both signs already, so their mean is moved instead.
    return numbers.normal_() if uniform else numbers.add_(1)


def _uneven(numbers: torch.Tensor, _: bool) -> None:
    for axis, length in enumerate(numbers.shape):
        ramp = torch.linspace(1, 0.25, length, device=numbers.device)
        # A smooth ramp would hide a kernel that reads every other element.
        ramp[1::2] *= 0.5
        numbers.movedim(axis, -1).mul_(ramp)


TRIALS: dict[str, Distribution] = {
    "signed": _signed,
    "large": lambda numbers, uniform: numbers.mul_(3 if uniform else 8),
    "small": lambda numbers, _: numbers.mul_(0.01),
    "uneven": _uneven,
}

_UNIFORM = (torch.rand, torch.rand_like, torch.Tensor.uniform_)
_NORMAL = (torch.randn, torch.randn_like, torch.Tensor.normal_)
_FILLS = (torch.Tensor.uniform_, torch.Tensor.normal_)


class VariedRandomness(TorchFunctionMode):
    """While active, it applies a distribution to what `torch.rand` and `torch.randn` give."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self.used = False
        """Whether any numbers were generated through it."""

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        # Bounds that a problem states for itself are part of the problem.
        bounded = func in _FILLS and (len(args) > 1 or kwargs)
        if func in (*_UNIFORM, *_NORMAL) and not bounded:
            self.used = True
            self._distribution(result, func in _UNIFORM)
        return result
