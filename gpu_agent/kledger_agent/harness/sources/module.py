"""Inputs and models of a problem in KernelBench's form, built as its harness builds them."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from types import ModuleType
from typing import Any, Self

import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.loading import load_module, neighbours_of
from kledger_agent.harness.sources.module_state import state_of
from kledger_agent.harness.sources.problem import SEED, LoadedProblem, reseed
from kledger_agent.harness.tensors import (
    FLOATS,
    cast_weights,
    dtype_name,
    is_castable,
    map_tensors,
    tensors_in,
)
from kledger_agent.harness.timing.devices import Device
from kledger_agent.protocol.messages import ProblemSpec, Source, Tensor
from kledger_domain.conditions import Conditions

_MOST_CONSTANTS = 1000


class ModuleProblem(LoadedProblem):
    """A loaded reference module, which generates inputs and builds models for one device."""

    def __init__(self, module: ModuleType, device: Device, conditions: Conditions) -> None:
        super().__init__(device)
        self._module = self._latest = module
        self._state = state_of(module)
        names = ("Model", "get_inputs", "get_init_inputs")
        # Taken now, since a candidate could put its own in their place.
        self._parts = {name: _callable_in(self._module, name) for name in names}
        self._conditions = conditions
        self._casts_all = False

    @classmethod
    def load(cls, spec: ProblemSpec, device: Device) -> Self:
        """Run a reference's file, unless this process has done so for an earlier pair."""
        return cls(_reference_module(spec.source), device, spec.conditions)

    def first_inputs(self) -> list[Any]:
        """Generate the first inputs and set `precision`: as asked, or else the inputs' own."""
        inputs, precision = self._first_draw(), self._conditions.precision
        # A workload lists only tensors with a shape, and a rerun takes its precision from them.
        written = {dtype_name(t.dtype) for t in tensors_in(inputs) if t.dim()} & FLOATS.keys()
        if not written and precision not in (None, "fp32"):
            message = f"has no floating-point input, so no workload could state {precision}."
            raise Failure("form", f"{message} Leave the precision out.")
        if written:
            self.precision = precision or (written.pop() if len(written) == 1 else None)
        inputs = map_tensors(inputs, self._place)
        self._stated_inputs = super().describe_inputs(tensors_in(inputs))
        self._casts_all = self._conditions.cast_inputs
        return [map_tensors(value, self._place) for value in inputs]

    def describe_inputs(self, tensors: list[torch.Tensor]) -> list[Tensor]:
        """The input tensors as a workload states them, which is before integers are cast."""
        return self._stated_inputs

    def build_reference(self, on_device: bool) -> Callable[..., object]:
        """Build `Model` with the problem's arguments, and move it to the device.

        It is built on the host unless `on_device`, which would also move tensors that `to` leaves
        there.
        """
        return self._build(self._module, "Model", on_device)

    def load_candidate(self, source: Source) -> None:
        """Run a candidate's file."""
        self._files = {source.path: source.content}
        self._latest = load_module("kledger_candidate", source)

    def candidate_files(self) -> dict[str, bytes]:
        """The candidate's one file."""
        return self._files

    def neighbours(self) -> list[str]:
        """What the module that was loaded last has imported from its own folder."""
        return neighbours_of(self._latest.__name__)

    def build_candidate(self) -> Callable[..., object]:
        """Build the candidate's `ModelNew` likewise, or its `Model` if it has only that."""
        module = self._latest
        only_model = hasattr(module, "Model") and not hasattr(module, "ModelNew")
        return self._build(module, "Model" if only_model else "ModelNew", on_device=False)

    def _build(self, module: ModuleType, class_name: str, on_device: bool) -> Callable[..., object]:
        build = _callable_in(module, class_name)
        reseed(self._device, SEED)
        with self._own_defaults():
            arguments = self._init_arguments()
        reseed(self._device, SEED)
        with self._device.where if on_device else nullcontext():
            model = build(*arguments)
        if not isinstance(model, torch.nn.Module):
            raise Failure("form", f"has a {class_name} that is no torch.nn.Module. Derive it so.")
        if self.precision:
            cast_weights(model, FLOATS[self.precision])
        model.to(self._device.where)
        if self._conditions.eval_mode:
            model.eval()
        return model

    def has_changed(self) -> bool:
        """Whether anything at the module's top level has changed since this problem was made."""
        return state_of(self._module) != self._state

    def constants(self) -> dict[str, float]:
        """The module's top-level numbers by name, as far as a manifest can hold them."""
        numbers = [
            (name, value)
            for name, value in vars(self._module).items()
            if (type(value) is int or (type(value) is float and math.isfinite(value)))
            and abs(value) < 2**53
            and len(name) <= 200
        ]
        return dict(numbers[:_MOST_CONSTANTS])

    def _draw(self) -> list[Any]:
        values = self._in_order(self._parts["get_inputs"]())
        return [map_tensors(value, self._place) for value in values]

    def _init_arguments(self) -> list[Any]:
        values = self._parts["get_init_inputs"]()
        if not isinstance(values, list | tuple):
            kind = type(values).__name__
            raise Failure("form", f"has a get_init_inputs that returns a {kind}. Return a list.")
        return [map_tensors(value, self._place) for value in values]

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = FLOATS[self.precision] if self.precision and is_castable(tensor) else None
        if self._casts_all:
            dtype = FLOATS[self.precision or "fp32"]
        return tensor.to(device=self._device.where, dtype=dtype)


@cache
def _reference_module(source: Source) -> ModuleType:
    """With the same classes as before, `torch.compile` finds its earlier work."""
    return load_module("kledger_reference", source)


def _callable_in(module: ModuleType, name: str) -> Any:
    found = getattr(module, name, None)
    if not callable(found):
        form = (
            "A candidate defines class ModelNew, or Model."
            if name == "ModelNew"
            else "A problem defines class Model, get_inputs() and get_init_inputs()."
        )
        raise Failure("form", f"has no {name}. {form}")
    return found
