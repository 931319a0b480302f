"""The list of runs: searched, filtered by facets, and sorted."""

from datetime import UTC
from typing import NamedTuple

from starlette.responses import Response

from kledger.web.page_request import PageRequest
from kledger.web.rendering import render
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.units import time_in

_FACETS = {
    "card": "cards",
    "dtype": "dtypes",
    "source": "sources",
    "status": "statuses",
    "evaluation": "evaluations",
    "evidenceLevel": "evidenceLevel",
    "finding": "findings",
}
"""The parameters that have controls, and their fields in `RunFilter`."""
_LISTS = {n: field for n, field in _FACETS.items() if n != field} | {"family": "families"}
_TEXTS = ("operation", "hardware", "author", "comparisonKey")
_FLAGS = ("hasFinding", "contradicted", "stale", "queued")
_TIMES = ("observedAfter", "observedBefore")
_FILTERS = (*_LISTS, *_TEXTS, *_TIMES, *_FLAGS, "evidenceLevel")
_ORDERS = {"best": None, "newest": "NEWEST", "oldest": "OLDEST", "fastest": "FASTEST"}
_MOST_CHOICES = 60


class Choice(NamedTuple):
    """A facet's value, the number of runs that it alone would leave, and the link to switch it."""

    value: str
    runs: int
    chosen: bool
    address: str


class Applied(NamedTuple):
    """A filter that is in force, and the address of the page without it."""

    name: str
    value: str
    without: str


def runs(request: PageRequest) -> Response:
    """The runs that the query string searches for with `q` and filters, in the order of `sort`.

    A facet's values are alternatives, so each facet is counted under every filter but its own.
    """
    text, chosen = request.parameter("q"), run_filter(request, "q", "sort", "after")
    sort = request.choice("sort", _ORDERS) or "best"
    sort = "newest" if sort == "best" and not text else sort
    others = {name: _without(chosen, field) for name, field in _FACETS.items()}
    others["finding"] = _without(others["finding"], "hasFinding")
    given = {"text": text, "filter": chosen, "order": _ORDERS[sort], **request.paging(25), **others}
    data = request.query("Search" if text else "Runs", **given)
    facets = {name: _choices(request, name, data[name]) for name in _FACETS}
    facets["finding"][:0] = _any_or_no_finding(request, data)
    applied = [
        Applied(name, value, _switched(request, name, value))
        for name in _FILTERS
        for value in _values(request, name)
    ]
    shown = {"found": data["runs"], "facets": facets, "applied": applied, "sort": sort}
    return render(request, "runs.html", text=text, chosen=chosen, **shown)


def _without(chosen: Json, field: str) -> Json:
    return {name: value for name, value in chosen.items() if name != field}


def _values(request: PageRequest, name: str) -> list[str]:
    """A parameter's distinct values. One that takes no list has only its last."""
    if name in _LISTS:
        return list(dict.fromkeys(filter(str.strip, request.http.query_params.getlist(name))))
    value = request.parameter(name)
    return [value.lower() if name == "evidenceLevel" else value] if value else []


def _switched(request: PageRequest, name: str, value: str) -> str:
    """The first page's address with a value taken out of the filter, or else put into it."""
    values = _values(request, name)
    kept = [other for other in values if other != value and name in _LISTS]
    changed = kept + [value] * (value not in values)
    cleared = {"hasFinding": None} if name == "finding" else {}
    return request.here(after=None, **{name: changed}, **cleared)


def _choices(request: PageRequest, name: str, counts: list[Json]) -> list[Choice]:
    values = _values(request, name)
    counted = [(c["values"][0], c["count"]) for c in counts if c["values"][0] is not None]
    if name == "evidenceLevel":
        # A ledger without reruns has one level, which is no choice.
        counted = [(level.lower(), runs) for level, runs in counted if values or counted[1:]]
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


def run_filter(request: PageRequest, *others: str) -> Json:
    """The `RunFilter` that the query string gives. A list's parameter has its singular name.

    Raises `Refusal` for a parameter that is neither a filter nor one of the page's `others`.
    """
    request.takes_only(*_FILTERS, *others)
    chosen: Json = {name: value for name in _TEXTS if (value := request.parameter(name))}
    chosen |= {
        field: values for name, field in _LISTS.items() if (values := _values(request, name))
    }
    if level := request.parameter("evidenceLevel"):
        if level.upper() not in EvidenceLevel.__members__:
            raise invalid(f"The levels are {', '.join(EvidenceLevel).lower()}.", "evidenceLevel")
        chosen["evidenceLevel"] = level.upper()
    chosen |= {name: flag for name in _FLAGS if (flag := request.flag(name)) is not None}
    return chosen | {
        name: _time(text, name) for name in _TIMES if (text := request.parameter(name))
    }


def _time(text: str, name: str) -> str:
    try:
        time = time_in(text, end_of_day=False)
    except ValueError:
        raise invalid("Give a date or a time, such as 2026-03-05.", name) from None
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat()
