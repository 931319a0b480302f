"""What a trial consists of: cases, each with its inputs and its way of calling a model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode

from kledger_agent.protocol.messages import Ended, Tensor

Arguments = list[Any]
Distribution = Callable[[torch.Tensor, bool], object]
"""Changes new random numbers in place, or returns others. The flag is True for uniform ones."""


@dataclass(frozen=True)
class Call:
    """What a case gets to call a model with. Both sides get equal inputs."""

    model: Any
    run: Callable[..., object]
    """Calls the model with some inputs. Where gradients are checked, it is a `Step`."""
    inputs: Arguments
    other_inputs: Callable[[], Arguments]
    """Generates inputs of the same kind, with other values."""
    is_reference: bool
    trained: tuple[str, ...]
    """The names of the parameters that both sides train."""
    expected_keys: list[str]
    """For a candidate, the keys in the reference's result, as `Layout` has them."""

    def plain(self) -> object:
        """Call the model once on the inputs."""
        return self.run(*self.inputs)


@dataclass(frozen=True)
class Case:
    """One input of a trial. By default it is the problem's own, called once."""

    words: str = ""
    """Its inputs in a few words, for a message."""
    distribution: Distribution | None = None
    """Applied inside `get_inputs`, so that what the problem does next, such as `triu`, holds."""
    change: Callable[[Arguments], Arguments] = list
    """Applied to what `get_inputs` has returned."""
    call: Callable[[Call], object] = Call.plain
    """Gives the result to compare. It may raise `TrialEnded`."""
    upstream: Callable[[torch.Tensor], torch.Tensor] | None = None
    """Applied to each upstream gradient, where gradients are checked."""


@dataclass(frozen=True)
class Trial:
    """One way to try a candidate. `TrialSpec` explains the fields that the parent gets."""

    cases: Case | Callable[[list[Tensor]], Iterable[Case]]
    """Its one case, or what makes them from the shapes and dtypes of the problem's inputs."""
    general: bool = False
    compares: bool = True
    tolerance: float = 0
    finite_only: bool = False
    """Whether any finite output passes, since the reference's is just one of many right ones."""
    changes_sizes: bool = False
    with_backward: bool | None = None
    """Whether it is only for the passes that check gradients, or only for the forward pass."""

    def cases_for(self, inputs: list[Tensor]) -> list[Case]:
        """Its cases for a problem with these inputs."""
        return [self.cases] if isinstance(self.cases, Case) else list(self.cases(inputs))


class TrialEnded(Exception):
    """A case has found a fault by itself, or that it does not apply. `detail` is a clause."""

    def __init__(self, outcome: Literal["wrong", "skipped"], detail: str) -> None:
        self.ended = Ended(outcome, detail[:500])


_UNIFORM = (torch.rand, torch.rand_like, torch.Tensor.uniform_)
_NORMAL = (torch.randn, torch.randn_like, torch.Tensor.normal_)
_FILLS = (torch.Tensor.uniform_, torch.Tensor.normal_)


class VariedRandomness(TorchFunctionMode):
    """While active, it applies a distribution to what `torch.rand` and `torch.randn` give."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self.used = False
        """Whether any numbers were generated through it."""

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        # Bounds that a problem states for itself are part of the problem.
        bounded = func in _FILLS and (len(args) > 1 or kwargs)
        if func in (*_UNIFORM, *_NORMAL) and not bounded:
            self.used = True
            changed = self._distribution(result, func in _UNIFORM)
            if isinstance(changed, torch.Tensor) and changed is not result:
                result.copy_(changed)
        return result
