"""An evaluation's figures: KernelBench's scores, pass@k and the averages of its speed-ups."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache

from kledger_domain.manifests import BenchmarkRun, ExecutionEnvironment
from kledger_domain.verification.kinds.module import COMPILED, EAGER

THRESHOLDS = (0, 1, 2)
_CURVE = (0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.75, 2, 2.5)
_CURVE_TAIL = (3, 3.5, 4, 5, 6, 8, 10, 12, 16)
_USUAL_KS = (*range(1, 11), 20, 50, 100)
KERNELBENCH_RESULTS, OWN_RESULTS, CUDA_L1_RESULTS = (
    "kernelbench-eval",
    "kernelledger-eval",
    "cuda-l1",
)
"""The `sourceNative.source` values that mark a run as an evaluation's result."""
BASELINE_INTERFACES = (EAGER, COMPILED)
"""The ways of running a reference whose times can be a baseline."""


class Reference(StrEnum):
    """What a score's speed-ups are over."""

    EAGER = "PyTorch eager"
    COMPILED = "torch.compile"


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


class ScoreFigures:
    """An evaluation's figures, in which a problem without an attempt is a failure.

    `solved` has each problem's number of samples, and of correct ones, for pass@k. The averages
    also include `unscored` problems at 1×, for publishers who count that way.
    """

    def __init__(
        self,
        attempts: Sequence[Attempt],
        solved: Sequence[tuple[int, int]],
        *,
        problems: int,
        unscored: int = 0,
    ) -> None:
        self._attempts, self._solved, self._problems = attempts, solved, problems
        speedups = [attempt.speedup for attempt in attempts if attempt.speedup] + [1.0] * unscored
        self.compiled = sum(attempt.compiled for attempt in attempts) / problems
        self.correct = sum(attempt.correct for attempt in attempts) / problems
        self.fast_p = [_fast(p, attempts, problems) for p in THRESHOLDS]
        self.fast_with_own_kernel = _fast_with_own_kernel(attempts, problems)
        self.speedup_count = len(speedups)
        self.mean_speedup = statistics.fmean(speedups) if speedups else None
        self.geometric_mean_speedup = statistics.geometric_mean(speedups) if speedups else None
        self.median_speedup = statistics.median(speedups) if speedups else None

    @cached_property
    def fast_curve(self) -> list[FastP]:
        """fast_p from p = 0.25 to 16."""
        return [_fast(p, self._attempts, self._problems) for p in (*_CURVE, *_CURVE_TAIL)]

    @cached_property
    def pass_at_k(self) -> list[PassAtK]:
        """pass@k for the usual k, up to the largest number of samples."""
        alike = Counter(self._solved).items()
        most = max((samples for samples, _ in self._solved), default=1)
        return [
            PassAtK(k, math.fsum(n * _passes(*problem, k) for problem, n in alike) / self._problems)
            for k in (*(k for k in _USUAL_KS if k < most), most)
        ]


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


@lru_cache(maxsize=4096)
def _passes(n: int, c: int, k: int) -> float:
    """The unbiased estimator of pass@k, 1 − C(n − c, k) / C(n, k), for c correct samples of n.

    For a problem with fewer than k samples, k is reduced to the number that it has.
    """
    return 1 - math.comb(n - c, min(k, n)) / math.comb(n, min(k, n))
