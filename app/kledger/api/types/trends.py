"""Trends, with their points and shifts."""

from datetime import datetime

import strawberry

from kledger.api.types.common import Long, Paged, ShownFrom, about, resolver
from kledger.api.types.runs import ComparisonGroup, Run
from kledger.views.paging import Page
from kledger.views.problems.trends import MOST_POINTS, FailureView, PointView, ShiftView, TrendView


@strawberry.type(description="The ranked runs of one commit, or of one moment.")
class TrendPoint(ShownFrom[PointView]):
    label: str = about("The commit's first 7 digits, or else the date with any version.")
    commit: str | None = about("The commit's id; null in a trend over dates.")
    subject: str | None = about("The first line of the commit's message.")
    date: datetime = about("The commit's date or, without a commit, the date of measurement.")
    run: Run = about("The run with the median time, or the faster of the two middle runs.")
    run_count: int = about("The number of runs at this point.")
    ns: float = about("The median run's time in nanoseconds.")
    interval_ns: list[float] | None = about("The median run's 95% interval, if it has one.")
    peak_bytes: Long | None = about("The median `peakBytes` of the runs that state it.")


@strawberry.type(description="A commit, or a moment, at which a trend's code failed.")
class TrendFailure(ShownFrom[FailureView]):
    label: str = about("The commit's first 7 digits, or else the date with any version.")
    commit: str | None = about("The commit's id; null in a trend over dates.")
    subject: str | None = about("The first line of the commit's message.")
    date: datetime = about("The commit's date or, without a commit, the date of measurement.")
    run: Run = about("The last run that failed there. Its `unrankedReasons` say how.")
    later_points: int = about("How many of the trend's points come after it.")


@strawberry.type(description="A place where a trend's time moved to another level.")
class Shift(ShownFrom[ShiftView]):
    before: TrendPoint = about("The last point of the old level.")
    after: TrendPoint = about("The first point of the new level.")
    before_ns: float = about("The old level's median time.")
    after_ns: float = about("The new level's median time.")
    by_minimum: bool = about("Whether each run's fastest call was used, because a host was busy.")
    ratio: float = about("The new time over the old: 2 is twice as slow.")
    commits_between: int | None = about(
        "The number of commits between the two points that have no time; null if that is unknown."
    )


@strawberry.type(description="The times of one piece of code in one comparison group.")
class Trend(ShownFrom[TrendView]):
    name: str = about("The implementation's title, without its version.")
    repository: str | None = about("The repository that the code is from.")
    over_commits: bool = about("Whether its points are commits, and not dates.")
    comparison_group: ComparisonGroup = about("The trend's workload, protocol and environment.")
    point_count: int = about(f"The number of points. Only the latest {MOST_POINTS} are read.")
    shifts: list[Shift] = about("The shifts in the trend's time, oldest first.")
    unconfirmed_shift: Shift | None = about(
        "A change in the newest points, while they are too few to tell it from a disturbance."
    )
    failure_count: int = about("The number of commits or dates at which the code failed.")

    @resolver("The latest commits or dates at which the code failed, oldest first.")
    @staticmethod
    def failures(trend: strawberry.Parent[TrendView], first: int = 20) -> list[TrendFailure]:
        return TrendFailure.of(trend.failures(first))

    @resolver("The trend's latest points, oldest first, in order of git history or else of date.")
    @staticmethod
    def points(trend: strawberry.Parent[TrendView], first: int = 100) -> list[TrendPoint]:
        return TrendPoint.of(trend.points(first))


@strawberry.type(description="A page of trends.")
class TrendConnection(Paged, ShownFrom[Page[TrendView]]):
    nodes: list[Trend] = about("The trends: over commits first, then by name, GPU and sizes.")
