"""The requests that both sides answer. `protocol/requests.py` says what each does."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import torch

from kledger_agent.harness.builds.running import run_recipe
from kledger_agent.harness.checks.cases import Call, Case, TrialEnded, VariedRandomness
from kledger_agent.harness.checks.trials import TRIALS
from kledger_agent.harness.checks.watch import TamperWatch, set_tf32, tf32_state
from kledger_agent.harness.checks.weights import WeightChanger, describe_weight, weights_of
from kledger_agent.harness.sources.function import FunctionProblem
from kledger_agent.harness.sources.module import ModuleProblem
from kledger_agent.harness.sources.problem import SEED, LoadedProblem, reseed
from kledger_agent.harness.tensors import (
    checksum,
    describe,
    has_nan,
    outputs_in,
    select,
    size_of,
    tensors_in,
    to_bytes,
    without_hooks,
)
from kledger_agent.harness.timing.batches import Batch, shared_arguments
from kledger_agent.harness.timing.devices import cuda_count, open_device
from kledger_agent.harness.timing.profiling import busy_ns, profiled
from kledger_agent.harness.timing.waiting import noting_waits
from kledger_agent.protocol.builds import Compiled, Recipe
from kledger_agent.protocol.messages import (
    Axis,
    Called,
    DeviceFacts,
    DrawnBatch,
    FilesRead,
    Inputs,
    Layout,
    Loaded,
    Memory,
    Point,
    ProblemSpec,
    Sample,
    Slice,
    TimedBatch,
    Weight,
    WeightChange,
)
from kledger_agent.protocol.requests import EitherSide
from kledger_agent.protocol.shared_memory import SharedMemory

KINDS: dict[str, type[LoadedProblem]] = {"module": ModuleProblem, "function": FunctionProblem}
_MOST_WEIGHTS = 10_000


class Worker(EitherSide):
    """One side's state: its device, its problem, its model, and the last inputs and outputs."""

    _model: Callable[..., object]
    _is_reference: bool

    def __init__(self, shared: SharedMemory) -> None:
        self._shared = shared
        self._inputs: list[Any] = []
        self._outputs: list[torch.Tensor] = []
        self._batch: Batch | None = None

    def start(self) -> None:
        torch.set_grad_enabled(False)

    def count_gpus(self) -> int:
        return cuda_count()

    def probe(self, device: str) -> DeviceFacts:
        self._device = open_device(device)
        return self._device.facts()

    def prepare(self) -> None:
        self._device.prepare()

    def run_recipe(self, recipe: Recipe, links: dict[str, str]) -> Compiled:
        return run_recipe(recipe, links)

    def load_problem(self, problem: ProblemSpec) -> Loaded:
        self._spec, self._conditions = problem, problem.conditions
        if problem.one_thread:
            torch.set_num_threads(1)
        self._watch = TamperWatch([self._device])
        set_tf32(self._conditions.tf32)
        self._flags = tf32_state()
        # A tensor generated at a module's top level must be the same in both sides' processes.
        reseed(self._device, SEED)
        self._problem = KINDS[problem.kind].load(problem, self._device)
        self._threads = torch.get_num_threads()
        return self.move_to(problem.point)

    def move_to(self, point: Point | None) -> Loaded:
        problem, self._inputs = self._problem, []
        problem.point = point
        self._inputs = problem.first_inputs()
        tensors = tensors_in(self._inputs)
        self._described = list(map(describe, tensors))
        return Loaded(
            problem.describe_inputs(tensors),
            size_of(problem.must_read(tensors)),
            problem.constants(),
            problem.precision,
            problem.input_names(self._inputs),
        )

    def build_reference(
        self, backend: str | None, mode: str, on_device: bool, change: WeightChange | None
    ) -> bool:
        changed_tf32 = self._build(lambda: self._problem.build_reference(on_device), change)
        self._eager = self._model
        if backend:
            # Only inductor takes a mode.
            chosen = None if mode == "default" else mode
            self._model = torch.compile(self._eager, backend=backend, mode=chosen)
        return changed_tf32

    def describe_sweep(self) -> tuple[list[Axis], list[str]]:
        assert isinstance(self._problem, FunctionProblem)
        return self._problem.describe_sweep()

    def files_read(self) -> FilesRead:
        assert isinstance(self._problem, FunctionProblem)
        return self._problem.tree.files_read()

    def neighbours(self) -> list[str]:
        return self._problem.neighbours()

    def weights(self) -> list[Weight]:
        return [describe_weight(*w) for w in list(weights_of(self._model).items())[:_MOST_WEIGHTS]]

    def call(self, flushes: int) -> Sample:
        return self._timed(partial(self._model, *self._inputs), [], flushes)[1]

    def call_on_new_inputs(
        self, inputs: Inputs, layout: Layout, first_slice: Slice, whole: bool, flushes: int
    ) -> Called:
        self._forget_outputs()
        self._generate(inputs)
        tensors = tensors_in(self._inputs)
        given = [tensor for tensor in tensors if tensor.layout == torch.strided]
        written = [tensors[index] for index in layout.written]
        kept = [tensor for tensor in given if not any(tensor is other for other in written)]
        kept = kept if self._problem.checks_inputs else []
        before = _fingerprint(kept, first_slice, whole)
        try:
            result, sample = self._timed(self._call_of(self._model, inputs, layout), given, flushes)
        except TrialEnded as end:
            return replace(self._called(Sample(0), [], first_slice), ended=end.ended)
        with without_hooks():
            keys, outputs = outputs_in(result, layout.keys)
            self._outputs = outputs + written
            called = self._called(sample, keys, first_slice)
            return replace(called, changed_inputs=_fingerprint(kept, first_slice, whole) != before)

    def prepare_batch(self, drawn: DrawnBatch, seeds: list[int], random_seed: int) -> int | None:
        self._forget_outputs()
        self._inputs = []
        calls = list(map(self._problem.inputs, seeds)) or shared_arguments(drawn, self._shared)
        if calls is None:
            return None
        self._problem.prepare_calls(len(calls))
        reseed(self._device, random_seed ^ 1)
        self._restore_conditions()
        self._batch = Batch(self._model, calls, drawn.core)
        return os.getpid()

    def time_batch(self, layout: Layout, copy_outputs: bool) -> TimedBatch:
        assert self._batch
        with _without_collection():
            return self._batch.time(layout, copy_outputs)

    def review_batch(self, call: int, layout: Layout, first_slice: Slice) -> Called:
        assert self._batch
        self._outputs = self._batch.outputs[call]
        with without_hooks():
            return self._called(Sample(0), layout.keys, first_slice)

    def profile(self, seed: int, flushes: int) -> tuple[Sample, int]:
        self._outputs, where = [], self._device.where
        self._generate(Inputs(seed))
        sample, spans = profiled(partial(self.call, flushes), where)
        return sample, busy_ns(spans[flushes:] if where.type == "cuda" else spans)

    def show(self, part: Slice) -> bytes:
        with without_hooks():
            return to_bytes(select(self._outputs, part))

    def release(self, keep_outputs: bool) -> Memory:
        self._inputs, self._outputs = [], self._outputs if keep_outputs else []
        return self._device.release()

    def _forget_outputs(self) -> None:
        self._outputs, self._batch = [], None

    def _called(self, sample: Sample, keys: list[str], first_slice: Slice) -> Called:
        return Called(
            sample,
            [describe(tensor) for tensor in self._outputs],
            keys,
            to_bytes(select(self._outputs, first_slice)),
            has_nan=any(map(has_nan, self._outputs)),
            changed_inputs=False,
            changed_tf32=tf32_state() != self._flags,
            replaced=self._watch.replaced(),
        )

    def _build(self, build: Callable[[], Any], change: WeightChange | None) -> bool:
        changer = change and WeightChanger(change)
        with changer.during_construction() if changer else nullcontext():
            self._model = build()
        if changer:
            changer.after_construction(self._model)
        return tf32_state() != self._flags

    def _case_of(self, inputs: Inputs) -> Case:
        trial = TRIALS.get(inputs.trial)
        return trial.cases_for(self._described)[inputs.case] if trial else Case()

    def _generate(self, inputs: Inputs, stream: int = 1) -> None:
        """Generate inputs. `stream` picks the random numbers that the next call draws."""
        self._inputs = []
        self._inputs = self._arguments(inputs, stream)

    def _arguments(self, inputs: Inputs, stream: int) -> list[Any]:
        case = self._case_of(inputs)
        varied = case.distribution and VariedRandomness(case.distribution)
        with varied or nullcontext():
            arguments = self._problem.inputs(inputs.seed)
        if varied and not varied.used and self._is_reference:
            raise TrialEnded("skipped", "get_inputs calls neither torch.rand nor torch.randn")
        arguments = case.change(arguments)
        self._problem.prepare_calls(1)
        # With the inputs' own seed, a dropout mask would be correlated with them.
        seed = inputs.seed if inputs.random_seed is None else inputs.random_seed
        reseed(self._device, seed ^ stream)
        return arguments

    def _call_of(
        self,
        model: Callable[..., object],
        inputs: Inputs,
        layout: Layout,
        stream: int = 1,
        convert: Callable[[list[Any]], list[Any]] = list,
    ) -> Callable[[], object]:
        """What a trial does with a model and the inputs at hand. Any others are `convert`ed."""
        if (case := self._case_of(inputs)).call is Call.plain:
            return partial(model, *self._inputs)
        others = (replace(inputs, seed=(inputs.seed + 1009 * n) % 2**32) for n in count(1))

        def other_inputs() -> list[Any]:
            return convert(self._arguments(next(others), stream))

        call = Call(
            model, self._inputs, other_inputs, self._is_reference, inputs.trained, layout.keys
        )
        return partial(case.call, call)

    @contextmanager
    def _on_one_thread(self) -> Iterator[None]:
        """For work on one chunk, after which idle threads would spin longer than they worked."""
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(self._threads)

    def _restore_conditions(self) -> None:
        """Undo what earlier calls have changed. It comes before every timed call or batch."""
        set_tf32(self._conditions.tf32)
        # A side that took more threads than the other would seem faster for that alone.
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)

    def _timed(
        self, call: Callable[[], object], withheld: list[torch.Tensor], flushes: int
    ) -> tuple[object, Sample]:
        idle_start = self._conditions.idle_start
        self._restore_conditions()
        with _without_collection():
            timing = partial(self._device.time, call, withheld, flushes, idle_start)
            return noting_waits(timing) if self._spec.one_thread else timing()


@contextmanager
def _without_collection() -> Iterator[None]:
    """A full collection takes as long as a hundred short calls, and would move their mean."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _fingerprint(inputs: list[torch.Tensor], part: Slice, whole: bool) -> object:
    """A value that changes if a call changes its inputs. Sums alone would miss a reordering."""
    return to_bytes(select(inputs, part)), [checksum(tensor) for tensor in inputs if whole]
