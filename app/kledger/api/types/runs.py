"""A run, and the types that it leads to and that lead back to it."""

from datetime import datetime

import strawberry
from strawberry.scalars import JSON

from kledger.api.types import definitions, figures
from kledger.api.types.common import (
    START,
    Act,
    Long,
    NamedNumber,
    Paged,
    ShownFrom,
    UserError,
    about,
    resolver,
)
from kledger.api.types.definitions import Environment, Operation, Protocol, Workload
from kledger.views.events import HISTORY, EventView, HistoryView
from kledger.views.paging import Page
from kledger.views.problems.groups import DatedRecordView, GroupView, RecordView
from kledger.views.reruns.view import RERUNS, RerunView, measured_in
from kledger.views.runs import bundles as run_bundles
from kledger.views.runs import citations
from kledger.views.runs.posts import ATTESTATIONS, ISSUES, PostView
from kledger.views.runs.view import RunView
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.aggregates.run import AttestationType, IssueCategory
from kledger_domain.errors import Refusal
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.proofs.statements import plan_document
from kledger_domain.verification.methods import timer_of
from kledger_domain.verification.verdicts import Plan, Verdict


@strawberry.type
class Posted:
    """The fields that attestations and issues share."""

    id: strawberry.ID = about("What a maintainer's corrections take.")
    run: "Run" = about("The run that it is about.")
    author: str = about("The principal who posted it.")
    body: str | None = about("Its text; null at every position once it is hidden or erased.")
    evidence_url: str | None = about("An https link, which is hidden with the text.")
    created_at: datetime = about("When it was recorded.")
    hidden: bool = about("Whether its text was hidden or erased.")
    hidden_reason: str | None = about("The maintainer's reason for that.")
    erased: bool = about("Whether its text is gone from the database too.")
    removed: Act | None = about("Who erased its text, or else hid it.")


@strawberry.type(description="Someone's word on a run. It never changes the evidence level.")
class Attestation(Posted, ShownFrom[PostView]):
    type: AttestationType = about("What it says.")
    observed_ns: Long | None = about("The time that its author measured.")
    environment_summary: str | None = about("Where its author ran it; hidden with the text.")


@strawberry.type(description="A report that something is wrong with a run.")
class Issue(Posted, ShownFrom[PostView]):
    category: IssueCategory = about("What it is about.")
    resolution: str | None = about("The maintainer's answer; null while it is open.")
    resolved: Act | None = about("Who gave that answer.")


@strawberry.type(description="A page of attestations.")
class AttestationConnection(Paged, ShownFrom[Page[PostView]]):
    nodes: list[Attestation] = about("Oldest first.")


@strawberry.type(description="A page of issues.")
class IssueConnection(Paged, ShownFrom[Page[PostView]]):
    nodes: list[Issue] = about("The issues on this page.")


@strawberry.type(description="Exactly what an agent is to run. Its lease records it.")
class RerunPlan:
    kind: str = about("The kind of claim, such as `module`.")
    rules: int = about("The version of the rules that judges the result.")
    reference: str = about("The digest of the reference's file.")
    candidate: str | None = about("The digest of the file that is checked against it.")
    builtin: str | None = about("The built-in module that stands in for the reference.")
    interface: str = about("How the claim's source is called.")
    precision: str | None = about("Null for that of the inputs as written.")
    tf32_matmul: bool = about("Whether matrix products may use TF32.")
    tf32_cudnn: bool = about("Whether cuDNN may use TF32.")
    cover_launch: bool = about("Whether flushes go on until the host has launched the call.")
    eval_mode: bool = about("Whether the models are checked and timed in eval mode.")
    loose_tolerance: float = about("The tolerance at which the claim's own harness checked it.")
    check_only: bool = about("Whether the candidate is checked, and not timed.")

    @resolver("The whole plan as its runner signs it, with any conditions that have no field here.")
    @staticmethod
    def document(plan: strawberry.Parent[Plan]) -> JSON:
        return JSON(plan_document(plan))


@strawberry.type(description="One controlled attempt to measure a claim again.")
class Rerun(ShownFrom[RerunView]):
    id: strawberry.ID = about("What `rerun(id:)` takes.")
    run: "Run" = about("The claim.")
    state: RerunState = about("Where it is in its life.")
    verdict: Verdict | None = about("Null unless it is COMPLETED.")
    rules: int | None = about("The version of the rules that gave the verdict.")
    plan: RerunPlan | None = about("Null without a lease, and in the first release's leases.")
    reasons: list[str] = about("The grounds for its state or verdict, as sentences.")
    differences: list[str] = about(
        "Conditions that differed from the claim's, or are unknown in it."
    )
    result: "Run | None" = about("The run that the runner recorded, with its raw samples.")
    observed_ns: list[float] = about("The claim's statistic in each fresh process.")
    observed_speedups: list[float] = about("For a claim of a speed-up, the one in each process.")
    passed_check: bool = about("Whether a candidate's outputs were checked and found right.")
    findings: list[figures.Finding] = about("What its check found about the claim.")
    tolerance: float | None = about("Half the width of the band, as a share of the claim.")
    withdrawn: bool = about("Whether its runner is distrusted, so that its verdict does not count.")
    hindered: bool = about(
        "Whether it says nothing of time: it only checked, or its host was busy or unhealthy."
    )
    any_hardware: bool = about("Whether an agent without the claimed hardware may take it.")
    check_only: bool = about("Whether it checks outputs and takes no times, so never confirms.")
    requested_by: str = about("The principal who first asked.")
    requesters: list[str] = about("All who asked and have not taken it back.")
    cancelled_by: str | None = about("Null unless it is CANCELLED.")
    requested_at: datetime = about("When it was asked for.")
    claimed_at: datetime | None = about("When its runner took it.")
    finished_at: datetime | None = about("When it ended.")
    releases: int = about("How often it has returned to the queue.")
    runner: str | None = about("The runner that took it.")
    hardware: str | None = about("That runner's hardware.")
    card: str | None = about("The one name of that runner's card.")
    builtin: str | None = about("The built-in module that stood in for the claim's source.")
    ledger: str | None = about("The origin of the ledger that leased it, where that is recorded.")
    imported_from: str | None = about("The origin of the log that its result was imported from.")
    envelope: JSON | None = about("The runner's signed in-toto statement, as a DSSE envelope.")


@strawberry.type(description="A page of reruns.")
class RerunConnection(Paged, ShownFrom[Page[RerunView]]):
    nodes: list[Rerun] = about("The reruns on this page.")


View = strawberry.Parent[RunView]


@strawberry.interface(description="One entry of the log.")
class Event(ShownFrom[EventView]):
    position: Long = about("Its place in the log, from 1 and without gaps.")
    type: str = about("The name of its GraphQL type.")
    recorded_at: datetime = about("When it was recorded. This never goes back along the log.")
    actor: str = about("A principal; `local` for direct access; `ledger` for housekeeping.")
    summary: str = about("What happened and why, in words.")
    data: JSON = about("Its stored fields.")

    @classmethod
    def resolve_type(cls, event: EventView, *_: object) -> str:
        """The name of the GraphQL type that shows an event."""
        return event.type

    @classmethod
    def is_type_of(cls, event: EventView, *_: object) -> bool:
        """Whether this is the GraphQL type that shows an event."""
        return event.type == cls.__name__


@strawberry.type(description="An event, and what it did to one run's evidence level.")
class HistoryEntry(ShownFrom[HistoryView]):
    event: Event = about("The event.")
    summary: str = about("What happened and why, in words.")
    level_before: EvidenceLevel | None = about("Null for the run's first event.")
    level_after: EvidenceLevel = about("The level just after it.")


@strawberry.type(description="A retraction or a supersession.")
class Correction:
    actor: str = about("Who recorded it.")
    at: datetime = about("When.")
    reason: str | None = about("Why.")
    by_digest: str | None = about("The digest of the run that supersedes.")
    by: "Run | None" = about("That run, if the ledger holds it.")


@strawberry.type(description="One observation of one implementation on one workload.")
class Run(ShownFrom[RunView]):
    id: strawberry.ID = about("Derived from the digest, so the same in every ledger.")
    digest: str = about("SHA-256 of the run's manifest, as KernelIndex computes it.")
    name: str = about("The manifest's name.")
    title: str | None = about("The manifest's title.")
    aliases: list[str] = about("Its ids elsewhere.")
    external_id: str | None = about("What its source calls it.")
    authors: list[definitions.Author] = about("Whom it or its implementation credits.")
    source_refs: list[definitions.SourceRef] = about("Where it or its implementation came from.")
    status: str = about("The manifest's own word, such as `passed` or `timeout`.")
    observed_at: datetime = about("When it was measured, by its own account.")
    published_at: datetime = about("When its source published it, or else when it was ingested.")
    ingested_by: str = about("The actor who brought it in.")
    seq: Long = strawberry.field(name="position", description="That of its RunIngested event.")

    primary: figures.Measurement | None = about("The figure that it is ranked and judged by.")
    primary_ns: float | None = about("That figure in nanoseconds, if it is a time.")
    headline: str | None = about("That figure for people, such as `29.4 ms ±0.08`.")
    measurements: list[figures.Measurement] = about("Every figure that it states.")
    timing: figures.Timing | None = about("Its latency statistics.")
    samples_ns: list[list[Long]] | None = about("Raw samples by process, if they give its timing.")
    correctness: figures.Correctness | None = about("Null where it states no check.")
    source_native: bool = about("Whether the figures come from its source's own harness.")
    source_metrics: list[NamedNumber] = about("The figures in its source's own terms.")

    operation: definitions.Operation | None = about("Null until the ledger holds it.")
    workload: definitions.Workload | None = about("Null until the ledger holds it.")
    implementation: definitions.Implementation | None = about("Null until the ledger holds it.")
    project: definitions.Project | None = about("The implementation's project.")
    protocol: definitions.Protocol = about("How it was measured.")
    environment: definitions.Environment = about("Where it was measured.")
    hardware: str = about("The environment's product and form factor.")
    card: str = about("The one name of its card, such as `NVIDIA B200`, whatever its source wrote.")
    source: definitions.Source | None = about("Who published it, and under what licence.")
    artifacts: list[definitions.Artifact] = about("Its files that the ledger holds.")

    comparison_key: str | None = about("KernelIndex's key for its group. It needs the workload.")
    rank: int | None = about("Dense, from 1, within its comparison group. Null if unranked.")
    unranked_reasons: list[str] = about("Why it has no rank.")
    speedup_over_eager: float | None = about(
        "Against the eager run that was timed in turns with it, or else its group's fastest."
    )
    evidence_level: EvidenceLevel = about("Derived from files and reruns; nobody submits it.")
    evidence_reasons: list[str] = about("Why it has that level.")
    tally: figures.Tally = about("Its reruns' verdicts.")
    contradicted: bool = about("Found incorrect, or missed at least as often as confirmed.")
    stale: bool = about("Neither observed nor confirmed in the last 180 days.")
    findings: list[figures.Finding] = about("Automatic warnings.")
    retraction: Correction | None = about("Null unless it was retracted.")
    supersession: Correction | None = about("Null unless it was superseded.")

    @resolver("The timer that made it, as exactly as is known: see the manual's evidence rules.")
    @staticmethod
    def timer(run: View) -> str:
        return timer_of(run_bundles.claim_of(run))

    @resolver("The runs that it can be compared with.")
    @staticmethod
    def comparison_group(run: View) -> "ComparisonGroup":
        return ComparisonGroup.of(GroupView(run))

    @resolver("What people say about it.")
    @staticmethod
    def attestations(
        run: View, first: int = 50, after: str | None = None, newest_first: bool = False
    ) -> AttestationConnection:
        return AttestationConnection.of(ATTESTATIONS.page(run, first, after, newest_first))

    @resolver("Issues reported with it.")
    @staticmethod
    def issues(
        run: View, first: int = 50, after: str | None = None, newest_first: bool = False
    ) -> IssueConnection:
        return IssueConnection.of(ISSUES.page(run, first, after, newest_first))

    @resolver("Its reruns, in order of request.")
    @staticmethod
    def reruns(
        run: View, first: int = 50, after: str | None = None, newest_first: bool = False
    ) -> RerunConnection:
        return RerunConnection.of(RERUNS.page(run, first, after, newest_first))

    @resolver("The rerun that it is the result of.")
    @staticmethod
    def result_of(run: View) -> Rerun | None:
        return Rerun.of(measured_in(run))

    @resolver("The files that `approveSource` approves; null if the ledger lacks one.")
    @staticmethod
    def source_files(run: View) -> list[definitions.Artifact] | None:
        try:
            return definitions.Artifact.of(run_bundles.source_files(run))
        except Refusal:
            return None

    @resolver("Why a request for a rerun would be refused; null if it would not.")
    @staticmethod
    def rerun_refusal(run: View) -> UserError | None:
        refusal = run_bundles.rerun_refusal(run)
        return UserError.of(refusal) if refusal else None

    @resolver(
        "The events that bear on it: in log order or its reverse, from just past position `after`."
    )
    @staticmethod
    def history(
        run: View, after: Long = START, first: int = 100, newest_first: bool = False
    ) -> list[HistoryEntry]:
        return HistoryEntry.of(HISTORY.page(run, first, after, newest_first).nodes)

    @resolver("Its bundle, which an import reads. Files are included on request.")
    @staticmethod
    def manifest(run: View, artifacts: bool = False) -> JSON:
        return JSON(run_bundles.bundle_document(run, None if artifacts else ()))

    @resolver("The address of its page.")
    @staticmethod
    def permalink(run: View) -> str:
        return citations.permalink(run)

    @resolver("A citation with digest, log position, access date and a link as of then.")
    @staticmethod
    def citation(run: View) -> str:
        return citations.citation(run)

    @resolver("The citation as a BibTeX entry.")
    @staticmethod
    def bibtex(run: View) -> str:
        return citations.bibtex(run)


@strawberry.type(description="A page of runs.")
class RunConnection(Paged, ShownFrom[Page[RunView]]):
    nodes: list[Run] = about("The runs on this page.")
    hints: list[str] = about("How a search or a filter was read, or why it found nothing.")
    set_aside: list[str] = about("From a search: what was typed, and these runs need not match.")


@strawberry.type(description="One run's time as the fastest ranked run of its group.")
class Record(ShownFrom[RecordView]):
    run: Run = about("The holder.")
    began: Event = about("The event that gave it the record.")
    ended: Event | None = about("The event that ended it; null while it stands.")
    ended_because: str | None = about("What ended it, in words.")


@strawberry.type(description="A ranked run that was faster than all that were observed before it.")
class DatedRecord(ShownFrom[DatedRecordView]):
    run: Run = about("The holder, from its `observedAt`.")
    beaten_at: datetime | None = about("When the next holder was observed; null while it stands.")


@strawberry.type(description="Runs of one workload, protocol, environment and metric.")
class ComparisonGroup(ShownFrom[GroupView]):
    id: strawberry.ID = about("Known even where the workload is not.")
    key: str | None = about("KernelIndex's comparison key.")
    metric: str = about("Such as `latency:mean:ns`.")
    operation: Operation | None = about("Null until the ledger holds it.")
    workload: Workload | None = about("Null until the ledger holds it.")
    protocol: Protocol = about("The protocol that its runs share.")
    environment: Environment = about("The environment that its runs share.")
    run_count: int = about("Ranked or not.")
    ranked_count: int = about("How many of them have a rank.")

    @resolver("Fastest first, unranked last. `bestOnly` keeps one an implementation.")
    @staticmethod
    def runs(
        group: strawberry.Parent[GroupView],
        best_only: bool = False,
        first: int = 50,
        after: str | None = None,
    ) -> RunConnection:
        return RunConnection.of(group.runs(best_only, first, after))

    @resolver("Its latest records as the ledger learnt of them, oldest first.")
    @staticmethod
    def records(group: strawberry.Parent[GroupView], first: int = 50) -> list[Record]:
        return Record.of(group.records(first))

    @resolver("Its latest records by `observedAt`, oldest first, among the runs that are ranked.")
    @staticmethod
    def records_by_date(group: strawberry.Parent[GroupView], first: int = 50) -> list[DatedRecord]:
        return DatedRecord.of(group.records_by_date(first))
