"""Problems and comparisons."""

import strawberry

from kledger.api.types.common import Paged, ShownFrom, about, resolver
from kledger.api.types.definitions import Operation
from kledger.api.types.runs import ComparisonGroup, Run
from kledger.api.types.trends import TrendConnection
from kledger.views.paging import Page
from kledger.views.problems.groups import ComparisonView, GroupView
from kledger.views.problems.trends import list_trends
from kledger.views.problems.view import ProblemView
from kledger_domain.evidence.comparison import ComparisonAnswer


@strawberry.type(description="A page of comparison groups.")
class ComparisonGroupConnection(Paged, ShownFrom[Page[GroupView]]):
    nodes: list[ComparisonGroup] = about("Largest first, then by hardware and workload sizes.")


@strawberry.type(description="The operations whose reference modules are one and the same file.")
class Problem(ShownFrom[ProblemView]):
    id: strawberry.ID = about("That file's digest, or else the one operation's.")
    title: str = about("Its first operation's title or name.")
    family: str = about("Its first operation's family.")
    operations: list[Operation] = about("In the order of their registration.")
    run_count: int = about("In all its groups.")

    @resolver("Its comparison groups.")
    @staticmethod
    def comparison_groups(
        problem: strawberry.Parent[ProblemView], first: int = 20, after: str | None = None
    ) -> ComparisonGroupConnection:
        return ComparisonGroupConnection.of(problem.groups(first, after))

    @resolver("Its times over commits or dates. `group` keeps to the comparison group of that id.")
    @staticmethod
    def trends(
        problem: strawberry.Parent[ProblemView],
        group: strawberry.ID | None = None,
        first: int = 20,
        after: str | None = None,
    ) -> TrendConnection:
        return TrendConnection.of(list_trends(problem.snapshot, problem.id, group, first, after))


@strawberry.type(description="A page of problems.")
class ProblemConnection(Paged, ShownFrom[Page[ProblemView]]):
    nodes: list[Problem] = about("By title.")


@strawberry.type(description="A field in which two runs differ.")
class Difference:
    field: str = about("Its dotted path.")
    base: str | None = about("Null where the base does not state it.")
    new: str | None = about("Null where the other run does not state it.")


@strawberry.type(description="A run against a base.")
class Comparison(ShownFrom[ComparisonView]):
    base: Run = about("The base.")
    run: Run = about("The run that is compared with it.")
    comparable: bool = about("Whether both are ranked, in one comparison group.")
    answer: ComparisonAnswer | None = about(
        "From the spread between processes. Null unless comparable."
    )
    speedup: float | None = about("The base's time over this run's. Null unless comparable.")
    interval: list[float] | None = about("The speed-up's 95% interval, where it can be known.")
    differences: list[Difference] = about("What keeps them in different groups.")
    reasons: list[str] = about("The grounds for the answer, or for giving none.")
