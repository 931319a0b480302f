"""A call with its backward pass. The gradients are further outputs, each under its own name."""

import hashlib
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch

# Given upstream gradients, `torch.autograd.backward` would take a second to import sympy.
from torch.autograd.graph import _engine_run_backward

from kledger_agent.harness.checks.parameters import Trained
from kledger_agent.harness.failures import Failure
from kledger_agent.harness.tensors import is_differentiable, keyed_leaves, map_tensors
from kledger_agent.protocol.messages import GRADIENT, NO_GRADIENT

Form = tuple[torch.Size, torch.dtype, torch.device]
Upstream = list[torch.Tensor]
"""A seed, and then the upstream gradients for as many outputs as could be made in advance."""

# Upstream gradients are multiples of 1/64 below 2, which every precision holds exactly.
_STEPS = 64
_LOWEST, _HIGHEST = -96, 127
# A loss's is never near 0, which would hide any fault, or near 1, which would hide a missing one.
_LONE = [n for n in range(-_HIGHEST, _HIGHEST + 1) if abs(n) >= 16 and abs(abs(n) - _STEPS) >= 8]


def upstream_for(seed: int, forms: Sequence[Form] = ()) -> Upstream:
    """The upstream gradients for a seed, for outputs of these forms."""
    # Hashed, so that they are correlated with no input that came from the same seed.
    own = int.from_bytes(hashlib.sha256(seed.to_bytes(8)).digest()[:4])
    return [torch.tensor(own, device="cpu"), *(_drawn(own + n, *f) for n, f in enumerate(forms))]


def _drawn(seed: int, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if shape.numel() == 1:
        lone = random.Random(seed).choice(_LONE) / _STEPS
        return torch.full(shape, lone, dtype=dtype, device=device)
    generator = torch.Generator(device).manual_seed(seed)
    steps = torch.empty((*shape, 1 + dtype.is_complex), dtype=torch.int8, device=device)
    steps.random_(_LOWEST, _HIGHEST + 1, generator=generator)
    if dtype.is_complex:
        return torch.view_as_complex(steps.float().div_(_STEPS)).to(dtype)
    return steps.view(shape).to(dtype if dtype.itemsize > 1 else torch.half).div_(_STEPS).to(dtype)


def _form_of(tensor: torch.Tensor) -> Form:
    return tensor.shape, tensor.dtype, tensor.device


@dataclass(frozen=True)
class Graph:
    """A forward pass that waits for its backward pass."""

    result: object
    outputs: list[torch.Tensor]
    """The floating-point tensors in the result, in an order that both sides share."""
    leaves: dict[str, torch.Tensor]
    """The inputs whose gradients are wanted, by name."""


@dataclass
class Notes:
    """What a side's latest call has shown."""

    forms: list[Form] = field(default_factory=list)
    """Those of its outputs, so that the next call's upstream gradients can be made untimed."""
    missing: list[str] = field(default_factory=list)
    """The names of the gradients that its backward pass did not give."""


@dataclass
class Step:
    """Calls a model on its inputs, and then runs the backward pass."""

    call: Callable[..., object]
    marked: Mapping[int, str]
    """The names of the inputs whose gradients are wanted, by their places among the tensors."""
    parameters: Sequence[Trained]
    upstream: Upstream
    notes: Notes = field(default_factory=Notes)
    change: Callable[[torch.Tensor], torch.Tensor] | None = None
    """What a trial does to each upstream gradient."""
    is_reference: bool = False
    """Whether the model defines the problem, and so must have a backward pass."""
    notes_forms: bool = True
    """False for a copy of the model, whose outputs may be in fp64."""

    def __post_init__(self) -> None:
        for parameter in self.parameters:
            parameter.take_gradient()

    def __call__(self, *inputs: object) -> object:
        """The model's result, and then the gradients by name."""
        return self.backward(self.forward(*inputs))

    def forward(self, *inputs: object) -> Graph:
        """Call the model, and record what its backward pass needs."""
        leaves, places = {}, count()

        def as_leaf(tensor: torch.Tensor) -> torch.Tensor:
            if name := self.marked.get(next(places)):
                tensor = leaves[name] = tensor.detach().requires_grad_()
            return tensor

        arguments = map_tensors(inputs, as_leaf)
        with torch.enable_grad():
            result = self.call(*arguments)
        by_key = sorted(keyed_leaves(result), key=lambda pair: pair[0])
        outputs = [y for _, y in by_key if isinstance(y, torch.Tensor) and is_differentiable(y)]
        if self.is_reference and not any(output.requires_grad for output in outputs):
            raise Failure("form", f"{NO_GRADIENT}. Measure it with --pass forward.")
        if self.notes_forms:
            self.notes.forms = list(map(_form_of, outputs))
        return Graph(result, outputs, leaves)

    def backward(self, graph: Graph, upstream: Upstream | None = None) -> object:
        """A graph's result, and then its gradients by name. Zeros stand for a missing one."""
        gradients = self.gradients(graph, upstream)
        self.notes.missing = [name for name, found in gradients.items() if found is None]
        if self.notes.missing:
            blanks = graph.leaves | {one.name: one.blank() for one in self.parameters if one.name}
            for name in self.notes.missing:
                gradients[name] = blanks[name].new_zeros(()).expand(blanks[name].shape)
        return graph.result, {GRADIENT + name: found for name, found in gradients.items()}

    def gradients(
        self, graph: Graph, upstream: Upstream | None = None
    ) -> dict[str, torch.Tensor | None]:
        """Run a graph's backward pass, as `Tensor.backward` does."""
        seed, *ready = upstream or self.upstream
        # A backward pass may overwrite its upstream gradients, so they serve only once.
        self.upstream = self.upstream[:1]
        roots, given = [], []
        for n, output in enumerate(graph.outputs):
            if output.requires_grad:
                fits = n < len(ready) and _form_of(ready[n]) == _form_of(output)
                gradient = ready[n] if fits else _drawn(int(seed) + n, *_form_of(output))
                roots.append(output)
                given.append(self.change(gradient) if self.change else gradient)
        if roots:
            arguments: Any = tuple(roots), tuple(given), False, False, ()
            _engine_run_backward(*arguments, allow_unreachable=True, accumulate_grad=True)
        found = {name: leaf.grad for name, leaf in graph.leaves.items()}
        taken = [(one.name, one.take_gradient()) for one in self.parameters]
        return found | {name: gradient for name, gradient in taken if name}
