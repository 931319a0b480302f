"""The requests that both sides answer. Each returns a message and the bytes that go with it.

A worker decides nothing: the parent says when to call, with which seed, and what to show.
"""

import gc
import platform
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from kledger_agent.harness.checks.distributions import VariedDraw
from kledger_agent.harness.checks.watch import TamperWatch, set_tf32, tf32_state
from kledger_agent.harness.checks.weights import Variation, describe_weight, weights_of
from kledger_agent.harness.sources import function, module
from kledger_agent.harness.sources.problem import SEED, BaseProblem, reseed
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
from kledger_agent.harness.timing.devices import Timed, cuda_count, open_device
from kledger_agent.harness.timing.profiling import busy_ns, profiled
from kledger_agent.harness.timing.waiting import noting_waits
from kledger_agent.protocol.wire import Message
from kledger_domain.conditions import Conditions

Answer = tuple[Message, bytes]

_MOST_WEIGHTS = 10_000
KINDS: dict[str, type[BaseProblem]] = {"module": module.Problem, "function": function.Problem}


class Worker:
    """One side's state. Each public method answers the request of the same name."""

    _model: Callable[..., object]

    def __init__(self, shared: memoryview) -> None:
        self._shared = shared

    def start(self, most_bytes: int) -> Answer:
        """Switch off gradients, and set any limit on memory. The reply shows that torch loaded."""
        if most_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
        self._outputs: list[torch.Tensor] = []
        torch.set_grad_enabled(False)
        return {}, b""

    def count_cards(self) -> Answer:
        """Report how many CUDA cards torch can use."""
        return {"count": cuda_count()}, b""

    def probe(self, device: str) -> Answer:
        """Open the device that later requests use, and report its facts."""
        self._device = open_device(device)
        software = {"system": platform.system(), "torch": str(torch.__version__)}
        return self._device.facts() | software | {"device": str(self._device.where)}, b""

    def prepare(self) -> Answer:
        """Take the device into use. No user code has run, so a failure here is the host's."""
        self._device.prepare()
        return {}, b""

    def load_problem(
        self,
        kind: str,
        point: Message | None,
        one_thread: bool,
        path: str,
        conditions: Message,
        files: dict[str, str],
        payload: bytes = b"",
    ) -> Answer:
        """Run the reference's source, in `payload`, and report its inputs and constants."""
        self._one_thread = one_thread
        if one_thread:
            torch.set_num_threads(1)
        self._watch = TamperWatch([self._device])
        self._conditions = given = Conditions(**conditions)
        self._tf32 = given.tf32_matmul, given.tf32_cudnn
        set_tf32(*self._tf32)
        self._flags = tf32_state()
        # A tensor drawn at a module's top level must be the same in both sides' processes.
        reseed(self._device, SEED)
        self._problem = KINDS[kind].load(path, bytes(payload), self._device, given, files)
        self._threads = torch.get_num_threads()
        return self.move_to(point)

    def move_to(self, point: Message | None) -> Answer:
        """Draw the first inputs, at a `point` if the problem has several, and report them."""
        problem, self._inputs = self._problem, []
        problem.point = point
        self._inputs = problem.first_inputs()
        tensors = tensors_in(self._inputs)
        return {
            "inputs": problem.describe_inputs(tensors),
            "input_names": problem.input_names(self._inputs),
            "input_bytes": size_of(problem.must_read(tensors)),
            "constants": problem.constants(),
            "precision": problem.precision,
        }, b""

    def describe_sweep(self) -> Answer:
        """Report a sweep's axes, and its reference's parameters."""
        assert isinstance(self._problem, function.Problem)
        return self._problem.describe(), b""

    def files_read(self) -> Answer:
        """Report which files of its repository the function that was loaded last has needed."""
        assert isinstance(self._problem, function.Problem)
        return self._problem.files_read(), b""

    def weights(self) -> Answer:
        """Report the model's weights, by which the parent matches the two sides'."""
        held = list(weights_of(self._model).items())[:_MOST_WEIGHTS]
        return {"weights": [describe_weight(*weight) for weight in held]}, b""

    def neighbours(self) -> Answer:
        """Report what the module loaded last has imported from its own folder."""
        return {"names": self._problem.neighbours()}, b""

    def call(self, flushes: int) -> Answer:
        """Time a call on the inputs at hand."""
        return self._timed([], flushes).figures, b""

    def profile(self, seed: int, flushes: int) -> Answer:
        """Time a call under the profiler, and report for how long that saw the device busy."""
        self._outputs = []
        self._draw(seed, "own")
        where = self._device.where
        timed, spans = profiled(lambda: self._timed([], flushes), where)
        of_call = spans[flushes:] if where.type == "cuda" else spans
        return {"ns": timed.figures["ns"], "busy_ns": busy_ns(of_call)}, b""

    def call_on_new_inputs(
        self, seed: int, draw: str, layout: Message, first_look: Message, whole: bool, flushes: int
    ) -> Answer:
        """Time a call, and show the part `first_look` of its outputs as they are when it returns.

        `layout` has the reference's `keys`, and the inputs `written` by it, which count as outputs.
        """
        self._outputs = []
        self._draw(seed, draw)
        tensors = tensors_in(self._inputs)
        given = [tensor for tensor in tensors if tensor.layout == torch.strided]
        written = [tensors[index] for index in layout["written"]]
        kept = [tensor for tensor in given if not any(tensor is other for other in written)]
        kept = kept if self._problem.checks_inputs else []
        before = _fingerprint(kept, first_look, whole)
        result, figures = self._timed(given, flushes)
        with without_hooks():
            keys, outputs = outputs_in(result, layout["keys"])
            self._outputs = outputs + written
            seen = to_bytes(select(self._outputs, first_look))
            return {
                **figures,
                "outputs": [describe(tensor) for tensor in self._outputs],
                "keys": keys,
                "has_nan": any(map(has_nan, self._outputs)),
                "changed_inputs": _fingerprint(kept, first_look, whole) != before,
                "changed_tf32": tf32_state() != self._flags,
                "replaced": self._watch.replaced(),
            }, seen

    def show(self, part: Message) -> Answer:
        """Send one part of the last call's outputs, as bytes."""
        with without_hooks():
            return {}, to_bytes(select(self._outputs, part))

    def release(self, keep_outputs: bool) -> Answer:
        """Free this side's memory on the card for the other side, and report what is in use."""
        self._inputs = []
        if not keep_outputs:
            self._outputs = []
        return self._device.release(), b""

    def _build(self, build: Callable[[], Any], vary: Message | None) -> Answer:
        """Make the model. `vary` says which of its weights to change, and in which way."""
        variation = vary and Variation(vary["kinds"], vary["names"])
        early = variation and vary and vary["way"] == "during"
        with variation.during_construction() if variation and early else nullcontext():
            self._model = build()
        if variation:
            variation.after_construction(self._model)
        return {"set_tf32": tf32_state() != self._flags}, b""

    def _draw(self, seed: int, draw: str, stream: int = 1) -> None:
        self._inputs = []
        varied = None if draw == "own" else VariedDraw(draw)
        with varied or nullcontext():
            self._inputs = self._problem.inputs(seed)
        self._varied = bool(varied and varied.used)
        # Another stream than the inputs', or a dropout mask would mirror them.
        reseed(self._device, seed ^ stream)

    @contextmanager
    def _on_one_thread(self) -> Iterator[None]:
        """For work on one chunk, after which idle threads would spin longer than they worked."""
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(self._threads)

    def _timed(self, withheld: list[torch.Tensor], flushes: int) -> Timed:
        model, inputs, idle_start = self._model, self._inputs, self._conditions.idle_start
        set_tf32(*self._tf32)
        # A side that took more threads than the other would seem faster for that alone.
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        # A full collection takes as long as a hundred short calls, and would move their mean.
        gc.disable()
        try:
            timing = partial(
                self._device.time, lambda: model(*inputs), withheld, flushes, idle_start
            )
            return noting_waits(timing) if self._one_thread else timing()
        finally:
            gc.enable()


def _fingerprint(inputs: list[torch.Tensor], part: Message, whole: bool) -> object:
    """A value that changes if a call changes its inputs. Sums alone would miss a reordering."""
    return to_bytes(select(inputs, part)), [checksum(tensor) for tensor in inputs if whole]
