"""Whether two evaluations' speed-ups were measured on equal terms."""

from collections import Counter
from collections.abc import Callable

from kledger.views.scores.kernels import KernelView
from kledger.views.scores.view import ScoreView
from kledger_domain.digests import short
from kledger_domain.units import counted, listed

_MAX_LISTED = 5


def _torch_version(kernel: KernelView) -> object:
    framework = kernel.run.environment.model.spec.software.framework
    return framework and framework.version


_OF_EVALUATIONS: dict[str, Callable[[ScoreView], str]] = {
    "GPU": lambda score: _listed({k.run.card for k in score.timed}),
    "baseline": lambda score: score.terms,
}
_OF_PROBLEMS: dict[str, Callable[[KernelView], object]] = {
    "GPU": lambda k: k.run.card,
    "reference module": lambda k: k.run.problem,
    "mode of torch.compile": lambda k: k.run.facts.paired_with,
    "precision": lambda k: k.run.dtypes,
}
# Only of our own results: each of KernelBench's files has a protocol that states no condition.
_SETTINGS: dict[str, Callable[[KernelView], object]] = {
    "timer, pass, mode or TF32 setting": lambda k: f"protocol {short(k.run.protocol_digest)}",
    "PyTorch version": _torch_version,
    "thread count": lambda k: k.run.environment.model.spec.hardware.count,
}


class Terms:
    """The terms on which an evaluation's kernels were timed."""

    def __init__(self, score: ScoreView) -> None:
        self._by_place = {kernel.place: _terms_of(kernel) for kernel in score.timed}
        self._overall = {what: {of(score)} for what, of in _OF_EVALUATIONS.items()}
        self._overall |= {
            what: {str(terms[what]) for terms in self._by_place.values() if what in terms}
            for what in _SETTINGS
        }

    def differences(self, other: "Terms") -> list[str]:
        """What the two differ in, so that their speed-ups do not compare; empty if they do."""
        if not (self._by_place and other._by_place):
            return []
        if overall := [
            f"{what} ({_listed(ours)}; {_listed(theirs)})"
            for what, ours in self._overall.items()
            if ours and (theirs := other._overall[what]) and ours.isdisjoint(theirs)
        ]:
            return overall
        counts = Counter(
            what
            for place, terms in self._by_place.items()
            if (rival := other._by_place.get(place, terms)) != terms
            for what in terms | rival
            if terms.get(what) != rival.get(what)
        )
        return [f"{what} on {counted(count, 'problem')}" for what, count in counts.items()]


def _terms_of(kernel: KernelView) -> dict[str, object]:
    terms = _OF_PROBLEMS | _SETTINGS if kernel.result.entry.ours else _OF_PROBLEMS
    return {what: of(kernel) for what, of in terms.items()}


def _listed(values: set[str]) -> str:
    return listed(sorted(values), _MAX_LISTED)
