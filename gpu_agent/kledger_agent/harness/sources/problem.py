"""What a worker needs from a problem of any kind."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Self

import numpy.random
import torch

from kledger_agent.harness.failures import Failure, is_out_of_memory
from kledger_agent.harness.tensors import describe, is_differentiable, tensors_in
from kledger_agent.harness.timing.devices import Device
from kledger_agent.protocol.messages import Point, ProblemSpec, Source, Tensor

SEED = 42
_CPU = torch.device("cpu")


def reseed(device: Device, seed: int) -> None:
    """Seed the random generators of torch, Python and numpy."""
    device.seed(seed)
    random.seed(seed)
    numpy.random.seed(seed)


def _marked(inputs: list[Any]) -> list[int]:
    return [n for n, tensor in enumerate(tensors_in(inputs)) if tensor.requires_grad]


def _default_device() -> torch.device:
    """torch's own answer takes as long as drawing a small input. Only a mode can change it."""
    return torch.get_default_device() if torch._C._len_torch_function_stack() else _CPU


class LoadedProblem(ABC):
    """A loaded reference, which generates inputs and builds what is called, for one device."""

    precision: str | None = None
    point: Point | None = None
    """Which of its workloads to run, where it has several."""
    checks_inputs = True
    """Whether what a call leaves in its inputs counts."""
    has_fixed_sizes = False
    """Whether its workload states the outputs' shapes, so that no trial can change the sizes."""
    keywords: list[str] | None = None
    """The name of each input, where they are passed as keywords."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # Drawing gigabytes on the host for every call would take minutes.
        self._generates_on_gpu = device.where.type != "cpu"
        self._default_dtype = torch.get_default_dtype()
        self._default_device = _default_device()

    @classmethod
    @abstractmethod
    def load(cls, spec: ProblemSpec, device: Device) -> Self:
        """Run a reference's source."""

    def inputs(self, seed: int) -> list[Any]:
        """Generate the inputs for a seed, on the device and at the problem's precision."""
        reseed(self._device, seed)
        with self._own_defaults(), self._device.where if self._generates_on_gpu else nullcontext():
            return self._draw()

    def caller_of(self, model: Callable[..., object]) -> Callable[..., object]:
        """What calls a model with the inputs, given in order."""
        if (names := self.keywords) is None:
            return model
        return lambda *inputs: model(**dict(zip(names, inputs, strict=True)))

    def requiring_gradients(self) -> list[int]:
        """The places, among the input tensors, of those that the problem marks `requires_grad`."""
        # Without gradients, a cast or a product of such a tensor loses the mark. With them, a
        # problem cannot fill it in place.
        with suppress(RuntimeError), torch.enable_grad():
            return _marked(self.inputs(SEED))
        return _marked(self.inputs(SEED))

    def gradient_names(self, inputs: list[Any], marked: list[int]) -> dict[int, str]:
        """The inputs to differentiate, by their places. With none marked, it is all that can be."""
        names, tensors = self.input_names(inputs), tensors_in(inputs)
        floats = [n for n, t in enumerate(tensors) if is_differentiable(t) and t.itemsize > 1]
        return {n: f"input {n + 1}" + (f" ({names[n]})" if names else "") for n in marked or floats}

    def prepare_calls(self, count: int) -> None:  # noqa: B027
        """Make what the next calls need beside their inputs, so that it is not timed."""

    def candidate_function(self) -> str | None:
        """The name of a candidate that is one function among others in its files."""
        return None

    def own_folders(self) -> list[str]:
        """The installed package that the candidate is part of, whose native code is its own."""
        return []

    def describe_inputs(self, tensors: list[torch.Tensor]) -> list[Tensor]:
        """The input tensors as a workload states them."""
        return list(map(describe, tensors))

    def input_names(self, inputs: list[Any]) -> list[str]:
        """A name for each tensor among the inputs, if the problem gives them any."""
        named = zip(self.keywords or (), inputs, strict=False)
        return [name[:100] for name, value in named for _ in tensors_in(value)]

    def must_read(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """The inputs that any right candidate reads in full."""
        return tensors

    @abstractmethod
    def first_inputs(self) -> list[Any]:
        """Generate the first inputs, and set `precision`."""

    @abstractmethod
    def constants(self) -> dict[str, float]:
        """The numbers that a workload may state, by name."""

    @abstractmethod
    def build_reference(self, on_device: bool) -> Callable[..., object]:
        """The reference, ready to be called with the inputs."""

    @abstractmethod
    def load_candidate(self, source: Source) -> None:
        """Run a candidate's source."""

    @abstractmethod
    def build_candidate(self) -> Callable[..., object]:
        """The loaded candidate, ready to be called with the inputs."""

    @abstractmethod
    def candidate_files(self) -> dict[str, bytes]:
        """The candidate's Python source, by path."""

    @abstractmethod
    def neighbours(self) -> list[str]:
        """What the side that was loaded last has imported from beside its source."""

    @abstractmethod
    def _draw(self) -> list[Any]: ...

    def _in_order(self, values: object) -> list[Any]:
        """What `get_inputs` has returned, as a list. A dict's keys become the `keywords`."""
        self.keywords = None
        if isinstance(values, list | tuple):
            return list(values)
        if not isinstance(values, Mapping):
            message = f"has a get_inputs that returns a {type(values).__name__}."
            raise Failure("form", f"{message} Return a list of arguments, or a dict of keywords.")
        for key in values:
            if not isinstance(key, str):
                message = f"has a get_inputs that returns a dict with the key {key!r:.50}."
                raise Failure("form", f"{message} Its keys are passed as keywords, so use strings.")
        self.keywords = list(values)
        return list(values.values())

    @contextmanager
    def _own_defaults(self) -> Iterator[None]:
        """Put back torch's default dtype and device as the problem's file left them, while it runs.

        A candidate may set others for its own tensors. One seed would then give the two sides
        different inputs, and a right kernel would be called wrong.
        """
        dtype, moved = torch.get_default_dtype(), _default_device() != self._default_device
        if dtype != self._default_dtype:
            torch.set_default_dtype(self._default_dtype)
        try:
            with self._default_device if moved else nullcontext():
                yield
        finally:
            if dtype != self._default_dtype:
                torch.set_default_dtype(dtype)

    def _first_draw(self) -> list[Any]:
        try:
            return self.inputs(SEED)
        except (RuntimeError, TypeError) as error:
            # Host and GPU draw different numbers, so both sides must choose alike: for what the
            # problem does, and never for want of memory.
            if not self._generates_on_gpu or is_out_of_memory(error):
                raise
            self._generates_on_gpu = False
            return self.inputs(SEED)
