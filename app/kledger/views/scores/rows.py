"""The table of problems, with a column for each of some evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from kledger.views.scores.kernels import KernelView
from kledger.views.scores.levels import MAX_PROBLEMS, Level


@dataclass(frozen=True)
class ProblemRow:
    """One problem, with each evaluation's result or None."""

    level: int
    problem: int
    results: list[KernelView | None]

    @property
    def references_differ(self) -> bool:
        """Whether two of the results are known to have different reference modules."""
        kernels = {kernel.run.problem: kernel for kernel in self.results if kernel}
        return any(a.has_other_reference(b) for a, b in combinations(kernels.values(), 2))

    @property
    def title(self) -> str | None:
        """The problem's title: a name before a description, for each reference in column order."""
        titled: list[KernelView] = []
        for kernel in sorted(filter(None, self.results), key=lambda k: k.only_numbered):
            if kernel.problem_title and all(map(kernel.has_other_reference, titled)):
                titled.append(kernel)
        titled.sort(key=self.results.index)
        return " / ".join(dict.fromkeys(k.problem_title or "" for k in titled)) or None


def rows_of(columns: Sequence[list[KernelView]], scopes: Sequence[list[Level]]) -> list[ProblemRow]:
    """A row for each problem that has a result, or whose number is known."""
    by_place = [{kernel.place: kernel for kernel in column} for column in columns]
    places = {place for column in by_place for place in column}
    for levels in zip(*scopes, strict=True):
        # A submitter states the number of problems, so it must not decide the table's length.
        if all(level.numbers for level in levels) and len(places) < MAX_PROBLEMS:
            places.update((levels[0].number, number) for number in levels[0].numbers)
    return [ProblemRow(*at, [column.get(at) for column in by_place]) for at in sorted(places)]
