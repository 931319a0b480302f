"""Running a reference without leaving a trace in it: as it is, or in fp64 for the exact answer."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kledger_agent.harness.tensors import cast_weights, is_castable, map_tensors

# The sine of a magnitude times this is as good as random, also for neighbours in fp16.
_SCATTER = 1e9


def scratch_copy(model: Any) -> Any:
    """A model with the same weights and a copy of the state."""
    try:
        return copy.deepcopy(model, {id(p): p for p in model.parameters()})
    except (AttributeError, TypeError, RuntimeError, copy.Error):
        return model


def in_fp64(value: Any) -> Any:
    """A copy of a model, or of its inputs, with every floating-point tensor in fp64."""
    if not isinstance(value, torch.nn.Module):
        return map_tensors(value, _widened)
    cast_weights(model := copy.deepcopy(value), torch.float64)
    for layer in model.modules():
        vars(layer).update({k: _widened(v) for k, v in vars(layer).items() if torch.is_tensor(v)})
    return model


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if is_castable(tensor) else tensor


@contextmanager
def fp32_as_fp64() -> Iterator[None]:
    """Give fp64 to code that asks for fp32. A cast to less than that may be the problem's point."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Fp32AsFp64():
            yield
    finally:
        torch.set_default_dtype(usual)


class _Fp32AsFp64(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        def wider(value: object) -> object:
            return torch.float64 if value is torch.float32 else value

        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*map(wider, args), **{k: wider(v) for k, v in (kwargs or {}).items()})


def saved_off_by(share: float) -> AbstractContextManager[object]:
    """Give backward passes what their forward passes saved, but larger by a share of itself."""
    return torch.autograd.graph.saved_tensors_hooks(
        torch.Tensor.detach, lambda saved: saved * (1 + share) if is_castable(saved) else saved
    )


def nudged(inputs: Any, share: float, *, alike: bool) -> Any:
    """Inputs with each number moved by about `share` of itself. `-share` moves it the other way.

    With `alike`, numbers of equal magnitude move together.
    """
    generator = torch.Generator(device="cpu").manual_seed(0)

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if not is_castable(tensor) or tensor.layout != torch.strided:
            return tensor
        if alike:
            noise = tensor.detach().abs().mul_(_SCATTER).sin_().nan_to_num_()
        else:
            seed = int(torch.randint(2**31, (), generator=generator, device="cpu"))
            own = torch.Generator(tensor.device).manual_seed(seed)
            noise = torch.empty_like(tensor).normal_(generator=own)
        return noise.mul_(share).add_(1).mul_(tensor)

    return map_tensors(inputs, move)
