"""Whether two evaluations' speed-ups were measured on equal terms."""

from collections.abc import Callable

from kledger.views.scores.kernels import KernelView
from kledger.views.scores.view import ScoreView
from kledger_domain.units import counted, listed

_MAX_LISTED = 5


def _software(kernel: KernelView) -> object:
    spec = kernel.run.environment.model.spec
    return spec.software.framework, spec.hardware.count


_OF_EVALUATIONS: dict[str, Callable[[ScoreView], str]] = {
    "GPU": lambda score: listed(sorted({k.run.card for k in score.timed}), _MAX_LISTED),
    "baseline": lambda score: score.terms,
}
# Each of KernelBench's result files has a protocol of its own, which states no condition.
_OF_PROBLEMS: dict[str, Callable[[KernelView], object]] = {
    "GPU": lambda k: k.run.card,
    "reference module": lambda k: k.run.problem,
    "precision": lambda k: k.run.dtypes,
    "timer, mode or TF32 setting": lambda k: k.result.entry.ours and k.run.protocol_digest,
    "PyTorch version or thread count": lambda k: k.result.entry.ours and _software(k),
}


def differences(first: ScoreView, second: ScoreView) -> list[str]:
    """Why their speed-ups do not compare, as clauses; empty if they do."""
    if not (first.timed and second.timed):
        return []
    found = [
        f"they differ in {what} ({of(first)}; {of(second)})"
        for what, of in _OF_EVALUATIONS.items()
        if of(first) != of(second)
    ]
    if found:
        return found
    theirs = {kernel.place: kernel for kernel in second.timed}
    both = [(kernel, theirs[kernel.place]) for kernel in first.timed if kernel.place in theirs]
    counts = {what: sum(of(a) != of(b) for a, b in both) for what, of in _OF_PROBLEMS.items()}
    return [
        f"they differ in {what} on {counted(count, 'problem')}"
        for what, count in counts.items()
        if count
    ]
