"""Evaluations and their scores."""

from starlette.responses import Response

from kledger.web.page_request import PageRequest
from kledger.web.rendering import render
from kledger.web.speedups import speedup_chart
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid, not_found
from kledger_domain.units import listed

_MOST_BARS = 400


def listing(request: PageRequest) -> Response:
    """The list of evaluations, each with its score or the reason that it has none."""
    names = request.query("Evaluations", asOf=request.as_of)["evaluations"]
    start = request.number("after") or 0
    end = start + request.page_size(20)
    rows = [_row(request, name) for name in names[start:end]]
    return render(request, "scores.html", rows=rows, after=end if end < len(names) else None)


def _row(request: PageRequest, name: str) -> Json:
    try:
        found = request.query("EvaluationRow", name=name, asOf=request.as_of)["evaluation"]
    except Refusal as refusal:
        return {"name": name, "score": None, "problem": refusal.message}
    return {"name": name, "score": found}


def page(request: PageRequest) -> Response:
    """One evaluation's score, for the baseline, level and sample in the query string."""
    evaluation = request.query(
        "Evaluation",
        name=request.path_part("name"),
        baseline=request.parameter("baseline"),
        sample=request.number("sample"),
        asOf=request.as_of,
    )["evaluation"]
    if evaluation is None:
        raise not_found("The ledger has no evaluation run of this name.")
    level = request.number("level")
    levels = [one for one in evaluation["levels"] if level in (None, one["level"])]
    if not levels:
        known = listed([one["level"] for one in evaluation["levels"]], 100)
        raise invalid(f"It has results for levels [{known}]. Name one of them.", "level")
    kernels = [kernel for one in levels for kernel in one["kernels"]]
    flagged = [kernel for kernel in kernels if kernel["flags"]]
    start = request.number("after") or 0
    end = start + request.page_size(100)
    return render(
        request,
        "score.html",
        evaluation=evaluation,
        score=levels[0] if len(levels) == 1 else evaluation,
        levels=levels,
        kernels=kernels,
        chart=speedup_chart(kernels, _MOST_BARS // request.shortening),
        flagged=flagged,
        listed=flagged[start:end],
        after=end if end < len(flagged) else None,
    )
