"""The requests that only the reference's worker answers. All comparing is done here."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from kledger_agent.harness.checks.comparing import is_inexact
from kledger_agent.harness.checks.exact import fp32_as_fp64, in_fp64, nudged, scratch_copy
from kledger_agent.harness.checks.expected import ExpectedOutputs, Tf32Use, Traits
from kledger_agent.harness.checks.needed_inputs import needed_bytes
from kledger_agent.harness.checks.tf32 import EmulatedTf32
from kledger_agent.harness.checks.watch import set_tf32
from kledger_agent.harness.checks.weakness import weakness
from kledger_agent.harness.checks.weights import weights_of
from kledger_agent.harness.failures import Failure
from kledger_agent.harness.sources.problem import SEED
from kledger_agent.harness.tensors import (
    checksum,
    chunks,
    describe,
    dtype_name,
    map_tensors,
    outputs_in,
    select,
    tensors_in,
    to_bytes,
)
from kledger_agent.harness.timing.devices import Timed
from kledger_agent.harness.timing.work import traced, work_of
from kledger_agent.harness.worker import Answer, Worker
from kledger_agent.protocol.wire import NOTHING_FINITE, Message


class ReferenceWorker(Worker):
    """Runs the code that defines the problem, and holds what a candidate should give."""

    _expected: ExpectedOutputs | None = None

    def build(
        self, backend: str | None, mode: str, on_device: bool, vary: Message | None
    ) -> Answer:
        """Build the reference, through `torch.compile` if a backend is given."""
        answer = self._build(lambda: self._problem.build_reference(on_device), vary)
        self._eager, self._traits = self._model, Traits()
        self._keys: list[str] = []
        self._written: set[int] = set()
        if backend:
            # Only inductor takes a mode.
            chosen = None if mode == "default" else mode
            self._model = torch.compile(self._eager, backend=backend, mode=chosen)
        return answer

    def expect(self, seed: int, draw: str, first_look: Message, whole: bool) -> Answer:
        """Work out, untimed and eagerly, what the next call with this seed should give."""
        self._outputs, self._expected, self._watch_inputs = [], None, whole
        half = self._problem.precision in ("fp16", "bf16")
        rerun, repeat = partial(self._rerun, seed, draw), partial(self._inputs_repeat, seed, draw)
        tf32 = self._device.where.type == "cuda" and not half and any(self._tf32)
        self._expected = ExpectedOutputs(rerun, repeat, self._traits, half=half, tf32=tf32)
        self._watch_inputs, outputs = False, self._expected.usual
        oddities = _oddities(outputs, tensors_in(self._inputs)) if whole else []
        self._inputs = []
        return {
            "outputs": [describe(tensor) for tensor in outputs],
            "layout": {"keys": self._keys, "written": sorted(self._written)},
            "oddities": oddities,
            "varied": self._varied,
        }, to_bytes(select(outputs, first_look))

    def compare(self, part: Message, loose: float, payload: bytes = b"") -> Answer:
        """Compare a part of a candidate's outputs, with what `expect` found.

        Random elements come in `payload`, and a chunk in the shared memory.
        """
        assert self._expected
        content: bytearray | memoryview = bytearray(payload)
        if "start" in part:
            content = self._shared[: select(self._expected.usual, part)[part["output"]].nbytes]
        with self._on_one_thread():
            return self._expected.compare(part, content, loose), b""

    def differs(self, part: Message, payload: bytes) -> Answer:
        """Report whether the reference's outputs for another seed, in `payload`, differ."""
        assert self._expected
        return {"differs": self._expected.differs_from(bytearray(payload), part)}, b""

    def show_weight(self, name: str, start: int) -> Answer:
        """Send one chunk of a weight, for a candidate that initialises its own in another way."""
        weight = weights_of(self._eager)[name]
        chunk = select([weight], {"output": 0, "start": start})
        return {"dtype": dtype_name(weight.dtype)}, to_bytes(chunk)

    def find_weakness(self, seed: int) -> Answer:
        """Report whether the exact output is the same for this seed and the next few."""
        self._outputs, self._expected, self._watch_inputs = [], None, True
        return weakness(lambda step: partial(self._rerun, (seed + 4 * step) % 2**32, "own")), b""

    def compare_modes(self, seed: int) -> Answer:
        """Report whether training mode runs other operators than eval mode, or gives other outputs.

        It leaves the model in training mode.
        """
        self._outputs, self._expected, self._watch_inputs = [], None, False
        call = partial(self._rerun, seed, "own")
        outputs, operators = traced(call)
        if isinstance(self._eager, torch.nn.Module):
            self._eager.train()
        others, in_training = traced(call)
        same = operators == in_training and all(map(_close, outputs, others))
        return {"differs": not same}, b""

    def count_work(self) -> Answer:
        """Report the bytes moved and the FLOPs of one eager call of the reference."""
        self._outputs = []
        self._draw(SEED, "own")
        return work_of(self._eager, self._inputs), b""

    def count_needed_bytes(self, seed: int) -> Answer:
        """Report a lower bound on the bytes of input that affect the output."""
        self._outputs, self._expected, self._watch_inputs = [], None, False
        return {"count": needed_bytes(partial(self._rerun, seed, "own"))}, b""

    def release(self, keep_outputs: bool) -> Answer:
        """Also let go of the expected outputs, unless they are to be kept."""
        self._expected = self._expected if keep_outputs else None
        return super().release(keep_outputs)

    def _timed(self, withheld: list[torch.Tensor], flushes: int) -> Timed:
        self._expected = None
        return super()._timed(withheld, flushes)

    def _inputs_repeat(self, seed: int, draw: str) -> bool:
        """Whether a seed settles the inputs. Each side draws its own, so both rely on that."""

        def drawn() -> str:
            self._draw(seed, draw)
            inputs, self._inputs = self._inputs, []
            return repr(map_tensors(inputs, _sum_of))

        return drawn() == drawn()

    def _rerun(
        self,
        seed: int,
        draw: str,
        *,
        fp64: bool = False,
        tf32: Tf32Use = "native",
        nudge: float = 0,
        change: Callable[[list[torch.Tensor]], None] | None = None,
        stream: int = 1,
    ) -> list[torch.Tensor]:
        self._inputs = []
        torch.set_num_threads(self._threads)
        model = in_fp64(self._eager) if fp64 else scratch_copy(self._eager)
        self._draw(seed, draw, stream)
        if fp64:
            self._inputs = in_fp64(self._inputs)
        if nudge:
            self._inputs = nudged(self._inputs, nudge)
        tensors = tensors_in(self._inputs)
        if change:
            change(self._problem.must_read(tensors))
        watched = self._watch_inputs and self._problem.checks_inputs
        before = list(map(_state_of, tensors)) if watched else []
        set_tf32(*(flag and tf32 == "native" for flag in self._tf32))
        emulation = None
        if tf32 in ("rounded", "truncated"):
            emulation = EmulatedTf32(self._conditions.tf32, truncate=tf32 == "truncated")
        with fp32_as_fp64() if fp64 else emulation or nullcontext():
            result = model(*self._inputs)
        self._written |= {i for i, state in enumerate(before) if state != _state_of(tensors[i])}
        try:
            self._keys, outputs = outputs_in(result, [])
        except Failure as failure:
            raise Failure("form", str(failure)) from None
        return outputs + [tensors[index] for index in sorted(self._written)]


def _close(one: torch.Tensor, other: torch.Tensor) -> bool:
    pairs = zip(chunks(one), chunks(other), strict=True)
    return all(torch.allclose(*pair, 1e-3, 1e-5, equal_nan=True) for pair in pairs)


def _sum_of(tensor: torch.Tensor) -> Any:
    return checksum(tensor) if tensor.layout == torch.strided else None


def _state_of(tensor: torch.Tensor) -> object:
    """A value that changes when a tensor is written. Its version misses writes through `.data`."""
    return tensor._version, _sum_of(tensor)


def _oddities(outputs: list[torch.Tensor], inputs: list[torch.Tensor]) -> list[str]:
    """What would put a varied draw outside the problem, unless its own draws have it too."""
    found, finite = set(), False
    for side, tensors in (("outputs", outputs), ("inputs", inputs)):
        for chunk in (c for t in tensors if t.layout == torch.strided for c in chunks(t)):
            wide = chunk.abs() if chunk.is_complex() else chunk
            wide = wide if wide.dtype == torch.float64 else wide.float()
            low, high = (float(bound) for bound in wide.aminmax())
            if side == "inputs" and low < 0 and not is_inexact(chunk):
                found.add("negative integers in its inputs")
            if math.isfinite(low) and math.isfinite(high):
                finite |= side == "outputs"
                continue
            finite |= side == "outputs" and bool(wide.isfinite().any())
            kinds = {"NaN": wide.isnan(), "infinity": wide.isinf()}
            found |= {f"{name} in its {side}" for name, where in kinds.items() if where.any()}
    return sorted(found if finite else found | {NOTHING_FINITE})
