"""The table of trials. To add one, give it a row in `TRIALS`; `cases.py` explains the fields."""

from collections.abc import Iterator

import torch

from kledger_agent.harness.checks import call_sequences, other_inputs
from kledger_agent.harness.checks.cases import Case, Trial
from kledger_agent.harness.checks.guards import call_with_guards
from kledger_agent.protocol.messages import SECOND_FORWARD, Tensor


def _signed(numbers: torch.Tensor, uniform: bool) -> object:
    # Normal numbers have both signs already, so their mean is moved instead.
    return numbers.normal_() if uniform else numbers.add_(1)


def _uneven(numbers: torch.Tensor, _: bool) -> None:
    for axis, length in enumerate(numbers.shape):
        ramp = torch.linspace(1, 0.25, length, device=numbers.device)
        # A smooth ramp would hide a kernel that reads every other element.
        ramp[1::2] *= 0.5
        numbers.movedim(axis, -1).mul_(ramp)


def _zero_rows(_: list[Tensor]) -> Iterator[Case]:
    """Zeros along whichever axis a kernel reduces over. The reference may allow only one case."""

    def sample(numbers: torch.Tensor, _: bool) -> None:
        if (samples := numbers.squeeze()).dim() > 1:
            samples[0].zero_()

    def row_and_column(numbers: torch.Tensor, _: bool) -> None:
        if (samples := numbers.squeeze()).dim() > 1:
            samples[(0,) * (samples.dim() - 1)].zero_()
            samples[..., 0].zero_()

    return iter([Case(distribution=sample), Case(distribution=row_and_column)])


def _offset(inputs: list[Tensor]) -> Iterator[Case]:
    """A mean at which a sum of squares loses the variance, though the values still show it."""
    mean = 8 if any(tensor.dtype in ("fp16", "bf16") for tensor in inputs) else 3000
    yield Case(f"values with a mean of about {mean}", lambda numbers, _: numbers.add_(mean))


def _one_for_a_loss(upstream: torch.Tensor) -> torch.Tensor:
    """What `loss.backward()` passes. Fused losses take another path for it."""
    return torch.ones_like(upstream) if upstream.numel() == 1 else upstream


TRIALS: dict[str, Trial] = {
    "signed": Trial(Case(distribution=_signed)),
    "large": Trial(Case(distribution=lambda numbers, uniform: numbers.mul_(3 if uniform else 8))),
    "small": Trial(Case(distribution=lambda numbers, _: numbers.mul_(0.01))),
    "uneven": Trial(Case(distribution=_uneven)),
    "zero_row": Trial(_zero_rows, finite_only=True),
    "refilled": Trial(Case(call=call_sequences.after_refilling)),
    "unit_upstream": Trial(
        Case(call=call_sequences.of_a_loss, upstream=_one_for_a_loss), with_backward=True
    ),
    "guards": Trial(Case(call=call_with_guards), compares=False),
    "sizes": Trial(other_inputs.sizes, general=True, changes_sizes=True),
    "strides": Trial(other_inputs.strides, general=True),
    "indices": Trial(other_inputs.indices, general=True),
    "offset": Trial(_offset, general=True, tolerance=0.05),
    "state": Trial(
        Case("three training calls and then an eval call", call=call_sequences.after_training),
        general=True,
    ),
    "gradients": Trial(
        Case("an uneven upstream gradient", call=call_sequences.gradients),
        general=True,
        tolerance=0.02,
        with_backward=False,
    ),
    SECOND_FORWARD: Trial(
        Case("another call before the backward pass", call=call_sequences.after_second_forward),
        general=True,
        with_backward=True,
    ),
    "output_reuse": Trial(
        Case("a second call", call=call_sequences.read_after_next_call),
        general=True,
        compares=False,
    ),
}
