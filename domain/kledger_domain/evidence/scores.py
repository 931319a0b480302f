"""An evaluation's figures: KernelBench's scores, pass@k and the averages of its speed-ups."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kledger_domain.manifests import BenchmarkRun, ExecutionEnvironment

THRESHOLDS = (0, 1, 2)
_USUAL_KS = (*range(1, 11), 20, 50, 100)
KERNELBENCH_RESULTS, OWN_RESULTS, CUDA_L1_RESULTS = (
    "kernelbench-eval",
    "kernelledger-eval",
    "cuda-l1",
)
"""The `sourceNative.source` values that mark a run as an evaluation's result."""


def evaluation_of(run: BenchmarkRun) -> str | None:
    """The name of the evaluation that a run says it is a result of."""
    native, sources = run.spec.source_native, (KERNELBENCH_RESULTS, OWN_RESULTS, CUDA_L1_RESULTS)
    return native.benchmark if native and native.source in sources else None


def host_of(run: BenchmarkRun, environment: ExecutionEnvironment) -> str:
    """The host of a baseline: a KernelBench timing's folder, or else its environment's name."""
    native = run.spec.source_native
    folder = native.benchmark.partition("/")[0] if native and native.benchmark else None
    return folder or environment.metadata.name


@dataclass(frozen=True)
class Attempt:
    """The outcome of one generated kernel (a sample) for one problem."""

    level: int
    problem: int
    sample: int
    compiled: bool
    correct: bool
    timed: bool
    """Whether the kernel is correct and was timed. Timing can fail after the check has passed."""
    speedup: float | None
    """The kernel's speed-up; None unless it was timed and has a baseline or its own ratio."""
    weak: bool
    """Whether the problem's output ignores its input, so that no kernel counts as faster."""
    clear_speedup: float | None
    """What fast_p holds against p. In our own measurements it is less than `speedup`, by the
    doubt about it; other sources' are taken as they are, which is KernelBench's definition."""
    own_kernel: bool | None
    """Whether a kernel of its own computed any of its output; None if it was never profiled."""


@dataclass(frozen=True)
class FastP:
    """KernelBench's fast_p: the share of problems solved with a speed-up above `p`."""

    p: float
    share: float | None
    at_most: float
    """The upper bound: the share if every kernel that lacks a baseline or a profile counted."""


@dataclass(frozen=True)
class PassAtK:
    """The expected share of problems that at least one of `k` samples solves."""

    k: int
    share: float


@dataclass(frozen=True)
class ScoreFigures:
    """An evaluation's figures. `compiled` and `correct` are shares of its problems."""

    compiled: float
    correct: float
    fast_p: list[FastP]
    fast_with_own_kernel: FastP
    pass_at_k: list[PassAtK]
    speedup_count: int
    mean_speedup: float | None
    geometric_mean_speedup: float | None
    median_speedup: float | None


def figures(
    attempts: Sequence[Attempt],
    accepted: Sequence[Attempt],
    *,
    sample: int,
    problems: int,
    unscored: int = 0,
) -> ScoreFigures:
    """Compute an evaluation's scores. Attempts not `accepted`, and missing problems, fail.

    pass@k uses every sample, and the other scores only `sample`. The averages also include
    `unscored` problems at 1×, for publishers who count that way.
    """
    scored = [attempt for attempt in accepted if attempt.sample == sample]
    speedups = [attempt.speedup for attempt in scored if attempt.speedup] + [1.0] * unscored
    return ScoreFigures(
        compiled=sum(attempt.compiled for attempt in scored) / problems,
        correct=sum(attempt.correct for attempt in scored) / problems,
        fast_p=[_fast(p, scored, problems) for p in THRESHOLDS],
        fast_with_own_kernel=_fast_with_own_kernel(scored, problems),
        pass_at_k=_pass_at_k(attempts, accepted, problems),
        speedup_count=len(speedups),
        mean_speedup=statistics.fmean(speedups) if speedups else None,
        geometric_mean_speedup=statistics.geometric_mean(speedups) if speedups else None,
        median_speedup=statistics.median(speedups) if speedups else None,
    )


def _fast(p: float, attempts: Collection[Attempt], problems: int) -> FastP:
    """Compute fast_p, which is a lower bound while some kernels lack a baseline.

    It is unknown if all of them lack one, except for fast_0: every speed-up exceeds 0.
    """
    timed = [attempt for attempt in attempts if attempt.timed]
    if not p:
        return FastP(p, len(timed) / problems, len(timed) / problems)
    speedups = [attempt.clear_speedup for attempt in timed if not attempt.weak]
    unknown = speedups.count(None)
    count = sum(speedup > p for speedup in speedups if speedup)
    share = None if 0 < unknown == len(speedups) else count / problems
    return FastP(p, share, (count + unknown) / problems)


def _fast_with_own_kernel(attempts: Collection[Attempt], problems: int) -> FastP:
    """Compute fast_1 over the kernels that ran code of their own.

    It is a lower bound while some lack a baseline or a profile, and unknown if that bound is 0.
    """
    possible = [
        attempt
        for attempt in attempts
        if attempt.timed and not attempt.weak and attempt.own_kernel is not False
        if attempt.clear_speedup is None or attempt.clear_speedup > 1
    ]
    count = sum(bool(attempt.own_kernel and attempt.clear_speedup) for attempt in possible)
    return FastP(1, None if possible and not count else count / problems, len(possible) / problems)


def _pass_at_k(
    attempts: Collection[Attempt], accepted: Collection[Attempt], problems: int
) -> list[PassAtK]:
    """Compute pass@k by the unbiased estimator 1 − C(n − c, k) / C(n, k), for c correct of n.

    For a problem with fewer than k samples, k is reduced to the number that it has.
    """
    samples = Counter((attempt.level, attempt.problem) for attempt in attempts)
    correct = Counter((attempt.level, attempt.problem) for attempt in accepted if attempt.correct)
    most = max(samples.values(), default=1)

    def solved(n: int, c: int, k: int) -> float:
        return 1 - math.comb(n - c, min(k, n)) / math.comb(n, min(k, n))

    return [
        PassAtK(k, math.fsum(solved(samples[p], c, k) for p, c in correct.items()) / problems)
        for k in (*(k for k in _USUAL_KS if k < most), most)
    ]
