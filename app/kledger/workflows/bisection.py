"""Finding the commit that slowed a point, by gates between the commits of a range.

The search only proposes a commit. It is named if a gate of its own, with fresh samples, shows it
slower than the commit before it. So a wrong or undecided step can lose the commit, but can put the
blame on another no more often than a gate fails unchanged code.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kledger.workflows.gate import GateOptions
from kledger.workflows.history import History
from kledger_agent.measuring import SourceFile
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.submissions import measure_candidate
from kledger_agent.measuring.timing.gate import Gate, GatePoint, keeps_to_one_thread
from kledger_domain.errors import invalid
from kledger_domain.evidence.sequential import GateAnswer
from kledger_domain.functions.revisions import Revision

_NOT_SLOWER = (GateAnswer.NOT_SLOWER, GateAnswer.FASTER)


class Step(NamedTuple):
    """One point of one gate between two commits."""

    old: Revision
    new: Revision
    margin: float
    point: GatePoint


class Slowdown(NamedTuple):
    """A gate that showed a point slower, and the commits of which one is the cause.

    There are several only if all but the last cannot be timed.
    """

    step: Step
    commits: list[Revision]


@dataclass
class Bisected:
    """What a bisection found. Each point's title is in one of the last three."""

    steps: list[Step] = field(default_factory=list)
    slowdowns: list[Slowdown] = field(default_factory=list)
    not_slower: list[str] = field(default_factory=list)
    undecided: dict[str, str] = field(default_factory=dict)
    """Why no commit is named, by point."""


class Bisection:
    """Searches a history, from the commit before its first to its last."""

    def __init__(self, history: History, options: GateOptions) -> None:
        self._history, self._options, self._session = history, options, history.session
        base = history.repository.revision(name=f"{history.commits[0]}^")
        self._commits = [base.commit, *history.commits] if base else history.commits
        self._versions: dict[int, SourceFile | None] = {}
        self._revisions: dict[int, Revision] = {}
        self._passes: dict[tuple[int, str], bool] = {}
        self._found = Bisected()

    def run(self) -> Bisected:
        """Bisect each point that is slower at the end. Raises `Refusal` if nothing can be timed."""
        batches, found, count = self._history.batches, self._found, len(self._commits)
        first = self._first_sound(range(count - 1), batches)
        last = None if first is None else self._first_sound(range(count - 1, first, -1), batches)
        if first is None or last is None:
            message = f"Fewer than two commits have a {self._history.name} that passes the check."
            raise invalid(f"{message} Give another range, or narrow it with --axis.", "--commits")
        slowed: list[tuple[float, Batch]] = []
        for batch, step in zip(batches, self._gate(first, last, batches), strict=True):
            decision = step.point.decision
            if decision.answer is GateAnswer.SLOWER and decision.ratio:
                slowed.append((decision.ratio, batch))
            elif decision.answer in _NOT_SLOWER:
                found.not_slower.append(batch.title)
            else:
                cause = step.point.cause or "The budget ended first. Raise --budget."
                found.undecided[batch.title] = f"The range's ends are undecided. {cause}"
        slowed.sort(key=lambda entry: -entry[0])
        while slowed:
            ratio, worst = slowed[0]
            good, bad = self._search(first, last, ratio, worst)
            named = self._confirm(good, bad, [batch for _, batch in slowed])
            if worst.title not in named:
                found.undecided[worst.title] = (
                    "It is slower at the end, but no single commit was shown to be the cause. "
                    "The change may be gradual. Try a smaller margin or a larger --budget."
                )
            slowed = [entry for entry in slowed[1:] if entry[1].title not in named]
        return found

    def _search(self, good: int, bad: int, ratio: float, batch: Batch) -> tuple[int, int]:
        """Halve a range whose ends differ by `ratio`, keeping the half with more of that."""
        while (middle := self._middle(good, bad, batch)) is not None:
            like_good, like_bad = (self._is_same(middle, end) for end in (good, bad))
            if like_good != like_bad:
                good, bad = (middle, bad) if like_good else (good, middle)
                continue
            # Half way between the two levels, a step is decided by the fewest pairs.
            halfway = max(math.sqrt(ratio), 1 + self._options.margin / 2)
            (step,) = self._gate(good, middle, [batch], halfway - 1)
            part = step.point.decision.ratio
            if step.point.cause or not part:
                self._passes[middle, batch.title] = False
            elif part > halfway:
                bad, ratio = middle, part
            else:
                good, ratio = middle, ratio / part
        return good, bad

    def _confirm(self, good: int, bad: int, batches: Sequence[Batch]) -> set[str]:
        """Record the points that are slower at `bad` than at `good`, and return their titles."""
        sound = [b for b in batches if self._is_sound(good, b) and self._is_sound(bad, b)]
        commits = [self._revision(index) for index in range(good + 1, bad + 1)]
        steps = self._gate(good, bad, sound)
        slower = [step for step in steps if step.point.decision.answer is GateAnswer.SLOWER]
        self._found.slowdowns += (Slowdown(step, commits) for step in slower)
        return {step.point.title for step in slower}

    def _gate(
        self, old: int, new: int, batches: Sequence[Batch], margin: float | None = None
    ) -> list[Step]:
        session, before, after = self._session, self._revision(old), self._revision(new)
        margin = self._options.margin if margin is None else margin
        one_thread, version = keeps_to_one_thread(session.host.device), self._version(new)
        jobs = (replace(batch.job, candidate=version, one_thread=one_thread) for batch in batches)
        points = [GatePoint(batch.title, job) for batch, job in zip(batches, jobs, strict=True)]
        timing, base = f"Timing {after.version} against {before.version}", self._version(old)
        assert base
        with session.progress.activity(timing) as show:
            gate = Gate(points, base, margin, self._options.budget)
            gate.run(session.host, lambda text: show(f"{timing}: {text}"))
        steps = [Step(before, after, margin, point) for point in points]
        self._found.steps += steps
        return steps

    def _middle(self, good: int, bad: int, batch: Batch) -> int | None:
        between = sorted(range(good + 1, bad), key=lambda index: abs(2 * index - good - bad))
        return self._first_sound(between, [batch])

    def _first_sound(self, indices: Iterable[int], batches: Sequence[Batch]) -> int | None:
        return next((i for i in indices if all(self._is_sound(i, b) for b in batches)), None)

    def _is_sound(self, index: int, batch: Batch) -> bool:
        """Whether a commit passes the check at a point. A wrong version's time means nothing."""
        if not (version := self._version(index)):
            return False
        if (index, batch.title) not in self._passes:
            session, name = self._session, self._revision(index).version
            one_thread = keeps_to_one_thread(session.host.device)
            job = replace(batch.job, candidate=version, timed=False, one_thread=one_thread)
            with session.progress.activity(f"Checking {name} at {batch.title}"):
                result = measure_candidate(job, session.host)[-1]
            if result.cause:
                session.progress.note(
                    f"Skipped {name} at {batch.title}: {result.status}: {result.cause}"
                )
            self._passes[index, batch.title] = not result.cause
        return self._passes[index, batch.title]

    def _is_same(self, one: int, other: int) -> bool:
        """Whether a function reads the same files at two commits. A module's are not known."""
        first, second = self._version(one), self._version(other)
        return bool(first and second and not first.path and first.content == second.content)

    def _version(self, index: int) -> SourceFile | None:
        if index not in self._versions:
            self._versions[index] = self._history.version(self._revision(index))
            if not self._versions[index]:
                self._history.discard(self._revision(index))
        return self._versions[index]

    def _revision(self, index: int) -> Revision:
        if index not in self._revisions:
            self._revisions[index] = self._history.repository.require(self._commits[index])
        return self._revisions[index]
