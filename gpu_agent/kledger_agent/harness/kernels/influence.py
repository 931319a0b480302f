"""Whether what a candidate's own kernels write reaches its output.

Memory that has changed since the last of torch's operators wrote it was written by other code. That
holds however the code was launched.
"""

import ctypes
import re
from collections.abc import Callable
from typing import Any

import torch

from kledger_agent.harness.kernels.listing import TORCH_NAMESPACES, OwnCall, intercepting_ctypes
from kledger_agent.harness.tensors import (
    OperatorMode,
    checksum,
    has_memory,
    is_castable,
    map_tensors,
    size_of,
    tensors_in,
)

Prepare = Callable[[], tuple[Callable[[], object], list[torch.Tensor]]]
"""Gives the same call each time, with the inputs and weights that it starts from."""

_OVERWRITING = ("copy_", "fill_", "zero_")
# A function that returns a pointer cannot be left out.
_PLAIN_RESULTS = (None, ctypes.c_int, ctypes.c_float, ctypes.c_double, ctypes.c_bool)
# As pybind11 documents a function. Where the number goes cannot be followed.
_RETURNS_A_NUMBER = re.compile(r"\) -> (float|int|bool)\b")


def own_result_is_used(prepare: Prepare, seen: list[OwnCall]) -> bool:
    """Find that out by one or two calls. `seen` are those of an earlier call, on other inputs.

    Calls through ctypes are left out, to see whether the outputs change. Otherwise an output may
    come straight from other code, or change when torch gets wrong values for what that wrote.
    """
    (call, known), functions = prepare(), [function for function, _ in seen]
    if functions and all(getattr(one, "restype", object) in _PLAIN_RESULTS for one in functions):
        # Each gives its earlier result, which may be a status.
        results = {id(function): result for function, result in seen}
        with intercepting_ctypes(lambda f, real: results[id(f)] if id(f) in results else real()):
            outputs = tensors_in(call())
    elif any(_RETURNS_A_NUMBER.search(one.__doc__ or "") for one in functions):
        return True
    else:
        with _Spoiling(known) as mode:
            outputs = tensors_in(call())
        if any(map(mode.is_foreign, outputs)):
            return True
        if not mode.has_spoilt:
            return False
    changed = [checksum(tensor.clone()) for tensor in outputs]
    del call, known, outputs
    return changed != [checksum(tensor.clone()) for tensor in tensors_in(prepare()[0]())]


class _Spoiling(OperatorMode):
    def __init__(self, known: list[torch.Tensor]) -> None:
        super().__init__()
        self._sums: dict[int, object] = {}
        self.has_spoilt = False
        for tensor in known:
            self._note(tensor)

    def is_foreign(self, tensor: torch.Tensor) -> bool:
        """Whether something other than torch has written its storage."""
        return has_memory(tensor) and self._sums.get(_address(tensor)) != checksum(tensor)[3:]

    def on_operator(self, operator: Any, args: Any, kwargs: Any) -> object:
        if operator.is_view or operator.namespace not in TORCH_NAMESPACES:
            return operator(*args, **kwargs)
        stated = operator._schema.arguments
        given = dict(zip((one.name for one in stated), args, strict=False)) | kwargs
        writable = {one.name for one in stated if one.alias_info and one.alias_info.is_write}
        written = tensors_in([given[name] for name in writable & given.keys()])
        overwrites = operator.overloadpacket.__name__ in _OVERWRITING or bool(writable & {*kwargs})
        kept = {
            _address(t) for t in written if self.is_foreign(t) and not (overwrites and _fills(t))
        }
        values = [
            v if name in writable else map_tensors(v, self._spoilt) for name, v in given.items()
        ]
        result = operator(
            *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
        )
        for tensor in filter(has_memory, tensors_in([result, written])):
            if _address(tensor) not in kept:
                self._note(tensor)
        return result

    def _note(self, tensor: torch.Tensor) -> None:
        if has_memory(tensor):
            self._sums[_address(tensor)] = checksum(tensor)[3:]

    def _spoilt(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self.is_foreign(tensor):
            return tensor
        self.has_spoilt = True
        # Floats change in sign, size and order. Zero is a valid index.
        return 1 - 1.5 * tensor if is_castable(tensor) else torch.zeros_like(tensor)


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _fills(tensor: torch.Tensor) -> bool:
    return size_of([tensor]) == tensor.untyped_storage().nbytes()
