"""The requests that only the reference's worker answers. `protocol/requests.py` describes them."""

import gc
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from kledger_agent.harness.checks.cases import TrialEnded
from kledger_agent.harness.checks.comparing import is_inexact
from kledger_agent.harness.checks.exact import (
    fp32_as_fp64,
    in_fp64,
    nudged,
    saved_off_by,
    scratch_copy,
)
from kledger_agent.harness.checks.expected import ExpectedOutputs, ReferenceRun, Tf32Use
from kledger_agent.harness.checks.gradients import Step
from kledger_agent.harness.checks.needed_inputs import needed_bytes
from kledger_agent.harness.checks.parameters import describe_parameters
from kledger_agent.harness.checks.tf32 import EmulatedTf32
from kledger_agent.harness.checks.trials import TRIALS
from kledger_agent.harness.checks.watch import set_tf32
from kledger_agent.harness.checks.weakness import weakness
from kledger_agent.harness.checks.weights import weights_of
from kledger_agent.harness.failures import Failure
from kledger_agent.harness.sources.module import ModuleProblem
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
from kledger_agent.harness.timing.batches import PrivateInputs
from kledger_agent.harness.timing.work import traced, work_of
from kledger_agent.harness.worker import Worker
from kledger_agent.protocol.messages import (
    GRADIENT_KEY,
    NEGATIVE_INTEGERS,
    Chunk,
    Compared,
    DrawnBatch,
    Expected,
    Inputs,
    Layout,
    Memory,
    Part,
    Slice,
    Traits,
    TrialSpec,
    Weight,
    WorkCounts,
)
from kledger_agent.protocol.requests import ReferenceSide
from kledger_agent.protocol.shared_memory import SharedMemory
from kledger_domain.conditions import Tf32

_NO_TF32 = Tf32(matmul=False, cudnn=False)


class ReferenceWorker(Worker, ReferenceSide):
    """Runs the code that defines the problem, and holds what a candidate should give."""

    _is_reference = True

    def __init__(self, shared: SharedMemory) -> None:
        super().__init__(shared)
        self._expected: ExpectedOutputs | None = None
        self._traits, self._layout = Traits(), Layout()
        self._private: PrivateInputs | None = None

    def list_trials(self) -> list[TrialSpec]:
        specs = []
        for name, trial in TRIALS.items():
            if trial.with_backward == (self._pass == "forward"):
                continue
            fixed = trial.changes_sizes and self._problem.has_fixed_sizes
            cases = [] if fixed else [case.words for case in trial.cases_for(self._described)]
            specs.append(TrialSpec(name, cases, trial.general, trial.compares, trial.tolerance))
        return specs

    def expect(self, inputs: Inputs, first_slice: Slice, whole: bool) -> Expected:
        self._forget_outputs()
        self._private = None if whole else self._private
        half = self._problem.precision in ("fp16", "bf16")
        tf32 = self._device.where.type == "cuda" and not half and self._conditions.tf32 != _NO_TF32
        run, repeat = partial(self._run, inputs), partial(self._inputs_repeat, inputs)
        try:
            outputs = run(note_writes=whole)
        except TrialEnded as end:
            return Expected([], self._layout, b"", [], False, end.ended.detail)
        finite_only = inputs.trial in TRIALS and TRIALS[inputs.trial].finite_only
        gradients = [n for n, key in enumerate(self._layout.keys) if key.startswith(GRADIENT_KEY)]
        self._expected = ExpectedOutputs(
            outputs,
            run,
            repeat,
            self._traits,
            half=half,
            tf32=tf32,
            finite_only=finite_only,
            gradients=gradients,
        )
        oddities, finite = _oddities(outputs, tensors_in(self._inputs)) if whole else ([], True)
        self._inputs, seen = [], to_bytes(select(outputs, first_slice))
        described = [describe(tensor) for tensor in outputs]
        return Expected(described, self._layout, seen, oddities, finite, None, self._notes.missing)

    def compare(self, part: Part, content: bytes | None, loose: float) -> tuple[Compared, Traits]:
        assert self._expected
        size = sum(one.nbytes for one in select(self._expected.usual, part).values())
        with self._on_one_thread():
            given = self._shared.chunk[:size] if content is None else bytearray(content)
            return self._expected.compare(part, given, loose), self._traits

    def doubt_expected(self) -> str | None:
        assert self._expected
        return self._expected.doubt()

    def draw_batch(self, seeds: list[int]) -> DrawnBatch:
        self._forget_outputs()
        self._inputs, self._private = [], None
        calls = list(map(self._batch_arguments, seeds))
        self._private = PrivateInputs(calls, self._shared, self._pass)
        return self._private.drawn

    def publish_batch(self) -> None:
        assert self._private
        self._private.publish(inputs=not self._private.drawn.forward_first, upstream=True)

    def publish_forward_inputs(self) -> None:
        assert self._private
        self._private.publish(inputs=True, upstream=False)

    def batch_was_changed(self) -> bool:
        assert self._private
        counts = self._problem.checks_inputs and not self._layout.written
        return counts and self._private.were_changed()

    def differs(self, part: Slice, other: bytes) -> bool:
        assert self._expected
        return self._expected.differs_from(bytearray(other), part)

    def trained_parameters(self) -> list[Weight]:
        return describe_parameters(self._eager)

    def show_weight(self, name: str, start: int) -> tuple[str, bytes]:
        weight = weights_of(self._eager)[name]
        return dtype_name(weight.dtype), to_bytes(select([weight], Chunk(0, start)))

    def find_weakness(self, seed: int) -> tuple[bool, str | None]:
        self._forget_outputs()

        def run_for(n: int) -> ReferenceRun:
            inputs = Inputs((seed + 4 * n) % 2**32, upstream_seed=seed)
            return partial(self._run, inputs, note_writes=True)

        return weakness(run_for)

    def compare_modes(self, seed: int) -> bool:
        self._forget_outputs()
        outputs, operators = traced(call := partial(self._run, Inputs(seed)))
        if isinstance(self._eager, torch.nn.Module):
            self._eager.train()
        others, in_training = traced(call)
        return operators != in_training or not all(map(_close, outputs, others))

    def count_work(self) -> WorkCounts:
        self._forget_outputs()
        self._generate(Inputs(SEED))
        return work_of(self._eager, self._inputs, self._timed_part(self._eager))

    def count_needed_bytes(self, seed: int) -> int:
        self._forget_outputs()
        return needed_bytes(partial(self._run, Inputs(seed)))

    def release(self, keep_outputs: bool) -> Memory:
        self._expected = self._expected if keep_outputs else None
        return super().release(keep_outputs)

    def retire(self) -> int | None:
        assert isinstance(self._problem, ModuleProblem)
        if self._problem.has_changed():
            return None
        device = self._device
        vars(self).clear()
        gc.collect()
        device.release()
        dynamo = sys.modules.get("torch._dynamo.utils")
        return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0

    def _forget_outputs(self) -> None:
        super()._forget_outputs()
        self._expected = None

    def _inputs_repeat(self, inputs: Inputs) -> bool:
        """Whether a seed determines the inputs. Each side generates its own, and relies on that."""

        def checksums() -> str:
            self._generate(inputs)
            generated, self._inputs = self._inputs, []
            return repr(map_tensors(generated, _sum_of))

        return checksums() == checksums()

    def _run(
        self,
        inputs: Inputs,
        *,
        fp64: bool = False,
        tf32: Tf32Use = "native",
        nudge: float = 0,
        alike: bool = False,
        saved: float = 0,
        stream: int = 1,
        note_writes: bool = False,
        change: Callable[[list[torch.Tensor]], None] | None = None,
    ) -> list[torch.Tensor]:
        """Call a copy of the reference, so that the model's own state stays as it is."""
        self._inputs, allowed = [], self._conditions.tf32
        torch.set_num_threads(self._threads)
        model = in_fp64(self._eager) if fp64 else scratch_copy(self._eager)
        before_it = self._private.calls[: inputs.earlier] if self._private else []
        earlier = map_tensors(before_it, torch.clone)
        self._generate(inputs, stream)
        if fp64:
            earlier, self._inputs = in_fp64(earlier), in_fp64(self._inputs)
        if nudge:
            self._inputs = nudged(self._inputs, nudge, alike=alike)
        tensors = tensors_in(self._inputs)
        if change:
            change(self._problem.must_read(tensors))
        before = (
            list(map(_state_of, tensors)) if note_writes and self._problem.checks_inputs else []
        )
        set_tf32(allowed if tf32 == "native" else _NO_TF32)
        emulation = None
        if tf32 in ("rounded", "truncated"):
            emulation = EmulatedTf32(allowed, truncate=tf32 == "truncated")
        rounding = saved_off_by(saved) if saved else nullcontext()
        with fp32_as_fp64() if fp64 else emulation or nullcontext(), rounding:
            for arguments in earlier:
                run = self._runner(model, inputs, ready=False)
                run(*arguments[:-1] if isinstance(run, Step) else arguments)
            result = self._call_of(model, inputs, self._layout, stream, in_fp64 if fp64 else list)()
        written = {i for i, state in enumerate(before) if state != _state_of(tensors[i])}
        try:
            keys, outputs = outputs_in(result, [])
        except Failure as failure:
            raise Failure("form", str(failure)) from None
        self._layout = Layout(keys, sorted(written.union(self._layout.written)))
        return outputs + [tensors[index] for index in self._layout.written]


def _close(one: torch.Tensor, other: torch.Tensor) -> bool:
    pairs = zip(chunks(one), chunks(other), strict=True)
    return all(torch.allclose(*pair, 1e-3, 1e-5, equal_nan=True) for pair in pairs)


def _sum_of(tensor: torch.Tensor) -> Any:
    return checksum(tensor) if tensor.layout == torch.strided else None


def _state_of(tensor: torch.Tensor) -> object:
    """A value that changes when a tensor is written. Its version misses writes through `.data`."""
    return tensor._version, _sum_of(tensor)


def _oddities(outputs: list[torch.Tensor], inputs: list[torch.Tensor]) -> tuple[list[str], bool]:
    """Signs that a trial left the problem's domain, and whether any output element is finite."""
    found, finite = set(), False
    for side, tensors in (("outputs", outputs), ("inputs", inputs)):
        for chunk in (c for t in tensors if t.layout == torch.strided for c in chunks(t)):
            wide = chunk.abs() if chunk.is_complex() else chunk
            wide = wide if wide.dtype == torch.float64 else wide.float()
            low, high = (float(bound) for bound in wide.aminmax())
            if side == "inputs" and low < 0 and not is_inexact(chunk):
                found.add(NEGATIVE_INTEGERS)
            if math.isfinite(low) and math.isfinite(high):
                finite |= side == "outputs"
                continue
            finite |= side == "outputs" and bool(wide.isfinite().any())
            kinds = {"NaN": wide.isnan(), "infinity": wide.isinf()}
            found |= {f"{name} in its {side}" for name, where in kinds.items() if where.any()}
    return sorted(found), finite
