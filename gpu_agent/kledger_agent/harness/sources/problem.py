"""What a worker needs from a problem of any kind."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy.random
import torch

from kledger_agent.harness.failures import is_out_of_memory
from kledger_agent.harness.tensors import describe
from kledger_agent.harness.timing.devices import Device
from kledger_agent.protocol.messages import Point, ProblemSpec, Source, Tensor

SEED = 42
_CPU = torch.device("cpu")


def reseed(device: Device, seed: int) -> None:
    """Seed the random generators of torch, Python and numpy."""
    device.seed(seed)
    random.seed(seed)
    numpy.random.seed(seed)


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
        return []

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
