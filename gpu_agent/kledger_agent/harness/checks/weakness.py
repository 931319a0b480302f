"""Whether a problem is weak: its exact output is the same for nearly all inputs."""

import math
import time
from collections.abc import Callable, Iterable

import torch

from kledger_agent.harness.checks.comparing import Scale, error_between, is_inexact, magnitude
from kledger_agent.harness.checks.expected import ReferenceRun, why_no_fp64
from kledger_agent.harness.tensors import chunks

_ROUNDING_ULPS = 1024
_FP64_ULP = torch.finfo(torch.float64).eps
# The share of seeds that must give one output, and by how many standard errors a count shows that.
_WEAK_SHARE, _STANDARD_ERRORS = 0.7, 3.2
# A few indices or flags can be the same for several seeds by chance, and so can an output that is
# seldom above a threshold. So many seeds are tried for few elements, or while they are cheap.
_FEW_ELEMENTS, _MOST_SEEDS, _LEAST_SEEDS, _CHEAP_SECONDS = 64, 400, 3, 2
_SEEDS_FOR_FEW_ELEMENTS, _KEPT_OUTPUTS = 32, 4


def weakness(run_for: Callable[[int], ReferenceRun]) -> tuple[bool, str | None]:
    """Whether the output is the same for most seeds, and why fp64 could not be used, if so."""
    try:
        return _is_weak(run_for, fp64=True), None
    except Exception as error:
        no_fp64 = why_no_fp64(error)
    return _is_weak(run_for, fp64=False), no_fp64


def _is_weak(run_for: Callable[[int], ReferenceRun], *, fp64: bool) -> bool:
    first = usual = run_for(0)()
    rounding = [0.0] * len(first)
    if fp64:
        first = run_for(0)(fp64=True)
        rounding = list(map(_rounding_of, first, usual))
    del usual
    few = sum(output.numel() for output in first) < _FEW_ELEMENTS
    ulps, began = _ROUNDING_ULPS * fp64, time.process_time()
    seen, counts = [first], [1]
    for seeds in range(2, _MOST_SEEDS + 1):
        outputs = run_for(seeds)(fp64=fp64)
        moved = [_moved(earlier, outputs, rounding, ulps) for earlier in seen]
        if min(moved) >= _FEW_ELEMENTS:
            return False
        if 0 in moved:
            counts[moved.index(0)] += 1
        elif len(seen) < _KEPT_OUTPUTS:
            seen, counts = [*seen, outputs], [*counts, 1]
        lead = max(counts) - _WEAK_SHARE * seeds
        is_clear = abs(lead) > _STANDARD_ERRORS * math.sqrt(_WEAK_SHARE * (1 - _WEAK_SHARE) * seeds)
        least = _SEEDS_FOR_FEW_ELEMENTS if few and lead > 0 else _LEAST_SEEDS
        if is_clear or (seeds >= least and time.process_time() - began > _CHEAP_SECONDS):
            break
    return lead > 0


def _rounding_of(exact: torch.Tensor, usual: torch.Tensor) -> float:
    """What fp64 loses in an output, going by what the usual precision loses.

    The output's own size would not tell: it may be all that is left of terms that cancel.
    """
    if not is_inexact(usual) or exact.shape != usual.shape:
        return 0
    lost = Scale(exact, usual, 0).ordinary.own_error
    # A reference that is itself in fp64 shows no loss. Terms of about 1 are the usual ones.
    return _FP64_ULP * (lost / torch.finfo(usual.dtype).eps if usual.dtype != exact.dtype else 1)


def _moved(
    first: list[torch.Tensor], second: list[torch.Tensor], rounding: Iterable[float], ulps: int
) -> int:
    """How many elements differ by more than rounding. Counting stops once they are not few."""
    if [output.shape for output in first] != [output.shape for output in second]:
        return _FEW_ELEMENTS
    count = 0
    for ours, theirs, lost in zip(first, second, rounding, strict=True):
        for one, other in zip(chunks(ours), chunks(theirs), strict=True):
            allowed = ulps * is_inexact(one) * (lost + _FP64_ULP * magnitude(one))
            count += int((error_between(one, other) > allowed).sum())
            if count >= _FEW_ELEMENTS:
                return count
    return count
