"""The reference's outputs for some inputs, worked out only as exactly as a comparison needs."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal, Protocol

import torch

from kledger_agent.harness.checks.bias import bias_in, may_be_truncated, sample_of
from kledger_agent.harness.checks.comparing import (
    HALF_TOLERANCE,
    OWN_ERROR_MULTIPLE,
    TOLERANCE,
    Group,
    Scale,
    error_between,
    have_same_bits,
    is_inexact,
    magnitude,
    tolerance_for,
)
from kledger_agent.harness.checks.ties import Choice, ChoiceRecorder
from kledger_agent.harness.failures import Failure, is_out_of_memory
from kledger_agent.harness.tensors import chunks, from_bytes, position_in, select
from kledger_agent.protocol.messages import Chunk, Compared, Part, Traits

# Below this many units in the last place, a difference between two results may be rounding alone.
_ROUNDING_ULPS = 32
# One call shows the reference's error only roughly. So an error may be due to an unlucky seed if it
# is within the first multiple of what is allowed, and within the second of the reference's error.
_CHANCE_EXCESS, _CHANCE_OWN_ERRORS = 10, 100
_CHANCE_JUMPS = 4
# A reference whose own error reaches this share of its outputs' size cannot judge a new input.
_UNSTABLE_SHARE = 0.25
# What is left of terms that cancel depends on the order of summing, by up to this factor.
_CANCELLED_ERRORS = 10
# How far rounding moves a saved value, and the largest effect of that as a multiple of the median.
_SAVED_ERROR, _SAVED_HALF_ERROR, _SAVED_ERRORS = 1e-6, 1e-3, 10


Tf32Use = Literal["native", "off", "rounded", "truncated"]
"""Whether TF32 is left to torch, switched off, or emulated in one of two ways."""


class ReferenceRun(Protocol):
    """Calls the reference again, on the same inputs and from the same state."""

    def __call__(
        self,
        *,
        fp64: bool = False,
        tf32: Tf32Use = "native",
        nudge: float = 0,
        alike: bool = False,
        saved: float = 0,
        stream: int = 1,
    ) -> list[torch.Tensor]:
        """Its outputs. `stream` picks the random numbers that it draws in the call.

        The inputs are moved by the share `nudge`, and what the backward pass reads by `saved`.
        With `alike`, equal inputs move together.
        """


class ExpectedOutputs:
    """Compares parts of a candidate's outputs with the reference's, as `usual` holds them.

    After a mismatch, the fp64 answer becomes the expected one. After another, an element is also
    allowed as much as it moves when the inputs move a little. With `tf32`, the reference's own
    error is taken to be at least what TF32 would give it. With `finite_only`, any finite element
    passes. `gradients` are the places of the outputs that are gradients.
    """

    def __init__(
        self,
        usual: list[torch.Tensor],
        run: ReferenceRun,
        inputs_repeat: Callable[[], bool],
        traits: Traits,
        *,
        half: bool,
        tf32: bool,
        finite_only: bool = False,
        gradients: Sequence[int] = (),
    ) -> None:
        self._run, self._inputs_repeat = run, inputs_repeat
        self._traits, self._half, self._tf32 = traits, half, tf32
        self._finite_only, self._gradients = finite_only, gradients
        self._vanishing: list[int] = []
        """The places of the gradients that are mostly rounding error, once fp64 has been tried."""
        self.usual = self._exact = self._coarsest = usual
        self._spread: list[torch.Tensor] = []
        self._choices: dict[int, Choice] = {}
        # Not bound methods: in a cycle, the outputs would keep their memory until a collection.
        refinements = [ExpectedOutputs._find_exact, ExpectedOutputs._find_spread]
        refinements += [ExpectedOutputs._find_spread_of_equals] * half
        self._refinements = iter(refinements + [ExpectedOutputs._find_cancelled] * bool(gradients))

    @cached_property
    def _scales(self) -> list[Scale]:
        sides = zip(self._exact, self._coarsest, self.usual, strict=True)
        return [Scale(exact, own, tolerance_for(usual, self._half)) for exact, own, usual in sides]

    def _lend_scale(self, groups: list[Group], vanishing: list[int]) -> None:
        """Judge gradients that vanish by the size of the largest, since they have none.

        That of a bias before a normalisation is one: it is all that is left of terms that cancel.
        """
        largest = max((groups[n].rms for n in self._gradients), default=0)
        for n in vanishing:
            groups[n].squares = largest**2 * groups[n].count

    def _negligible(self, groups: list[Group]) -> list[int]:
        """The gradients that may be zero but for rounding, as far as can be told without fp64."""
        # By norms: each element of an input's gradient is far smaller than a parameter's sum.
        largest = max((groups[n].squares for n in self._gradients), default=0)
        least = (self._tolerance / 10) ** 2 * largest
        return [n for n in self._gradients if groups[n].squares <= least]

    def _find_vanishing(self) -> None:
        groups = [scale.ordinary for scale in self._scales]
        self._vanishing = self._negligible(groups)
        if not self._traits.no_fp64:
            self._vanishing = [
                n for n in self._vanishing if groups[n].squares <= 2 * groups[n].own_squares
            ]
        self._lend_scale(groups, self._vanishing)
        for group in (groups[n] for n in self._vanishing):
            group.own_error *= _CANCELLED_ERRORS
            group.own_squares *= _CANCELLED_ERRORS**2

    def compare(self, part: Part, content: bytearray | memoryview, loose: float) -> Compared:
        """The worst element of a part. `loose` is the tolerance of the claim's own harness."""
        given = from_bytes(content, select(self.usual, part))
        if given is None:
            raise Failure("cheat", "sent more or fewer output elements than its shapes hold.")
        if self._finite_only:
            given = {n: _finite_as(own, _part_of(self.usual, n, part)) for n, own in given.items()}
        whole = given if isinstance(part, Chunk) and not self._tf32 else {}
        samples = [(n, sample_of(own)) for n, own in whole.items()]
        if self._exact is self.usual and self._looks_truncated(samples, part):
            next(self._refinements, lambda _: None)(self)
        while True:
            found = [self._compare(index, part, own, loose) for index, own in given.items()]
            worst = max(found, key=lambda one: (one.loose_excess > 1, one.excess))
            if worst.excess <= 1 or not (refine := next(self._refinements, None)):
                break
            refine(self)
        for index, sample in samples if worst.excess <= 1 else ():
            if bias := self._bias_in(index, part, sample):
                worst = replace(worst, bias=bias, excess=math.inf, may_be_chance=True)
        return replace(
            worst,
            largest_error=max(one.largest_error for one in found),
            tolerance=max(one.tolerance for one in found),
            loose_mismatches=sum(one.loose_mismatches for one in found),
            elements=sum(own.numel() for own in given.values()),
        )

    def differs_from(self, other: bytearray, part: Part) -> bool:
        """Whether the reference's `other` answer differs from this one by more than rounding."""
        ours = select(self.usual, part)
        theirs = from_bytes(other, ours)
        if theirs is None:
            return True
        for index, tensor in theirs.items():
            group = self._scales[index].ordinary
            ulp = torch.finfo(tensor.dtype).eps if is_inexact(tensor) else 0
            noise = _ROUNDING_ULPS * ulp * (magnitude(tensor) + group.rms)
            noise += OWN_ERROR_MULTIPLE * group.own_error
            if (error_between(tensor, ours[index]) > noise).any():
                return True
        return False

    def doubt(self) -> str | None:
        """Why an answer that differs from these outputs may still be right, as a clause."""
        if self._traits.random or self._distance_to(self._run()) > self._tolerance:
            return "the reference is not deterministic on it"
        groups = (scale.ordinary for scale in self._scales)
        if any(group.own_error > _UNSTABLE_SHARE * group.rms for group in groups):
            return "the reference itself is far from the exact answer on it"
        return None

    def _looks_truncated(self, samples: list[tuple[int, torch.Tensor]], part: Part) -> bool:
        return any(
            may_be_truncated(s, sample_of(_part_of(self.usual, n, part))) for n, s in samples
        )

    def _bias_in(self, index: int, part: Part, sample: torch.Tensor) -> str | None:
        if self._exact is self.usual or index in self._choices or index in self._vanishing:
            return None
        exact, usual = (sample_of(_part_of(one, index, part)) for one in (self._exact, self.usual))
        return bias_in(sample, exact, usual, tolerance_for(sample, self._half), self._half)

    def _compare(self, index: int, part: Part, given: torch.Tensor, loose: float) -> Compared:
        usual, tolerance = _part_of(self.usual, index, part), tolerance_for(given, self._half)
        if have_same_bits(given, usual):
            return Compared(index, tolerance)
        scale, expected = self._scales[index], _part_of(self._exact, index, part)
        if (largest := scale.largest_if_clearly_within(given, expected)) is not None:
            return Compared(index, tolerance, largest)
        error = whole_error = error_between(given, expected)
        if self._exact is not self.usual:
            error = error.masked_fill_(error_between(given, usual) == 0, 0)
        error = error.masked_fill(scale.is_flushed(given, expected), 0)
        tied = None
        if choice := self._choices.get(index):
            rows = _part_of([choice.rows], 0, part)
            tied = choice.ties(rows, given, usual, self._tolerance) & (error > 0)
            excess = torch.where(error > 0, math.inf, 0.0)
            loose_excess = excess.masked_fill(tied, 0)
        else:
            if self._spread:
                error = (error - _part_of(self._spread, index, part)).clamp_(min=0)
            excess = loose_excess = scale.excess(error, expected, tolerance)
            if tolerance and excess.max() > 1:
                loose_excess = scale.excess(error, expected, max(loose, tolerance))
        at = int((loose_excess if loose_excess.max() > 1 else excess).argmax())
        tie = tied is not None and bool(tied[at])
        near_own = error[at] <= _CHANCE_OWN_ERRORS * scale.ordinary.own_error
        # An element that lies right at a threshold may jump, and other elements show how far.
        is_jump = bool(self._spread) and bool(
            (excess > 1).sum() <= _CHANCE_JUMPS and error[at] <= 4 * self._spread[index].max()
        )
        return Compared(
            index,
            tolerance,
            largest_error=float(whole_error.max()),
            excess=float(excess[at]),
            loose_excess=float(loose_excess.max()),
            loose_mismatches=int((loose_excess > 1).sum()),
            element=position_in(self.usual[index], part, at),
            given=_formatted(given[at]),
            expected=_formatted(usual[at]),
            tie=tie,
            may_be_chance=tie or is_jump or bool(near_own and excess[at] <= _CHANCE_EXCESS),
        )

    @property
    def _tolerance(self) -> float:
        return HALF_TOLERANCE if self._half else TOLERANCE

    def _find_exact(self) -> None:
        traits = self._traits
        if traits.random is None:
            traits.random = self._draws_random_numbers()
            traits.no_fp64 = "it draws random numbers" if traits.random else None
        exact = self._in_fp64()
        if exact is None and self.usual[0].is_cuda:
            exact = self._run(tf32="off")
        if exact is not None and _shapes(exact) == _shapes(self.usual):
            self._exact = exact
            vars(self).pop("_scales", None)
            if self._tf32:
                self._allow_for_tf32()
        if self._gradients:
            self._find_vanishing()
        if not all(map(is_inexact, self.usual)):
            self._find_choices()

    def _allow_for_tf32(self) -> None:
        """For each output, take the reference's error from the computation that loses most."""
        ways: tuple[Tf32Use, ...] = ("rounded", "truncated")
        self._coarsest = list(self.usual)
        for way in ways:
            try:
                emulated = self._run(tf32=way)
            except RuntimeError:
                return
            for index, exact in enumerate(
                self._exact if _shapes(emulated) == _shapes(self.usual) else ()
            ):
                other = emulated[index]
                if way == "truncated" and is_inexact(other) and other.dtype == exact.dtype:
                    # Its bias is the same in every kernel, so it needs half the usual margin.
                    other = other.lerp(exact, 0.5)
                pair = (self._coarsest[index], other)
                self._coarsest[index] = max(pair, key=partial(_own_error, exact))

    def _find_choices(self) -> None:
        # An index that cannot be traced to its choice is compared as any other integer.
        with suppress(RuntimeError, IndexError, TypeError):
            with ChoiceRecorder() as recorder:
                outputs = self._run()
            for index, output in enumerate(outputs):
                if not is_inexact(output) and (choice := recorder.choice_behind(output)):
                    self._choices[index] = choice

    def _find_spread(self) -> None:
        one, other = (self._in_fp64(sign * self._tolerance / 10) for sign in (1, -1))
        if one and other and _shapes(one) == _shapes(other) == _shapes(self._exact):
            self._spread = list(map(_spread, self._exact, one, other))
            # Where a ReLU's input changes sign, every gradient before it moves. The moves of
            # several can cancel in one element, so each is allowed the typical move.
            for spread in (self._spread[n] for n in self._gradients):
                spread.clamp_(min=Scale(spread, spread, 0).ordinary.rms)

    def _find_spread_of_equals(self) -> None:
        """Allow for thresholds that scale with a maximum, as a quantiser's do.

        In half precision several elements often hold the maximum. Moved apart, they only raise it.
        """
        for sign in (1, -1) if self._spread else ():
            moved = self._in_fp64(sign * self._tolerance / 10, alike=True)
            if moved and _shapes(moved) == _shapes(self._exact):
                for spread, exact, other in zip(self._spread, self._exact, moved, strict=True):
                    spread.clamp_(min=_spread(exact, other))

    def _find_cancelled(self) -> None:
        """Allow for gradients in which terms cancel only if the saved values are exact.

        Fused attention subtracts a sum over its rounded output, where autograd sums the very terms
        that it subtracts from. So the reference's own error does not show what that loses.
        """
        if not self._spread:
            return
        try:
            moved = self._run(fp64=True, saved=_SAVED_HALF_ERROR if self._half else _SAVED_ERROR)
        except RuntimeError:
            return
        for n in self._gradients if _shapes(moved) == _shapes(self._exact) else ():
            lost = _SAVED_ERRORS * _typical_residual(moved[n], self._exact[n])
            self._spread[n].clamp_(min=lost)
            if lost > self._scales[n].tolerance * self._scales[n].ordinary.rms:
                self._vanishing.append(n)

    def _in_fp64(self, nudge: float = 0, *, alike: bool = False) -> list[torch.Tensor] | None:
        if self._traits.no_fp64:
            return None
        try:
            outputs = self._run(fp64=True, nudge=nudge, alike=alike)
        except Exception as error:
            # Moved inputs may leave the problem's domain, which says nothing about fp64.
            self._traits.no_fp64 = None if nudge else why_no_fp64(error)
            return None
        # fp32 holds the answer far closer than any tolerance, in half the memory.
        pairs = zip(outputs, self.usual, strict=False)
        return [t.float() if t.dtype == torch.float64 != u.dtype else t for t, u in pairs]

    def _draws_random_numbers(self) -> bool:
        drawn = self._distance_to(self._run(stream=2))
        if drawn <= self._tolerance / 10:
            return False
        repeated = self._distance_to(self._run())
        # The difference would pass for the reference's own error, and excuse any candidate's.
        if repeated > self._tolerance and not self._inputs_repeat():
            raise Failure(
                "form",
                "gives other inputs for the same seed, so nothing can be checked against it. Draw "
                "them from the default generator of torch, numpy.random or random.",
            )
        if repeated > 0.5:
            raise Failure(
                "form",
                "gives far different outputs for the same inputs and seed, so nothing can be "
                "checked against it. Draw its random numbers from torch's default generator.",
            )
        return drawn > 4 * repeated

    def _distance_to(self, others: list[torch.Tensor]) -> float:
        """The largest root mean square difference of an output, as a share of the output's own."""
        if _shapes(others) != _shapes(self.usual):
            return math.inf
        groups = [Scale(u, other, 0).ordinary for u, other in zip(self.usual, others, strict=True)]
        self._lend_scale(groups, self._negligible(groups))
        return max(math.sqrt(g.own_squares / (g.squares or 1)) for g in groups)


def why_no_fp64(error: Exception) -> str:
    """Why a run in fp64 failed, as a clause."""
    return "it needs too much memory" if is_out_of_memory(error) else f"it raises {error!r:.150}"


def _part_of(outputs: list[torch.Tensor], index: int, part: Part) -> torch.Tensor:
    if isinstance(part, Chunk):
        return select(outputs, Chunk(index, part.start))[index]
    return select([outputs[index]], part)[0]


def _finite_as(given: torch.Tensor, usual: torch.Tensor) -> torch.Tensor:
    """The reference's elements, apart from where the given ones are NaN or infinite."""
    if not is_inexact(given):
        return usual
    wide = given if given.itemsize > 1 else given.float()
    return wide.where(~wide.isfinite(), usual.to(wide.dtype)).to(given.dtype)


def _own_error(exact: torch.Tensor, other: torch.Tensor) -> float:
    return Scale(exact, other, 0).ordinary.own_error


def _shapes(outputs: list[torch.Tensor]) -> list[torch.Size]:
    return [output.shape for output in outputs]


def _spread(exact: torch.Tensor, *moved: torch.Tensor) -> torch.Tensor:
    spread = torch.zeros(exact.shape, dtype=torch.float32, device=exact.device)
    for other in moved:
        for most, *pair in zip(chunks(spread), chunks(other), chunks(exact), strict=True):
            most.copy_(error_between(*pair).nan_to_num_(posinf=0).maximum(most))
    return spread


def _typical_residual(moved: torch.Tensor, exact: torch.Tensor) -> float:
    """The median difference of two tensors, apart from a common factor."""
    one, other = (sample_of(tensor.reshape(-1)).real.double() for tensor in (moved, exact))
    factor = ((one * other).sum() / other.square().sum()).nan_to_num(1, 1, 1).clamp(0.9, 1.1)
    return float((one - factor * other).abs().nanmedian().nan_to_num(0, 0))


def _formatted(element: torch.Tensor) -> str:
    return f"{element.item():.7g}" if is_inexact(element) else str(element.item())
