"""The queue and the log."""

from starlette.responses import Response

from kledger.views.events import TYPES
from kledger.web.rendering import render
from kledger.web.visits import Visit


def queue(visit: Visit) -> Response:
    data = visit.ask("Queue", first=visit.room(50), after=visit.given("after"), few=visit.room(10))
    return render(visit, "queue.html", **data)


def log(visit: Visit) -> Response:
    kind, first = visit.given("type"), visit.room(50)
    chosen = {"actor": visit.given("actor"), "types": [kind] if kind else None}
    data = visit.ask("Log", first=first, before=visit.number("before"), filter=chosen)
    has_older = len(data["events"]) == first and data["events"][-1]["position"] > 1
    return render(visit, "log.html", **data, types=sorted(TYPES), has_older=has_older)
