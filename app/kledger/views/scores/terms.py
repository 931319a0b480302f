"""Whether two evaluations' speed-ups were measured on equal terms."""

from collections import Counter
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
    "mode of torch.compile": lambda k: k.run.facts.paired_with,
    "precision": lambda k: k.run.dtypes,
    "timer, pass, mode or TF32 setting": lambda k: k.result.entry.ours and k.run.protocol_digest,
    "PyTorch version or thread count": lambda k: k.result.entry.ours and _software(k),
}


class Terms:
    """The terms on which an evaluation's kernels were timed."""

    def __init__(self, score: ScoreView) -> None:
        self._overall = [of(score) for of in _OF_EVALUATIONS.values()]
        self._by_place = {k.place: [of(k) for of in _OF_PROBLEMS.values()] for k in score.timed}

    def differences(self, other: "Terms") -> list[str]:
        """What the two differ in, so that their speed-ups do not compare; empty if they do."""
        if not (self._by_place and other._by_place):
            return []
        if self._overall != other._overall:
            overall = zip(_OF_EVALUATIONS, self._overall, other._overall, strict=True)
            return [
                f"{what} ({ours}; {theirs})" for what, ours, theirs in overall if ours != theirs
            ]
        counts = Counter(
            what
            for place, terms in self._by_place.items()
            if other._by_place.get(place, terms) != terms
            for what, ours, theirs in zip(_OF_PROBLEMS, terms, other._by_place[place], strict=True)
            if ours != theirs
        )
        return [f"{what} on {counted(count, 'problem')}" for what, count in counts.items()]
