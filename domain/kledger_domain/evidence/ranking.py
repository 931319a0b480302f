"""Which runs of a comparison group are ranked, and in what order."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from kledger_domain.bundles import metric_key
from kledger_domain.digests import digest_bytes, short
from kledger_domain.evidence.findings import FASTER_THAN_HARDWARE, STALLS, UNVERIFIED_TIME
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.manifests import BenchmarkRun
from kledger_domain.manifests.run import SPEEDUP, SPEEDUP_UNIT, Primary
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.verdicts import WEAK_PROBLEM

Entrant = tuple[float, float | None, float | None]
"""A run's time, and the two ends of its 95% interval if it may tie with other runs."""

LONGEST_NS = 1e300
"""Values from here up are not treated as times, since their sums and ratios would overflow."""
SHORTEST_NS = 10
"""No timer resolves a shorter call: reading a clock twice takes longer than this."""
FARTHEST_SPEEDUP = 1e12
"""No two measured times differ by this factor, which is three hours against `SHORTEST_NS`."""


def time_of(run: BenchmarkRun) -> float | None:
    """The run's primary figure in nanoseconds; None if it has none, or that is not a time."""
    primary = run.spec.primary
    nanoseconds = primary.nanoseconds if primary else None
    return nanoseconds if nanoseconds is not None and abs(nanoseconds) < LONGEST_NS else None


def why_not_a_measurement(primary: Primary | None) -> str | None:
    """A sentence on a time or a speed-up that no harness can have measured; None for any other."""
    if primary is None:
        return None
    if (time := primary.nanoseconds) is not None and time < SHORTEST_NS:
        return f"Its time of {time:g} ns is not a measurement: no timer resolves so short a call."
    if (primary.metric, primary.unit) == (SPEEDUP, SPEEDUP_UNIT) and not is_ratio(primary.value):
        return f"Its speed-up of {primary.value:g}× is not a measurement: no two times give it."
    return None


def is_ratio(speedup: float) -> bool:
    """Whether two measured times can have this ratio."""
    return 1 / FARTHEST_SPEEDUP < speedup < FARTHEST_SPEEDUP


def sort_key(run: BenchmarkRun) -> float:
    """The key that sorts runs best first: the time, or at least `LONGEST_NS` without one.

    Runs that claim only a speed-up come after all times, the highest speed-up first.
    """
    time, speedup = time_of(run), run.spec.primary and run.spec.primary.speedup
    if time is not None:
        return time
    return LONGEST_NS * (1 + 1 / (1 + speedup)) if speedup else LONGEST_NS


def group_of(run: BenchmarkRun) -> str:
    """The id of the comparison group within which a run is ranked.

    Unlike KernelIndex's comparison key, it can be computed without the workload's manifest.
    """
    spec = run.spec
    parts = (spec.workload_digest, spec.protocol_digest, spec.environment_digest, metric_key(run))
    return digest_bytes(" ".join(parts).encode())[7:39]


def tie_interval(run: BenchmarkRun) -> tuple[int, int] | tuple[None, None]:
    """The 95% interval, in nanoseconds, within which a run can tie with another.

    Both ends are None if it states none, or if its figures are an outside source's.
    """
    timing, native = run.spec.timing, run.spec.source_native
    outside = native is not None and native.source != OWN_RESULTS
    interval = timing.latency_ns.confidence95 if timing and not outside else None
    return (min(interval), max(interval)) if interval else (None, None)


def unranked_reasons(
    run: BenchmarkRun,
    *,
    retracted: bool,
    superseded_by: str | None,
    findings: Collection[str],
    disqualification: str | None,
    passed_check: bool,
) -> list[str]:
    """Sentences that say why a run has no rank; empty if it has one."""
    time = time_of(run)
    reasons = []
    if run.spec.status == UNTIMED:
        reasons.append(
            "It passed the check, and was not timed." if passed_check else "It has no measurement."
        )
    elif run.spec.status != "passed":
        reasons.append(f"It did not pass: {run.spec.status}.")
    elif impossible := why_not_a_measurement(run.spec.primary):
        reasons.append(impossible)
    elif time is None and not (run.spec.primary and run.spec.primary.speedup):
        reasons.append("Its primary measurement is not a time or a speed-up.")
    if retracted:
        reasons.append("It was retracted.")
    if superseded_by:
        reasons.append(f"It was superseded by {short(superseded_by)}.")
    if FASTER_THAN_HARDWARE in findings:
        reasons.append(f"{FASTER_THAN_HARDWARE}: the GPU cannot read the input in that time.")
    if WEAK_PROBLEM in findings:
        reasons.append(f"{WEAK_PROBLEM}: a kernel can pass without computing anything.")
    if UNVERIFIED_TIME in findings:
        reasons.append(f"{UNVERIFIED_TIME}: the harness could not verify its times.")
    if STALLS in findings:
        reasons.append(f"{STALLS}: its median hides slow calls that recur.")
    if disqualification:
        reasons.append(disqualification)
    return reasons


def rank_starts(fastest_first: Iterable[Entrant]) -> Iterator[float]:
    """Yield the best time of each rank. A run's rank is how many of these are at most its time.

    Ranks are dense: 1, 1, 2. Runs with equal times stay together, and join the previous tie if all
    their intervals overlap that of every run in it. The ranks after a yielded time do not depend on
    the runs before it.
    """
    common: tuple[float, float] | None = None
    for time, equals in groupby(fastest_first, key=itemgetter(0)):
        own = _innermost(equals)
        if own and common and own[0] <= common[1] and common[0] <= own[1]:
            common = (max(own[0], common[0]), min(own[1], common[1]))
        else:
            common = own
            yield time


def _innermost(runs: Iterable[Entrant]) -> tuple[float, float] | None:
    """The highest low and lowest high of the runs' intervals; None if any run has none."""
    low, high = float("-inf"), float("inf")
    for _, own_low, own_high in runs:
        if own_low is None or own_high is None:
            return None
        low, high = max(low, own_low), min(high, own_high)
    return low, high
