"""The cases that give a model other sizes, strides and indices than its problem does."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from kledger_agent.harness.checks.cases import Arguments, Call, Case, TrialEnded
from kledger_agent.harness.tensors import OperatorMode, map_tensors, tensors_in
from kledger_agent.protocol.messages import Tensor

# Taking this from a length leaves a remainder with any tile or vector width.
_SHORTER_BY, _MOST_LENGTHS = 3, 4
_MOST_INDEX_INPUTS = 2
# With a repeated index, these keep whichever value is written last.
_LAST_WRITE_WINS = ("scatter", "index_copy", "max_unpool2d", "max_unpool3d")
_UNLESS_ACCUMULATING = ("index_put", "index_put_impl", "put")


def sizes(inputs: list[Tensor]) -> Iterator[Case]:
    """Shorten all axes of one length at a time, since they may have to agree; then the batch."""
    shapes = [tensor.shape for tensor in inputs if tensor.shape]
    lengths = dict.fromkeys(n for shape in shapes for n in reversed(shape) if n > _SHORTER_BY + 1)
    changes = [(old, old - _SHORTER_BY, False) for old in list(lengths)[:_MOST_LENGTHS]]
    batch = shapes[0][0] if shapes else 1
    if batch > _SHORTER_BY + 1:
        changes.append((batch, batch - _SHORTER_BY, True))
    changes += [(batch, 1, True)] * (batch > 1)
    cases = {}
    for change in changes:
        resized = ", ".join(str(_resized(shape, *change)) for shape in shapes)
        cases[resized] = Case(f"inputs of shape {resized}"[:200], change=partial(_cut, *change))
    yield from cases.values()


def _resized(shape: list[int], old: int, new: int, first_only: bool) -> list[int]:
    return [new if n == old and not (axis and first_only) else n for axis, n in enumerate(shape)]


def _cut(old: int, new: int, first_only: bool, inputs: Arguments) -> Arguments:
    def cut(tensor: torch.Tensor) -> torch.Tensor:
        shape = _resized(list(tensor.shape), old, new, first_only)
        return tensor[tuple(map(slice, shape))].clone() if shape != list(tensor.shape) else tensor

    # A length may also be passed as a number, for the kernel's sake.
    return [new if type(one) is int and one == old else map_tensors(one, cut) for one in inputs]


def strides(inputs: list[Tensor]) -> Iterator[Case]:
    """The same values, laid out otherwise in memory."""
    if any(len(tensor.shape) > 1 for tensor in inputs):
        yield _laid_out("inputs that are transposed in memory", _transposed)
    if any(tensor.size > 1 for tensor in inputs):
        yield _laid_out("inputs that are slices of wider tensors", _sliced)


def _laid_out(words: str, layout: Callable[[torch.Tensor], torch.Tensor]) -> Case:
    def change(tensor: torch.Tensor) -> torch.Tensor:
        return layout(tensor) if tensor.numel() > 1 else tensor

    return Case(words, change=lambda inputs: list(map_tensors(inputs, change)), upstream=change)


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else tensor


def _sliced(tensor: torch.Tensor) -> torch.Tensor:
    *rows, width = tensor.shape
    if not rows:
        return tensor.new_ones(2 * width)[::2].copy_(tensor)
    return tensor.new_ones(*rows, width + _SHORTER_BY)[..., :width].copy_(tensor)


def indices(inputs: list[Tensor]) -> Iterator[Case]:
    """Repeats, and the values that mean the last element or none, in one input at a time."""
    found = [n for n, one in enumerate(inputs) if one.dtype in ("int32", "int64") and one.size > 1]
    for n in found[:_MOST_INDEX_INPUTS]:
        for value in (None, -1, -100):
            words = f"{value or 'repeated values'} in input {n + 1}"
            yield Case(words, change=partial(_set, n, value), call=_if_unambiguous)


def _set(number: int, value: int | None, inputs: Arguments) -> Arguments:
    """Set some elements of one input to a value, or without one, to the element before."""
    chosen = tensors_in(inputs)[number]
    flat = chosen.flatten().clone()
    if value is None:
        flat[1::2] = flat[:-1:2].clone()
    else:
        flat[1::4] = value
    changed = torch.empty_like(chosen).copy_(flat.view(chosen.shape))
    return list(map_tensors(inputs, lambda tensor: changed if tensor is chosen else tensor))


def _if_unambiguous(call: Call) -> object:
    if not call.is_reference:
        return call.plain()
    with _RefusingAmbiguousWrites():
        return call.plain()


class _RefusingAmbiguousWrites(OperatorMode):
    def on_operator(self, operator: Any, args: Any, kwargs: Any) -> object:
        name = operator.overloadpacket.__name__.strip("_")
        values = [one for one in (*args[1:], *kwargs.values()) if torch.is_tensor(one)]
        overwrites = name in _LAST_WRITE_WINS and len(values) > 1 and "reduce" not in kwargs
        if name in _UNLESS_ACCUMULATING:
            overwrites = values[-1].numel() > 1 and True not in (*args[3:4], *kwargs.values())
        if overwrites:
            raise TrialEnded("skipped", f"the reference's {name} is not deterministic on repeats")
        return operator(*args, **kwargs)
