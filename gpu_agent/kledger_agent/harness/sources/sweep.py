"""A sweep's `AXES` and `get_inputs`: which points there are, and the inputs at each."""

import inspect
import math
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.tensors import FLOATS, dtype_name
from kledger_agent.protocol.messages import Axis, Point

FORM = "A sweep defines AXES, get_inputs(...) and reference(...)."
_MOST_VALUES = 10_000


class Sweep:
    """Makes the inputs of a function's problem, by the module's own `get_inputs`."""

    def __init__(self, module: ModuleType, reference: Callable[..., object]) -> None:
        self._get_inputs: Any = getattr(module, "get_inputs", None)
        if not callable(self._get_inputs):
            raise Failure("form", f"has no get_inputs. {FORM}")
        axes = getattr(module, "AXES", {})
        if not isinstance(axes, dict):
            raise Failure("form", 'has AXES that are no dict. Write AXES = {"rows": [1, 128]}.')
        self._values = {name: _values_of(name, values) for name, values in axes.items()}
        self.axes = [_described(name, values) for name, values in self._values.items()]
        if len({axis.key for axis in self.axes}) < len(axes):
            raise Failure("form", "has axes whose names differ only in case. Rename one.")
        try:
            inspect.signature(self._get_inputs).bind(**self._values)
        except TypeError as error:
            message = f"has a get_inputs that does not fit its AXES: {error}."
            raise Failure("form", f"{message} Give it one parameter for each axis.") from None
        self.parameters = _parameters_of(reference)

    def generate(self, point: Point) -> object:
        """What `get_inputs` gives at a point, from the generators as they stand."""
        arguments = {}
        for axis in self.axes:
            number = point["numbers"].get(axis.key)
            if number not in axis.numbers:
                raise Failure("form", f"has no point at which {axis.key} is {number}.")
            arguments[axis.name] = self._values[axis.name][axis.numbers.index(number)]
        values = self._get_inputs(**arguments)
        return [values] if isinstance(values, torch.Tensor) else values


def _values_of(name: object, values: object) -> list[Any]:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier() and name[0] != "_"):
        raise Failure("form", f"has an axis called {name!r:.50}. Use a name such as seq_len.")
    listed = isinstance(values, Iterable) and not isinstance(values, str | set | frozenset)
    found = list(values) if listed and isinstance(values, Iterable) else []
    if not 0 < len(found) <= _MOST_VALUES:
        raise Failure("form", f"needs a list of 1 to {_MOST_VALUES:,} values for the axis {name}.")
    return [_resolved(name, value) for value in found]


def _resolved(axis: str, value: Any) -> object:
    if isinstance(value, str):
        named = getattr(torch, value.removeprefix("torch."), None) if "dtype" in axis else None
        return FLOATS.get(value) or (named if isinstance(named, torch.dtype) else value)
    # Such as the elements of numpy.arange.
    return value.item() if getattr(value, "shape", None) == () else value


def _described(name: str, values: list[Any]) -> Axis:
    types, key = {type(value) for value in values}, name.lower()
    numbers = values
    if types == {bool}:
        kind, numbers = "bool", [int(value) for value in values]
    elif types <= {int, float} and all(math.isfinite(v) and abs(v) < 2**53 for v in values):
        kind = "size" if types == {int} else "fp64"
    else:
        kind, key, numbers = "int32", f"{key}_index", list(range(len(values)))
    return Axis(name, key, kind, numbers, [_label_of(value) for value in values])


def _label_of(value: object) -> str:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, tuple | list):
        return "x".join(map(_label_of, value))[:60]
    return str(getattr(value, "__name__", value))[:60]


def _parameters_of(function: Callable[..., object]) -> list[str]:
    try:
        return [name[:100] for name in inspect.signature(function).parameters]
    except (TypeError, ValueError):
        return []
