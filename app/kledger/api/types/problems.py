"""Problems and comparisons."""

import strawberry

from kledger.api.types.common import Paged, ShownFrom, about, resolver
from kledger.api.types.definitions import Operation
from kledger.api.types.runs import ComparisonGroup, Run
from kledger.api.types.trends import Shift, Trend, TrendConnection
from kledger.views.paging import Page
from kledger.views.problems import changes
from kledger.views.problems.groups import ComparisonView, GroupView
from kledger.views.problems.trends import list_trends
from kledger.views.problems.view import ProblemOrder, ProblemView
from kledger_domain.evidence.comparison import ComparisonAnswer

strawberry.enum(ProblemOrder, description="Sort problems by title, or by what they have most of.")


@strawberry.type(description="A page of comparison groups.")
class ComparisonGroupConnection(Paged, ShownFrom[Page[GroupView]]):
    nodes: list[ComparisonGroup] = about("The groups: largest first, then by hardware and sizes.")


@strawberry.type(description="A set of operations that share the same reference module.")
class Problem(ShownFrom[ProblemView]):
    id: strawberry.ID = about("The reference module's digest or, without one, the operation's.")
    title: str = about("The title or name of the problem's first operation.")
    family: str = about("The family of the problem's first operation.")
    description: str | None = about("The first description that one of its operations has.")
    operations: list[Operation] = about("The problem's operations, in order of registration.")
    run_count: int = about("The number of runs in all of the problem's comparison groups.")
    implementation_count: int = about("The number of implementations with a ranked run.")

    @resolver("Whether `trends` has any trend.")
    @staticmethod
    def has_trends(problem: strawberry.Parent[ProblemView]) -> bool:
        return changes.has_trends(problem.snapshot, problem.id)

    @resolver("The problem's comparison groups.")
    @staticmethod
    def comparison_groups(
        problem: strawberry.Parent[ProblemView], first: int = 20, after: str | None = None
    ) -> ComparisonGroupConnection:
        return ComparisonGroupConnection.of(problem.groups(first, after))

    @resolver("The problem's times over commits or dates. `group` selects one comparison group.")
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
    nodes: list[Problem] = about("The problems on this page.")


@strawberry.type(description="A group's standing record, which beat other code by over 5%.")
class NewRecord(ShownFrom[changes.NewRecord]):
    run: Run = about("The run that holds the record.")
    previous: Run = about("The run that held it before, by `observedAt`.")


@strawberry.type(description="A trend whose last shift made it slower.")
class Regression(ShownFrom[changes.Regression]):
    trend: Trend = about("The code, and the conditions under which it was timed.")
    shift: Shift = about("Where it became slower, and by how much.")


@strawberry.type(description="A field in which two runs differ.")
class Difference:
    field: str = about("The field's dotted path in the manifests.")
    base: str | None = about("The base's value; null if it has none.")
    new: str | None = about("The other run's value; null if it has none.")


@strawberry.type(description="The comparison of one run with a base run.")
class Comparison(ShownFrom[ComparisonView]):
    base: Run = about("The base run.")
    run: Run = about("The run that is compared with the base.")
    comparable: bool = about("Whether both runs are ranked and in the same comparison group.")
    answer: ComparisonAnswer | None = about(
        "The conclusion, given the spread between processes; null unless the runs are comparable."
    )
    speedup: float | None = about("The base's time over this run's. Null unless comparable.")
    interval: list[float] | None = about("The speed-up's 95% interval, where it can be known.")
    differences: list[Difference] = about("The fields that put the runs in different groups.")
    reasons: list[str] = about("The reasons for the answer, or for giving none.")
