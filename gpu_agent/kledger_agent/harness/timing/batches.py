"""The child's part in timing a batch of calls on a CPU. See `measuring/timing/batches.py`."""

import ctypes
import io
import os
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from kledger_agent.harness.checks.gradients import Step
from kledger_agent.harness.tensors import describe, outputs_in, tensors_in, without_hooks
from kledger_agent.protocol.messages import DrawnBatch, Layout, OutputForm, TimedBatch
from kledger_agent.protocol.shared_memory import SharedMemory
from kledger_domain.conditions import Pass

Arguments = list[Any]

_ALIGNMENT = 64  # As in torch's own allocator.
_LIBC = ctypes.CDLL(None)
_LIBC.memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


class PrivateInputs:
    """A batch's inputs in the reference's own memory, with a place for each in the shared one."""

    def __init__(self, calls: list[Arguments], shared: SharedMemory, passes: Pass) -> None:
        """Unless the pass is `forward`, each call's last argument is its upstream gradients."""
        self._storages: dict[int, tuple[torch.UntypedStorage, int]] = {}
        self.calls, self._shared, self._size = calls, shared, 0
        pickler = pickle.Pickler(content := io.BytesIO())
        pickler.persistent_id = self._place_of  # type: ignore[method-assign]
        try:
            pickler.dump(calls)
        except (pickle.PicklingError, AttributeError, TypeError):
            content.truncate(0)
        core, alone = _LIBC.sched_getcpu(), passes == "backward"
        self.drawn = DrawnBatch(content.getvalue() or None, self._size, core, forward_first=alone)
        upstream = [] if passes == "forward" else tensors_in([call[-1] for call in calls])
        self._upstream = self._storages.keys() & {t.untyped_storage().data_ptr() for t in upstream}
        self._inputs = self._storages.keys() - self._upstream

    def publish(self, *, inputs: bool, upstream: bool) -> None:
        """Copy the values of either kind, on the core that will read them."""
        cores = _move_to(self.drawn.core)
        for copy in self._copies(self._inputs) * inputs + self._copies(self._upstream) * upstream:
            ctypes.memmove(*copy)
        os.sched_setaffinity(0, cores)

    def were_changed(self) -> bool:
        """Whether the shared inputs differ from the originals. Upstream gradients may."""
        return any(_LIBC.memcmp(*copy) for copy in self._copies(self._inputs))

    def _copies(self, addresses: set[int]) -> list[tuple[int, int, int]]:
        if not self._size:
            return []
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._shared.inputs(self._size)))
        chosen = (place for address, place in self._storages.items() if address in addresses)
        return [(start + at, own.data_ptr(), own.nbytes()) for own, at in chosen]

    def _place_of(self, value: object) -> object:
        """What stands for a tensor in the pickle. Views of one storage stay views of one."""
        if type(value) is not torch.Tensor or not (_is_plain(value) and value.numel()):
            return None
        storage = value.untyped_storage()
        if storage.data_ptr() not in self._storages:
            self._storages[storage.data_ptr()] = storage, self._size
            self._size += -(-storage.nbytes() // _ALIGNMENT) * _ALIGNMENT
        view = value.storage_offset(), tuple(value.shape), value.stride()
        at = self._storages[storage.data_ptr()][1]
        return at, storage.nbytes(), value.dtype, view, value.requires_grad


def shared_arguments(drawn: DrawnBatch, shared: SharedMemory) -> list[Arguments] | None:
    """The arguments of each call, with tensors in the shared memory. None if unpickling fails."""
    memory, storages = shared.inputs(drawn.size), {}

    def tensor_at(place: Any) -> torch.Tensor:
        at, size, dtype, view, requires_grad = place
        if at not in storages:
            content = torch.frombuffer(memory, dtype=torch.uint8, count=size, offset=at)
            storages[at] = content.untyped_storage()
        tensor: torch.Tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storages[at], *view)
        return tensor.requires_grad_(requires_grad)

    unpickler = pickle.Unpickler(io.BytesIO(drawn.arguments or b""))
    unpickler.persistent_load = tensor_at  # type: ignore[method-assign]
    with suppress(Exception), without_hooks():
        return list(unpickler.load())
    return None


class Batch:
    """Calls that are ready to be made. Until then, this thread stays on the given core."""

    def __init__(self, model: Callable[..., object], calls: list[Arguments], core: int) -> None:
        self._step = step = model if isinstance(model, Step) else None
        self._model, self._calls, self._cores = model, calls, _move_to(core)
        if step:
            self._model = lambda *given: step.backward(step.forward(*given[:-1]), given[-1])
        self.outputs: list[list[torch.Tensor]] = []
        """For each call, what it returned, and then the inputs that the reference writes."""

    def run_forward(self) -> None:
        """Run every call's forward pass, and leave only its backward pass to be timed."""
        step = self._step
        assert step
        graphs = iter([step.forward(*arguments[:-1]) for arguments in self._calls])
        self._model = lambda *given: step.backward(next(graphs), given[-1])

    def time(self, layout: Layout, copy_outputs: bool) -> TimedBatch:
        """Make the calls. The parent times this whole method, so it does little else."""
        # Threads that a call starts would otherwise be bound to this core too.
        os.sched_setaffinity(0, self._cores)
        model, clock, results, ns = self._model, time.perf_counter_ns, [], 0
        for arguments in self._calls:
            start = clock()
            result = model(*arguments)
            if copy_outputs:
                result = [tensor.clone() for tensor in _dense(result, layout)]
            ns += clock() - start
            results.append(result)
        with without_hooks():
            start = clock()
            self.outputs = [_dense(result, layout) for result in results]
            # Making a sparse or lazily conjugated tensor dense is work that the call has put off.
            if not all(map(_is_plain, tensors_in(results[0]))):
                ns += clock() - start
            for index in layout.written:
                for outputs, arguments in zip(self.outputs, self._calls, strict=True):
                    outputs.append(tensors_in(arguments)[index])
            return TimedBatch(ns, *_locate(self.outputs))


def _move_to(core: int) -> set[int]:
    """Bind this thread to a core if it may run there, and return the cores that it had."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores & {core} or cores)
    return cores


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements can be read straight from its memory."""
    is_lazy = tensor.is_conj() or tensor.is_neg()
    return tensor.layout is torch.strided and not (is_lazy or tensor.is_quantized)


def _dense(result: object, layout: Layout) -> list[torch.Tensor]:
    """A call's outputs as `outputs_in` gives them, but far sooner for the usual results."""
    flat: Any = result if type(result) in (tuple, list) else (result,)
    for leaf in flat:
        if type(leaf) is not torch.Tensor or not _is_plain(leaf):
            break
    else:
        return list(flat)
    return [tensor.resolve_conj().resolve_neg() for tensor in outputs_in(result, layout.keys)[1]]


def _locate(calls: list[list[torch.Tensor]]) -> tuple[list[list[OutputForm]], list[list[int]]]:
    known: dict[object, int] = {}
    forms: list[list[OutputForm]] = []
    places = []
    for outputs in calls:
        key = tuple([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in outputs])
        if (index := known.setdefault(key, len(known))) == len(forms):
            forms.append([OutputForm(describe(t), list(t.stride()), t.itemsize) for t in outputs])
        places.append([index, *[tensor.data_ptr() for tensor in outputs]])
    return forms, places
