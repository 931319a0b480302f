"""Ticked runs against a base."""

from starlette.responses import Response

from kledger.web import charts
from kledger.web.rendering import render
from kledger.web.visits import Visit


def page(visit: Visit) -> Response:
    ticked = [ref for ref in visit.request.query_params.getlist("run") if ref.strip()]
    refs = list(dict.fromkeys(filter(None, [visit.given("base"), *ticked])))
    if len(refs) < 2:
        return render(visit, "compare.html", compare=[])
    data = visit.ask("Compare", base=refs[0], runs=refs[1:], asOf=visit.as_of)
    base = data["compare"][0]["base"]
    comparable = [one["run"] for one in data["compare"] if one["comparable"]]
    scale = charts.ranking_scale([base, *comparable])
    return render(visit, "compare.html", **data, base=base, comparable=comparable, scale=scale)
