"""The home page, and the lists of reruns, reports, unapproved source and events."""

from starlette.responses import Response

from kledger.views.events import TYPES
from kledger.web.page_request import PageRequest
from kledger.web.rendering import render


def home(request: PageRequest) -> Response:
    """The home page."""
    first = request.page_size(6)
    data = request.query("Home", first=first, asOf=request.as_of)
    return render(request, "home.html", **data, first=first)


def approvals(request: PageRequest) -> Response:
    """The source that awaits a maintainer's approval."""
    request.takes_only("after")
    return render(request, "approvals.html", **request.query("Approvals", **request.paging(25)))


def queue(request: PageRequest) -> Response:
    """The page of agents and reruns."""
    request.takes_only("after")
    data = request.query("Queue", few=request.page_size(10), **request.paging(50))
    return render(request, "queue.html", **data)


def issues(request: PageRequest) -> Response:
    """The reports on all runs, newest first: the open ones, or all with `all=true`."""
    request.takes_only("all", "after")
    open_only = not request.flag("all")
    data = request.query("Issues", openOnly=open_only, **request.paging(20))
    return render(request, "issues.html", **data)


def log(request: PageRequest) -> Response:
    """The log's events, newest first, filtered by actor and type."""
    request.takes_only("type", "actor", "before")
    kind, first = request.parameter("type"), request.page_size(50)
    chosen = {"actor": request.parameter("actor"), "types": [kind] if kind else None}
    before = request.number("before")
    data = request.query("Log", first=first, before=before, filter=chosen, asOf=request.as_of)
    has_older = len(data["events"]) == first and data["events"][-1]["position"] > 1
    return render(request, "log.html", **data, types=sorted(TYPES), has_older=has_older)
