"""Problems, comparison groups and comparisons."""

import strawberry

from kledger.api.types.common import Paged, about, computed
from kledger.api.types.definitions import Environment, Operation, Protocol, Workload
from kledger.api.types.events import Event
from kledger.api.types.run import Run, RunConnection
from kledger.views.groups import GroupView
from kledger.views.problems import ProblemView
from kledger_domain.speedup import Answer


@strawberry.type(description="One run's time as the fastest ranked run of its group.")
class Record:
    run: Run = about("The holder.")
    began: Event = about("The event that gave it the record.")
    ended: Event | None = about("The event that ended it; null while it stands.")
    ended_because: str | None = about("What ended it, in words.")


@strawberry.type(description="Runs of one workload, protocol, environment and metric.")
class ComparisonGroup:
    id: strawberry.ID = about("Known even where the workload is not.")
    key: str | None = about("KernelIndex's comparison key.")
    metric: str = about("Such as `latency:mean:ns`.")
    operation: Operation | None = about("Null until the ledger holds it.")
    workload: Workload | None = about("Null until the ledger holds it.")
    protocol: Protocol = about("The protocol that its runs share.")
    environment: Environment = about("The environment that its runs share.")
    run_count: int = about("Ranked or not.")

    @computed(
        RunConnection, "Fastest first, unranked last. `bestOnly` keeps one an implementation."
    )
    @staticmethod
    def runs(
        group: strawberry.Parent[GroupView],
        best_only: bool = False,
        first: int = 50,
        after: str | None = None,
    ) -> object:
        return group.runs(best_only, first, after)

    @computed(list[Record], "Its latest records, oldest first.")
    @staticmethod
    def records(group: strawberry.Parent[GroupView], first: int = 50) -> object:
        return group.records(first)


@strawberry.type(description="A page of comparison groups.")
class ComparisonGroupConnection(Paged):
    nodes: list[ComparisonGroup] = about("Largest first, then by hardware and workload sizes.")


@strawberry.type(description="The operations whose reference modules are one and the same file.")
class Problem:
    id: strawberry.ID = about("That file's digest, or else the one operation's.")
    title: str = about("Its first operation's title or name.")
    family: str = about("Its first operation's family.")
    operations: list[Operation] = about("In the order of their registration.")
    run_count: int = about("In all its groups.")

    @computed(ComparisonGroupConnection, "Its comparison groups.")
    @staticmethod
    def comparison_groups(
        problem: strawberry.Parent[ProblemView], first: int = 20, after: str | None = None
    ) -> object:
        return problem.groups(first, after)


@strawberry.type(description="A page of problems.")
class ProblemConnection(Paged):
    nodes: list[Problem] = about("By title.")


@strawberry.type(description="A field in which two runs differ.")
class Difference:
    field: str = about("Its dotted path.")
    base: str | None = about("Null where the base does not state it.")
    new: str | None = about("Null where the other run does not state it.")


@strawberry.type(description="A run against a base.")
class Comparison:
    base: Run = about("The base.")
    run: Run = about("The run that is compared with it.")
    comparable: bool = about("Whether both are ranked, in one comparison group.")
    answer: Answer | None = about("From the spread between processes. Null unless comparable.")
    speedup: float | None = about("The base's time over this run's. Null unless comparable.")
    interval: list[float] | None = about("The speed-up's 95% interval, where it can be known.")
    differences: list[Difference] = about("What keeps them in different groups.")
    reasons: list[str] = about("The grounds for the answer, or for giving none.")
