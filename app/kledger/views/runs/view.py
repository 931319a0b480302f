"""A run as readers see it."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import Generic, TypeVar, cast

import orjson
from sqlalchemy import select

from kledger.store.database import AnyRow
from kledger.views.definitions import (
    ArtifactRole,
    ArtifactView,
    EnvironmentView,
    ImplementationView,
    Named,
    OperationView,
    ProjectView,
    ProtocolView,
    SourceView,
    WorkloadView,
    fetch_definitions,
    fetch_files,
)
from kledger.views.facts import Correction, RunFacts, run_facts
from kledger.views.figures import (
    MeasurementView,
    PrimaryView,
    TimingView,
    measurements_in,
    timing_in,
)
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.standings import NO_STANDINGS, Standings
from kledger.views.tables import NO_TIME, among, at_position, runs
from kledger_domain.digests import Json, id_text
from kledger_domain.evidence.coverage import Kernel, Trial, kernels_in, trials_in
from kledger_domain.evidence.levels import STALE_AFTER, Assessment, EvidenceLevel, Tally
from kledger_domain.evidence.memory import BYTES, TOTAL, peak_in
from kledger_domain.manifests import BenchmarkRun
from kledger_domain.manifests.envelope import Author, SourceRef
from kledger_domain.manifests.run import Correctness
from kledger_domain.proofs.entries import from_micros
from kledger_domain.units import duration_with_interval, size, times
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.hardware import card_name
from kledger_domain.verification.samples import RawSamples, own_samples, samples_in
from kledger_domain.verification.verdicts import FAILED_CHECK, Finding

T = TypeVar("T")

STALE_MICROS = STALE_AFTER // timedelta(microseconds=1)

RUNS = select(runs).where(at_position(runs))
_BY_DIGEST = RUNS.where(among(runs.c.digest))
_UNLISTED = tuple(name for name in runs.c.keys() if name not in runs.info["listed"])  # noqa: SIM118
_REST_BY_SEQ = select(runs.c.seq, *(runs.c[name] for name in _UNLISTED)).where(
    among(runs.c.seq), at_position(runs)
)
_KEY_COLUMNS = {
    role: f"{role}_digest"
    for role in ("operation", "workload", "implementation", "project", "protocol", "environment")
} | {"source": "source_key"}
# For this few runs, one query for all their definitions is faster than one for each role.
_FEW_RUNS = 3
_LARGEST_LOG_READ, _LONGEST_CAUSE = 2**20, 2000


class CorrectionView:
    """A run's retraction or supersession: who made it, when and why."""

    def __init__(self, snapshot: Snapshot, correction: Correction) -> None:
        self._snapshot = snapshot
        self.actor, self.reason, self.by_digest = correction.actor, correction.reason, correction.by
        self.at = from_micros(correction.at)
        snapshot.named_runs.append(self.by_digest)

    @property
    def by(self) -> "RunView | None":
        """The run that supersedes; None for a retraction, or if the ledger lacks that run."""
        return run_by_digest(self._snapshot, self.by_digest) if self.by_digest else None


class _Definition(Generic[T]):
    """A descriptor that loads the run's definition in the role that the attribute is named for."""

    def __set_name__(self, owner: type, role: str) -> None:
        self._role = role

    def __get__(self, run: "RunView", owner: type) -> T:
        role, seen = self._role, run.snapshot.seen[RunView]

        def others() -> Iterator[tuple[str, str]]:
            for wanted in _KEY_COLUMNS if len(seen) <= _FEW_RUNS else (role,):
                column = _KEY_COLUMNS[wanted]
                yield from ((wanted, k) for other in seen if (k := getattr(other, column)))

        key = run.definition_key(role)
        found = run.snapshot.load(fetch_definitions, (role, key), others) if key else None
        vars(run)[role] = found
        return cast("T", found)


class _Unlisted:
    """A descriptor for a column that list queries omit. First use loads it for all their runs."""

    def __init__(self, column: str) -> None:
        self._column = column

    def __get__(self, run: "RunView | None", owner: type) -> object:
        if run is None:
            return self
        seen = (run, *run.snapshot.seen[RunView])
        partial = [other for other in seen if self._column not in vars(other)]
        rows = run.snapshot.rows_for(_REST_BY_SEQ, {other.seq for other in partial})
        rest = {row[0]: row[1:] for row in rows}
        for other in partial:
            vars(other).update(zip(_UNLISTED, rest[other.seq], strict=True))
        return vars(run)[self._column]


class RunView:
    """One run at a snapshot's position. The columns of its view row are attributes."""

    seq: int
    digest: str
    name: str
    title: str | None
    external_id: str | None
    status: str
    level: str
    contradicted: bool
    ranked: bool
    eager: bool
    observed: int
    published: int
    fresh: int
    sort_ns: float
    value: float | None
    metric: str
    hardware: str
    dtypes: str
    finding_codes: str
    group_id: str
    comparison_key: str | None
    problem: str | None
    module: str | None
    evaluation: str | None
    host: str | None
    pair_key: str | None
    implementation_digest: str
    protocol_digest: str
    environment_digest: str
    stored_facts: bytes
    stored_manifest: bytes

    def __init__(self, snapshot: Snapshot, row: AnyRow) -> None:
        vars(self).update(zip(row._fields, row, strict=True))
        self.snapshot = snapshot
        snapshot.seen[RunView].append(self)

    def seqs(self) -> list[int]:
        """Return the `seq` of every run in the same answer, to load rows for all at once."""
        return [run.seq for run in self.snapshot.seen[RunView]]

    @property
    def id(self) -> str:
        """The run's UUID, which comes from its digest and so is the same in every ledger."""
        return id_text(self.digest)

    @lazy
    def facts(self) -> RunFacts:
        """What events have added to the manifest: provenance, corrections, verdicts, findings."""
        return run_facts(self.stored_facts)

    @lazy
    def document(self) -> Json:
        """The run's manifest as JSON."""
        document: Json = orjson.loads(self.stored_manifest)
        return document

    @lazy
    def model(self) -> BenchmarkRun:
        """The run's manifest as a validated model, which costs more than `document`."""
        return BenchmarkRun.model_validate(self.document)

    @property
    def outcome(self) -> str:
        """What to head the run with: its status, unless that would misstate how its check went."""
        if self.status == UNTIMED and self.facts.passed_check:
            return "passed_without_timing"
        # Version 1 of the rules left no finding on a kernel that a rerun found incorrect.
        if self.status == "passed" and (
            FAILED_CHECK in self.finding_codes.split()
            or (self.contradicted and self.tally.incorrect)
        ):
            return "failed_a_check"
        return self.status

    @property
    def card(self) -> str:
        """The display name of the GPU that the run was measured on."""
        return card_name(self.hardware)

    @property
    def observed_at(self) -> datetime:
        """When it was measured, according to its manifest."""
        return from_micros(self.observed)

    @property
    def published_at(self) -> datetime:
        """When its source published it, or else when this ledger ingested it."""
        return from_micros(self.published)

    @property
    def ingested_by(self) -> str:
        """The name of the principal who first submitted it."""
        return self.facts.ingested_by

    @property
    def aliases(self) -> tuple[str, ...]:
        """Other names that find this run, given by a maintainer's import."""
        return self.facts.details.aliases

    @property
    def authors(self) -> list[Author]:
        """Those whom it or its implementation credits, each once."""
        of_code = self.implementation.authors if self.implementation else []
        own = self.model.metadata.authors if "authors" in self.document["metadata"] else None
        both = [*(own or []), *of_code]
        return list({(a.name, a.github): a for a in both if a.name or a.github}.values())

    @property
    def source_refs(self) -> list[SourceRef]:
        """The links to its origin and its implementation's, each once."""
        of_code = self.implementation.source_refs if self.implementation else []
        both = [*(self.model.metadata.source_refs or []), *of_code]
        return list({ref.url: ref for ref in both}.values())

    @property
    def primary(self) -> PrimaryView | None:
        """The run's main figure, or None if it states none."""
        if self.value is None:
            return None
        return PrimaryView(self.metric, self.value, self)

    @property
    def headline(self) -> str | None:
        """The main figure as text, with its unit and any confidence interval."""
        primary = self.primary
        if primary is None:
            return None
        if speedup := primary.speedup:
            return f"{times(speedup)} speed-up"
        if (primary.metric, primary.unit) == (TOTAL, BYTES):
            return f"{size(primary.value)} total"
        if self.sort_ns >= NO_TIME:
            return f"{primary.value:g} {primary.unit}"
        interval = self.document["spec"].get("timing", {}).get("latencyNs", {}).get("confidence95")
        return duration_with_interval(self.sort_ns, interval)

    @property
    def primary_ns(self) -> float | None:
        """The main figure in nanoseconds, or None if it is not a time."""
        return None if self.sort_ns >= NO_TIME else self.sort_ns

    @property
    def peak_bytes(self) -> int | None:
        """One call's peak memory beyond its inputs, if the manifest states it."""
        return peak_in(self.document["spec"].get("measurements", ()))

    @property
    def measurements(self) -> list[MeasurementView]:
        """Every figure that the manifest states, latency statistics first."""
        return measurements_in(self.document["spec"])

    @property
    def timing(self) -> TimingView | None:
        """The latency statistics, or None if the manifest has no timing."""
        return timing_in(self.document["spec"])

    @property
    def correctness(self) -> Correctness | None:
        """What the manifest says about the check of the outputs, if anything."""
        return self.model.spec.correctness if "correctness" in self.document["spec"] else None

    @property
    def source_native(self) -> bool:
        """Whether an outside harness measured the run, so that it has a `sourceNative` section."""
        return "sourceNative" in self.document["spec"]

    @property
    def source_metrics(self) -> list[Named]:
        """The metrics in the `sourceNative` section, under the source's own names."""
        metrics = self.document["spec"].get("sourceNative", {}).get("metrics", {})
        return [Named(*metric) for metric in metrics.items()]

    operation = _Definition[OperationView | None]()
    workload = _Definition[WorkloadView | None]()
    implementation = _Definition[ImplementationView | None]()
    project = _Definition[ProjectView | None]()
    protocol = _Definition[ProtocolView]()
    environment = _Definition[EnvironmentView]()
    source = _Definition[SourceView | None]()

    @property
    def standings(self) -> Standings:
        """The order, ranks and records of the run's comparison group."""
        found = self.snapshot.load(Snapshot.standings_of, self.group_id, self._groups)
        return found or NO_STANDINGS

    def _groups(self) -> Iterator[str]:
        return (run.group_id for run in self.snapshot.seen[RunView])

    @property
    def rank(self) -> int | None:
        """Its place in its comparison group, from 1 and shared in a tie; None if unranked."""
        return self.standings.rank_at(self.sort_ns) if self.ranked else None

    @property
    def unranked_reasons(self) -> list[str]:
        """Sentences that say why it has no rank; empty if it has one."""
        return [] if self.ranked else self.facts.unranked

    @property
    def speedup_over_eager(self) -> float | None:
        """The eager reference's time divided by this run's; None if unranked or there is none.

        A reference that was timed interleaved with this run is preferred to the group's fastest.
        """
        if not self.ranked or self.sort_ns >= NO_TIME:
            return None
        eager, paired = self.standings.eager_ns, None
        if self.pair_key and not self.eager:
            if self.facts.paired_with:
                return None
            if self.facts.paired:
                return self.facts.paired.speedup
            if self.facts.no_speedup:
                return None
            # The first release kept the reference's times only in a run of its own.
            paired = eager.get(self.pair_key)
        base = paired or eager.get(None)
        return base / self.sort_ns if base else None

    @property
    def evidence_level(self) -> EvidenceLevel:
        """How well the run is supported, as the enum of its `level` column."""
        return EvidenceLevel[self.level]

    @lazy
    def assessment(self) -> Assessment:
        """The full assessment of its evidence, with reasons that allow for the files now held."""
        # The stored row is updated when the source arrives only if that can change the level.
        self.facts.holds_source = self.artifact(self.module) is not None
        return self.facts.assess()

    @property
    def evidence_reasons(self) -> tuple[str, ...]:
        """Sentences that explain its evidence level."""
        return self.assessment.reasons

    @property
    def tally(self) -> Tally:
        """Its reruns' verdicts, counted by kind."""
        return self.facts.assess().tally

    @property
    def stale(self) -> bool:
        """Whether `STALE_AFTER` has passed since it was observed or last confirmed."""
        stale_from = self.fresh + STALE_MICROS
        if self.snapshot.now >= stale_from:
            return True
        self.snapshot.changes_at(stale_from)
        return False

    @property
    def findings(self) -> list[Finding]:
        """The automatic warnings on this run, whether derived here or brought by an import."""
        return self.facts.findings if self.finding_codes else []

    @property
    def retraction(self) -> CorrectionView | None:
        """Who retracted it and why, or None if it is not retracted."""
        retraction = self.facts.retraction
        return CorrectionView(self.snapshot, retraction) if retraction else None

    @property
    def supersession(self) -> CorrectionView | None:
        """Which run replaced it and why, or None if it is not superseded."""
        supersession = self.facts.supersession
        return CorrectionView(self.snapshot, supersession) if supersession else None

    def definition_key(self, role: str) -> str | None:
        """Return the key of its definition in a role, such as `protocol`, if that is known."""
        key: str | None = getattr(self, _KEY_COLUMNS[role])
        return key

    @property
    def named_digests(self) -> list[str]:
        """The digests of its source, reference, samples and logs, as its manifests name them."""
        spec = self.document["spec"]
        named = [spec.get("timing", {}), spec.get("evidence", {})]
        refs = [
            ref["digest"] for part in named for k in ("rawSamples", "logs") if (ref := part.get(k))
        ]
        return [digest for digest in (self.module, self.problem, *refs) if digest]

    @lazy
    def _named_files(self) -> dict[str, str | None]:
        """The digests that the run's manifests name or that came with it, and their names."""
        unnamed: dict[str, str | None] = dict.fromkeys(self.named_digests)
        return unnamed | {file.digest: file.name for file in self.facts.details.artifacts}

    def _file(self, digest: str) -> AnyRow | None:
        seen = self.snapshot.seen[RunView]
        return self.snapshot.load(
            fetch_files, digest, lambda: (d for run in seen for d in run._named_files)
        )

    @lazy
    def artifacts(self) -> list[ArtifactView]:
        """The stored files that the run's manifests name or that came with it."""
        parts = (self.document["spec"].get(part, {}) for part in ("timing", "evidence"))
        roles = {
            p["rawSamples"]["digest"]: ArtifactRole.SAMPLES for p in parts if "rawSamples" in p
        }
        roles |= {self.module: ArtifactRole.SOURCE, self.problem: ArtifactRole.REFERENCE}
        return [
            ArtifactView(self.snapshot, row, name, roles.get(digest, ArtifactRole.OTHER))
            for digest, name in self._named_files.items()
            if (row := self._file(digest)) is not None
        ]

    def artifact(self, digest: str | None) -> ArtifactView | None:
        """Return the one of `artifacts` with this digest, or None."""
        return next((artifact for artifact in self.artifacts if artifact.digest == digest), None)

    @property
    def samples_ns(self) -> list[list[int]] | None:
        """The raw times in nanoseconds, by process; None unless they match the run's timing."""
        artifact = self.facts.samples_agree and self.artifact(self.model.spec.samples_digest)
        return samples_in(artifact.content) if artifact else None

    @lazy
    def _raw_samples(self) -> RawSamples | None:
        artifact = self.artifact(self.model.spec.samples_digest)
        return own_samples(artifact.content) if artifact else None

    @property
    def cause(self) -> str | None:
        """Why it failed or was not checked, from its raw samples or else the start of its log."""
        if self.status == "passed" or self.outcome == "passed_without_timing":
            return None
        if self._raw_samples and self._raw_samples.check.cause:
            return self._raw_samples.check.cause
        log = self.artifact(self.document["spec"].get("evidence", {}).get("logs", {}).get("digest"))
        if log is None or log.size > _LARGEST_LOG_READ or b"\0" in log.content:
            return None
        text = log.content.decode(errors="replace").strip()
        return text[:_LONGEST_CAUSE] + "…" * (len(text) > _LONGEST_CAUSE) or None

    @property
    def trials(self) -> list[Trial]:
        """How each trial of its check ended; empty unless our harness checked it."""
        return trials_in(self._raw_samples)

    @property
    def kernels(self) -> list[Kernel]:
        """What one call ran, with the longest first; empty unless our harness profiled it."""
        return kernels_in(self._raw_samples)

    @property
    def own_share(self) -> float | None:
        """Its own kernels' share of the time in that call, or None if there was no such call."""
        return self.facts.own_share


for _column in _UNLISTED:
    setattr(RunView, _column, _Unlisted(_column))


def fetch_runs(snapshot: Snapshot, digests: Collection[str]) -> dict[str, RunView]:
    """Load runs by digest, leaving out those that the ledger lacks."""
    return {row.digest: RunView(snapshot, row) for row in snapshot.rows_for(_BY_DIGEST, digests)}


def run_by_digest(snapshot: Snapshot, digest: str) -> RunView | None:
    """Return the run with this digest, or None. Other runs that the answer names load with it."""
    return snapshot.load(fetch_runs, digest, lambda: snapshot.named_runs)
