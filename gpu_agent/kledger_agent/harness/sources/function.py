"""Inputs and callables of a function's problem, at one point."""

import sys
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Self

import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.sources.dataset import Dataset
from kledger_agent.harness.sources.extensions import build_extension
from kledger_agent.harness.sources.problem import LoadedProblem
from kledger_agent.harness.sources.source_trees import SourceTree
from kledger_agent.harness.sources.sweep import FORM, Sweep
from kledger_agent.harness.tensors import FLOATS, dtype_name, map_tensors, tensors_in
from kledger_agent.harness.timing.devices import Device
from kledger_agent.protocol.messages import Axis, ProblemSpec, Source


class FunctionProblem(LoadedProblem):
    """A reference function with the maker of its inputs. Its sources are packs."""

    def __init__(self, tree: SourceTree, device: Device, files: Mapping[str, str]) -> None:
        module = tree.load("kledger_reference")
        super().__init__(device)
        self.tree = tree
        self._reference = _function_in(module, self.tree.pack["function"], FORM)
        self._maker: Sweep | Dataset
        if stated := tree.pack.get("definition"):
            # Both datasets' harnesses let a solution work in place, and compare only its outputs.
            self._maker, self.checks_inputs = Dataset(module, stated, files, device.where), False
            self.has_fixed_sizes = True
        else:
            self._maker = Sweep(module, self._reference)
        self._fills_outputs = False
        self._destinations: list[list[torch.Tensor]] = []

    @classmethod
    def load(cls, spec: ProblemSpec, device: Device) -> Self:
        """Import a reference's source pack."""
        return cls(SourceTree(spec.source), device, spec.files)

    def describe_sweep(self) -> tuple[list[Axis], list[str]]:
        """The sweep's axes, and the names of the reference's parameters."""
        assert isinstance(self._maker, Sweep)
        return self._maker.axes, self._maker.parameters

    def first_inputs(self) -> list[Any]:
        """Generate the first inputs, which are never cast. `precision` becomes their lowest."""
        if self.point is None:
            return []
        inputs = self._first_draw()
        written = {dtype_name(tensor.dtype) for tensor in tensors_in(inputs) if tensor.dim()}
        self.precision = next((name for name in reversed(FLOATS) if name in written), None)
        return inputs

    @property
    def is_sweep(self) -> bool:
        """Whether its inputs come from a sweep's `get_inputs`, and not from a dataset."""
        return isinstance(self._maker, Sweep)

    def input_names(self, inputs: list[Any]) -> list[str]:
        """For each tensor among the inputs, the parameter that it is passed in."""
        if self.keywords is not None:
            return super().input_names(inputs)
        names = dict(enumerate(self._maker.parameters))
        return [names.get(n, "input") for n, value in enumerate(inputs) for _ in tensors_in(value)]

    def must_read(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """All inputs of a sweep, unless one may hold indices into another, as a page table does.

        None of a dataset's, whose definitions often pass a whole cache or table to read a part.
        """
        whole = isinstance(self._maker, Sweep) and all(t.is_floating_point() for t in tensors)
        return tensors if whole else []

    def prepare_calls(self, count: int) -> None:
        """Allocate the outputs of a candidate that fills them."""
        self._destinations = []
        self._destinations += (self._new_destinations() for _ in range(count * self._fills_outputs))

    def constants(self) -> dict[str, float]:
        """The point's numbers."""
        return dict(self.point["numbers"]) if self.point else {}

    def build_reference(self, on_device: bool) -> Callable[..., object]:
        """The reference function."""
        return _as_model(self._returning(self._reference))

    def load_candidate(self, source: Source) -> None:
        """Import a candidate's function."""
        self.tree = tree = SourceTree(source)
        if tree.pack.get("needsCard") and self._device.where.type != "cuda":
            raise Failure("unsupported", "runs only on a GPU. Use --device cuda.")
        self._fills_outputs = tree.pack["fillsOutputs"]
        module = build_extension(tree) if "build" in tree.pack else tree.load("kledger_candidate")
        self._candidate = _function_in(module, tree.pack["function"], "Check its name.")

    def build_candidate(self) -> Callable[..., object]:
        """The candidate function."""
        return _as_model(self._filling if self._fills_outputs else self._returning(self._candidate))

    def candidate_files(self) -> dict[str, bytes]:
        """The Python files that the candidate has imported."""
        return self.tree.imported

    def candidate_function(self) -> str | None:
        """Its name, without that of any class."""
        return str(self.tree.pack["function"]).partition(".")[0]

    def own_folders(self) -> list[str]:
        """The folders of the candidate's top-level package, unless that is torch itself."""
        top = self.tree.pack.get("module", "").partition(".")[0]
        return [] if top == "torch" else list(getattr(sys.modules.get(top), "__path__", ()))

    def neighbours(self) -> list[str]:
        """The files that the side loaded last has imported, and that its pack lacks."""
        return self.tree.strays()

    def _draw(self) -> list[Any]:
        assert self.point is not None
        values = self._in_order(self._maker.generate(self.point))
        inputs: list[Any] = map_tensors(values, lambda tensor: tensor.to(self._device.where))
        return inputs

    def _new_destinations(self) -> list[torch.Tensor]:
        if not (isinstance(self._maker, Dataset) and self.point):
            raise Failure("form", "fills its outputs, whose shapes a sweep does not state.")
        return self._maker.destinations(self.point)

    def _filling(self, *inputs: object) -> object:
        """Call the candidate with outputs to fill, which were made beforehand, untimed."""
        outputs = self._destinations.pop() if self._destinations else self._new_destinations()
        self._candidate(*inputs, *outputs)
        return outputs

    def _returning(self, function: Callable[..., object]) -> Callable[..., object]:
        maker = self._maker
        if isinstance(maker, Sweep):
            return function
        return lambda *inputs: maker.outputs(function(*inputs), self.point or {})


def _function_in(module: object, name: str, advice: str) -> Callable[..., object]:
    found: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if isinstance(found, type) and issubclass(found, torch.autograd.Function):
        raise Failure("form", f"has {name} as a class. Name its function, {name}.apply.")
    if not callable(found) or isinstance(found, type):
        raise Failure("form", f"has no function {name}. {advice}")
    function: Callable[..., object] = found
    return function


def _as_model(function: Callable[..., object]) -> Callable[..., object]:
    """A module without weights whose call is the function itself, with nothing added to time."""
    model: torch.nn.Module = type(
        "Function", (torch.nn.Module,), {"__call__": staticmethod(function)}
    )()
    return model
