"""A model's weights: what they are, and varying those that start as ones or zeros."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from kledger_agent.harness.tensors import chunks, dtype_name, has_memory, is_castable, select
from kledger_agent.protocol.messages import Slice, Weight, WeightChange

# Its multiples spread evenly over 0 to 1, in no order that a kernel's tiles could follow.
_GOLDEN_RATIO = 0.6180339887498949


def weights_of(model: object) -> dict[str, torch.Tensor]:
    """A model's parameters, buffers and plain tensor attributes, by name."""
    found = {}
    for path, layer in model.named_modules() if isinstance(model, torch.nn.Module) else ():
        own = (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False))
        for name, value in (*own, *vars(layer).items()):
            if isinstance(value, torch.Tensor) and is_dense(value):
                # torch.compile wraps a module under this name.
                found[f"{path}.{name}".replace("_orig_mod.", "").lstrip(".")] = value
    return found


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor has real numbers that can be read as they are."""
    unusual = is_lazy(tensor) or tensor.is_quantized or tensor.is_complex()
    return not unusual and has_memory(tensor)


def describe_weight(name: str, tensor: torch.Tensor) -> Weight:
    """The figures by which the parent tells one weight from another."""
    total = sum(float(chunk.double().sum()) for chunk in chunks(tensor))
    sample = float(select([tensor], Slice(0))[0].double().cumsum(0).sum())
    kind = isinstance(tensor, torch.nn.Parameter), tensor.requires_grad
    default, dtype = _default_of(tensor), dtype_name(tensor.dtype)
    return Weight(name[:200], list(tensor.shape), *kind, default, total, sample, dtype)


def _default_of(tensor: torch.Tensor) -> int | None:
    """0 or 1, if every element is that."""
    if not (is_dense(tensor) and is_castable(tensor)):
        return None
    first = float(tensor[(0,) * tensor.dim()])
    return int(first) if first in (0, 1) and bool((tensor == first).all()) else None


class WeightChanger(TorchFunctionMode):
    """Changes parameters that are all ones or zeros, by a function of their value and size alone.

    So two models get the same weights, whatever names they give them.
    """

    def __init__(self, change: WeightChange) -> None:
        self._kinds, self._names, self._when = change.kinds, change.names, change.when
        self._created: dict[int, torch.Tensor] = {}

    def after_construction(self, model: object) -> None:
        """Change a built model's parameters, and whatever else has the name of the reference's."""
        for name, tensor in weights_of(model).items():
            if isinstance(tensor, torch.nn.Parameter) or name in self._names:
                self._vary(tensor)

    @contextmanager
    def during_construction(self) -> Iterator[None]:
        """Change parameters as they are created or filled, so that a model may fold them."""
        parameter: Any = torch.nn.Parameter
        usual = vars(parameter)["__new__"]

        def create(*args: object, **kwargs: object) -> object:
            created = usual(*args, **kwargs)
            if is_dense(created):
                self._created[created.data_ptr()] = created
                self._vary(created)
            return created

        with ExitStack() as stack:
            if self._when == "during":
                parameter.__new__ = staticmethod(create)
                stack.callback(setattr, parameter, "__new__", usual)
                stack.enter_context(self)
            yield

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        in_place = getattr(func, "__name__", "").endswith("_")
        if in_place and isinstance(result, torch.Tensor) and is_dense(result):
            filled = self._created.get(result.data_ptr())
            if filled is not None:
                self._vary(filled)
        return result

    def _vary(self, tensor: torch.Tensor) -> None:
        value, size = _default_of(tensor), tensor.numel()
        if value is None or (self._kinds and (value, size) not in self._kinds):
            return
        steps = torch.arange(1, (size if self._kinds else 1) + 1, dtype=torch.float64, device="cpu")
        # Scales stay positive, and no change averages out to nothing.
        values = value - 0.25 + (steps * _GOLDEN_RATIO).frac()
        tensor.copy_(values.expand(size).reshape(tensor.shape))
