"""Which runs count in an evaluation, and in a host's baseline for it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import bindparam, select

from kledger.views.facts import RunFacts, run_facts
from kledger.views.principals import find_principal
from kledger.views.runs.view import RUNS, RunView
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.tables import among, at_position, runs
from kledger_domain.aggregates.principal import LOCAL, Role
from kledger_domain.evidence.names import Use, holder_of
from kledger_domain.evidence.ranking import why_not_a_measurement
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.manifests.run import Primary

_NAMES = (
    select(runs.c.evaluation)
    .where(runs.c.evaluation.is_not(None), at_position(runs))
    .distinct()
    .order_by(runs.c.evaluation)
)
_RESULTS = RUNS.where(runs.c.evaluation == bindparam("name")).order_by(runs.c.seq)
_BASELINES = RUNS.where(among(runs.c.problem), runs.c.baseline_host.is_not(None), runs.c.ranked)
_OF_HOST = (
    select(runs.c.seq, runs.c.stored_facts)
    .where(runs.c.baseline_host == bindparam("host"), at_position(runs))
    .order_by(runs.c.seq)
)
_LARGEST_LABEL = 2**31 - 1


class Place(NamedTuple):
    """Which kernel a result is for: its level, problem and sample."""

    level: int
    problem: int
    sample: int


class Result:
    """A run as a result of an evaluation, by the labels in its `sourceNative` section."""

    def __init__(self, run: RunView) -> None:
        native = run.document["spec"]["sourceNative"]
        self.run = run
        self.source: str = native["source"]
        self._metrics = native.get("metrics", {})
        self.place = Place(*map(self.label, Place._fields))

    def label(self, name: str) -> int:
        """A label as a whole number that GraphQL can show; 0 if the run has none."""
        return min(max(int(self._metrics.get(name, 0)), 0), _LARGEST_LABEL)

    @property
    def own_speedup(self) -> float | None:
        """The speed-up that needs no baseline: as claimed, or from interleaved samples."""
        figure, paired = self.run.primary, self.run.facts.paired
        return (figure.speedup if figure else None) or (paired.speedup if paired else None)

    @lazy
    def impossible(self) -> bool:
        """Whether it states a time or a speed-up that no harness can have measured."""
        if (figure := self.run.primary) is None:
            return False
        stated = Primary(figure.metric, figure.statistic, figure.unit, figure.value)
        return why_not_a_measurement(stated) is not None

    @property
    def needs_baseline(self) -> bool:
        """Whether its speed-up is a baseline's time over its own. That of ours never is."""
        outside = self.source != OWN_RESULTS and self.own_speedup is None
        return outside and self.run.status == "passed" and not self.impossible


@dataclass(frozen=True)
class LeftOut:
    """A contributor's runs that do not count, because someone else owns their name."""

    ingested_by: str
    runs: int
    host: str | None
    """The host name that these baseline runs use; None if they are the evaluation's results."""


@dataclass(frozen=True)
class Results:
    """The results under one evaluation's name."""

    first: Result
    holder: str | None
    counted: list[Result]
    """The unretracted results by the name's owner, maintainers and runners, in log order."""
    left_out: list[LeftOut]


@dataclass(frozen=True)
class Baseline:
    """One host's eager runs for a set of results."""

    by_result: dict[int, RunView]
    """The eager run for each result, by the result's `seq`."""
    left_out: list[LeftOut]


def evaluation_names(snapshot: Snapshot) -> list[str]:
    """Return the names of all evaluations, sorted."""
    return [row.evaluation for row in snapshot.rows(_NAMES)]


def results_of(snapshot: Snapshot, name: str) -> Results | None:
    """Load an evaluation's results; None if no run has this name."""
    found = [RunView(snapshot, row) for row in snapshot.rows(_RESULTS, name=name)]
    if not found:
        return None
    holder = _holder((run.seq, run.facts) for run in found)
    standing = [run for run in found if not run.facts.retraction]
    counted = [Result(run) for run in standing if counts_for(holder, run)]
    return Results(Result(found[0]), holder, counted, _left_out(holder, standing, None))


def newest(results: Collection[Result]) -> Result:
    """Choose among several results for one kernel: the last imported, or the last evaluated."""
    if all(result.source == OWN_RESULTS for result in results):
        return max(results, key=lambda result: _age_order(result.run))
    return max(results, key=lambda result: result.run.seq)


def baselines_for(snapshot: Snapshot, timed: Collection[RunView]) -> dict[str, Baseline]:
    """For each host, its latest eager run of each timed run's problem, GPU and precision."""
    wanted = defaultdict(list)
    for run in timed:
        wanted[run.problem, run.card, run.dtypes].append(run.seq)
    by_host = defaultdict(list)
    for row in snapshot.rows_for(_BASELINES, {run.problem for run in timed if run.problem}):
        eager = RunView(snapshot, row)
        if (eager.problem, eager.card, eager.dtypes) in wanted:
            by_host[row.baseline_host].append(eager)
    baselines = {}
    for host, found in sorted(by_host.items()):
        holder = None
        if not all(counts_for(None, eager) for eager in found):
            rows = snapshot.rows(_OF_HOST, host=host)
            holder = _holder((row.seq, run_facts(row.stored_facts)) for row in rows)
        by_result = {
            seq: eager
            for eager in sorted(found, key=_age_order)
            if counts_for(holder, eager)
            for seq in wanted[eager.problem, eager.card, eager.dtypes]
        }
        baselines[host] = Baseline(by_result, _left_out(holder, found, host))
    return baselines


def counts_for(holder: str | None, run: RunView) -> bool:
    """Whether a run was submitted by the name's owner, a maintainer or a trusted runner."""
    if run.ingested_by in (holder, LOCAL):
        return True
    principal = find_principal(run.snapshot, run.ingested_by)
    return principal is not None and not (
        principal.role is Role.CONTRIBUTOR or principal.distrusted
    )


def _holder(of_runs: Iterable[tuple[int, RunFacts]]) -> str | None:
    return holder_of(
        Use(facts.ingested_by, seq, facts.retraction.position if facts.retraction else None)
        for seq, facts in of_runs
    )


def _left_out(holder: str | None, found: Iterable[RunView], host: str | None) -> list[LeftOut]:
    others = Counter(run.ingested_by for run in found if not counts_for(holder, run))
    return [LeftOut(name, count, host) for name, count in sorted(others.items())]


def _age_order(run: RunView) -> tuple[int, int]:
    # The first release accepted dates in the future.
    return min(run.observed, run.facts.ingested_at), run.seq
