"""Evaluations: their leaderboards, their comparison, and each one's score."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from kledger.web.curves import curves, curves_by_terms
from kledger.web.page_request import PageRequest
from kledger.web.rendering import render
from kledger.web.score_report import by_finding
from kledger.web.speedups import speedup_chart
from kledger_domain.digests import Json
from kledger_domain.errors import invalid, not_found
from kledger_domain.units import listed, numbered

_MOST_BARS = 250
_OF_A_SCORE = ("level", "sample", "baseline", "over", "sort", "by", "row")
_ORDERS: dict[str, Callable[[Json], Any]] = {
    "speedup": lambda result: result["speedup"] and -result["speedup"],
    "status": lambda result: (result["outcome"] != "passed", result["outcome"]),
}


def listing(request: PageRequest) -> Response:
    """The leaderboards or, with `evaluation` in the query string, those evaluations compared."""
    if names := [name for name in request.http.query_params.getlist("evaluation") if name]:
        return _comparison(request, names)
    # A board's form sends its `level` even if nothing is ticked.
    request.takes_only("evaluation", "level", "over", "after")
    skip, first = request.number("after") or 0, request.page_size(50)
    found = request.query(
        "ScoreBoards", first=first, skip=skip, compile=_compiled(request), asOf=request.as_of
    )["leaderboards"]
    after = skip + first if skip + first < found["totalCount"] else None
    return render(request, "scores.html", **found, after=after)


def _comparison(request: PageRequest, names: list[str]) -> Response:
    request.takes_only("evaluation", "only", *_OF_A_SCORE)
    found = request.query(
        "ScoreComparison", names=names, level=request.number("level"), **_choices(request)
    )["compareEvaluations"]
    scores = [contender["score"] for contender in found["contenders"]]
    rows = found["rows"]
    if request.parameter("only"):
        rows = [row for row in rows if not row["referencesDiffer"]]
        rows = [row for row in rows if len({_solves(result) for result in row["results"]}) > 1]
    return render(
        request,
        "score_comparison.html",
        comparison=found,
        samples=sorted(set.intersection(*(set(score["samples"]) for score in scores))),
        charts=curves_by_terms(found),
        table=_table(request, rows, [score["name"] for score in scores]),
    )


def page(request: PageRequest) -> Response:
    """One evaluation's score, for the baseline, level and sample in the query string."""
    request.takes_only("after", *_OF_A_SCORE)
    name = request.path_part("name")
    evaluation = request.query("Evaluation", name=name, **_choices(request))["evaluation"]
    if evaluation is None:
        raise not_found("The ledger has no evaluation run of this name.")
    level = request.number("level")
    levels = [one for one in evaluation["levels"] if level in (None, one["level"])]
    if not levels:
        known = numbered("level", [one["level"] for one in evaluation["levels"]])
        raise invalid(f"It has results only for {known}.", "level")
    for one in levels:
        results = (row["results"][0] for row in one["rows"])
        one["kernels"] = [result for result in results if result and result["correct"]]
    kernels = [kernel for one in levels for kernel in one["kernels"]]
    score = levels[0] if len(levels) == 1 else evaluation
    return render(
        request,
        "score.html",
        evaluation=evaluation,
        score=score,
        levels=levels,
        kernels=kernels,
        curve=curves([score], "claimed"),
        chart=speedup_chart(kernels, _MOST_BARS // request.shortening),
        flagged=[kernel for kernel in kernels if kernel["flags"]],
        reasons=_paged(request, "after", by_finding(kernels, "flags"), 50),
        table=_table(request, [row for one in levels for row in one["rows"]], [name]),
    )


def _choices(request: PageRequest) -> Json:
    return {
        "baseline": request.parameter("baseline"),
        "sample": request.number("sample"),
        "compile": _compiled(request),
        "asOf": request.as_of,
    }


def _compiled(request: PageRequest) -> bool:
    if (over := request.parameter("over")) not in (None, "eager", "torch.compile"):
        raise invalid("Choose eager or torch.compile.", "over")
    return over == "torch.compile"


def _solves(result: Json | None) -> bool:
    return result is not None and result["correct"] and result["outcome"] != "failed_a_check"


def _table(request: PageRequest, rows: list[Json], names: list[str]) -> Json:
    """A page of the problems, in the order that `sort` names, of the evaluation that `by` does."""
    sort, by = request.parameter("sort") or "problem", request.parameter("by") or names[0]
    order, backwards = sort.removeprefix("-"), sort.startswith("-")
    if order not in ("problem", *_ORDERS):
        raise invalid("Sort by problem, speedup or status, with - in front to reverse it.", "sort")
    if by not in names:
        raise invalid(f"Name one of: {listed(names, 20)}.", "by")
    if order == "problem":
        rows = rows[::-1] if backwards else rows
    else:
        results = (row["results"][names.index(by)] for row in rows)
        keyed = list(zip((one and _ORDERS[order](one) for one in results), rows, strict=True))
        known = sorted((p for p in keyed if p[0]), key=lambda p: p[0], reverse=backwards)
        rows = [row for _, row in known] + [row for key, row in keyed if not key]
    return _paged(request, "row", rows, 100) | {"names": names, "sort": sort, "by": by}


def _paged(request: PageRequest, parameter: str, items: list[Json], usual: int) -> Json:
    start = request.number(parameter) or 0
    end = start + request.page_size(usual)
    return {"shown": items[start:end], "hasNextPage": end < len(items), "endCursor": end}
