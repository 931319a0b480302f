"""Finding writes outside a tensor, by guard bytes around the inputs and what a call allocates."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from kledger_agent.harness.checks.cases import Call, TrialEnded
from kledger_agent.harness.tensors import OperatorMode, bytes_of, dtype_name, map_tensors

# A multiple of any alignment. As floats the bytes are tiny, so that reading them does no harm.
_GUARD_BYTES, _PATTERN = 4096, 0xA5
# The operators that give a kernel something to write into.
_ALLOCATING = {"clone", "_to_copy", "empty_strided", "new_empty_strided"} | {
    form.format(kind)
    for kind in ("empty", "zeros", "ones", "full")
    for form in ("{}", "{}_like", "new_{}")
}


def call_with_guards(call: Call) -> None:
    """End as wrong if the call changes a guard byte."""
    if call.is_reference:
        return
    guards = _Guards()
    call.inputs[:] = map_tensors(call.inputs, lambda tensor: guards.around(tensor, "an input"))
    with guards:
        call.plain()
    guards.inspect(everything=True)
    if guards.fault:
        raise TrialEnded("wrong", guards.fault)


@dataclass(frozen=True)
class _Guarded:
    whole: torch.Tensor
    inner: StorageWeakRef
    name: str


class _Guards(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self._guarded: list[_Guarded] = []
        self.fault: str | None = None

    def on_operator(self, operator: Any, args: Any, kwargs: Any) -> object:
        result = operator(*args, **kwargs)
        allocates = operator.overloadpacket.__name__ in _ALLOCATING and "out" not in kwargs
        if not (allocates and type(result) is torch.Tensor) or kwargs.get("pin_memory"):
            return result
        self.inspect(everything=False)
        return self.around(result, "a tensor that it allocated")

    def around(self, tensor: torch.Tensor, role: str) -> torch.Tensor:
        """A copy of a tensor, whose storage begins and ends at guard bytes."""
        if tensor.layout != torch.strided or not tensor.numel() or tensor.is_meta:
            return tensor
        content = bytes_of(tensor)
        whole = content.new_full([len(content) + 2 * _GUARD_BYTES], _PATTERN)
        whole[_GUARD_BYTES:-_GUARD_BYTES] = content
        inner = whole.untyped_storage()[_GUARD_BYTES : _GUARD_BYTES + len(content)]
        name = f"{role}, {dtype_name(tensor.dtype)} {list(tensor.shape)}"
        self._guarded.append(_Guarded(whole, StorageWeakRef(inner), name))  # type: ignore[no-untyped-call]
        view = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(inner, *view)

    def inspect(self, *, everything: bool) -> None:
        """Check and free the guards of tensors that are gone, or of all."""
        kept = []
        for one in self._guarded:
            if not (everything or one.inner.expired()):  # type: ignore[no-untyped-call]
                kept.append(one)
                continue
            before, after = one.whole[:_GUARD_BYTES], one.whole[-_GUARD_BYTES:]
            for place, guard in (("before the start", before), ("past the end", after)):
                if count := int((guard != _PATTERN).sum()):
                    self.fault = self.fault or f"wrote {count} bytes {place} of {one.name}"
        self._guarded = kept
