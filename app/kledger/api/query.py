"""The root of all reads."""

from datetime import datetime
from types import SimpleNamespace
from typing import Any

import strawberry
from strawberry.scalars import JSON

from kledger.api.callers import Root
from kledger.api.types import definitions, figures, groups, posts, proofs, scores
from kledger.api.types.common import START, AsOf, Long, computed
from kledger.api.types.events import Event, EventFilter
from kledger.api.types.reruns import Agent, Principal, Rerun, RerunConnection, Viewer
from kledger.api.types.run import Run, RunConnection, RunFilter
from kledger.audit.receipts import receipt_for
from kledger.views import events as event_views
from kledger.views import groups as group_views
from kledger.views import principals, run_lists
from kledger.views import proofs as proof_views
from kledger.views import reruns as rerun_views
from kledger.views import scores as score_views
from kledger.views.comparisons import compare_runs
from kledger.views.definitions import all_of_role
from kledger.views.files import find_artifact
from kledger.views.operations import list_operations
from kledger.views.posts import list_issues
from kledger.views.problems import find_problem, list_problems
from kledger.views.run_lists import RunOrder
from kledger.views.run_lookup import find_run
from kledger.views.search import search_runs
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.comparison import DEFAULT_MARGIN
from kledger_domain.proofs.checkpoints import encode
from kledger_domain.proofs.entries import from_micros

Asked = strawberry.Parent[Root]


def _at(root: Root, moment: AsOf | None) -> Snapshot:
    return root.snapshot if moment is None else root.snapshot.as_of(moment.position, moment.time)


def _as(view: Any, given: object) -> Any:
    return None if given is None else view(**vars(given))


@strawberry.type(description="Each answer is of the ledger at one position.")
class Query:
    @computed(Long, "How many events the log has, which is the last one's position.")
    @staticmethod
    def position(root: Asked, as_of: AsOf | None = None) -> object:
        return _at(root, as_of).position

    @computed(datetime, "The clock by which ages and staleness are judged.")
    @staticmethod
    def now(root: Asked, as_of: AsOf | None = None) -> object:
        snapshot = _at(root, as_of)
        snapshot.changes_at(snapshot.now)
        return from_micros(snapshot.now)

    @computed(Viewer | None, "Who the request's token stands for; null without one.")
    @staticmethod
    def viewer(root: Asked) -> object:
        root.snapshot.changes_at(0)
        return root.caller.actor()

    @computed(
        Run | None,
        "A ref is an id, an alias, a digest or 8 or more of its first digits, a manifest's name or "
        "an external id. If it names several runs, the error lists them.",
    )
    @staticmethod
    def run(root: Asked, ref: str, as_of: AsOf | None = None) -> object:
        return find_run(_at(root, as_of), ref)

    @computed(RunConnection, "Runs, filtered and ordered.")
    @staticmethod
    def runs(
        root: Asked,
        filter: RunFilter | None = None,
        order_by: RunOrder = RunOrder.NEWEST,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
    ) -> object:
        chosen = _as(run_lists.RunFilter, filter)
        return run_lists.list_runs(_at(root, as_of), chosen, order_by, first, after)

    @computed(
        RunConnection,
        "Words, sizes such as `m=128`, a digest or id, and `gpu:` `dtype:` `level:` `source:`.",
    )
    @staticmethod
    def search(root: Asked, text: str, first: int = 20, after: str | None = None) -> object:
        return search_runs(root.snapshot, text, first, after)

    @computed(list[figures.LevelCount], "The number of runs at each evidence level.")
    @staticmethod
    def level_counts(root: Asked, as_of: AsOf | None = None) -> object:
        counts = run_lists.count_by_level(_at(root, as_of))
        return [SimpleNamespace(level=level, count=count) for level, count in counts.items()]

    @computed(groups.ComparisonGroup | None, "By its id or its comparison key.")
    @staticmethod
    def comparison_group(root: Asked, key: str, as_of: AsOf | None = None) -> object:
        return group_views.find_group(_at(root, as_of), key)

    @computed(list[groups.Comparison], "Each run against the base. The margin is a share.")
    @staticmethod
    def compare(
        root: Asked,
        base: str,
        runs: list[str],
        margin: float = DEFAULT_MARGIN,
        as_of: AsOf | None = None,
    ) -> object:
        return compare_runs(_at(root, as_of), base, runs, margin)

    @computed(groups.Problem | None, "By its id, or an operation's digest, name or title.")
    @staticmethod
    def problem(root: Asked, ref: str, as_of: AsOf | None = None) -> object:
        return find_problem(_at(root, as_of), ref)

    @computed(groups.ProblemConnection, "Every problem.")
    @staticmethod
    def problems(
        root: Asked, first: int = 50, after: str | None = None, as_of: AsOf | None = None
    ) -> object:
        return list_problems(_at(root, as_of), first, after)

    @computed(definitions.OperationConnection, "Every operation.")
    @staticmethod
    def operations(
        root: Asked, first: int = 50, after: str | None = None, as_of: AsOf | None = None
    ) -> object:
        return list_operations(_at(root, as_of), first, after)

    @computed(list[definitions.Source], "Every publisher of runs.")
    @staticmethod
    def sources(root: Asked, as_of: AsOf | None = None) -> object:
        return all_of_role(_at(root, as_of), "source")

    @computed(definitions.Artifact | None, "A file, by its whole digest.")
    @staticmethod
    def artifact(root: Asked, digest: str) -> object:
        return find_artifact(root.snapshot, digest)

    @computed(list[str], "The names of the imported evaluation runs.")
    @staticmethod
    def evaluations(root: Asked, as_of: AsOf | None = None) -> object:
        return score_views.evaluation_names(_at(root, as_of))

    @computed(scores.Score | None, "An evaluation run's score. `baseline` chooses among hosts.")
    @staticmethod
    def score(
        root: Asked,
        name: str,
        baseline: str | None = None,
        level: int | None = None,
        sample: int | None = None,
        as_of: AsOf | None = None,
    ) -> object:
        return score_views.score(_at(root, as_of), name, level, sample, baseline)

    @computed(Rerun | None, "A rerun, by its id.")
    @staticmethod
    def rerun(root: Asked, id: strawberry.ID, as_of: AsOf | None = None) -> object:
        return rerun_views.find_rerun(_at(root, as_of), id)

    @computed(RerunConnection, "Reruns in order of request. QUEUED and RUNNING are the queue.")
    @staticmethod
    def reruns(
        root: Asked,
        states: list[RerunState] | None = None,
        ids: list[strawberry.ID] | None = None,
        newest_first: bool = False,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
    ) -> object:
        return rerun_views.list_reruns(
            _at(root, as_of),
            states=states,
            ids=ids,
            newest_first=newest_first,
            first=first,
            after=after,
        )

    @computed(list[Agent], "The agents that were heard from in the last week.")
    @staticmethod
    def agents(root: Asked) -> object:
        return principals.agents(root.snapshot)

    @computed(list[Principal], "Principals, oldest first. Role RUNNER lists the runners.")
    @staticmethod
    def principals(root: Asked, role: Role | None = None, as_of: AsOf | None = None) -> object:
        return principals.list_principals(_at(root, as_of), role)

    @computed(posts.IssueConnection, "Reported issues, newest first.")
    @staticmethod
    def issues(
        root: Asked,
        open_only: bool = False,
        first: int = 50,
        after: str | None = None,
        as_of: AsOf | None = None,
    ) -> object:
        return list_issues(_at(root, as_of), open_only, first, after)

    @computed(list[Event], "The log, between two positions and excluding both.")
    @staticmethod
    def events(
        root: Asked,
        after: Long = START,
        first: int = 100,
        before: Long | None = None,
        filter: EventFilter | None = None,
        newest_first: bool = False,
        as_of: AsOf | None = None,
    ) -> object:
        chosen = _as(event_views.EventFilter, filter)
        return event_views.list_events(_at(root, as_of), chosen, after, first, before, newest_first)

    @computed(proofs.Checkpoint, "The log as it is now, signed.")
    @staticmethod
    def checkpoint(root: Asked) -> object:
        root.snapshot.changes_at(0)
        signed, note = root.ledger.signer.checkpoint()
        key = str(root.ledger.signer.verifier_key())
        return SimpleNamespace(**vars(signed), root_hash=encode(signed.root), note=note, key=key)

    @computed(
        JSON, "What `kledger log verify` needs for one run. `since` is an earlier tree's size."
    )
    @staticmethod
    def receipt(root: Asked, run: str, since: Long | None = None) -> object:
        root.snapshot.changes_at(0)
        return receipt_for(root.ledger, run, since)

    @computed(proofs.InclusionProof, "For the tree of `size` events, by default all.")
    @staticmethod
    def inclusion_proof(root: Asked, position: Long, size: Long | None = None) -> object:
        return proof_views.inclusion(root.snapshot, position, size)

    @computed(proofs.ConsistencyProof, "Up to the tree of `size` events, by default all.")
    @staticmethod
    def consistency_proof(root: Asked, old_size: Long, size: Long | None = None) -> object:
        return proof_views.consistency(root.snapshot, old_size, size)
