"""An evaluation's results by level, problem and sample."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from kledger.views.scores.entries import Entry, Merit
from kledger.views.snapshot import lazy

MAX_PROBLEMS = 10_000


@dataclass(frozen=True)
class Level:
    """One level of an evaluation: its number of problems, and the result of each kernel."""

    number: int
    problems: int
    results: dict[int, dict[int, Entry]]
    """The result that counts, by problem and then by sample."""
    repeated: set[int] = field(default_factory=set)
    """The `seq` of each imported result that was chosen among several for its kernel."""

    @lazy
    def samples(self) -> set[int]:
        """The numbers of the samples that have results."""
        return set().union(*self.results.values())

    @property
    def numbers(self) -> range:
        """The numbers of its problems; empty if those are not known."""
        # A folder with only some of a level's problems is not numbered from 1.
        from_one = all(0 < problem <= self.problems for problem in self.results)
        return range(1, self.problems + 1 if from_one else 1)

    def missing(self, sample: int) -> tuple[int, list[int]]:
        """How many problems have no result for a sample, and their numbers if those are known."""
        present = {problem for problem, found in self.results.items() if sample in found}
        return self.problems - len(present), [n for n in self.numbers if n not in present]

    @lazy
    def _merits(self) -> list[Counter[int]]:
        return [Counter([e.merit for e in found.values()]) for found in self.results.values()]

    def solved(self, least: Merit) -> list[tuple[int, int]]:
        """For each problem, its number of samples, and of those with at least this merit."""
        return [
            (merits.total(), sum(count for merit, count in merits.items() if merit >= least))
            for merits in self._merits
        ]


def levels_of(counted: list[Entry], first: Entry) -> list[Level]:
    """An evaluation's levels in order, from the results that count and the first that it had."""
    by_level = defaultdict(list)
    for entry in counted:
        if not entry.superseded:
            by_level[entry.level].append(entry)
    # An evaluation that has no result left keeps its first level, with every problem missing.
    empty = Level(first.level, _problems([first], 0), {})
    return [_level(number, found) for number, found in sorted(by_level.items())] or [empty]


def _level(number: int, entries: list[Entry]) -> Level:
    results: defaultdict[int, dict[int, Entry]] = defaultdict(dict)
    rivals: dict[Entry, list[Entry]] = {}
    for entry in entries:
        first = results[entry.problem].setdefault(entry.sample, entry)
        if first is not entry:
            rivals.setdefault(first, [first]).append(entry)
    chosen = [_newest(same) for same in rivals.values()]
    for entry in chosen:
        results[entry.problem][entry.sample] = entry
    repeated = {entry.seq for entry in chosen if not entry.ours}
    return Level(number, _problems(entries, len(results)), dict(sorted(results.items())), repeated)


def _newest(results: list[Entry]) -> Entry:
    """Choose among a kernel's results, in log order: the last imported, or the last evaluated."""
    if all(entry.ours for entry in results):
        return max(results, key=lambda entry: entry.age_order)
    return results[-1]


def _problems(entries: list[Entry], present: int) -> int:
    return max(min(max(entry.level_problems for entry in entries), MAX_PROBLEMS), present, 1)
