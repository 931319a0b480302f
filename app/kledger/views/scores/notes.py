"""The sentences that go with a score: its caveats, and the commands that fix them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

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
from kledger_domain.evidence.scores import THRESHOLDS, Reference
from kledger_domain.units import counted, listed
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, NOT_GENERAL

_MAX_LISTED = 100
_CODE = re.compile(r" \([A-Z_]+\)$")


@dataclass(frozen=True)
class Caveat:
    """A remark on a score, and the kernels that it is about, if it is about some."""

    wording: str
    kernels: list[KernelView] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The remark without the code of a finding."""
        return _CODE.sub("", self.wording)

    def sentence(self, spans_levels: bool) -> str:
        """The remark with its problems' numbers, as `2/44` among several levels."""
        if not self.kernels:
            return self.wording
        places = [f"{k.level}/{k.problem}" if spans_levels else k.problem for k in self.kernels]
        named = "level/problem " * spans_levels + listed(places, _MAX_LISTED)
        return f"{self.wording}: {counted(len(places), 'problem')} ({named})."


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
        k.result.entry.ours and k.run.status == UNTIMED
    ),
    f"Counted as correct, but with no speed-up ({UNVERIFIED_TIME})": lambda k: k.has(
        UNVERIFIED_TIME
    ),
    "Counted as correct, but in no fast_p, since its figure cannot be a measurement": lambda k: (
        k.run.status == "passed" and not k.attempt.timed
    ),
    "Without a speed-up, since it was timed against another reference than this score's": (
        lambda k: k.over_another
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
    f"Counted as failures by a strict check, though right as stated ({NOT_GENERAL})": (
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


def notes_on_baseline(
    kernels: list[KernelView], chosen: str | None, hosts: list[str], over: Reference
) -> list[str]:
    """How to get a baseline for the kernels that lack one."""
    lacking = [kernel for kernel in kernels if kernel.lacks_baseline]
    if not lacking:
        return []
    if hosts and chosen is None:
        return [f"Several hosts have a baseline, so choose one: {listed(hosts, _MAX_LISTED)}."]
    gpus = " and ".join(sorted({kernel.run.card for kernel in lacking}))
    folders = " ".join(f"KernelBench/level{n}" for n in sorted({k.level for k in lacking}))
    half = next((d for d in ("fp16", "bf16") if d in lacking[0].run.dtypes.split()), None)
    options = f" --precision {half}" * bool(half) + " --compile" * (over is Reference.COMPILED)
    return [
        f"No baseline on {gpus} for {counted(len(lacking), 'correct kernel')}. On that GPU, "
        f"in a KernelBench checkout, run `kledger measure {folders} "
        f"--device cuda{options} --submit`"
    ]


def caveats_on(kernels: list[KernelView]) -> list[Caveat]:
    """Each caveat that applies to some of the kernels."""
    by_caveat = {caveat: list(filter(applies, kernels)) for caveat, applies in _CAVEATS.items()}
    for kernel in kernels:
        # The other two reasons have caveats of their own.
        explained = kernel.attempt.weak or kernel.has(UNVERIFIED_TIME)
        if kernel.attempt.timed and not explained and (why := kernel.run.facts.no_speedup):
            caveat = f"Counted as correct, but with no speed-up, since {why}"
            by_caveat.setdefault(caveat, []).append(kernel)
    return [Caveat(wording, found) for wording, found in by_caveat.items() if found]


def notes_on_others(holder: str | None, left_out: list[LeftOut]) -> list[str]:
    """Whose runs were left out of the evaluation, and whose out of a baseline."""
    results = [f"{counted(o.runs, 'run')} by {o.ingested_by}" for o in left_out if not o.host]
    hosts = [f"{counted(o.runs, 'run')} by {o.ingested_by} as {o.host}" for o in left_out if o.host]
    reasons = {
        f"Left out, since {holder} first submitted this evaluation": results,
        "Left out of a baseline, since someone else first used that host name": hosts,
    }
    return [f"{why}: {listed(whose, _MAX_LISTED)}." for why, whose in reasons.items() if whose]
