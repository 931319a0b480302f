"""Errors that are each small enough, but all lie to one side. Honest rounding has no such bias."""

import math

import torch

from kledger_agent.harness.checks.comparing import is_inexact

_SAMPLE_ELEMENTS, _LEAST_ELEMENTS = 65_537, 256
_STANDARD_ERRORS = 5
# Truncating moves an integer by half a step on average. A scale in half precision, which all the
# elements may share, moves each by up to this share of its distance from the zero point. So
# where that is 0, small integers tell the two apart best.
_INTEGER_STEPS, _HALF_SCALE_ERROR, _SMALL_INTEGER = 0.3, 0.006, 24
# A truncated float differs from the rounded one half the time, and is hardly ever anything else.
_LEAST_DIFFERING, _LEAST_TRUNCATED = 0.25, 0.97


def sample_of(part: torch.Tensor) -> torch.Tensor:
    """Enough of a flat part's elements to show a bias. The step is odd, as few rows are."""
    return part[:: len(part) // _SAMPLE_ELEMENTS | 1]


def may_be_truncated(given: torch.Tensor, usual: torch.Tensor) -> bool:
    """Whether 16-bit floats lie nearer to zero than the reference's often enough to look closer."""
    if given.dtype not in (torch.float16, torch.bfloat16) or len(given) < _LEAST_ELEMENTS:
        return False
    nonzero = usual != 0
    return float((given.abs() - usual.abs()).sign()[nonzero].double().mean()) < -_LEAST_DIFFERING


def bias_in(
    given: torch.Tensor, exact: torch.Tensor, usual: torch.Tensor, tolerance: float, half: bool
) -> str | None:
    """What is wrong with a sample of an output, as a clause, if its errors are biased."""
    if given.is_complex() or given.dtype == torch.bool:
        return None
    integers = not is_inexact(given)
    # Subnormal numbers may be flushed to zero.
    normal = exact.double().abs() >= (1 if integers else torch.finfo(given.dtype).tiny)
    given, exact, usual = given[normal], exact[normal], usual[normal]
    if may_be_truncated(given, usual) and _is_truncated(given, exact):
        return "is truncated towards zero, where the reference rounds to the nearest value"
    given, exact, usual = (tensor.double() for tensor in (given, exact, usual))
    usable = (given + exact + usual).isfinite()
    small = usable & (exact.abs() <= _SMALL_INTEGER)
    if integers and (exact < 0).any() and small.sum() >= _LEAST_ELEMENTS:
        usable = small
    given, exact, usual = given[usable], exact[usable], usual[usable]
    if len(given) < _LEAST_ELEMENTS:
        return None
    size = float(exact.abs().mean())
    least = max(_INTEGER_STEPS, _HALF_SCALE_ERROR * half * size) if integers else tolerance * size
    # The reference's own error excuses as much noise, but less bias.
    least = max(least, 0.75 * float((usual - exact).square().mean().sqrt()))
    for weights, ways in ((exact.sign(), ("towards zero", "away from zero")), (1, ("down", "up"))):
        errors, own = (given - exact) * weights, float(((usual - exact) * weights).mean())
        mean, noise = float(errors.mean()), float(errors.std()) / math.sqrt(len(errors))
        beyond = min(abs(mean), abs(mean - own)) if integers else abs(mean) - 3 * abs(own)
        if beyond > least + _STANDARD_ERRORS * noise:
            way = ways[mean > 0]
            return f"is biased {way}, by {abs(mean):.3g} on average against the exact answer"
    return None


def _is_truncated(given: torch.Tensor, exact: torch.Tensor) -> bool:
    rounded = exact.to(given.dtype)
    went_up = rounded.to(exact.dtype).abs() > exact.abs()
    truncated = (rounded.view(torch.int16) - went_up.short()).view(given.dtype)
    went_down = (rounded.to(exact.dtype) != exact) & ~went_up
    return all(
        int(where.sum()) >= _LEAST_ELEMENTS / 4
        and float((given == truncated)[where].double().mean()) > _LEAST_TRUNCATED
        for where in (went_up, went_down)
    )
