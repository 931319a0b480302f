"""Which runs count in an evaluation, and in a host's baseline for it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from kledger.views.principals import find_principal
from kledger.views.runs.view import RUNS, RunView
from kledger.views.scores.entries import Entry, entries_in
from kledger.views.scores.levels import Level, levels_of
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, runs
from kledger_domain.aggregates.principal import LOCAL, Role
from kledger_domain.evidence.names import Use, holder_of
from kledger_domain.evidence.scores import Reference
from kledger_domain.verification.hardware import card_name

_NAMES = (
    select(runs.c.evaluation)
    .where(runs.c.evaluation.is_not(None), at_position(runs))
    .distinct()
    .order_by(runs.c.evaluation)
)
_ENTRIES = select(runs.c.score_entry).where(at_position(runs))
_RESULTS = _ENTRIES.where(runs.c.evaluation == bindparam("name"))
# Every change to a run begins a new row.
_LAST_CHANGE = (
    select(runs.c.since)
    .where(runs.c.evaluation == bindparam("name"), runs.c.since <= bindparam("position"))
    .order_by(runs.c.since.desc())
    .limit(1)
)
_OF_HOST = _ENTRIES.where(runs.c.baseline_host == bindparam("host")).order_by(runs.c.seq)
_BASELINES = select(
    runs.c.score_entry, runs.c.baseline_host, runs.c.problem, runs.c.hardware, runs.c.dtypes
).where(
    among(runs.c.problem),
    runs.c.baseline_host.is_not(None),
    runs.c.ranked,
    runs.c.eager == bindparam("eager"),
    at_position(runs),
)
_BY_SEQ = RUNS.where(among(runs.c.seq))
_CUDA_L1_OVER_COMPILED = "score_torch_compile_default"


class Result:
    """A run as a result of an evaluation."""

    def __init__(self, entry: Entry, run: RunView) -> None:
        native = run.document["spec"]["sourceNative"]
        self.entry, self.run = entry, run
        self.source: str = native["source"]
        self._metrics = native.get("metrics", {})
        figure, paired = run.primary, run.facts.paired
        self._speedup = (figure.speedup if figure else None) or (paired.speedup if paired else None)
        self.needs_baseline = entry.timed and not entry.ours and self._speedup is None
        """Whether its speed-up is a baseline's time over its own. That of ours never is."""
        self.reference = Reference.COMPILED if run.facts.paired_with else Reference.EAGER
        """What a speed-up that it states or measured is over."""

    def own_speedup(self, over: Reference) -> float | None:
        """The speed-up that needs no baseline: as claimed, or from interleaved samples."""
        if over is self.reference:
            return self._speedup
        stated = self._speedup and over is Reference.COMPILED and not self.entry.ours
        return self._metrics.get(_CUDA_L1_OVER_COMPILED) if stated else None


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

    holder: str | None
    levels: list[Level]
    """The unretracted results by the name's owner, maintainers and runners."""
    left_out: list[LeftOut]


class _Stored:
    """All the runs under an evaluation's name, which a process keeps until one of them changes."""

    def __init__(self, entries: list[Entry]) -> None:
        self._first, self.holder = entries[0], _holder(entries)
        self._standing = [entry for entry in entries if entry.retracted_at is None]
        self.submitted = Counter([entry.ingested_by for entry in self._standing])
        self._levels: dict[frozenset[str], list[Level]] = {}

    def __len__(self) -> int:
        return len(self._standing)

    def levels_without(self, others: frozenset[str]) -> list[Level]:
        """Whose runs count can change while the runs do not, as when a runner is distrusted."""
        if others not in self._levels:
            counted = [entry for entry in self._standing if entry.ingested_by not in others]
            self._levels[others] = levels_of(counted, self._first)
        return self._levels[others]


@dataclass(frozen=True)
class Baseline:
    """One host's runs of the references of a set of results."""

    by_result: dict[int, Entry]
    """The reference's run for each result, by the result's `seq`."""
    left_out: list[LeftOut]


def evaluation_names(snapshot: Snapshot) -> list[str]:
    """Return the names of all evaluations, sorted."""
    return [row.evaluation for row in snapshot.rows(_NAMES)]


def results_of(snapshot: Snapshot, name: str) -> Results | None:
    """Load an evaluation's results; None if no run has this name."""
    if not (changed := snapshot.rows(_LAST_CHANGE, name=name)):
        return None
    stored = snapshot.memo.get(
        (_Stored, snapshot.generation, name, changed[0].since),
        lambda: _Stored(sorted(entries_in(row[0] for row in snapshot.rows(_RESULTS, name=name)))),
    )
    left_out = _left_out(snapshot, stored.holder, stored.submitted, None)
    levels = stored.levels_without(frozenset(other.ingested_by for other in left_out))
    return Results(stored.holder, levels, left_out)


def runs_of(snapshot: Snapshot, entries: Iterable[Entry]) -> dict[int, RunView]:
    """Load the entries' runs in full, by `seq`."""
    rows = snapshot.rows_for(_BY_SEQ, {entry.seq for entry in entries})
    return {row.seq: RunView(snapshot, row) for row in rows}


def baselines_for(
    snapshot: Snapshot, timed: Collection[RunView], over: Reference
) -> dict[str, Baseline]:
    """For each host, its latest run of the reference at each run's problem, GPU and precision."""
    wanted = defaultdict(list)
    for run in timed:
        wanted[run.problem, run.card, run.dtypes].append(run.seq)
    problems = {run.problem for run in timed if run.problem}
    rows = snapshot.rows_for(_BASELINES, problems, eager=over is Reference.EAGER)
    cards = {hardware: card_name(hardware) for hardware in {row.hardware for row in rows}}
    by_host: defaultdict[str, dict[Entry, list[int]]] = defaultdict(dict)
    for row, entry in zip(rows, entries_in(row[0] for row in rows), strict=True):
        if seqs := wanted.get((row.problem, cards[row.hardware], row.dtypes)):
            by_host[row.baseline_host][entry] = seqs
    baselines = {}
    for host, found in sorted(by_host.items()):
        holder, submitted = None, Counter(entry.ingested_by for entry in found)
        if not all(counts_for(snapshot, None, by) for by in submitted):
            holder = _holder(entries_in(row[0] for row in snapshot.rows(_OF_HOST, host=host)))
        left_out = _left_out(snapshot, holder, submitted, host)
        others = {other.ingested_by for other in left_out}
        by_result = {
            seq: entry
            for entry in sorted(found, key=lambda entry: entry.age_order)
            if entry.ingested_by not in others
            for seq in found[entry]
        }
        baselines[host] = Baseline(by_result, left_out)
    return baselines


def counts_for(snapshot: Snapshot, holder: str | None, submitter: str) -> bool:
    """Whether a submitter is the name's owner, a maintainer or a trusted runner."""
    if submitter in (holder, LOCAL):
        return True
    principal = find_principal(snapshot, submitter)
    return principal is not None and not (
        principal.role is Role.CONTRIBUTOR or principal.distrusted
    )


def _holder(entries: Sequence[Entry]) -> str | None:
    if entries[0].retracted_at is None:
        return entries[0].ingested_by
    return holder_of(Use(entry.ingested_by, entry.seq, entry.retracted_at) for entry in entries)


def _left_out(
    snapshot: Snapshot, holder: str | None, submitted: Counter[str], host: str | None
) -> list[LeftOut]:
    others = (by for by in sorted(submitted) if not counts_for(snapshot, holder, by))
    return [LeftOut(by, submitted[by], host) for by in others]
