"""An evaluation's score, at one level or over all of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from kledger.views.scores.entries import Entry, Merit
from kledger.views.scores.evaluations import (
    Baseline,
    LeftOut,
    Result,
    Results,
    baselines_for,
    counts_for,
    results_of,
    runs_of,
)
from kledger.views.scores.kernels import KernelView
from kledger.views.scores.levels import Level
from kledger.views.scores.notes import Caveat, caveats_on, notes_on_baseline, notes_on_others
from kledger.views.scores.rows import ProblemRow, rows_of
from kledger.views.snapshot import Snapshot, lazy
from kledger_domain.errors import invalid
from kledger_domain.evidence.scores import CUDA_L1_RESULTS, Attempt, Reference, ScoreFigures
from kledger_domain.units import counted, listed, numbered
from kledger_domain.verification.verdicts import NO_OWN_KERNEL, NOT_GENERAL

_MAX_LEVELS = 100
_MAX_LISTED = 100


@dataclass(frozen=True)
class Choices:
    """What a reader may choose about a score."""

    sample: int | None = None
    baseline: str | None = None
    compiled: bool = False
    """Whether speed-ups are to be over `torch.compile`."""

    def require_baseline_among(self, hosts: Collection[str]) -> None:
        """Raise `Refusal` if the baseline that was named is none of these."""
        if self.baseline is not None and self.baseline not in hosts:
            named = listed(list(hosts), _MAX_LISTED)
            known = f"Choose from: {named}." if hosts else "No host has one."
            message = f"{self.baseline!r} has no baseline for these problems and GPU. {known}"
            raise invalid(message, "baseline")


@dataclass(frozen=True)
class ScoreView:
    """An evaluation's figures over some levels: as claimed, without flagged kernels, confirmed."""

    name: str
    submitted: Results
    scope: list[Level]
    choices: Choices
    sample: int
    results: list[KernelView]
    """The scored sample's results, correct or not, by level and problem."""
    over: Reference
    baseline: str | None
    by_host: dict[str, Baseline]

    @property
    def levels(self) -> list["ScoreView"]:
        """The score of each level, for the same sample and baseline."""
        results = defaultdict(list)
        for kernel in self.results:
            results[kernel.level].append(kernel)
        return [replace(self, scope=[one], results=results[one.number]) for one in self.scope]

    def over_levels(self, sizes: Mapping[int, int]) -> "ScoreView":
        """The score of some of its levels, each with the given number of problems."""
        scope = [
            one if one.problems == sizes[one.number] else replace(one, problems=sizes[one.number])
            for one in self.scope
            if one.number in sizes
        ]
        return replace(self, scope=scope, results=[k for k in self.results if k.level in sizes])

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
        return sorted({sample for level in self.scope for sample in level.samples})

    @lazy
    def kernels(self) -> list[KernelView]:
        """The scored sample's kernels that are claimed to be correct, by level and problem."""
        return [kernel for kernel in self.results if kernel.correct]

    @lazy
    def timed(self) -> list[KernelView]:
        """The correct kernels that were timed."""
        return [kernel for kernel in self.results if kernel.attempt.timed]

    @lazy
    def by_place(self) -> dict[tuple[int, int], KernelView]:
        """The scored sample's results by level and problem."""
        return {kernel.place: kernel for kernel in self.results}

    @property
    def missing_count(self) -> int:
        """How many problems have no result."""
        return self.problems - len(self.results)

    @property
    def rows(self) -> list[ProblemRow]:
        """Each problem with its result."""
        return rows_of([self.results], [self.scope])

    @property
    def speedups_over(self) -> str:
        """What the speed-ups are over."""
        return self.over.value

    @lazy
    def terms(self) -> str:
        """What the speed-ups are over, and who timed that."""
        baseline = f"timed on {self.baseline}" if self.baseline else "with no baseline"
        ways = set()
        for result in (kernel.result for kernel in self.timed):
            stated = "timed with each kernel" if result.entry.ours else "as the publisher states"
            ways.add(baseline if result.needs_baseline else stated)
        return " ".join([self.over, " or ".join(sorted(ways))]).strip()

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
        return sum(kernel.has(NOT_GENERAL) for kernel in self.results)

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
        return sorted({kernel.run.card for kernel in self.kernels or self.results})

    @property
    def baselines(self) -> list[str]:
        """The hosts that have timed the reference of any kernel."""
        return [host for host, baseline in self.by_host.items() if baseline.by_result]

    @property
    def without_baseline(self) -> int:
        """The number of correct kernels that have a time but no baseline to compare it with."""
        return sum(kernel.lacks_baseline for kernel in self.kernels)

    @property
    def left_out(self) -> list[LeftOut]:
        """Others' runs under the name of this evaluation, or of a host with a baseline for it."""
        of_hosts = (other for baseline in self.by_host.values() for other in baseline.left_out)
        return [*self.submitted.left_out, *of_hosts]

    @lazy
    def claimed(self) -> ScoreFigures:
        """The figures that take every result at its word."""
        return self._figures((k.attempt for k in self.results), Merit.REFUTED)

    @lazy
    def unrefuted(self) -> ScoreFigures:
        """The figures that comparisons use: as claimed, but for what has been refuted."""
        return self._figures((k.unrefuted for k in self.results), Merit.FLAGGED)

    @lazy
    def unflagged(self) -> ScoreFigures:
        """The figures without the flagged kernels."""
        return self._figures((k.attempt for k in self.results if not k.flags), Merit.UNFLAGGED)

    @lazy
    def confirmed(self) -> ScoreFigures:
        """The figures of the kernels that a rerun confirmed."""
        return self._figures((k.attempt for k in self.results if k.confirmed), Merit.CONFIRMED)

    def _figures(self, accepted: Iterable[Attempt], least: Merit) -> ScoreFigures:
        return ScoreFigures(
            list(accepted),
            [problem for level in self.scope for problem in level.solved(least)],
            problems=self.problems,
            unscored=0 if least is Merit.CONFIRMED else self._unscored,
        )

    @lazy
    def _unscored(self) -> int:
        """How many problems count as 1× in the averages, which is CUDA-L1's way."""
        if {kernel.result.source for kernel in self.results} != {CUDA_L1_RESULTS}:
            return 0
        return self.problems - sum(kernel.speedup is not None for kernel in self.kernels)

    @property
    def notes(self) -> list[str]:
        """The caveats as sentences."""
        return [caveat.sentence(len(self.scope) > 1) for caveat in self.caveats]

    @lazy
    def caveats(self) -> list[Caveat]:
        """The caveats on this score, and the commands that fix them."""
        before = notes_on_baseline(self.kernels, self.baseline, self.baselines, self.over)
        if self.choices.compiled and self.over is Reference.EAGER:
            before.append(
                "Its kernels were timed only against PyTorch eager. To time them against "
                "torch.compile, run `kledger evaluate FOLDER --compile`"
            )
        for level in self.scope:
            count, numbers = level.missing(self.sample)
            if count:
                where = f" at level {level.number}" if len(self.scope) > 1 else ""
                named = f" ({listed(numbers, _MAX_LISTED)})" if numbers else ""
                before.append(
                    f"Missing{where}, and counted as failures: {counted(count, 'problem')}{named}."
                )
        if self._unscored:
            before.append(
                f"Without a score, and averaged as 1× as the publisher does: "
                f"{counted(self._unscored, 'problem')}."
            )
        after = notes_on_others(self.submitted.holder, self.left_out)
        if any(kernel.result.entry.ours and not kernel.checked for kernel in self.kernels):
            after.append(
                "`kledger evaluate` has checked these kernels once. Only a rerun confirms them."
            )
        if not self.samples:
            after.append("Its results were retracted or superseded.")
        if (samples := len(self.samples)) > 1:
            after.append(
                f"Scored on the sample numbered {self.sample}. Only pass@k uses all {samples}."
            )
        return [*map(Caveat, before), *caveats_on(self.results), *map(Caveat, after)]


def score(snapshot: Snapshot, name: str, level: int | None, choices: Choices) -> ScoreView | None:
    """Score one level, by default the only one; None if no evaluation has this name."""
    if (results := results_of(snapshot, name)) is None:
        return None
    levels = results.levels
    chosen = [one for one in levels if level in (None, one.number)]
    if len(chosen) != 1:
        numbers = numbered("level", [one.number for one in levels])
        raise invalid(f"{name} has results for {numbers}. Name one level that it has.", "level")
    found = _score(snapshot, name, results, chosen, choices)
    choices.require_baseline_among(found.baselines)
    return found


def evaluation(
    snapshot: Snapshot, name: str, choices: Choices, *, any_baseline: bool = False
) -> ScoreView | None:
    """Score all levels together; None if no evaluation has this name.

    With `any_baseline`, a named host that has no baseline for it is passed over, and not refused.
    """
    if (results := results_of(snapshot, name)) is None:
        return None
    levels = results.levels
    if len(levels) > _MAX_LEVELS:
        raise invalid(f"{name} has more than {_MAX_LEVELS} levels. Score one at a time.", "name")
    found = _score(snapshot, name, results, levels, choices)
    if not any_baseline:
        choices.require_baseline_among(found.baselines)
    return found


def _score(
    snapshot: Snapshot, name: str, submitted: Results, levels: list[Level], choices: Choices
) -> ScoreView:
    samples = sorted({sample for level in levels for sample in level.samples}) or [0]
    sample = samples[0] if choices.sample is None else choices.sample
    if sample not in samples:
        known = numbered("sample", samples)
        raise invalid(f"{name} has only {known}.", "sample")
    problems = [found for level in levels for found in level.results.values()]
    scored = [found[sample] for found in problems if sample in found]
    # Any timed sample stands for its problem, so that every sample has the same choice of hosts.
    stand_ins = [entry for found in problems if (entry := _timed_import(found, sample))]
    runs = runs_of(snapshot, [*scored, *stand_ins])
    results = {entry.seq: Result(entry, runs[entry.seq]) for entry in {*scored, *stand_ins}}
    over = _reference(results.values(), choices)
    by_host = baselines_for(snapshot, [r.run for r in results.values() if r.needs_baseline], over)
    host = _chosen_host(snapshot, choices.baseline, by_host, submitted.holder)
    times = by_host[host].by_result if host else {}
    references = runs_of(snapshot, (times[entry.seq] for entry in scored if entry.seq in times))
    repeated = {seq for level in levels for seq in level.repeated}
    kernels = [
        KernelView(
            results[entry.seq],
            over,
            references[times[entry.seq].seq] if entry.seq in times else None,
            repeated=entry.seq in repeated,
        )
        for entry in scored
    ]
    return ScoreView(name, submitted, levels, choices, sample, kernels, over, host, by_host)


def _timed_import(samples: dict[int, Entry], preferred: int) -> Entry | None:
    candidates = (samples.get(preferred), *samples.values())
    return next((entry for entry in candidates if entry and entry.timed and not entry.ours), None)


def _reference(results: Collection[Result], choices: Choices) -> Reference:
    """What was asked for, unless we timed all the kernels ourselves against the other."""
    asked = Reference.COMPILED if choices.compiled else Reference.EAGER
    timed = (result for result in results if result.entry.timed)
    possible = {result.reference if result.entry.ours else asked for result in timed}
    return possible.pop() if len(possible) == 1 else asked


def _chosen_host(
    snapshot: Snapshot, named: str | None, by_host: dict[str, Baseline], holder: str | None
) -> str | None:
    """The baseline host: the one named, or the only one. Other contributors' hosts come last."""
    hosts = {host: base.by_result.values() for host, base in by_host.items() if base.by_result}
    if named in hosts:
        return named
    known = [
        host
        for host, entries in hosts.items()
        if any(counts_for(snapshot, holder, entry.ingested_by) for entry in entries)
    ]
    choices = known or list(hosts)
    return choices[0] if len(choices) == 1 else None
