"""Problems and their comparison groups."""

from collections import defaultdict

from starlette.responses import Response

from kledger.web import charts
from kledger.web.page_request import PageRequest
from kledger.web.rendering import redirect, render
from kledger.web.scaling import scalings
from kledger_domain.digests import Json
from kledger_domain.errors import not_found

_ORDERS = {"runs": "MOST_RUNS", "implementations": "MOST_IMPLEMENTATIONS", "title": "TITLE"}


def listing(request: PageRequest) -> Response:
    """The list of problems that match `q`, and have runs unless `empty=true`."""
    request.takes_only("q", "empty", "sort", "after")
    sort = request.choice("sort", _ORDERS) or "runs"
    chosen = {"text": request.parameter("q"), "hasRuns": None if request.flag("empty") else True}
    data = request.query("Problems", order=_ORDERS[sort], **chosen, **request.paging(120))
    return render(request, "problems.html", **data, sort=sort)


def page(request: PageRequest) -> Response:
    """A problem's page: its comparison groups, and how its times grow with a size."""
    request.takes_only("axis", "after")
    ref, few, plotted = request.path_part("ref"), request.page_size(8), request.page_size(200)
    sizes = {"few": few, "plotted": plotted, "steps": max(request.page_size(30), 2)}
    data = request.query("Problem", ref=ref, **sizes, **request.paging(20))
    problem = data["problem"]
    if problem is None:
        raise not_found(f"The ledger has no problem called {ref[:200]!r}.")
    return render(
        request,
        "problem.html",
        **data,
        groups=[_with_charts(g) for g in problem["comparisonGroups"]["nodes"]],
        scalings=scalings(problem["plotted"]["nodes"], request.parameter("axis")),
    )


def group(request: PageRequest) -> Response:
    """A comparison group's page: its ranking and its records."""
    request.takes_only("bestOnly", "after")
    key, best_only = request.path_part("key"), bool(request.flag("bestOnly"))
    sizes = {"few": request.page_size(50), "steps": max(request.page_size(150), 2)}
    data = request.query("Group", key=key, bestOnly=best_only, **sizes, **request.paging(100))
    if data["comparisonGroup"] is None:
        raise not_found("The ledger has no comparison group with this key.")
    found = _with_charts(data["comparisonGroup"])
    return render(request, "group.html", group=found)


def _with_charts(found: Json) -> Json:
    return found | {
        "scale": charts.ranking_scale(found["runs"]["nodes"]),
        "steps": charts.record_steps(found["recordSteps"]),
    }


_MOST_TICKED = 100
_AT_ONCE = 20


def compare(request: PageRequest) -> Response:
    """The ticked runs against a base, twenty to a page. `remove` takes one of them out."""
    request.takes_only("run", "base", "remove", "after")
    chosen = request.parameter("base")
    ticked = [ref for ref in request.http.query_params.getlist("run") if ref.strip()]
    refs = list(dict.fromkeys(filter(None, [chosen, *ticked])))
    found = {
        ref: request.query("Ticked", ref=ref, asOf=request.as_of)["run"]
        for ref in refs[:_MOST_TICKED]
    }
    request.query_link = None
    runs = {run["id"]: run for run in found.values() if run}
    if removed := request.parameter("remove"):
        kept = [id for id in runs if id != removed] + refs[_MOST_TICKED:]
        base_id = (found.get(chosen or "") or {}).get("id")
        return redirect(
            request.link("compare", run=kept, base=base_id if base_id in kept else None)
        )
    absent = [ref for ref in found if not found[ref]]
    shown: Json = {"absent": absent, "beyond": len(refs) - len(found)}
    if len(runs) < 2:
        return render(request, "compare.html", 404 if absent else 200, compare=[], **shown)
    base = (found.get(chosen or "") or _slowest(list(runs.values())))["id"]
    others = [id for id in runs if id != base]
    start = min(request.number("after") or 0, len(others) - 1)
    end = start + request.page_size(_AT_ONCE)
    data = request.query("Compare", base=base, runs=others[start:end], asOf=request.as_of)
    ranking = [data["compare"][0]["base"], *(c["run"] for c in data["compare"] if c["comparable"])]
    return render(
        request,
        "compare.html",
        **data,
        **shown,
        count=len(others),
        ranking=ranking,
        scale=charts.ranking_scale(ranking),
        more={"hasNextPage": end < len(others), "endCursor": end},
    )


def _slowest(runs: list[Json]) -> Json:
    """The slowest ranked run of the group that has most of them, so that ratios are speed-ups."""
    groups = defaultdict(list)
    for run in runs:
        if run["rank"]:
            groups[run["comparisonGroup"]["id"]].append(run)
    largest = max(groups.values(), key=len, default=runs[:1])
    return max(largest, key=lambda run: (run["rank"] or 0, run["primaryNs"] or 0))
