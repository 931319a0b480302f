"""The GraphQL types of a run, and of the reruns, posts and groups that refer back to it."""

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
from kledger.views.problems.changes import has_trends
from kledger.views.problems.groups import DatedRecordView, GroupView, RecordView, StepView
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

    id: strawberry.ID = about("The post's id, which `resolve`, `hide` and `erase` take.")
    run: "Run" = about("The run that the post is about.")
    author: str = about("The principal who posted it.")
    body: str | None = about("The post's text; null, even in past views, once hidden or erased.")
    evidence_url: str | None = about("An https link, which is hidden with the text.")
    created_at: datetime = about("When the post was recorded.")
    hidden: bool = about("Whether the post's text was hidden or erased.")
    hidden_reason: str | None = about("The maintainer's reason for hiding or erasing the text.")
    erased: bool = about("Whether the text was also deleted from the database.")
    removed: Act | None = about("Who erased or hid the text, and when.")


@strawberry.type(description="A person's account of a run. It never changes the evidence level.")
class Attestation(Posted, ShownFrom[PostView]):
    type: AttestationType = about("What the attestation says about the run.")
    observed_ns: Long | None = about("The time that its author measured.")
    environment_summary: str | None = about("The author's setup, hidden along with the text.")


@strawberry.type(description="A report that something is wrong with a run.")
class Issue(Posted, ShownFrom[PostView]):
    category: IssueCategory = about("What the issue is about.")
    resolution: str | None = about("The maintainer's answer; null while it is open.")
    resolved: Act | None = about("Who answered the issue, and when.")


@strawberry.type(description="A page of attestations.")
class AttestationConnection(Paged, ShownFrom[Page[PostView]]):
    nodes: list[Attestation] = about("The attestations, by default oldest first.")


@strawberry.type(description="A page of issues.")
class IssueConnection(Paged, ShownFrom[Page[PostView]]):
    nodes: list[Issue] = about("The issues on this page.")


@strawberry.type(description="Exactly what an agent must run for a rerun, as its lease records it.")
class RerunPlan:
    kind: str = about("The kind of claim, such as `module`.")
    rules: int = about("The version of the rules that judges the result.")
    reference: str = about("The digest of the reference's file.")
    candidate: str | None = about("The digest of the file that is checked against the reference.")
    builtin: str | None = about("The built-in module that stands in for the reference.")
    interface: str = about("How the claim's source is called.")
    precision: str | None = about("The precision to run at; null keeps the inputs' own dtypes.")
    tf32_matmul: bool = about("Whether matrix products may use TF32.")
    tf32_cudnn: bool = about("Whether cuDNN may use TF32.")
    cover_launch: bool = about("Whether cache flushes are repeated to hide the launch latency.")
    eval_mode: bool = about("Whether the models are checked and timed in eval mode.")
    loose_tolerance: float = about("The tolerance at which the claim's own harness checked it.")
    check_only: bool = about("Whether the candidate is checked, and not timed.")

    @resolver("The whole plan as its runner signs it, with any conditions that have no field here.")
    @staticmethod
    def document(plan: strawberry.Parent[Plan]) -> JSON:
        return JSON(plan_document(plan))


@strawberry.type(description="One controlled attempt to measure a claim again.")
class Rerun(ShownFrom[RerunView]):
    id: strawberry.ID = about("The rerun's id, which `rerun(id:)` takes.")
    run: "Run" = about("The claim: the run that is being checked.")
    state: RerunState = about("Whether the rerun is queued, running or ended.")
    verdict: Verdict | None = about("The verdict; null unless the rerun is COMPLETED.")
    rules: int | None = about("The version of the rules that gave the verdict.")
    plan: RerunPlan | None = about("What the agent runs; null if no lease records it.")
    reasons: list[str] = about("Sentences that explain the rerun's state or verdict.")
    differences: list[str] = about(
        "Conditions that differed from the claim's, or are unknown in it."
    )
    result: "Run | None" = about("The run that the runner recorded, with its raw samples.")
    observed_ns: list[float] = about("The measured mean or median in each fresh process.")
    observed_speedups: list[float] = about("The speed-up in each process, if one is claimed.")
    passed_check: bool = about("Whether a candidate's outputs were checked and found correct.")
    findings: list[figures.Finding] = about("The findings that the rerun added to the claim.")
    tolerance: float | None = about("The allowed difference from the claim: 0.1 means ±10%.")
    withdrawn: bool = about("Whether its runner is distrusted, so that its verdict does not count.")
    hindered: bool = about(
        "Whether it did not test the time: it was check-only, or its host was busy or unhealthy."
    )
    any_hardware: bool = about("Whether an agent without the claimed hardware may take it.")
    check_only: bool = about("Whether it only checks outputs, without timing, so cannot confirm.")
    requested_by: str = about("The principal who first requested the rerun.")
    requesters: list[str] = about("Everyone who requested the rerun and has not withdrawn.")
    cancelled_by: str | None = about("Who cancelled the rerun; null unless it is CANCELLED.")
    requested_at: datetime = about("When the rerun was requested.")
    claimed_at: datetime | None = about("When a runner took the rerun from the queue.")
    finished_at: datetime | None = about("When the rerun ended.")
    releases: int = about("How many times the rerun has returned to the queue.")
    runner: str | None = about("The runner that took the rerun.")
    hardware: str | None = about("The runner's hardware, as its agent reported it.")
    card: str | None = about("The canonical name of the runner's GPU.")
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
    position: Long = about("The event's place in the log, counted from 1 without gaps.")
    type: str = about("The name of the event's GraphQL type.")
    recorded_at: datetime = about("When the event was recorded. Times never decrease in the log.")
    actor: str = about("Who acted: a principal, `local` (direct access) or `ledger` (automatic).")
    summary: str = about("What happened and why, in words.")
    data: JSON = about("The event's stored fields as JSON.")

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
    event: Event = about("The event that affected the run.")
    summary: str = about("What happened and why, in words.")
    level_before: EvidenceLevel | None = about("The level before the event; null for the first.")
    level_after: EvidenceLevel = about("The run's evidence level just after the event.")


@strawberry.type(description="A retraction or a supersession.")
class Correction:
    actor: str = about("Who recorded the correction.")
    at: datetime = about("When the correction was made.")
    reason: str | None = about("The reason given for the correction.")
    by_digest: str | None = about("The digest of the superseding run.")
    by: "Run | None" = about("The superseding run, if the ledger holds it.")


@strawberry.type(description="One observation of one implementation on one workload.")
class Run(ShownFrom[RunView]):
    id: strawberry.ID = about("The run's id. It comes from the digest, so all ledgers agree.")
    digest: str = about("SHA-256 of the run's manifest, as KernelIndex computes it.")
    name: str = about("The manifest's name.")
    title: str | None = about("The manifest's title, then its evaluation if the title lacks that.")
    evaluation: str | None = about(
        "The evaluation that it names, which `evaluation(name:)` scores."
    )
    host: str | None = about("The host of the KernelBench timing file that it comes from.")
    aliases: list[str] = about("Other ids of the run, such as KernelIndex's.")
    external_id: str | None = about("The run's id at the source that it was imported from.")
    authors: list[definitions.Author] = about("The authors of the run or its implementation.")
    source_refs: list[definitions.SourceRef] = about("Links to the origin of the run or its code.")
    status: str = about("The status in the run's manifest, such as `passed` or `timeout`.")
    outcome: str = about(
        "What to head the run with: its `status`, or else `failed_a_check` if it is stated as "
        "passed and was found wrong, or `passed_without_timing`."
    )
    cause: str | None = about("Why it failed or was not checked, if its samples or its log say.")
    observed_at: datetime = about("When the run was measured, according to its manifest.")
    published_at: datetime = about("When its source published it, or else when it was ingested.")
    ingested_by: str = about("The principal who first submitted the run.")
    seq: Long = strawberry.field(name="position", description="The log position of its ingestion.")

    primary: figures.Measurement | None = about("The measurement by which the run is ranked.")
    primary_ns: float | None = about("The primary measurement in nanoseconds, if it is a time.")
    headline: str | None = about("The primary measurement as text, such as `29.4 ms ±0.08`.")
    peak_bytes: Long | None = about(
        "One call's peak memory beyond its inputs; null if it is not stated. A total that includes "
        "the inputs, such as Liger's, is a run's `primary` instead."
    )
    measurements: list[figures.Measurement] = about("Every measurement in the run's manifest.")
    timing: figures.Timing | None = about("The run's latency statistics.")
    samples_ns: list[list[Long]] | None = about("Raw samples by process, if they match `timing`.")
    correctness: figures.Correctness | None = about("The reported check of its outputs, if any.")
    trials: list[figures.Trial] = about("The trials of its check, if KernelLedger measured it.")
    kernels: list[figures.ProfiledKernel] = about("What one profiled call ran, longest first.")
    own_share: float | None = about(
        "Its own kernels' share of that call: 0 if no output came from them, null if not profiled."
    )
    source_native: bool = about("Whether the run was measured by an outside source's own harness.")
    source_metrics: list[NamedNumber] = about("The measurements under the source's own names.")

    operation: definitions.Operation | None = about("What is computed, if the ledger has it.")
    workload: definitions.Workload | None = about("The input sizes, if the ledger has them.")
    implementation: definitions.Implementation | None = about("The code, if the ledger has it.")
    project: definitions.Project | None = about("The implementation's project.")
    protocol: definitions.Protocol = about("How the run was measured.")
    environment: definitions.Environment = about("The hardware and software it was measured on.")
    hardware: str = about("The environment's product and form factor.")
    card: str = about("The GPU's canonical name, such as `NVIDIA B200`, however it was spelt.")
    source: definitions.Source | None = about("Who published it, and under what licence.")
    artifacts: list[definitions.Artifact] = about("The run's files that the ledger holds.")

    comparison_key: str | None = about("KernelIndex's key for its group; null without a workload.")
    rank: int | None = about("The rank in its comparison group (1, 1, 2 for ties); null if none.")
    unranked_reasons: list[str] = about("The reasons why the run has no rank.")
    speedup_over_eager: float | None = about(
        "The speed-up over the eager run interleaved with this one, or else the group's fastest."
    )
    evidence_level: EvidenceLevel = about("The level derived from the run's files and reruns.")
    evidence_reasons: list[str] = about("The reasons for the run's evidence level.")
    tally: figures.Tally = about("The verdicts of the run's reruns, counted.")
    contradicted: bool = about("Whether reruns found it wrong, or out of band as often as in it.")
    stale: bool = about("Whether it was neither measured nor confirmed in the last 180 days.")
    findings: list[figures.Finding] = about("The automatic warnings on the run.")
    retraction: Correction | None = about("Who retracted the run and why; null if nobody did.")
    supersession: Correction | None = about("Which run replaced this one; null if none did.")

    @resolver("The timer that measured the run, as exactly as is known: see docs/evidence.md.")
    @staticmethod
    def timer(run: View) -> str:
        return timer_of(run_bundles.claim_of(run))

    @resolver("The group of runs that this run can be compared with.")
    @staticmethod
    def comparison_group(run: View) -> "ComparisonGroup":
        return ComparisonGroup.of(GroupView(run))

    @resolver("People's accounts of trying to reproduce the run.")
    @staticmethod
    def attestations(
        run: View, first: int = 50, after: str | None = None, newest_first: bool = False
    ) -> AttestationConnection:
        return AttestationConnection.of(ATTESTATIONS.page(run, first, after, newest_first))

    @resolver("The issues that were reported with the run.")
    @staticmethod
    def issues(
        run: View, first: int = 50, after: str | None = None, newest_first: bool = False
    ) -> IssueConnection:
        return IssueConnection.of(ISSUES.page(run, first, after, newest_first))

    @resolver("The run's reruns, in order of request.")
    @staticmethod
    def reruns(
        run: View, first: int = 50, after: str | None = None, newest_first: bool = False
    ) -> RerunConnection:
        return RerunConnection.of(RERUNS.page(run, first, after, newest_first))

    @resolver("The rerun whose result this run is; null for any other run.")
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
        "The events that affect the run, oldest or newest first, starting past position `after`."
    )
    @staticmethod
    def history(
        run: View, after: Long = START, first: int = 100, newest_first: bool = False
    ) -> list[HistoryEntry]:
        return HistoryEntry.of(HISTORY.page(run, first, after, newest_first).nodes)

    @resolver("The run's bundle, as `kledger import` reads it. `artifacts` includes its files.")
    @staticmethod
    def manifest(run: View, artifacts: bool = False) -> JSON:
        return JSON(run_bundles.bundle_document(run, None if artifacts else ()))

    @resolver("The URL of the run's page.")
    @staticmethod
    def permalink(run: View) -> str:
        return citations.permalink(run)

    @resolver("A citation with the digest, log position, access date and a link to that position.")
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
    set_aside: list[str] = about("Search terms that were ignored to get these results.")


@strawberry.type(description="A period in which one run was its group's fastest ranked run.")
class Record(ShownFrom[RecordView]):
    run: Run = about("The run that held the record.")
    began: Event = about("The event that gave the run the record.")
    ended: Event | None = about("The event that ended the record; null while it stands.")
    ended_because: str | None = about("Why the record ended, in words.")


@strawberry.type(description="A ranked run that was faster than all that were observed before it.")
class DatedRecord(ShownFrom[DatedRecordView]):
    run: Run = about("The run that held the record, starting at its `observedAt`.")
    beaten_at: datetime | None = about("When the next holder was observed; null while it stands.")


@strawberry.type(description="A time that was a group's record, and when it was observed.")
class RecordStep(ShownFrom[StepView]):
    observed_at: datetime = about("When the run that set the record was measured.")
    ns: float = about("Its time in nanoseconds.")


@strawberry.type(description="Runs of one workload, protocol, environment and metric.")
class ComparisonGroup(ShownFrom[GroupView]):
    id: strawberry.ID = about("The group's id, which exists even if its workload is missing.")
    key: str | None = about("KernelIndex's comparison key.")
    metric: str = about("What its runs are ranked by, such as `latency:mean:ns`.")
    operation: Operation | None = about("What is computed, if the ledger has it.")
    workload: Workload | None = about("The input sizes, if the ledger has them.")
    protocol: Protocol = about("The protocol that its runs share.")
    environment: Environment = about("The environment that its runs share.")
    run_count: int = about("The number of runs in the group, ranked or not.")
    ranked_count: int = about("The number of ranked runs in the group.")
    record_count: int = about("The number of records by `observedAt`, from the first.")

    @resolver("Whether `Problem.trends` has a trend in this group.")
    @staticmethod
    def has_trends(group: strawberry.Parent[GroupView]) -> bool:
        return has_trends(group.snapshot, group.problem, group.id)

    @resolver("The record's times from first to last. More than `first` are thinned out evenly.")
    @staticmethod
    def record_steps(group: strawberry.Parent[GroupView], first: int = 100) -> list[RecordStep]:
        return RecordStep.of(group.record_steps(first))

    @resolver("The group's runs, fastest first. `bestOnly` keeps the best of each implementation.")
    @staticmethod
    def runs(
        group: strawberry.Parent[GroupView],
        best_only: bool = False,
        first: int = 50,
        after: str | None = None,
    ) -> RunConnection:
        return RunConnection.of(group.runs(best_only, first, after))

    @resolver("The group's latest records in log order, oldest first.")
    @staticmethod
    def records(group: strawberry.Parent[GroupView], first: int = 50) -> list[Record]:
        return Record.of(group.records(first))

    @resolver("The group's latest records by `observedAt`, oldest first, among ranked runs.")
    @staticmethod
    def records_by_date(group: strawberry.Parent[GroupView], first: int = 50) -> list[DatedRecord]:
        return DatedRecord.of(group.records_by_date(first))
