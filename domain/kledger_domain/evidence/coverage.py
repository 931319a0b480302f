"""What a check covered: how each of its trials ended, and whose kernels ran."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from kledger_domain.units import counted, listed
from kledger_domain.verification.checks import Origin, TrialOutcome
from kledger_domain.verification.samples import RawSamples
from kledger_domain.verification.verdicts import NOT_GENERAL

_WEIGHTS = "weights"
_MOST_NAMED_TRIALS = 30
_MOST_NAMED_KERNELS = 3
_LONGEST_NAME = 60
_ORIGINS = {"own": "own", "library": "library", "compiled": "torch.compile"}


class Trial(NamedTuple):
    """One trial of a check. `detail` says why it did not pass, and is otherwise mostly empty."""

    name: str
    outcome: TrialOutcome
    detail: str


class Kernel(NamedTuple):
    """A kernel that ran in the profiled call, with its share of all the kernels' time."""

    name: str
    origin: Origin
    share: float


def is_right_as_stated(samples: RawSamples) -> bool:
    """Whether a candidate passed on the problem as stated, even if a strict check failed it."""
    check = samples.check
    return check.outcome == "passed" or (check.cause or "").startswith(f"{NOT_GENERAL}:")


def trials_in(samples: RawSamples | None) -> list[Trial]:
    """The trials on the problem as stated, and then those beyond it."""
    if samples is None:
        return []
    details, mismatch = samples.details, samples.details.mismatch
    names = [*details.trials, *([_WEIGHTS] if details.weights_varied else [])]
    stated = {name: Trial(name, "passed", "") for name in names}
    stated |= {name: Trial(name, "skipped", why) for name, why in details.skipped.items()}
    if mismatch:
        name = _WEIGHTS if mismatch.weights == "varied" else mismatch.trial
        stated[name] = Trial(name, "wrong", samples.check.cause or "")
    elif names and not is_right_as_stated(samples):
        # The samples do not say in which trial it was rejected, so the latest may not be a pass.
        del stated[names[-1]]
    beyond = (Trial(trial.name, trial.outcome, trial.detail) for trial in details.general_trials)
    return [*stated.values(), *beyond]


def kernels_in(samples: RawSamples | None) -> list[Kernel]:
    """What the profiled call ran, with the longest first. Empty if no call was profiled."""
    return [Kernel(k.name, k.origin, k.share) for k in samples.details.kernels] if samples else []


def coverage_lines(
    trials: Sequence[Trial], kernels: Sequence[Kernel], own_share: float | None
) -> dict[str, str]:
    """One line on the `trials` and one on the `kernels`, of those that are known."""
    lines = {"trials": _trials_line(trials)} if trials else {}
    return lines if own_share is None else lines | {"kernels": _kernels_line(kernels, own_share)}


def _trials_line(trials: Sequence[Trial]) -> str:
    """The trials' names by outcome, as in `passed own, signed; refused sizes`."""
    names = {
        outcome: [trial.name for trial in trials if trial.outcome == outcome]
        for outcome in get_args(TrialOutcome)
    }
    return "; ".join(
        f"{outcome} {listed(found, _MOST_NAMED_TRIALS)}"
        for outcome, found in names.items()
        if found
    )


def _kernels_line(kernels: Sequence[Kernel], own_share: float) -> str:
    """The own kernels' share of the time, and the longest kernels with their origins."""
    named = [
        f"{_shortened(kernel.name)} ({_ORIGINS[kernel.origin]}, {_percent(kernel.share)})"
        for kernel in kernels[:_MOST_NAMED_KERNELS]
    ]
    if more := len(kernels) - len(named):
        named.append(f"and {counted(more, 'other')}")
    # A kernel of its own may have run, with a result that nothing used.
    part = f"{_percent(own_share)} of the time in" if own_share else "no output from"
    own = f"{part} its own kernels"
    return f"{own}: {', '.join(named)}" if named else own


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
