"""The list of runs, with its facets, and the runs that a search finds."""

from datetime import UTC
from typing import NamedTuple

from starlette.responses import Response

from kledger.web.page_request import PageRequest
from kledger.web.rendering import redirect, render
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.units import time_in

_FACETS = {
    "card": "cards",
    "dtype": "dtypes",
    "source": "sources",
    "status": "statuses",
    "finding": "findings",
}
"""The parameters that have controls, and their fields in `RunFilter`."""
_LISTS = _FACETS | {"family": "families", "evaluation": "evaluations"}
_TEXTS = ("operation", "hardware", "author", "comparisonKey")
_FLAGS = ("hasFinding", "contradicted", "stale", "queued")
_TIMES = ("observedAfter", "observedBefore")
_MOST_CHOICES = 100


class Choice(NamedTuple):
    """A facet's value, the number of runs that it alone would leave, and the link to switch it."""

    value: str
    runs: int
    chosen: bool
    address: str


def search(request: PageRequest) -> Response:
    """The runs that match the search in `q`. Without one, a redirect to all runs."""
    text = request.parameter("q")
    if text is None:
        return redirect("/runs")
    found = request.query(
        "Search", text=text, first=request.page_size(25), after=request.parameter("after")
    )
    return render(request, "runs.html", text=text, chosen={}, found=found["search"])


def runs(request: PageRequest) -> Response:
    """The list of runs, filtered by the query string.

    A facet's values are alternatives, so each facet is counted under every filter but its own.
    """
    chosen = _filter(request)
    others = {name: _without(chosen, field) for name, field in _FACETS.items()}
    others["finding"] = _without(others["finding"], "hasFinding")
    data = request.query("Runs", filter=chosen, **request.paging(25), **others)
    facets = {name: _choices(request, name, data[name]) for name in _FACETS}
    facets["finding"][:0] = _any_or_no_finding(request, data)
    applied = [
        (name, value, _switched(request, name, value))
        for name in (*_LISTS, *_TEXTS, *_TIMES, *_FLAGS, "evidenceLevel")
        for value in _values(request, name)
    ]
    shown = {"found": data["runs"], "facets": facets, "applied": applied}
    return render(request, "runs.html", text=None, chosen=chosen, **shown)


def _without(chosen: Json, field: str) -> Json:
    return {name: value for name, value in chosen.items() if name != field}


def _values(request: PageRequest, name: str) -> list[str]:
    """A parameter's distinct values. One that takes no list has only its last."""
    if name in _LISTS:
        return list(dict.fromkeys(filter(str.strip, request.http.query_params.getlist(name))))
    return list(filter(None, [request.parameter(name)]))


def _switched(request: PageRequest, name: str, value: str) -> str:
    """The first page's address with a value taken out of the filter, or else put into it."""
    values = _values(request, name)
    changed = [other for other in values if other != value] + [value] * (value not in values)
    cleared = {"hasFinding": None} if name == "finding" else {}
    return request.here(after=None, **{name: changed}, **cleared)


def _choices(request: PageRequest, name: str, counts: list[Json]) -> list[Choice]:
    values = _values(request, name)
    counted = [(c["values"][0], c["count"]) for c in counts if c["values"][0] is not None]
    return [
        Choice(value, runs, value in values, _switched(request, name, value))
        for value, runs in counted[: _MOST_CHOICES // request.shortening]
    ]


def _any_or_no_finding(request: PageRequest, data: Json) -> list[Choice]:
    without = sum(count["count"] for count in data["finding"] if count["values"] == [None])
    total, choices = data["anyFinding"][0]["count"], []
    for flag, label, runs in (("true", "any", total - without), ("false", "none", without)):
        chosen = request.parameter("hasFinding") == flag
        address = request.here(after=None, finding=None, hasFinding=None if chosen else flag)
        choices += [Choice(label, runs, chosen, address)] * bool(runs)
    return choices


def _filter(request: PageRequest) -> Json:
    """The `RunFilter` that the query string gives. A list's parameter has its singular name."""
    chosen: Json = {name: value for name in _TEXTS if (value := request.parameter(name))}
    chosen |= {
        field: values for name, field in _LISTS.items() if (values := _values(request, name))
    }
    if level := request.parameter("evidenceLevel"):
        if level.upper() not in EvidenceLevel.__members__:
            raise invalid(f"The levels are {', '.join(EvidenceLevel).lower()}.", "evidenceLevel")
        chosen["evidenceLevel"] = level.upper()
    for name in _FLAGS:
        if (flag := request.parameter(name)) not in (None, "true", "false"):
            raise invalid("Give true or false.", name)
        if flag:
            chosen[name] = flag == "true"
    return chosen | {
        name: _time(text, name) for name in _TIMES if (text := request.parameter(name))
    }


def _time(text: str, name: str) -> str:
    try:
        time = time_in(text, end_of_day=False)
    except ValueError:
        raise invalid("Give a date or a time, such as 2026-03-05.", name) from None
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat()
