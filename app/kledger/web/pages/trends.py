"""A problem's trends, and where the marks of their charts go."""

from datetime import datetime

from starlette.responses import Response

from kledger.web.charts import Scale, byte_scale, date_scale, time_scale
from kledger.web.page_request import PageRequest
from kledger.web.rendering import render
from kledger_domain.digests import Json
from kledger_domain.errors import not_found

# As many commits as can be named side by side on a phone.
_MOST_STEPS = 3


def page(request: PageRequest) -> Response:
    """A problem's trends as charts. Those of one group have their points listed too."""
    request.takes_only("group", "after")
    ref, group = request.path_part("ref"), request.parameter("group")
    # A page that is too large loses trends before it loses points.
    points = max(request.page_size(200) if group else min(request.page_size(240), 60), 2)
    paging = request.paging(4 if group else 12)
    sizes = {"points": points, "failures": request.page_size(20 if group else 5)}
    problem = request.query("Trends", ref=ref, group=group, **sizes, **paging)["problem"]
    if problem is None:
        raise not_found(f"The ledger has no problem called {ref[:200]!r}.")
    trends = [_charted(trend) for trend in problem["trends"]["nodes"]]
    return render(request, "trends.html", problem=problem, trends=trends, group=group)


def _charted(trend: Json) -> Json:
    """Add a trend's chart axes, and the horizontal position of each point and shift."""
    points = trend["points"]
    if trend["overCommits"]:
        last = len(points) - 1
        named = sorted({round(step * last / _MOST_STEPS) for step in range(_MOST_STEPS + 1)})
        x = Scale([*named], [points[index]["label"] for index in named])
        # The other commits of a trend with one point have failed.
        x = x if last else Scale([-1, 0, 1], ["", points[0]["label"], ""])
        lefts = [x.at(index) for index in range(len(points))]
    else:
        dates = [datetime.fromisoformat(point["date"]).timestamp() for point in points]
        x = date_scale(dates)
        lefts = [x.at(date) for date in dates]
    left_of = {point["run"]["id"]: left for point, left in zip(points, lefts, strict=True)}
    times = [point["ns"] for point in points]
    # One wide interval must not flatten the chart. It is cut at the axis's end.
    highs = [min(p["intervalNs"][1], 1.5 * max(times)) for p in points if p["intervalNs"]]
    peaks = [point["peakBytes"] for point in points if point["peakBytes"] is not None]
    return trend | {
        "memory": byte_scale(peaks) if peaks else None,
        "x": x,
        "y": time_scale([*times, *highs], from_zero=True),
        "points": [point | {"left": left_of[point["run"]["id"]]} for point in points],
        "shifts": [
            shift
            | {"span": [left_of.get(shift[side]["run"]["id"]) for side in ("before", "after")]}
            for shift in trend["shifts"]
        ],
    }
