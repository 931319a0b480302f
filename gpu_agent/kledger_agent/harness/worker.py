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
from kledger_agent.harness.checks.gradients import Graph, Notes, Step, upstream_for
from kledger_agent.harness.checks.parameters import Trained, label_of, parameters_of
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
from kledger_agent.harness.timing.peak_memory import with_workspaces
from kledger_agent.harness.timing.profiling import busy_ns, profiled
from kledger_agent.harness.timing.waiting import noting_waits
from kledger_agent.protocol.builds import Compiled, Recipe
from kledger_agent.protocol.messages import (
    OWN,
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
from kledger_domain.conditions import Pass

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
        self._graph: Graph | None = None
        """A forward pass that has run untimed."""
        self._matched: list[Trained] | None = None
        """A candidate's parameters, once they are paired with the reference's."""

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
        return self.move_to(problem.point, self._conditions.passes)

    def move_to(self, point: Point | None, passes: Pass | None) -> Loaded:
        problem, self._inputs = self._problem, []
        problem.point = point
        self._pass: Pass = passes or "forward"
        self._inputs, self._notes = problem.first_inputs(), Notes()
        is_open = passes is None and isinstance(problem, FunctionProblem) and problem.is_sweep
        wanted = self._inputs and (is_open or self._pass != "forward")
        marked = problem.requiring_gradients() if wanted else []
        self._marked = problem.gradient_names(self._inputs, marked)
        tensors = tensors_in(self._inputs)
        self._described = list(map(describe, tensors))
        return Loaded(
            problem.describe_inputs(tensors),
            size_of(problem.must_read(tensors)),
            problem.constants(),
            problem.precision,
            problem.input_names(self._inputs),
            requires_grad=bool(marked),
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
        return self._timed(self._timed_part(), [], flushes)[1]

    def run_forward(self, inputs: Inputs) -> None:
        self._forget_outputs()
        self._generate(inputs)
        self._restore_conditions()
        self._graph = self._step(self._model, inputs).forward(*self._inputs)
        self._device.wait()

    def call_on_new_inputs(
        self, inputs: Inputs, layout: Layout, first_slice: Slice, whole: bool, flushes: int
    ) -> Called:
        graph = self._graph
        self._forget_outputs()
        if not graph:
            self._generate(inputs)
        tensors = tensors_in(self._inputs)
        given = [tensor for tensor in tensors if tensor.layout == torch.strided]
        written = [tensors[index] for index in layout.written]
        kept = [tensor for tensor in given if not any(tensor is other for other in written)]
        kept = kept if self._problem.checks_inputs else []
        before = _fingerprint(kept, first_slice, whole)
        if graph:
            step = self._step(self._model, inputs, ready=True)
            call: Callable[[], object] = partial(step.backward, graph)
            given = step.upstream[1:]
        else:
            call = self._call_of(self._model, inputs, layout)
        try:
            result, sample = self._timed(call, given, flushes)
        except TrialEnded as end:
            return replace(self._called(Sample(0), [], first_slice), ended=end.ended)
        with without_hooks():
            keys, outputs = outputs_in(result, layout.keys)
            self._outputs = outputs + written
            called = self._called(sample, keys, first_slice)
            changed = _fingerprint(kept, first_slice, whole) != before
            return replace(called, changed_inputs=changed, missing=self._notes.missing)

    def prepare_batch(self, drawn: DrawnBatch, seeds: list[int], random_seed: int) -> int | None:
        self._forget_outputs()
        self._inputs = []
        calls = list(map(self._batch_arguments, seeds)) or shared_arguments(drawn, self._shared)
        if calls is None:
            return None
        self._problem.prepare_calls(len(calls))
        reseed(self._device, random_seed ^ 1)
        self._restore_conditions()
        self._batch = Batch(self._runner(self._model, Inputs(SEED), ready=False), calls, drawn.core)
        return os.getpid()

    def run_batch_forward(self) -> None:
        assert self._batch
        self._batch.run_forward()

    def time_batch(self, layout: Layout, copy_outputs: bool) -> TimedBatch:
        assert self._batch
        with _without_collection():
            return self._batch.time(layout, copy_outputs)

    def review_batch(self, call: int, layout: Layout, first_slice: Slice) -> Called:
        assert self._batch
        self._outputs = self._batch.outputs[call]
        with without_hooks():
            called = self._called(Sample(0), layout.keys, first_slice)
            return replace(called, replaced=self.find_replaced())

    def profile(self, seed: int, flushes: int) -> tuple[Sample, int]:
        self._outputs, where = [], self._device.where
        self._generate(Inputs(seed))
        (_, sample), spans = profiled(partial(self._timed, self._timed_part(), [], flushes), where)
        return sample, busy_ns(spans[flushes:] if where.type == "cuda" else spans)

    def peak_memory(self) -> int:
        self._forget_outputs()
        # A fixed seed, so that the figure repeats where it depends on the values.
        call, given = self._whole_call(Inputs(SEED + 1))
        self._restore_conditions()
        with _without_collection():
            return with_workspaces(self._device.peak_of, call, given, self._device.where)

    def show(self, part: Slice) -> bytes:
        with without_hooks():
            return to_bytes(select(self._outputs, part))

    def find_replaced(self) -> str | None:
        return self._watch.replaced()

    def release(self, keep_outputs: bool) -> Memory:
        self._inputs, self._outputs = [], self._outputs if keep_outputs else []
        return self._device.release()

    def _forget_outputs(self) -> None:
        self._outputs, self._batch, self._graph = [], None, None

    def _called(self, sample: Sample, keys: list[str], first_slice: Slice) -> Called:
        return Called(
            sample,
            [describe(tensor) for tensor in self._outputs],
            keys,
            to_bytes(select(self._outputs, first_slice)),
            has_nan=any(map(has_nan, self._outputs)),
            changed_inputs=False,
            changed_tf32=tf32_state() != self._flags,
        )

    def _build(self, build: Callable[[], Any], change: WeightChange | None) -> bool:
        changer, self._matched = change and WeightChanger(change), None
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

    def _batch_arguments(self, seed: int) -> list[Any]:
        """One call's inputs, and then any upstream gradients."""
        inputs = self._problem.inputs(seed)
        if self._pass == "forward":
            return inputs
        return [*inputs, upstream_for(seed, self._notes.forms)]

    def _step(self, model: Callable[..., object], inputs: Inputs, *, ready: bool = False) -> Step:
        """A model with its backward pass. If `ready`, its upstream gradients are made now."""
        own = (Trained(label_of(name), tensor) for name, tensor in parameters_of(model).items())
        seed = inputs.seed if inputs.upstream_seed is None else inputs.upstream_seed
        return Step(
            self._problem.caller_of(model),
            self._marked,
            list(own) if self._matched is None else self._matched,
            upstream_for(seed, self._notes.forms if ready and inputs.trial == OWN else ()),
            self._notes,
            self._case_of(inputs).upstream,
            self._is_reference,
            notes_forms=model is self._model,
        )

    def _runner(
        self, model: Callable[..., object], inputs: Inputs, *, ready: bool = True
    ) -> Callable[..., object]:
        """What calls a model with some inputs, and then runs any backward pass."""
        if self._pass == "forward":
            return self._problem.caller_of(model)
        return self._step(model, inputs, ready=ready)

    def _whole_call(self, inputs: Inputs) -> tuple[Callable[[], object], list[torch.Tensor]]:
        """A call on new inputs with any backward pass, and all the tensors that it is given."""
        self._generate(inputs)
        run = self._runner(self._model, inputs)
        given = tensors_in([self._inputs, run.upstream if isinstance(run, Step) else []])
        return partial(run, *self._inputs), given

    def _timed_part(self, model: Callable[..., object] | None = None) -> Callable[[], object]:
        """What is timed of a call on the inputs at hand. Any other part has run."""
        model = self._model if model is None else model
        if self._pass != "backward":
            return partial(self._runner(model, Inputs(SEED)), *self._inputs)
        self._restore_conditions()
        graph = self._step(model, Inputs(SEED)).forward(*self._inputs)
        self._device.wait()
        return partial(self._step(model, Inputs(SEED), ready=True).backward, graph)

    def _call_of(
        self,
        model: Callable[..., object],
        inputs: Inputs,
        layout: Layout,
        stream: int = 1,
        convert: Callable[[list[Any]], list[Any]] = list,
    ) -> Callable[[], object]:
        """What a trial does with a model and the inputs at hand. Any others are `convert`ed."""
        run = self._runner(model, inputs, ready=model is self._model)
        if (case := self._case_of(inputs)).call is Call.plain:
            return partial(run, *self._inputs)
        others = (replace(inputs, seed=(inputs.seed + 1009 * n) % 2**32) for n in count(1))

        def other_inputs() -> list[Any]:
            return convert(self._arguments(next(others), stream))

        call = Call(
            model, run, self._inputs, other_inputs, self._is_reference, inputs.trained, layout.keys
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
