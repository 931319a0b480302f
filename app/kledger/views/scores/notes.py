"""The sentences that go with a score: its caveats, and the commands that fix them."""

from collections.abc import Callable

from kledger.views.scores.evaluations import LeftOut
from kledger.views.scores.kernels import KernelView
from kledger_domain.evidence.findings import (
    BUSY_HOST,
    EXCESSIVE_SPEEDUP,
    FASTER_THAN_HARDWARE,
    SOURCE_CHANGED_SINCE_MEASURED,
    STALLS,
    UNVERIFIED_TIME,
)
from kledger_domain.evidence.scores import OWN_RESULTS, THRESHOLDS
from kledger_domain.units import counted, listed
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, NOT_GENERAL

_MAX_LISTED = 100


def _doubtful_baseline(kernel: KernelView) -> bool:
    eager = kernel.baseline
    return eager is not None and (
        eager.contradicted or SOURCE_CHANGED_SINCE_MEASURED in eager.finding_codes.split()
    )


def _unclear(p: float) -> Callable[[KernelView], bool]:
    return lambda kernel: (kernel.attempt.clear_speedup or 0) <= p < (kernel.speedup or 0)


_CAVEATS: dict[str, Callable[[KernelView], bool]] = {
    "Several results, of which the last imported counts": lambda k: k.repeated,
    "Not checked, because the host lacked something, and counted as failures": lambda k: (
        k.result.source == OWN_RESULTS and k.run.status == UNTIMED
    ),
    f"Counted as correct, but with no speed-up ({UNVERIFIED_TIME})": lambda k: k.has(
        UNVERIFIED_TIME
    ),
    "Counted as correct, but in no fast_p, since its figure cannot be a measurement": lambda k: (
        k.attempt.correct and k.result.impossible
    ),
    **{
        f"Not in fast_{p}, since the speed-up is not clearly above {p}×": _unclear(p)
        for p in THRESHOLDS[1:]
    },
    "Never counted as faster in fast_1 and fast_2, since the problem is weak": lambda k: (
        k.attempt.weak and k.attempt.timed
    ),
    f"Still counted, though the speed-up is suspect ({EXCESSIVE_SPEEDUP})": lambda k: (
        k.has(EXCESSIVE_SPEEDUP) and not k.flags
    ),
    f"Still counted, though timed on a busy host ({BUSY_HOST})": lambda k: (
        bool(k.speedup) and k.has(BUSY_HOST)
    ),
    f"Counted at a speed-up that includes its recurring slow calls ({STALLS})": lambda k: (
        bool(k.speedup) and k.has(STALLS)
    ),
    f"Counted as correct, though wrong beyond the problem as stated ({NOT_GENERAL})": lambda k: (
        k.attempt.correct and k.has(NOT_GENERAL)
    ),
    f"Counted as failures by --strict, though right on the problem as stated ({NOT_GENERAL})": (
        lambda k: not k.attempt.correct and k.has(NOT_GENERAL)
    ),
    f"Counted as correct, though no kernel of its own did the work ({NO_OWN_KERNEL})": lambda k: (
        k.attempt.correct and k.has(NO_OWN_KERNEL)
    ),
    "Counted as claimed, though faster than the GPU can read the input": lambda k: k.has(
        FASTER_THAN_HARDWARE
    ),
    "Counted as claimed, though reruns contradict it": lambda k: k.run.contradicted,
    "The baseline is contradicted, or older than its module": _doubtful_baseline,
}


def notes_on_baseline(kernels: list[KernelView], chosen: str | None, hosts: list[str]) -> list[str]:
    """How to get a baseline for the kernels that lack one."""
    lacking = [kernel for kernel in kernels if kernel.lacks_baseline]
    if not lacking:
        return []
    if hosts and chosen is None:
        named = listed(hosts, _MAX_LISTED)
        return [f"Several hosts have a baseline. Name one with `--baseline`: {named}."]
    gpus = " and ".join(sorted({kernel.run.card for kernel in lacking}))
    folders = " ".join(f"KernelBench/level{n}" for n in sorted({k.level for k in lacking}))
    half = next((d for d in ("fp16", "bf16") if d in lacking[0].run.dtypes.split()), None)
    return [
        f"No baseline on {gpus} for {counted(len(lacking), 'correct kernel')}. On that GPU, "
        f"in a KernelBench checkout, run `kledger measure {folders} "
        f"--device cuda{f' --precision {half}' if half else ''} --submit`"
    ]


def notes_on_kernels(kernels: list[KernelView], spans_levels: bool) -> list[str]:
    """Each caveat with the problems that it applies to, as `2/44` among several levels."""
    by_caveat = {caveat: list(filter(applies, kernels)) for caveat, applies in _CAVEATS.items()}
    for kernel in kernels:
        # The other two reasons have caveats of their own.
        explained = kernel.attempt.weak or kernel.has(UNVERIFIED_TIME)
        if kernel.attempt.timed and not explained and (why := kernel.run.facts.no_speedup):
            caveat = f"Counted as correct, but with no speed-up, since {why}"
            by_caveat.setdefault(caveat, []).append(kernel)
    notes = []
    for caveat, found in by_caveat.items():
        if found:
            places = [f"{k.level}/{k.problem}" if spans_levels else k.problem for k in found]
            named = "level/problem " * spans_levels + listed(places, _MAX_LISTED)
            notes.append(f"{caveat}: {counted(len(found), 'problem')} ({named}).")
    return notes


def notes_on_others(holder: str | None, left_out: list[LeftOut]) -> list[str]:
    """Whose runs were left out of the evaluation, and whose out of a baseline."""
    results = [f"{counted(o.runs, 'run')} by {o.ingested_by}" for o in left_out if not o.host]
    hosts = [f"{counted(o.runs, 'run')} by {o.ingested_by} as {o.host}" for o in left_out if o.host]
    reasons = {
        f"Left out, since {holder} first submitted this evaluation": results,
        "Left out of a baseline, since someone else first used that host name": hosts,
    }
    return [f"{why}: {listed(whose, _MAX_LISTED)}." for why, whose in reasons.items() if whose]
