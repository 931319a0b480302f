"""An evaluation's score, at one level or over all of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from kledger.views.scores.evaluations import (
    Baseline,
    LeftOut,
    Place,
    Result,
    Results,
    baselines_for,
    counts_for,
    newest,
    results_of,
)
from kledger.views.scores.kernels import KernelView
from kledger.views.scores.notes import notes_on_baseline, notes_on_kernels, notes_on_others
from kledger.views.snapshot import Snapshot, lazy
from kledger_domain.errors import invalid
from kledger_domain.evidence.scores import CUDA_L1_RESULTS, ScoreFigures, figures
from kledger_domain.units import counted, listed
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, NOT_GENERAL

_MAX_PROBLEMS = 10_000
_MAX_LEVELS = 100
_MAX_LISTED = 100


@dataclass(frozen=True)
class Level:
    """One level of an evaluation: its number of problems, and the results for each kernel."""

    number: int
    problems: int
    results: dict[Place, list[Result]]

    def missing(self, sample: int) -> tuple[int, list[int]]:
        """How many problems have no result for a sample, and their numbers if those are known."""
        present = {place.problem for place in self.results if place.sample == sample}
        # A folder with only some of a level's problems is not numbered from 1.
        from_one = all(0 < place.problem <= self.problems for place in self.results)
        numbers = range(1, self.problems + 1) if from_one else ()
        return self.problems - len(present), [n for n in numbers if n not in present]


@dataclass(frozen=True)
class ScoreView:
    """An evaluation's figures over some levels: as claimed, without flagged kernels, confirmed."""

    name: str
    results: Results
    scope: list[Level]
    sample: int
    all_kernels: list[KernelView]
    """The kernels of every sample, and not only of the one being scored."""
    baseline: str | None
    by_host: dict[str, Baseline]

    @property
    def levels(self) -> list["ScoreView"]:
        """The score of each level, for the same sample and baseline."""
        kernels = defaultdict(list)
        for kernel in self.all_kernels:
            kernels[kernel.level].append(kernel)
        return [replace(self, scope=[one], all_kernels=kernels[one.number]) for one in self.scope]

    @property
    def level(self) -> int:
        """The number of the level, in a score of one."""
        return self.scope[0].number

    @property
    def missing(self) -> list[int]:
        """The numbers of the problems without a result, in a score of one level."""
        return self.scope[0].missing(self.sample)[1]

    @property
    def problems(self) -> int:
        """How many problems there are in the levels that are scored."""
        return sum(level.problems for level in self.scope)

    @property
    def samples(self) -> list[int]:
        """The numbers of the samples that have results."""
        return sorted({kernel.sample for kernel in self.all_kernels})

    @lazy
    def kernels(self) -> list[KernelView]:
        """The scored sample's kernels that are claimed to be correct, by level and problem."""
        return [k for k in self.all_kernels if k.sample == self.sample and k.attempt.correct]

    @property
    def flagged(self) -> list[KernelView]:
        """The correct kernels that are flagged, and so count only in the score as claimed."""
        return [kernel for kernel in self.kernels if kernel.flags]

    @property
    def not_checked(self) -> int:
        """The number of correct kernels that no rerun has passed or found wrong."""
        return sum(not kernel.checked for kernel in self.kernels)

    @property
    def not_general(self) -> int:
        """The number of kernels with NOT_GENERAL, among them those that `--strict` failed."""
        return sum(k.has(NOT_GENERAL) for k in self.all_kernels if k.sample == self.sample)

    @property
    def no_own_kernel(self) -> int:
        """The number of correct kernels with NO_OWN_KERNEL."""
        return sum(kernel.has(NO_OWN_KERNEL) for kernel in self.kernels)

    @property
    def not_profiled(self) -> int:
        """The number of correct kernels for which it is unknown whose code did the work."""
        return sum(kernel.own_kernel is None for kernel in self.kernels)

    @property
    def hardware(self) -> list[str]:
        """The GPUs that the evaluation was measured on. A failed result often names none."""
        return sorted({kernel.run.card for kernel in self.kernels or self.all_kernels})

    @property
    def baselines(self) -> list[str]:
        """The hosts that have an eager time for any kernel."""
        return [host for host, baseline in self.by_host.items() if baseline.by_result]

    @property
    def without_baseline(self) -> int:
        """The number of correct kernels that have a time but no baseline to compare it with."""
        return sum(kernel.lacks_baseline for kernel in self.kernels)

    @property
    def left_out(self) -> list[LeftOut]:
        """Others' runs under the name of this evaluation, or of a host with a baseline for it."""
        of_hosts = (other for baseline in self.by_host.values() for other in baseline.left_out)
        return [*self.results.left_out, *of_hosts]

    @lazy
    def claimed(self) -> ScoreFigures:
        """The figures that take every result at its word."""
        return self._figures(self.all_kernels, self._unscored)

    @lazy
    def unflagged(self) -> ScoreFigures:
        """The figures without the flagged kernels."""
        return self._figures((k for k in self.all_kernels if not k.flags), self._unscored)

    @lazy
    def confirmed(self) -> ScoreFigures:
        """The figures of the kernels that a rerun confirmed."""
        return self._figures((k for k in self.all_kernels if k.confirmed), 0)

    def _figures(self, accepted: Iterable[KernelView], unscored: int) -> ScoreFigures:
        return figures(
            [kernel.attempt for kernel in self.all_kernels],
            [kernel.attempt for kernel in accepted],
            sample=self.sample,
            problems=self.problems,
            unscored=unscored,
        )

    @lazy
    def _unscored(self) -> int:
        """How many problems count as 1× in the averages, which is CUDA-L1's way."""
        if {kernel.result.source for kernel in self.all_kernels} != {CUDA_L1_RESULTS}:
            return 0
        return self.problems - sum(kernel.speedup is not None for kernel in self.kernels)

    @property
    def notes(self) -> list[str]:
        """The caveats on this score, and the commands that fix them."""
        spans = len(self.scope) > 1
        notes = notes_on_baseline(self.kernels, self.baseline, self.baselines)
        for level in self.scope:
            count, numbers = level.missing(self.sample)
            if count:
                where = f" at level {level.number}" if spans else ""
                named = f" ({listed(numbers, _MAX_LISTED)})" if numbers else ""
                notes.append(
                    f"Missing{where}, and counted as failures: {counted(count, 'problem')}{named}."
                )
        if self._unscored:
            notes.append(
                f"Without a score, and averaged as 1× as the publisher does: "
                f"{counted(self._unscored, 'problem')}."
            )
        notes += notes_on_kernels([k for k in self.all_kernels if k.sample == self.sample], spans)
        notes += notes_on_others(self.results.holder, self.left_out)
        if not self.all_kernels:
            notes.append("Its results were retracted or superseded.")
        if (samples := len(self.samples)) > 1:
            notes.append(
                f"Scored on sample {self.sample} of {samples} for each problem, except for pass@k."
            )
        return notes


def score(
    snapshot: Snapshot, name: str, level: int | None, sample: int | None, baseline: str | None
) -> ScoreView | None:
    """Score one level, by default the only one; None if no evaluation has this name."""
    if (results := results_of(snapshot, name)) is None:
        return None
    levels = _levels(results)
    chosen = [one for one in levels if level in (None, one.number)]
    if len(chosen) != 1:
        numbers = listed([one.number for one in levels], _MAX_LISTED)
        raise invalid(f"{name} has results for levels [{numbers}]. Name one of them.", "level")
    return _score(snapshot, name, results, chosen, sample, baseline)


def evaluation(
    snapshot: Snapshot, name: str, sample: int | None, baseline: str | None
) -> ScoreView | None:
    """Score all levels together; None if no evaluation has this name."""
    if (results := results_of(snapshot, name)) is None:
        return None
    levels = _levels(results)
    if len(levels) > _MAX_LEVELS:
        raise invalid(f"{name} has more than {_MAX_LEVELS} levels. Score one at a time.", "name")
    return _score(snapshot, name, results, levels, sample, baseline)


def _levels(results: Results) -> list[Level]:
    by_level: defaultdict[int, dict[Place, list[Result]]] = defaultdict(dict)
    for result in results.counted:
        if not result.run.facts.supersession:
            by_level[result.place.level].setdefault(result.place, []).append(result)
    levels = []
    # An evaluation that has no result left keeps its first level, with every problem missing.
    for number, places in sorted(by_level.items()) or [(results.first.place.level, {})]:
        found = [result for same in places.values() for result in same] or [results.first]
        stated = min(max(result.label("level_problems") for result in found), _MAX_PROBLEMS)
        problems = max(stated, len({place.problem for place in places}), 1)
        levels.append(Level(number, problems, dict(sorted(places.items()))))
    return levels


def _score(
    snapshot: Snapshot,
    name: str,
    results: Results,
    levels: list[Level],
    sample: int | None,
    baseline: str | None,
) -> ScoreView:
    places = {place: found for level in levels for place, found in level.results.items()}
    samples = sorted({place.sample for place in places}) or [0]
    if sample is not None and sample not in samples:
        known = listed(samples, _MAX_LISTED)
        raise invalid(f"{name} has the samples [{known}]. Name one of them.", "sample")
    latest = [newest(found) for found in places.values()]
    by_host = baselines_for(snapshot, [r.run for r in latest if r.needs_baseline])
    host = _chosen_host(baseline, by_host, results.holder)
    times = by_host[host].by_result if host else {}
    kernels = [KernelView(r, times.get(r.run.seq), len(places[r.place])) for r in latest]
    scored = samples[0] if sample is None else sample
    return ScoreView(name, results, levels, scored, kernels, host, by_host)


def _chosen_host(named: str | None, by_host: dict[str, Baseline], holder: str | None) -> str | None:
    """The baseline host: the one named, or the only one. Other contributors' hosts come last."""
    hosts = {host: base.by_result.values() for host, base in by_host.items() if base.by_result}
    if named is not None and named not in hosts:
        known = f"Choose from: {listed(list(hosts), _MAX_LISTED)}." if hosts else "No host has one."
        raise invalid(f"{named!r} has no baseline for these problems and GPU. {known}", "baseline")
    known_hosts = [h for h, eager in hosts.items() if any(counts_for(holder, e) for e in eager)]
    choices = known_hosts or list(hosts)
    return named or (choices[0] if len(choices) == 1 else None)
