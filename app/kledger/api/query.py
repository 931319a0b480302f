"""The GraphQL `Query` type, where every read starts."""

from datetime import datetime

import strawberry
from strawberry.scalars import JSON

from kledger.api.callers import Root, RootValue
from kledger.api.types import definitions, figures, proofs
from kledger.api.types.common import START, AsOf, Long, resolver
from kledger.api.types.events import EventFilter
from kledger.api.types.filters import RunCount, RunFilter, view_filter
from kledger.api.types.news import News
from kledger.api.types.principals import Agent, Principal, Viewer
from kledger.api.types.problems import Comparison, NewRecord, Problem, ProblemConnection, Regression
from kledger.api.types.runs import (
    ComparisonGroup,
    Event,
    IssueConnection,
    Rerun,
    RerunConnection,
    Run,
    RunConnection,
)
from kledger.api.types.scores import Evaluation, EvaluationComparison, Leaderboards, Score
from kledger.audit.receipts import receipt_for
from kledger.views import events as event_views
from kledger.views import principals
from kledger.views import proofs as proof_views
from kledger.views.definitions import all_of_role, find_artifact
from kledger.views.news import list_news
from kledger.views.operations import list_operations
from kledger.views.problems import changes
from kledger.views.problems import groups as group_views
from kledger.views.problems.groups import compare_runs
from kledger.views.problems.view import ProblemOrder, find_problem, list_problems
from kledger.views.reruns import view as rerun_views
from kledger.views.runs import approvals
from kledger.views.runs import lists as run_lists
from kledger.views.runs.counts import count_by_level, count_runs
from kledger.views.runs.lists import RunOrder
from kledger.views.runs.lookup import find_run
from kledger.views.runs.posts import list_issues
from kledger.views.scores import comparison as comparison_views
from kledger.views.scores import view as score_views
from kledger.views.scores.evaluations import evaluation_names
from kledger.views.search import count_found, search_runs
from kledger.views.snapshot import Snapshot
from kledger.views.traits import RunDimension
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.evidence.comparison import DEFAULT_MARGIN
from kledger_domain.proofs.checkpoints import encode
from kledger_domain.proofs.entries import from_micros


def _at(root: Root, moment: AsOf | None) -> Snapshot:
    return root.snapshot if moment is None else root.snapshot.as_of(moment.position, moment.time)


@strawberry.type(description="The reads. Each response shows the ledger at one log position.")
class Query:
    @resolver("The number of events in the log, which is also the last event's position.")
    @staticmethod
    def position(root: RootValue, as_of: AsOf | None = None) -> Long:
        return Long(_at(root, as_of).position)

    @resolver("The ledger's current time, against which ages and staleness are judged.")
    @staticmethod
    def now(root: RootValue, as_of: AsOf | None = None) -> datetime:
        snapshot = _at(root, as_of)
        snapshot.changes_at(snapshot.now)
        return from_micros(snapshot.now)

    @resolver("The principal that the request's token belongs to; null without a token.")
    @staticmethod
    def viewer(root: RootValue) -> Viewer | None:
        root.snapshot.changes_at(0)
        actor = root.caller.actor()
        return Viewer(name=actor.name, role=actor.role, owner=actor.owner) if actor else None

    @resolver(
        "Find a run by id, alias, digest (8 or more digits), manifest name or external id. "
        "If several runs match, the error lists them."
    )
    @staticmethod
    def run(root: RootValue, ref: str, as_of: AsOf | None = None) -> Run | None:
        return Run.of(find_run(_at(root, as_of), ref))

    @resolver("Runs, filtered and ordered.")
    @staticmethod
    def runs(
        root: RootValue,
        filter: RunFilter | None = None,
        order_by: RunOrder = RunOrder.NEWEST,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
    ) -> RunConnection:
        return RunConnection.of(
            run_lists.list_runs(_at(root, as_of), view_filter(filter), order_by, first, after)
        )

    @resolver(
        "The number of runs with each combination of values, the most common first. "
        "A run counts once under each of its dtypes and findings. If the result is empty, "
        "`hints` on `runs` names the filter values that no run has. `text` counts only what "
        "`search` finds."
    )
    @staticmethod
    def run_counts(
        root: RootValue,
        by: list[RunDimension],
        filter: RunFilter | None = None,
        as_of: AsOf | None = None,
        text: str | None = None,
    ) -> list[RunCount]:
        snapshot, chosen = _at(root, as_of), view_filter(filter)
        if text is None:
            return RunCount.of(count_runs(snapshot, by, chosen))
        return RunCount.of(count_found(snapshot, text, by, chosen))

    @resolver(
        "Search runs by words or a sentence, sizes such as `m=128`, a digest or id, and the "
        "filters `gpu:` `dtype:` `level:` `source:` `author:` `finding:`. Unmatched terms are "
        "ignored, and then `filter` applies. Without `orderBy`, the best match comes first."
    )
    @staticmethod
    def search(
        root: RootValue,
        text: str,
        first: int = 20,
        after: str | None = None,
        filter: RunFilter | None = None,
        order_by: RunOrder | None = None,
        as_of: AsOf | None = None,
    ) -> RunConnection:
        page = search_runs(_at(root, as_of), text, view_filter(filter), order_by, first, after)
        return RunConnection.of(page)

    @resolver("One run for each source that a rerun needs and no maintainer has approved.")
    @staticmethod
    def awaiting_approval(
        root: RootValue, first: int = 50, after: str | None = None, as_of: AsOf | None = None
    ) -> RunConnection:
        return RunConnection.of(approvals.awaiting_approval(_at(root, as_of), first, after))

    @resolver(
        "The latest record of each problem, newest first, among the latest 5,000 ranked runs."
    )
    @staticmethod
    def recent_records(
        root: RootValue, first: int = 10, as_of: AsOf | None = None
    ) -> list[NewRecord]:
        return NewRecord.of(changes.recent_records(_at(root, as_of), first))

    @resolver("The regressions that stand in the 30 trends that changed last, newest first.")
    @staticmethod
    def recent_regressions(
        root: RootValue, first: int = 10, as_of: AsOf | None = None
    ) -> list[Regression]:
        return Regression.of(changes.recent_regressions(_at(root, as_of), first))

    @resolver("The number of runs at each evidence level.")
    @staticmethod
    def level_counts(root: RootValue, as_of: AsOf | None = None) -> list[figures.LevelCount]:
        counts = count_by_level(_at(root, as_of))
        return [figures.LevelCount(level=level, count=Long(n)) for level, n in counts.items()]

    @resolver("Find a comparison group by its id or its comparison key.")
    @staticmethod
    def comparison_group(
        root: RootValue, key: str, as_of: AsOf | None = None
    ) -> ComparisonGroup | None:
        return ComparisonGroup.of(group_views.find_group(_at(root, as_of), key))

    @resolver("Compare each run with the base. `margin` is a fraction: 0.05 means 5%.")
    @staticmethod
    def compare(
        root: RootValue,
        base: str,
        runs: list[str],
        margin: float = DEFAULT_MARGIN,
        as_of: AsOf | None = None,
    ) -> list[Comparison]:
        return Comparison.of(compare_runs(_at(root, as_of), base, runs, margin))

    @resolver("Find a problem by its id, or by an operation's digest, name or title.")
    @staticmethod
    def problem(root: RootValue, ref: str, as_of: AsOf | None = None) -> Problem | None:
        return Problem.of(find_problem(_at(root, as_of), ref))

    @resolver(
        "Every problem, or those with all of `text`'s words in names, families or descriptions."
    )
    @staticmethod
    def problems(
        root: RootValue,
        text: str | None = None,
        has_runs: bool | None = None,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
        order_by: ProblemOrder = ProblemOrder.TITLE,
    ) -> ProblemConnection:
        page = list_problems(_at(root, as_of), text, has_runs, order_by, first, after)
        return ProblemConnection.of(page)

    @resolver("Every operation.")
    @staticmethod
    def operations(
        root: RootValue, first: int = 50, after: str | None = None, as_of: AsOf | None = None
    ) -> definitions.OperationConnection:
        return definitions.OperationConnection.of(list_operations(_at(root, as_of), first, after))

    @resolver("Every publisher of runs.")
    @staticmethod
    def sources(root: RootValue, as_of: AsOf | None = None) -> list[definitions.Source]:
        return definitions.Source.of(all_of_role(_at(root, as_of), "source"))

    @resolver("Find a stored file by its full digest.")
    @staticmethod
    def artifact(root: RootValue, digest: str) -> definitions.Artifact | None:
        return definitions.Artifact.of(find_artifact(root.snapshot, digest))

    @resolver("The names of the evaluations.")
    @staticmethod
    def evaluations(root: RootValue, as_of: AsOf | None = None) -> list[str]:
        return evaluation_names(_at(root, as_of))

    @resolver("An evaluation's score over all its levels. `compile` gives it over torch.compile.")
    @staticmethod
    def evaluation(
        root: RootValue,
        name: str,
        baseline: str | None = None,
        sample: int | None = None,
        as_of: AsOf | None = None,
        compile: bool = False,
    ) -> Evaluation | None:
        choices = score_views.Choices(sample, baseline, compile)
        return Evaluation.of(score_views.evaluation(_at(root, as_of), name, choices))

    @resolver("An evaluation's score at one level. `baseline` names the host to compare with.")
    @staticmethod
    def score(
        root: RootValue,
        name: str,
        baseline: str | None = None,
        level: int | None = None,
        sample: int | None = None,
        as_of: AsOf | None = None,
        compile: bool = False,
    ) -> Score | None:
        choices = score_views.Choices(sample, baseline, compile)
        return Score.of(score_views.score(_at(root, as_of), name, level, choices))

    @resolver("Up to 20 evaluations side by side, at one level or at all that they share.")
    @staticmethod
    def compare_evaluations(
        root: RootValue,
        names: list[str],
        baseline: str | None = None,
        level: int | None = None,
        sample: int | None = None,
        compile: bool = False,
        as_of: AsOf | None = None,
    ) -> EvaluationComparison:
        choices = score_views.Choices(sample, baseline, compile)
        found = comparison_views.compare_evaluations(_at(root, as_of), names, level, choices)
        return EvaluationComparison.of(found)

    @resolver("Rank the `first` evaluations in order of name, after leaving out `skip` of them.")
    @staticmethod
    def leaderboards(
        root: RootValue,
        first: int = 50,
        skip: int = 0,
        compile: bool = False,
        as_of: AsOf | None = None,
    ) -> Leaderboards:
        found = comparison_views.leaderboards(_at(root, as_of), first, skip, compile)
        return Leaderboards.of(found)

    @resolver("A rerun, by its id.")
    @staticmethod
    def rerun(root: RootValue, id: strawberry.ID, as_of: AsOf | None = None) -> Rerun | None:
        return Rerun.of(rerun_views.find_rerun(_at(root, as_of), id))

    @resolver("Reruns, by default in order of request. The queue is those QUEUED or RUNNING.")
    @staticmethod
    def reruns(
        root: RootValue,
        states: list[RerunState] | None = None,
        ids: list[strawberry.ID] | None = None,
        order_by: rerun_views.RerunOrder = rerun_views.RerunOrder.REQUESTED,
        newest_first: bool = False,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
    ) -> RerunConnection:
        snapshot = _at(root, as_of)
        page = rerun_views.list_reruns(snapshot, states, ids, order_by, newest_first, first, after)
        return RerunConnection.of(page)

    @resolver("The agents that were heard from in the last week.")
    @staticmethod
    def agents(root: RootValue) -> list[Agent]:
        return Agent.of(principals.agents(root.snapshot))

    @resolver("Principals, oldest first. Role RUNNER lists the runners.")
    @staticmethod
    def principals(
        root: RootValue, role: Role | None = None, as_of: AsOf | None = None
    ) -> list[Principal]:
        return Principal.of(principals.list_principals(_at(root, as_of), role))

    @resolver("Reported issues, newest first.")
    @staticmethod
    def issues(
        root: RootValue,
        open_only: bool = False,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
    ) -> IssueConnection:
        return IssueConnection.of(list_issues(_at(root, as_of), open_only, first, after))

    @resolver("The log's events between the positions `after` and `before`, excluding both.")
    @staticmethod
    def events(
        root: RootValue,
        after: Long = START,
        first: int = 100,
        before: Long | None = None,
        filter: EventFilter | None = None,
        newest_first: bool = False,
        as_of: AsOf | None = None,
    ) -> list[Event]:
        chosen = event_views.EventFilter(**vars(filter)) if filter else None
        return Event.of(
            event_views.list_events(_at(root, as_of), chosen, after, first, before, newest_first)
        )

    @resolver(
        "The latest `first` of each kind of news, newest first, for the runs that now match "
        "`filter`, the search `text` and `run`."
    )
    @staticmethod
    def news(
        root: RootValue,
        filter: RunFilter | None = None,
        text: str | None = None,
        run: str | None = None,
        first: int = 25,
        as_of: AsOf | None = None,
    ) -> list[News]:
        return News.of(list_news(_at(root, as_of), view_filter(filter), text, run, first))

    @resolver("The log's current size and root hash, signed by the ledger.")
    @staticmethod
    def checkpoint(root: RootValue) -> proofs.Checkpoint:
        root.snapshot.changes_at(0)
        signed, note = root.ledger.signer.checkpoint()
        key = str(root.ledger.signer.verifier_key())
        return proofs.Checkpoint(
            origin=signed.origin,
            size=Long(signed.size),
            root_hash=encode(signed.root),
            note=note,
            key=key,
        )

    @resolver("A run's receipt for `kledger log verify`. `since` is an earlier checkpoint's size.")
    @staticmethod
    def receipt(root: RootValue, run: str, since: Long | None = None) -> JSON:
        root.snapshot.changes_at(0)
        return JSON(receipt_for(root.ledger, run, since))

    @resolver("Prove that an event is among the first `size` events, by default the whole log.")
    @staticmethod
    def inclusion_proof(
        root: RootValue, position: Long, size: Long | None = None
    ) -> proofs.InclusionProof:
        return proofs.InclusionProof.of(proof_views.inclusion(root.snapshot, position, size))

    @resolver("Prove that the log only grew from `oldSize` events to `size`, by default all.")
    @staticmethod
    def consistency_proof(
        root: RootValue, old_size: Long, size: Long | None = None
    ) -> proofs.ConsistencyProof:
        return proofs.ConsistencyProof.of(proof_views.consistency(root.snapshot, old_size, size))
