"""How far an element of a candidate's output may be from the reference's."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch

from kledger_agent.harness.tensors import FLOATS, chunks

TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2
# Two computations with the same error can differ by twice that error. The third is a margin.
OWN_ERROR_MULTIPLE = 3
# A discontinuous reference, such as a threshold, has a few errors as large as its outputs. They
# must not excuse such errors everywhere. So an error counts as gross from 9 times the reference's
# typical one, and a candidate may have 4 times as many gross errors, plus 1% and 8 elements.
_GROSS_MULTIPLE, _GROSS_COMMONER = 9, 4
_GROSS_SHARE, _GROSS_ELEMENTS = 0.01, 8
# Values count as huge if they exceed 2^6, and are over 2^6 times all of at least 8 others.
_GAP_EXPONENTS = 6
_LEAST_ORDINARY = 8
_LOWEST_EXPONENT = -1074
_SAMPLE_ELEMENTS = 10_007
_ORDINARY_TINIES = 16
# The binary exponents of the largest element for which fp32 can sum the squares.
_SAFE_TO_SQUARE = range(-30, 40)


def is_inexact(tensor: torch.Tensor) -> bool:
    """Whether a tensor's elements are rounded, unlike indices and masks."""
    return tensor.is_floating_point() or tensor.is_complex()


def tolerance_for(output: torch.Tensor, half: bool) -> float:
    """The share of an element's size by which it may be off. `half` is the problem's precision."""
    if not is_inexact(output):
        return 0
    return HALF_TOLERANCE if half or torch.finfo(output.dtype).bits <= 16 else TOLERANCE


def magnitude(tensor: torch.Tensor) -> torch.Tensor:
    """Absolute values in fp64, with zero for NaN and infinity."""
    return _as_double(tensor).abs().nan_to_num_(nan=0, posinf=0)


def error_between(given: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Absolute differences in fp64: infinite where only one is not finite, zero where both are."""
    one, other = _as_double(given), _as_double(expected)
    error = (one - other).abs().nan_to_num_(nan=math.inf, posinf=math.inf)
    if is_inexact(given) or is_inexact(expected):
        return error.masked_fill_((one == other) | (one.isnan() & other.isnan()), 0)
    # Large integers can differ though they are equal in fp64.
    return error.clamp_(min=1).masked_fill_(given == expected, 0)


def have_same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two flat tensors of one dtype are identical, NaNs included."""
    sides = [tensor.contiguous().view(torch.uint8) for tensor in (one, other)]
    if all(len(side) % 8 == side.storage_offset() % 8 == 0 for side in sides):
        sides = [side.view(torch.int64) for side in sides]
    return torch.equal(*sides)


def _as_double(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


@dataclass
class Group:
    """The size of an output's ordinary elements, or of its huge ones, and the reference's error."""

    count: int = 0
    squares: float = 0
    own_error: float = 0
    """The most by which the reference, as it is timed, differs from the exact answer."""
    own_squares: float = 0

    @property
    def rms(self) -> float:
        """The root mean square of the elements."""
        return math.sqrt(self.squares / max(self.count, 1))

    @property
    def gross_error(self) -> float:
        """The error that only a few elements may exceed, even if the reference's largest does."""
        typical = math.sqrt(self.own_squares / max(self.count, 1))
        return min(_GROSS_MULTIPLE * typical, OWN_ERROR_MULTIPLE * self.own_error)


class Scale:
    """What one output's elements are allowed.

    An element passes within `tolerance * (|expected| + rms)` of the `exact` answer, plus a multiple
    of the error of the `usual` one. Huge values, such as a mask's, have an rms of their own.
    """

    def __init__(self, exact: torch.Tensor, usual: torch.Tensor, tolerance: float) -> None:
        self.tolerance = tolerance
        bounds = _finite_bounds(exact)
        self._edge = _least_huge(exact, bounds) if is_inexact(exact) else math.inf
        self.ordinary, self._huge = Group(), Group()
        self._gross_share = 0.0
        if usual is exact and self._edge == math.inf and bounds and bounds[1] in _SAFE_TO_SQUARE:
            norms = (torch.linalg.vector_norm(c, dtype=_working_dtype(c)) for c in chunks(exact))
            self.ordinary = Group(exact.numel(), sum(float(norm) ** 2 for norm in norms))
            return
        pairs = list(zip(chunks(exact), chunks(usual), strict=True))
        for chunk, other in pairs:
            size, finite = magnitude(chunk), _as_double(chunk).isfinite()
            own = None if usual is exact else error_between(other, chunk).nan_to_num_(posinf=0)
            _count(self.ordinary, finite & (size < self._edge), size, own)
            if self._edge < math.inf:
                _count(self._huge, size >= self._edge, size, own)
        for chunk, other in pairs if self.ordinary.own_error else ():
            gross = error_between(other, chunk) > self._allowed(chunk, tolerance, gross=True)
            self._gross_share += int(gross.sum()) / exact.numel()

    def largest_if_clearly_within(
        self, given: torch.Tensor, expected: torch.Tensor
    ) -> float | None:
        """The largest error of a part whose every element passes with ease, and otherwise None.

        It avoids fp64, which makes it some twenty times as fast as `excess`.
        """
        if given.dtype not in FLOATS.values() or expected.dtype not in FLOATS.values():
            return None
        expected = expected.to(_working_dtype(given))
        error = (given - expected).abs_()
        largest = float(error.max())
        allowed = self.tolerance * self.ordinary.rms + self.ordinary.gross_error * (
            self._edge == math.inf
        )
        if largest <= allowed:
            return largest
        error.sub_(expected.abs(), alpha=self.tolerance)
        return largest if float(error.max()) <= allowed else None

    def is_flushed(self, given: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        """Where a subnormal number is given as zero. In fp16 whole outputs can be that small."""
        tiny = torch.finfo(given.dtype).tiny if given.dtype in FLOATS.values() else 0
        if given.dtype == torch.float16 and self.ordinary.rms < _ORDINARY_TINIES * tiny:
            tiny = 0
        return (magnitude(expected) < tiny) & (_as_double(given) == 0)

    def excess(self, error: torch.Tensor, expected: torch.Tensor, tolerance: float) -> torch.Tensor:
        """Each element's error over what it is allowed, for a part of the output."""
        allowed = self._allowed(expected, tolerance, gross=False)
        if self.ordinary.own_error:
            usually = self._allowed(expected, tolerance, gross=True)
            share = _GROSS_COMMONER * self._gross_share + _GROSS_SHARE
            if int((error > usually).sum()) > share * len(error) + _GROSS_ELEMENTS:
                allowed = usually
        return (
            (error / allowed).nan_to_num_(nan=math.inf, posinf=math.inf).masked_fill_(error == 0, 0)
        )

    def _allowed(self, expected: torch.Tensor, tolerance: float, *, gross: bool) -> torch.Tensor:
        ordinary, huge = (
            tolerance * group.rms
            + (group.gross_error if gross else OWN_ERROR_MULTIPLE * group.own_error)
            for group in (self.ordinary, self._huge)
        )
        size = magnitude(expected)
        allowed = size * tolerance + ordinary
        if self._edge < math.inf:
            allowed = torch.where(size < self._edge, allowed, size * tolerance + huge)
        return allowed


def _count(
    group: Group, members: torch.Tensor, size: torch.Tensor, own: torch.Tensor | None
) -> None:
    size = size * members
    group.count += int(members.sum())
    # A dot product would allocate cuBLAS's workspace, which can pin a huge freed block for good.
    group.squares += float(size.square().sum())
    if own is not None:
        own = own * members
        group.own_error = max(group.own_error, float(own.max()))
        group.own_squares += float(own.square().sum())


def _working_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _finite_bounds(output: torch.Tensor) -> tuple[int, int] | None:
    """Binary exponents that bound the magnitudes of a real output, if all are finite."""
    if output.dtype not in FLOATS.values() or not output.numel():
        return None
    low, high = map(float, output.aminmax())
    if not math.isfinite(high - low):
        return None
    least, most = max(low, -high, 0), max(high, -low)
    return math.frexp(least)[1] if least else _LOWEST_EXPONENT, math.frexp(most)[1]


def _least_huge(output: torch.Tensor, bounds: tuple[int, int] | None) -> float:
    """The magnitude from which an output's values count as huge; infinity if none does."""
    if bounds:
        # If a sample leaves no gap, neither does the whole.
        sample = magnitude(output.reshape(-1)[:: output.numel() // _SAMPLE_ELEMENTS + 1])
        seen = {*bounds, *sample[sample > 0].frexp().exponent.tolist()}
        if all(min(b, b - a) <= _GAP_EXPONENTS for a, b in pairwise(sorted(seen))):
            return math.inf
    counts = torch.zeros(1100 - _LOWEST_EXPONENT, dtype=torch.int64)
    for size in map(magnitude, chunks(output)):
        exponents = size[size > 0].frexp().exponent - _LOWEST_EXPONENT
        counts += exponents.bincount(minlength=len(counts)).cpu()
    held = [(int(at) + _LOWEST_EXPONENT, int(counts[at])) for at in counts.nonzero()]
    enough, below = min(_LEAST_ORDINARY, int(counts.sum()) / 2), 0
    for (lower, count), (upper, _) in pairwise(held):
        below += count
        if below >= enough and min(upper, upper - lower) > _GAP_EXPONENTS:
            return 2.0 ** (upper - 2)
    return math.inf
