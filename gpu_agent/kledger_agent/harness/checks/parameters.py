"""The parameters that a model trains, and which of a candidate's are which of the reference's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from kledger_agent.harness.checks.weights import describe_weight, is_dense
from kledger_agent.harness.tensors import dtype_name, dtype_named
from kledger_agent.protocol.messages import Weight


@dataclass(frozen=True)
class Trained:
    """A parameter whose gradient is computed, or the place of one that a candidate lacks."""

    name: str | None
    """What the reference's is called in messages. None if the reference has no such parameter."""
    tensor: torch.Tensor
    shape: Sequence[int] | None = None
    """The shape of the reference's, where that differs."""
    transposed: bool = False

    def take_gradient(self) -> torch.Tensor | None:
        """Remove its gradient, and return that as the reference's would be laid out."""
        gradient, self.tensor.grad = self.tensor.grad, None
        return None if gradient is None else self._laid_out(gradient)

    def blank(self) -> torch.Tensor:
        """A tensor with the shape, dtype and device of its gradient."""
        return self._laid_out(self.tensor)

    def _laid_out(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.transposed:
            return tensor.mT
        return tensor if self.shape is None else tensor.reshape(self.shape)


def parameters_of(model: object) -> dict[str, torch.Tensor]:
    """The parameters that require gradients, by name."""
    named = model.named_parameters() if isinstance(model, torch.nn.Module) else ()
    # torch.compile wraps a module under this name.
    return {name.replace("_orig_mod.", ""): one for name, one in named if one.requires_grad}


def label_of(name: str) -> str:
    """A parameter's name as messages give it."""
    return f"parameter {name}"


def describe_parameters(model: object) -> list[Weight]:
    """The figures by which `ParameterMatch` tells the trained parameters apart."""
    return [
        replace(describe_weight(name, one), name=name)
        if is_dense(one)
        else Weight(name, [], True, True, None, 0, 0, dtype_name(one.dtype))
        for name, one in parameters_of(model).items()
    ]


class ParameterMatch:
    """Pairs a model's parameters with the reference's: by name and shape, or else by value.

    A kernel seldom keeps the reference's layers, so its parameters often have other names.
    """

    def __init__(self, model: object, wanted: Sequence[Weight], device: torch.device) -> None:
        tensors, spare = parameters_of(model), {w.name: w for w in describe_parameters(model)}
        pairs = {
            w.name: spare.pop(w.name)
            for w in wanted
            if w.name in spare and spare[w.name].shape == w.shape
        }
        self.uncertain: list[str] = []
        """Those whose gradient may differ only because the pairing is wrong or incomplete."""
        for theirs in wanted:
            if theirs.name not in pairs:
                alike = [own for own in spare.values() if _have_same_values(own, theirs)]
                twins = [w for w in wanted if _have_same_values(w, theirs)]
                if alike:
                    own = next((own for own in alike if own.name == theirs.name), alike[0])
                    pairs[theirs.name] = spare.pop(own.name)
                if len(twins) > 1 and alike:
                    self.uncertain.append(label_of(theirs.name))
        if spare:
            self.uncertain += [label_of(w.name) for w in wanted if w.name not in pairs]
        self.parameters = [Trained(None, tensors[name]) for name in spare]
        for theirs in wanted:
            name = label_of(theirs.name)
            if ours := pairs.get(theirs.name):
                shape = None if ours.shape == theirs.shape else theirs.shape
                found = Trained(name, tensors[ours.name], shape, _is_transposed(ours, theirs))
            else:
                absent = torch.zeros((), dtype=dtype_named(theirs.dtype), device=device)
                found = Trained(name, absent.expand(theirs.shape))
            self.parameters.append(found)


def _have_same_values(one: Weight, other: Weight) -> bool:
    same_order = _close(one.sample, other.sample) and _close(one.total, other.total)
    same_size = math.prod(one.shape) == math.prod(other.shape)
    return (same_size and same_order) or _is_transposed(one, other)


def _is_transposed(one: Weight, other: Weight) -> bool:
    fits = len(one.shape) == 2 and one.shape == other.shape[::-1]
    return fits and _close(one.total, other.total) and not _close(one.sample, other.sample)


def _close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
