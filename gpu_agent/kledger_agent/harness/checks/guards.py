"""Finding writes outside a tensor, by guard bytes around all that a call could write to."""

import gc
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from kledger_agent.harness.checks.cases import Call, TrialEnded
from kledger_agent.harness.tensors import (
    OperatorMode,
    bytes_of,
    dtype_name,
    has_memory,
    map_tensors,
    tensors_in,
)

# A multiple of any alignment. As floats the bytes are tiny, so that reading them does no harm.
_GUARD_BYTES, _PATTERN = 4096, 0xA5


def call_with_guards(call: Call) -> None:
    """End as wrong if the call changes a guard byte."""
    guards = _Guards()
    inputs = list(filter(has_memory, tensors_in(call.inputs)))
    # Wherever the candidate keeps them. The originals stay, since it may have their addresses.
    alive = (one for one in gc.get_objects() if type(one) is torch.Tensor and has_memory(one))
    kept = [(one, one.data) for one in alive if not any(one is given for given in inputs)]
    guards.replace(inputs, "an input")
    try:
        guards.replace([tensor for tensor, _ in kept], "a tensor that it keeps")
        with guards:
            call.plain()
    finally:
        for tensor, original in kept:
            tensor.data = original
    guards.inspect(everything=True)
    if guards.fault:
        raise TrialEnded("wrong", guards.fault)


@dataclass(frozen=True)
class _Guarded:
    whole: torch.Tensor
    inner: StorageWeakRef
    held: bool
    """Whether the guards held the pattern at first. Otherwise they can show no write."""
    name: str


class _Guards(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self._guarded: list[_Guarded] = []
        self.fault: str | None = None

    def on_operator(self, operator: Any, args: Any, kwargs: Any) -> object:
        result = operator(*args, **kwargs)
        if any(one.alias_info for one in operator._schema.returns) or kwargs.get("pin_memory"):
            return result
        self.inspect(everything=False)
        return map_tensors(result, lambda new: self.around(new, "a tensor that it allocated"))

    def replace(self, tensors: list[torch.Tensor], role: str) -> None:
        """Move tensors between guards. Views of one storage stay views of one."""
        by_storage = defaultdict(list)
        for tensor in tensors:
            by_storage[tensor.untyped_storage().data_ptr()].append(tensor)
        for views in by_storage.values():
            storage = self.around(views[0].data, role).untyped_storage()
            for view in views:
                view.data = _like(view, storage)

    def around(self, tensor: torch.Tensor, role: str) -> torch.Tensor:
        """A copy of a tensor, whose storage begins and ends at guard bytes."""
        if type(tensor) is not torch.Tensor or not has_memory(tensor) or tensor.is_quantized:
            return tensor
        content = bytes_of(tensor)
        whole = content.new_full([len(content) + 2 * _GUARD_BYTES], _PATTERN)
        whole[_GUARD_BYTES:-_GUARD_BYTES] = content
        inner = whole.untyped_storage()[_GUARD_BYTES : _GUARD_BYTES + len(content)]
        name = f"{role}, {dtype_name(tensor.dtype)} {list(tensor.shape)}"
        reference = StorageWeakRef(inner)  # type: ignore[no-untyped-call]
        self._guarded.append(
            _Guarded(whole, reference, bool((_ends_of(whole) == _PATTERN).all()), name)
        )
        return _like(tensor, inner)

    def inspect(self, *, everything: bool) -> None:
        """Check and free the guards of tensors that are gone, or of all."""
        kept = []
        for one in self._guarded:
            if not (everything or one.inner.expired()):  # type: ignore[no-untyped-call]
                kept.append(one)
                continue
            changed = (_ends_of(one.whole) != _PATTERN).sum(1).tolist()
            for place, count in zip(("before the start", "past the end"), changed, strict=True):
                if count and one.held and not self.fault:
                    self.fault = f"wrote {place} of {one.name} (bytes changed: {count})"
        self._guarded = kept


def _like(tensor: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    view = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(storage, *view)


def _ends_of(whole: torch.Tensor) -> torch.Tensor:
    """A copy of both guards, on the host."""
    return torch.stack([whole[:_GUARD_BYTES].cpu(), whole[-_GUARD_BYTES:].cpu()])
