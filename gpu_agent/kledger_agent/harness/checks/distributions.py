"""Varied draws: other random numbers inside `get_inputs`, so that what it does next still holds."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_UNIFORM = (torch.rand, torch.rand_like, torch.Tensor.uniform_)
_NORMAL = (torch.randn, torch.randn_like, torch.Tensor.normal_)
_FILLS = (torch.Tensor.uniform_, torch.Tensor.normal_)


def _uneven(drawn: torch.Tensor, _: bool) -> torch.Tensor:
    for axis, length in enumerate(drawn.shape):
        ramp = torch.linspace(1, 0.25, length, device=drawn.device)
        # A smooth ramp would hide a kernel that reads every other element.
        ramp[1::2] *= 0.5
        drawn.movedim(axis, -1).mul_(ramp)
    return drawn


_DRAWS: dict[str, Callable[[torch.Tensor, bool], torch.Tensor]] = {
    # A normal draw has both signs already, so it is moved off zero.
    "signed": lambda drawn, uniform: drawn.normal_() if uniform else drawn.add_(1),
    "large": lambda drawn, uniform: drawn.mul_(3 if uniform else 8),
    "small": lambda drawn, _: drawn.mul_(0.01),
    "uneven": _uneven,
}


class VariedDraw(TorchFunctionMode):
    """While active, it changes what `torch.rand` and `torch.randn` give, as the named draw says."""

    def __init__(self, name: str) -> None:
        self._vary = _DRAWS[name]
        self.used = False
        """Whether any numbers were drawn through it."""

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        # Bounds that a problem states for itself are part of it.
        bounded = func in _FILLS and (len(args) > 1 or kwargs)
        if func in (*_UNIFORM, *_NORMAL) and not bounded:
            self.used = True
            self._vary(result, func in _UNIFORM)
        return result
