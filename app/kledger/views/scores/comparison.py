"""Several evaluations on the same problems: their ranks, and each pair's wins and losses."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from kledger.views.scores.evaluations import evaluation_names
from kledger.views.scores.kernels import KernelView
from kledger.views.scores.matching import Matching
from kledger.views.scores.notes import notes_on_baseline
from kledger.views.scores.rows import ProblemRow, rows_of
from kledger.views.scores.terms import Terms
from kledger.views.scores.view import Choices, ScoreView, evaluation
from kledger.views.snapshot import Snapshot, lazy
from kledger_domain.errors import Refusal, invalid, not_found
from kledger_domain.evidence.contests import Contest, adjusted, chance, contest, faster
from kledger_domain.evidence.findings import UNVERIFIED_TIME
from kledger_domain.units import counted, listed, numbered

MOST_COMPARED = 20
_MAX_LISTED = 100


@dataclass(frozen=True)
class Contender:
    """An evaluation's place in a comparison."""

    score: ScoreView
    rank: int
    terms_group: int


@dataclass(frozen=True)
class Pair:
    """Two evaluations. Wins are those of the first, which ranks no lower."""

    first: str
    second: str
    correctness: Contest
    correctness_where_both_ran: Contest | None
    speed: Contest | None
    differences: list[str]
    other_references: int
    unmatched: int

    @property
    def summary(self) -> list[str]:
        """What the contests show, in sentences."""
        whole, both = self.correctness, self.correctness_where_both_ran
        unbacked = both and whole.significant and not (both.significant and both.lead == whole.lead)
        but = ", but only if missing results count as failures" if unbacked else ""
        said = list(self._left_out())
        if whole.problems:
            said.append(self._told("Correct", whole, but))
        else:
            said.append("Correctness is not compared, since they have no problem in common.")
        if both:
            said.append(self._told("Correct, where both have a result", both))
        if self.speed:
            said.append(self._told("Faster, where both have a speed-up", self.speed))
        elif self.differences:
            said.append(
                f"Speed is not compared, since they differ in {' and in '.join(self.differences)}."
            )
        else:
            said.append("Speed is not compared, since no problem has a speed-up from both.")
        return said

    def _left_out(self) -> Iterator[str]:
        if self.other_references:
            yield (
                "Left out, since their reference modules differ: "
                f"{counted(self.other_references, 'problem')}."
            )
        if self.unmatched:
            yield (
                "Left out, since a result is missing and most of the level's references differ: "
                f"{counted(self.unmatched, 'problem')}."
            )

    def _told(self, question: str, held: Contest, but: str = "") -> str:
        leader = self.first if held.lead > 0 else self.second
        if held.significant:
            verdict = f"{leader} leads by more than chance ({chance(held.p_value)}){but}"
        elif held.lead:
            verdict = f"The difference may be chance ({chance(held.p_value)})"
        else:
            verdict = "Neither leads"
        return (
            f"{question}: {self.first} wins {held.wins}, loses {held.losses} and ties "
            f"{held.ties}. {verdict}."
        )


class ComparisonView:
    """Evaluations over the same levels, by the figures that no check has refuted."""

    def __init__(self, scores: list[ScoreView], levels: list[int]) -> None:
        self.levels, self._whole = levels, scores
        by_level = defaultdict(list)
        for score in scores:
            for level in score.scope:
                by_level[level.number].append(level)
        # Shares need one denominator, though a folder may hold only some of a level's problems.
        sizes = {
            number: max(
                len(set().union(*(level.results for level in by_level[number]))),
                *(level.problems for level in by_level[number]),
            )
            for number in levels
        }
        self.problems = sum(sizes.values())
        self._scores = [score.over_levels(sizes) for score in scores]
        self._terms = {score.name: Terms(score) for score in self._scores}

    def _differences(self, first: ScoreView, second: ScoreView) -> list[str]:
        return self._terms[first.name].differences(self._terms[second.name])

    @lazy
    def _groups(self) -> list[list[ScoreView]]:
        """The evaluations in groups, in each of which every two are on equal terms."""
        return _grouped(self._scores, self._differences)

    @property
    def equal_terms(self) -> bool:
        """Whether all the speed-ups compare."""
        return len(self._groups) == 1

    @lazy
    def ranked_by_speed(self) -> bool:
        """Whether fast_1 decides the ranks: it must be known exactly, and on equal terms."""
        shares = (score.unrefuted.fast_p[1] for score in self._scores)
        return self.equal_terms and all(fast.share == fast.at_most for fast in shares)

    @lazy
    def contenders(self) -> list[Contender]:
        """The evaluations, best first. Those with equal figures share a rank."""

        def key(score: ScoreView) -> tuple[float, float]:
            figures = score.unrefuted
            return -figures.fast_p[1].at_most if self.ranked_by_speed else 0, -figures.correct

        ordered = sorted(self._scores, key=key)
        keys = list(map(key, ordered))
        groups = {score.name: n for n, group in enumerate(self._groups, 1) for score in group}
        return [
            Contender(score, keys.index(key(score)) + 1, groups[score.name]) for score in ordered
        ]

    @lazy
    def rows(self) -> list[ProblemRow]:
        """Each problem with the contenders' results, in their order."""
        scores = [contender.score for contender in self.contenders]
        return rows_of([score.results for score in scores], [s.scope for s in scores])

    @lazy
    def pairs(self) -> list[Pair]:
        """Every two of the leading contenders, with p-values adjusted for the number of pairs."""
        leaders = (contender.score for contender in self.contenders[:MOST_COMPARED])
        pairs = [self._pair(*two) for two in combinations(leaders, 2)]
        # Where a pair has no missing result, its first contest is also its second.
        tests = zip(
            adjusted([pair.correctness for pair in pairs]),
            adjusted([pair.correctness_where_both_ran or pair.correctness for pair in pairs]),
            adjusted([pair.speed for pair in pairs]),
            strict=True,
        )
        return [
            replace(
                pair,
                correctness=whole or pair.correctness,
                correctness_where_both_ran=pair.correctness_where_both_ran and both,
                speed=speed,
            )
            for pair, (whole, both, speed) in zip(pairs, tests, strict=True)
        ]

    def _pair(self, first: ScoreView, second: ScoreView) -> Pair:
        matched = Matching(first, second)
        ours, theirs = matched.ours, matched.theirs
        both = [(ours[place], theirs[place]) for place in matched.shared]
        solved = (
            _solves(ours.get(p)) - _solves(theirs.get(p))
            for p in matched.shared | matched.one_sided
        )
        shared = contest((_solves(a) - _solves(b) for a, b in both), len(both))
        unequal = self._differences(first, second)
        raced = [faster(a.bounds, b.bounds) for a, b in both if a.bounds and b.bounds]
        return Pair(
            first.name,
            second.name,
            contest(solved, self.problems - len(matched.differing) - matched.unmatched),
            shared if both and matched.one_sided else None,
            contest(raced, len(raced)) if raced and not unequal else None,
            unequal,
            len(matched.differing),
            matched.unmatched,
        )

    @property
    def baselines(self) -> list[str]:
        """The hosts that have a baseline for any of the evaluations."""
        return sorted({host for score in self._scores for host in score.baselines})

    @property
    def ranking(self) -> str:
        """What decides the ranks, and why."""
        if len(_grouped(self._scores, _other_versions)) > 1:
            return (
                "Each share is of that evaluation's own problems. Most of their reference modules "
                "differ, so the ranks do not say which is better."
            )
        if self.ranked_by_speed:
            return "Ranked by fast_1, and then by correct kernels. Speed-ups are on equal terms."
        if self.equal_terms:
            return "Ranked by correct kernels, since some speed-ups are unknown."
        return "Ranked by correct kernels. The speed-ups are not all on equal terms."

    @property
    def notes(self) -> list[str]:
        """What a reader must know about the comparison as a whole."""
        return list(self._notes())

    def _notes(self) -> Iterator[str]:
        others = {level.number for score in self._whole for level in score.scope} - {*self.levels}
        if others and len(self._whole) > 1:
            yield f"Levels that are left out: {listed(sorted(others), _MAX_LISTED)}."
        if unlike := sum(row.references_differ for row in self.rows):
            yield (
                "Neither a win nor a loss between evaluations whose reference modules differ: "
                f"{counted(unlike, 'problem')}, marked in the table."
            )
        for score in (contender.score for contender in self.contenders):
            counts = {
                "failures for lack of a result": score.missing_count,
                "failures, though claimed as correct, since a check found them wrong": sum(
                    not kernel.unrefuted.correct for kernel in score.kernels
                ),
                "not faster, since the time is refuted or the problem weak": sum(
                    bool(k.speedup and k.unrefuted.correct and not k.bounds) for k in score.kernels
                ),
                "not faster, since the time could not be verified": sum(
                    k.has(UNVERIFIED_TIME) and k.unrefuted.correct for k in score.kernels
                ),
            }
            for what, count in counts.items():
                if count:
                    yield f"In {score.name}, counted as {what}: {counted(count, 'problem')}."
            for note in notes_on_baseline(
                score.kernels, score.baseline, score.baselines, score.over
            ):
                yield f"For {score.name}: {note}"


def _other_versions(first: ScoreView, second: ScoreView) -> set[int]:
    return Matching(first, second).other_versions


def _grouped(
    scores: list[ScoreView], differ: Callable[[ScoreView, ScoreView], object]
) -> list[list[ScoreView]]:
    """The evaluations in groups, in each of which no two differ."""
    groups: list[list[ScoreView]] = []
    for score in scores:
        alike = (group for group in groups if not any(differ(score, other) for other in group))
        if group := next(alike, None):
            group.append(score)
        else:
            groups.append([score])
    return groups


def _solves(kernel: KernelView | None) -> int:
    return kernel is not None and kernel.unrefuted.correct


def compare_evaluations(
    snapshot: Snapshot, names: list[str], level: int | None, choices: Choices
) -> ComparisonView:
    """Compare evaluations at one level, or at all that they share.

    A named baseline is used by those that have it.
    """
    names = list(dict.fromkeys(names))
    if not 0 < len(names) <= MOST_COMPARED:
        raise invalid(f"Name from 1 to {MOST_COMPARED} evaluations.", "names")
    scores = []
    for name in names:
        if (score := evaluation(snapshot, name, choices, any_baseline=True)) is None:
            known = listed(evaluation_names(snapshot), _MAX_LISTED) or "none"
            raise not_found(f"No evaluation run is called {name!r}. The ledger has: {known}.")
        scores.append(score)
    held = [[one.number for one in score.scope] for score in scores]
    shared = [n for n in held[0] if level in (None, n) and all(n in levels for levels in held)]
    if not shared:
        has = "; ".join(f"{n} has {numbered('level', h)}" for n, h in zip(names, held, strict=True))
        lack = "They have no level in common" if level is None else f"Not all have level {level}"
        raise invalid(f"{lack}: {has}. Name evaluations of the same level.")
    found = ComparisonView(scores, shared)
    choices.require_baseline_among(found.baselines)
    return found


@dataclass(frozen=True)
class Unscored:
    """An evaluation that cannot be scored as a whole."""

    name: str
    reason: str


@dataclass(frozen=True)
class Leaderboards:
    """Evaluations, ranked among those of the same problems."""

    boards: list[ComparisonView]
    unscored: list[Unscored]
    total_count: int


def leaderboards(snapshot: Snapshot, first: int, skip: int, compiled: bool) -> Leaderboards:
    """Rank some of the evaluations, taken by name: at each level, and over all their levels."""
    if not 0 <= first <= snapshot.settings.max_page_size:
        raise invalid(f"Give a number from 0 to {snapshot.settings.max_page_size}.", "first")
    if skip < 0:
        raise invalid("Give 0 or more.", "skip")
    names, unscored = evaluation_names(snapshot), []
    alike, whole = defaultdict(list), {}
    for name in names[skip : skip + first]:
        try:
            score = evaluation(snapshot, name, Choices(compiled=compiled))
        except Refusal as refusal:
            unscored.append(Unscored(name, refusal.message))
            continue
        assert score
        whole[name] = score
        sizes = tuple((level.number, level.problems) for level in score.scope)
        for scope in {sizes, *((size,) for size in sizes)}:
            alike[scope].append(score.over_levels(dict(scope)))
    found = [
        (scope, [whole[score.name] for score in group])
        for scope, scores in alike.items()
        for group in _grouped(scores, _other_versions)
    ]
    # An evaluation that is alone on one of its several levels needs no board for that level.
    needed = [(scope, on) for scope, on in found if on[1:] or len(on[0].scope) == len(scope)]
    needed.sort(key=lambda board: (-len(board[1]), -len(board[0]), board[0]))
    boards = [ComparisonView(on, [number for number, _ in scope]) for scope, on in needed]
    return Leaderboards(boards, unscored, len(names))
