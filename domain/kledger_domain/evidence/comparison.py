"""Comparing two runs: which is faster, by the spread between processes, or else what differs."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from kledger_domain.bundles import Bundle, metric_key
from kledger_domain.digests import flattened, short
from kledger_domain.errors import invalid
from kledger_domain.evidence.ranking import group_of
from kledger_domain.units import duration
from kledger_domain.verification.samples import (
    give_timing,
    samples_in,
    samples_of,
    statistic_of,
    t95,
)
from kledger_domain.verification.stalls import times_to_compare

# A timer cannot tell less than a nanosecond from none.
_LEAST_NS = 1


class ComparisonAnswer(StrEnum):
    """How the new run's time relates to the base's, given the margin."""

    FASTER = "FASTER"
    SLOWER = "SLOWER"
    SAME = "SAME"
    CANNOT_TELL = "CANNOT_TELL"


@dataclass(frozen=True)
class Speedup:
    """How much faster the new side is than the base, and how sure that is."""

    speedup: float
    """The base's time over the new one's: 2 is twice as fast."""
    interval: tuple[float, float] | None
    """The speed-up's 95% interval; None unless each side has two processes or more."""
    answer: ComparisonAnswer


def compare_processes(base: Sequence[float], new: Sequence[float], margin: float = 0.05) -> Speedup:
    """Compare one statistic a process, in nanoseconds, by Welch's interval on their logarithms.

    FASTER and SLOWER need the whole interval beyond the margin, and SAME needs it within.
    """
    if not base or not new:
        raise invalid("A comparison needs a time on each side.")
    sides = [[math.log(max(ns, _LEAST_NS)) for ns in side] for side in (base, new)]
    centre = statistics.fmean(sides[0]) - statistics.fmean(sides[1])
    if min(map(len, sides)) < 2:
        return Speedup(math.exp(centre), None, ComparisonAnswer.CANNOT_TELL)
    half = _half_width(sides)
    low, high, bound = centre - half, centre + half, math.log1p(margin)
    if low > bound:
        answer = ComparisonAnswer.FASTER
    elif high < -bound:
        answer = ComparisonAnswer.SLOWER
    elif -bound <= low and high <= bound:
        answer = ComparisonAnswer.SAME
    else:
        answer = ComparisonAnswer.CANNOT_TELL
    return Speedup(math.exp(centre), (math.exp(low), math.exp(high)), answer)


def _half_width(sides: Sequence[Sequence[float]]) -> float:
    variances = [statistics.variance(side) / len(side) for side in sides]
    total = sum(variances)
    if not total:
        return 0
    shares = ((v / total) ** 2 / (len(s) - 1) for v, s in zip(variances, sides, strict=True))
    # Rounded down, which widens the interval; the small term keeps 3.9999999 from becoming 3.
    return t95(math.floor(1 / sum(shares) + 1e-9)) * math.sqrt(total)


DEFAULT_MARGIN = 0.05
# Noise between processes seldom moves an estimate this far beyond the margin.
_FAR_BEYOND = 1.25


@dataclass(frozen=True)
class ComparedRun:
    """One side of a comparison."""

    bundle: Bundle
    unranked: Sequence[str]
    """Why the run can be neither winner nor baseline."""


@dataclass(frozen=True)
class Difference:
    """A field in which two runs differ, with its value in each; None where it is absent."""

    field: str
    base: str | None
    new: str | None


@dataclass(frozen=True)
class RunComparison:
    """The outcome of comparing two runs. Only comparable runs have an answer and a speed-up."""

    comparable: bool
    differences: list[Difference]
    reasons: list[str]
    answer: ComparisonAnswer | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None

    def probably_slower(self, margin: float) -> bool:
        """Whether there is good reason to think the new run slower, whatever the answer.

        Its estimate must be beyond the margin: far beyond, if the interval reaches 1.
        """
        if self.speedup is None:
            return False
        may_be_unchanged = self.interval is not None and self.interval[1] >= 1
        return self.speedup * (1 + margin) * (_FAR_BEYOND if may_be_unchanged else 1) < 1


def compare_bundles(
    base: ComparedRun, new: ComparedRun, margin: float = DEFAULT_MARGIN
) -> RunComparison:
    """Say whether the new run is faster than the base, or why they cannot be compared.

    `margin` is the share by which two times may differ and still be the same.
    """
    if not 0 <= margin <= 10:
        raise invalid("Give the margin as a share from 0 to 10, such as 0.05.", "margin")
    barred = [
        f"The {name} run is unranked. {reason}"
        for name, side in (("base", base), ("new", new))
        for reason in side.unranked
    ]
    if group_of(base.bundle.run) != group_of(new.bundle.run):
        reason = "They are in different comparison groups, so neither is the winner."
        differences = list(_differences(base.bundle, new.bundle))
        if any(found.field == "workload.operationSpecDigest" for found in differences):
            reason += (
                " Their operations differ, as they do after any edit of the reference module. "
                "To compare two versions, measure each as a candidate of one reference."
            )
        return RunComparison(False, differences, [*barred, reason])
    if barred:
        return RunComparison(False, [], barred)
    one, other = (side.bundle.run.spec.primary for side in (base, new))
    if one and other and one.speedup and other.speedup:
        reason = (
            "The ratio is of the two stated speed-ups, and has no interval: each is over its own "
            "timing of the reference, and neither states a time."
        )
        ratio = min(other.speedup / one.speedup, 1e100)
        return RunComparison(True, [], [reason], ComparisonAnswer.CANNOT_TELL, ratio)
    sides = _by_process(base.bundle, new.bundle)
    stated = [[_stated(side.bundle)] for side in (base, new)]
    if timeless := [
        f"The {name} run has a time of {duration(least)}, from which no ratio follows."
        for name, own, figure in zip(("base", "new"), sides, stated, strict=True)
        if (least := min(own + figure)) < _LEAST_NS
    ]:
        return RunComparison(False, [], timeless)
    if min(map(len, sides)) < 2:
        sides = stated
    found = compare_processes(sides[0], sides[1], margin)
    if doubts := list(_doubts(base.bundle, new.bundle)):
        return RunComparison(
            True, [], doubts, ComparisonAnswer.CANNOT_TELL, found.speedup, found.interval
        )
    bound = f"{margin * 100:g}%"
    if found.interval is None:
        reason = (
            "The ratio is of the stated figures, and has no interval: without raw samples from two "
            "processes on each side, the spread between processes is unknown."
        )
    elif found.answer is ComparisonAnswer.CANNOT_TELL:
        reason = f"The 95% interval crosses the {bound} margin. More processes would narrow it."
    else:
        place = "within" if found.answer is ComparisonAnswer.SAME else "beyond"
        reason = f"The whole 95% interval lies {place} the {bound} margin."
    return RunComparison(True, [], [reason], found.answer, found.speedup, found.interval)


def _doubts(base: Bundle, new: Bundle) -> Iterator[str]:
    """Why the two runs' times cannot be held against each other, whatever they are."""
    sides = {"base": samples_of(base), "new": samples_of(new)}
    one, other = sides.values()
    in_turns = bool(one and other and (one.paired_with(other) or other.paired_with(one)))
    for name, samples in sides.items():
        for complaint in samples.unhealthy if samples else ():
            yield f"The {name} run's device was not healthy: {complaint}"
        if samples and samples.busy and not in_turns:
            yield (
                f"For the {name} run: {samples.busy} On such a host, only a candidate and the "
                "reference that it was interleaved with can be compared."
            )


def _by_process(base: Bundle, new: Bundle) -> Sequence[list[float]]:
    """Each run's time in each of its processes, or else its one stated time."""
    one, other, primary = _raw_times(base), _raw_times(new), base.run.spec.primary
    assert primary
    is_timed = all(statistics.median(process) >= _LEAST_NS for process in (*one, *other))
    if one and other and is_timed and primary.statistic != "mean":
        return times_to_compare(one, other)
    return [
        [statistic_of(process, primary.statistic) for process in raw] or [_stated(bundle)]
        for raw, bundle in ((one, base), (other, new))
    ]


def _raw_times(bundle: Bundle) -> list[list[int]]:
    spec = bundle.run.spec
    content = bundle.content(spec.samples_digest)
    processes = samples_in(content) if content else None
    return processes if processes and all(processes) and give_timing(processes, spec.timing) else []


def _stated(bundle: Bundle) -> float:
    primary = bundle.run.spec.primary
    assert primary and primary.nanoseconds is not None
    return min(primary.nanoseconds, 1e100)


def _differences(base: Bundle, new: Bundle) -> Iterator[Difference]:
    for role in ("workload", "protocol", "environment"):
        digests = [getattr(bundle.run.spec, f"{role}_digest") for bundle in (base, new)]
        if digests[0] == digests[1]:
            continue
        manifests = [getattr(bundle, role) for bundle in (base, new)]
        if not all(manifests):
            yield Difference(role, *map(short, digests))
            continue
        one, other = (flattened(m.normalised["spec"], f"{role}.") for m in manifests)
        for field in sorted(one | other):
            if one.get(field) != other.get(field):
                yield Difference(field, one.get(field), other.get(field))
    if metric_key(base.run) != metric_key(new.run):
        yield Difference("metric", metric_key(base.run), metric_key(new.run))
