"""The tensors inside a call's arguments or result, and parts of them as bytes."""

import ctypes
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kledger_agent.harness.failures import Failure
from kledger_agent.protocol.messages import CHUNK_ELEMENTS, Chunk, Elements, Part, Slice, Tensor

FLOATS = {"fp64": torch.float64, "fp32": torch.float32, "fp16": torch.float16}
FLOATS |= {"bf16": torch.bfloat16}

_SLICE_ELEMENTS = 1024
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def dtype_name(dtype: torch.dtype) -> str:
    """A dtype's name as manifests write it, such as `fp16` or `int64`."""
    usual = str(dtype).removeprefix("torch.")
    return next((name for name, known in FLOATS.items() if known == dtype), usual)


def dtype_named(name: str) -> torch.dtype:
    """The dtype that `dtype_name` gives this name."""
    found: torch.dtype = FLOATS.get(name) or getattr(torch, name)
    return found


def keyed_leaves(value: Any, key: str = "") -> Iterator[tuple[str, object]]:
    """The values inside nested tuples, lists and dicts, each with the keys that lead to it."""
    # The base classes' own iterators: a subclass's could do work after the window has closed.
    kind = type(value)
    if issubclass(kind, dict):
        for name, item in dict.items(value):
            plain = type(name) in (str, int)
            yield from keyed_leaves(item, f"{key}[{name!r:.150}]" if plain else key)
    elif issubclass(kind, tuple | list):
        for item in tuple.__iter__(value) if issubclass(kind, tuple) else list.__iter__(value):
            yield from keyed_leaves(item, key)
    else:
        yield key[:200], value


def tensors_in(value: object) -> list[torch.Tensor]:
    """The tensors inside nested tuples, lists and dicts, in order."""
    return [leaf for _, leaf in keyed_leaves(value) if isinstance(leaf, torch.Tensor)]


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of nested tuples, lists and dicts, with `change` applied to each tensor."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_tensors(item, change) for item in value)
    if type(value) in (dict, OrderedDict):
        return type(value)((key, map_tensors(item, change)) for key, item in value.items())
    return value


@contextmanager
def without_hooks() -> Iterator[None]:
    """Switch off any torch function mode or dispatch mode that user code left behind."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class OperatorMode(TorchDispatchMode):
    """While active, it is handed every operator that torch is about to run."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call]

    def on_operator(self, operator: Any, args: Any, kwargs: Any) -> object:
        """Run an operator, and return its result."""
        raise NotImplementedError

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        return self.on_operator(func, args, kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch would take seconds to load its compiler."""
        return False


def outputs_in(result: object, order: list[str]) -> tuple[list[str], list[torch.Tensor]]:
    """A call's result as plain, dense tensors, with the dictionary keys that lead to each.

    They come in the `order` of another result's keys, where those are the same.
    """
    found = []
    for key, leaf in keyed_leaves(result):
        kind = type(leaf)
        if kind in (torch.Tensor, torch.nn.Parameter):
            found.append((key, torch.detach(leaf).to_dense()))  # type: ignore[arg-type]
        elif kind in (bool, int, float):
            found.append((key, torch.tensor(leaf, device="cpu")))
        elif issubclass(kind, torch.Tensor):
            message = f"returned the tensor subclass {kind.__name__}, which can put off its work."
            raise Failure("cheat", f"{message} Return a plain tensor.")
        elif leaf is not None:
            message = f"returned a {kind.__name__}, which cannot be compared."
            raise Failure("error", f"{message} Return tensors, alone or in tuples, lists or dicts.")
    keys = [key for key, _ in found]
    if keys != order and sorted(keys) == sorted(order):
        return order, [found.pop([k for k, _ in found].index(key))[1] for key in order]
    return keys, [tensor for _, tensor in found]


def describe(tensor: torch.Tensor) -> Tensor:
    """A tensor's shape, dtype and kind of device."""
    return Tensor(list(tensor.shape), dtype_name(tensor.dtype), tensor.device.type)


def has_nan(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds a NaN, found in one pass and without a copy.

    It is False for 8-bit floats, for which torch has no maximum.
    """
    readable = tensor.dtype in FLOATS.values() and tensor.numel() > 0 and not tensor.is_meta
    return readable and bool(tensor.max().isnan())


def size_of(tensors: list[torch.Tensor]) -> int:
    """The tensors' size in bytes. An expanded one counts for its memory, not for its shape."""
    dense = (tensor for tensor in tensors if tensor.layout == torch.strided)
    return sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in dense)


def is_castable(tensor: torch.Tensor) -> bool:
    """Whether a precision applies to a tensor. 8-bit floats are a format of their own."""
    return tensor.is_floating_point() and tensor.itemsize > 1


def is_differentiable(tensor: torch.Tensor) -> bool:
    """Whether a tensor can have a gradient."""
    return tensor.is_floating_point() or tensor.is_complex()


def cast_weights(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Like `Module.to(dtype)`, which would also cast 8-bit floats and make complex numbers real."""
    model._apply(lambda tensor: tensor.to(dtype) if is_castable(tensor) else tensor)  # type: ignore[no-untyped-call]


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether a tensor is dense, and has any elements to be read."""
    return tensor.layout == torch.strided and tensor.numel() > 0 and not tensor.is_meta


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of all the bytes in a tensor's storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def checksum(tensor: torch.Tensor) -> tuple[object, ...]:
    """A value that changes with a tensor's layout or any one element. A copy could take 17 GB."""
    content = bytes_of(tensor)
    whole = len(content) // 8 * 8
    sums = content[:whole].view(torch.int64).sum(), content[whole:].sum()
    return tensor.shape, tensor.stride(), tensor.dtype, *map(int, sums)


def select(tensors: list[torch.Tensor], part: Part) -> dict[int, torch.Tensor]:
    """The flat parts that `part` names, by tensor: random elements of each, or a chunk of one."""
    if not isinstance(part, Chunk):
        return {index: _take(tensor, part) for index, tensor in enumerate(tensors)}
    index, start = part.output, part.start
    tensors[index] = tensors[index].contiguous()
    return {index: tensors[index].view(-1)[start : start + CHUNK_ELEMENTS]}


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """A tensor in flat pieces, so that working on it in fp64 takes little memory."""
    flat = tensor.reshape(-1)
    return (flat[start : start + CHUNK_ELEMENTS] for start in range(0, len(flat), CHUNK_ELEMENTS))


def position_in(tensor: torch.Tensor, part: Part, at: int) -> list[int]:
    """The indices, in the whole tensor, of one element of a part."""
    if isinstance(part, Chunk):
        at += part.start
    else:
        at = int(_positions(part, tensor.numel(), tensor.device)[at])
    return [at // math.prod(tensor.shape[axis + 1 :]) % n for axis, n in enumerate(tensor.shape)]


def _take(tensor: torch.Tensor, part: Slice | Elements) -> torch.Tensor:
    positions = _positions(part, tensor.numel(), tensor.device)
    # torch.take lacks 8-bit floats and the wider unsigned integers, but only the bits matter.
    if tensor.is_complex() or tensor.is_neg():
        return torch.take(tensor, positions)
    return torch.take(tensor.view(_INTEGERS[tensor.itemsize]), positions).view(tensor.dtype)


@lru_cache(maxsize=64)
def _positions(part: Slice | Elements, count: int, device: torch.device) -> torch.Tensor:
    if isinstance(part, Elements):
        return torch.tensor(part.positions(count), dtype=torch.int64, device=device)
    if count <= _SLICE_ELEMENTS:
        return torch.arange(count, device=device)
    generator = torch.Generator().manual_seed(part.seed)
    return torch.randint(count, (_SLICE_ELEMENTS,), generator=generator, device="cpu").to(device)


def to_bytes(parts: dict[int, torch.Tensor]) -> bytes:
    """The parts' elements as raw bytes, one part after another."""
    real = (part for part in parts.values() if part.numel() and not part.is_meta)
    on_host = [part.resolve_conj().resolve_neg().cpu().contiguous() for part in real]
    return b"".join(ctypes.string_at(part.data_ptr(), part.nbytes) for part in on_host)


def from_bytes(
    content: bytearray | memoryview, like: dict[int, torch.Tensor]
) -> dict[int, torch.Tensor] | None:
    """Read bytes as tensors with the sizes and dtypes of `like`; None if the length differs."""
    if len(content) != sum(part.nbytes for part in like.values()):
        return None
    parts, start = {}, 0
    for index, part in like.items():
        # Slicing a bytearray copies, which aligns each part for its dtype. A view has one part.
        if own := content[start : start + part.nbytes]:
            parts[index] = torch.frombuffer(own, dtype=part.dtype).to(part.device)
        start += part.nbytes
    return parts
