"""Trends, with their points and shifts."""

from datetime import datetime

import strawberry

from kledger.api.types.common import Paged, ShownFrom, about, resolver
from kledger.api.types.runs import ComparisonGroup, Run
from kledger.views.paging import Page
from kledger.views.problems.trends import MOST_POINTS, PointView, ShiftView, TrendView


@strawberry.type(description="The ranked runs of one commit, or of one moment.")
class TrendPoint(ShownFrom[PointView]):
    label: str = about("The commit's first 7 digits, or else the date with any version.")
    commit: str | None = about("Null in a trend over dates.")
    subject: str | None = about("The first line of the commit's message.")
    date: datetime = about("When it was committed or, without a commit, observed.")
    run: Run = about("The run with the middle time; of two, the faster.")
    run_count: int = about("How many runs there are.")
    ns: float = about("That run's time.")
    interval_ns: list[float] | None = about("That run's 95% interval, if it states one.")


@strawberry.type(description="A place where a trend's time moved to another level.")
class Shift(ShownFrom[ShiftView]):
    before: TrendPoint = about("The last point of the old level.")
    after: TrendPoint = about("The first point of the new level.")
    before_ns: float = about("The old level's median time.")
    after_ns: float = about("The new level's median time.")
    by_minimum: bool = about("Whether those are of each run's fastest call, as on a busy host.")
    ratio: float = about("The new time over the old: 2 is twice as slow.")
    commits_between: int | None = about(
        "The commits between the two that have no point, and may be the cause. Null if unknown."
    )


@strawberry.type(description="The times of one piece of code in one comparison group.")
class Trend(ShownFrom[TrendView]):
    name: str = about("The implementation's title, without its version.")
    repository: str | None = about("The repository that it states.")
    over_commits: bool = about("Whether its points are commits, and not dates.")
    comparison_group: ComparisonGroup = about("Its workload, protocol and environment.")
    point_count: int = about(f"At least 2. Only the latest {MOST_POINTS} are read.")
    shifts: list[Shift] = about("Oldest first.")

    @resolver("Its latest points, oldest first: by history, or else by date.")
    @staticmethod
    def points(trend: strawberry.Parent[TrendView], first: int = 100) -> list[TrendPoint]:
        return TrendPoint.of(trend.points(first))


@strawberry.type(description="A page of trends.")
class TrendConnection(Paged, ShownFrom[Page[TrendView]]):
    nodes: list[Trend] = about("Those over commits first, then by name, hardware and sizes.")
